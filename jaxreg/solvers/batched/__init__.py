"""Many fits as lanes that share each pass over X: for devices, files, hosts and own penalties."""
