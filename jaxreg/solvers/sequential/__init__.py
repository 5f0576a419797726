"""The sequential method: one λ after another on a CPU, for X that is in memory.

Each fold's path is a *lane*. In a *round*, one compiled JAX call gives every lane the loss's
derivatives at each row, and one Numba call takes a quasi-Newton step in each. So the kernels never
see a loss.

In Python, `path` deals the lanes to threads, `team` runs their rounds, and `walk` and `screening`
keep their working sets. In Numba, `iteration` is the place to start: it finds the `face`, solves on
it by a factor (`direction`) or by `conjugate` gradients, as `metric` decides, and moves by
`line_search`. `prediction` starts the next fit.
"""
