"""Pure functions for `jit`, `vmap` and `grad`. θ has the bias first; X has no column of ones."""
