"""The sequential method: one λ after another on a CPU, for X that is in memory.

Each fold's path is a *lane*. In a *round*, one compiled JAX call gives every lane the loss's
derivatives at each row, and one Numba call takes a quasi-Newton step in each. So the kernels never
see a loss.

Python: `path` deals the lanes to threads, `team` runs their rounds, `screening` picks working sets.
Numba: `iteration` is one step, built from `face`, `direction`, `line_search` and `prediction`.
"""
