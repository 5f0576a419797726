"""Where a sweep runs: its device, threads and progress, and the sizes that work is cut into."""
