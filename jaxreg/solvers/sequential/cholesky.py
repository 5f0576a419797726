"""A Cholesky factor that gains and loses rows. A lower triangle is stored row after row."""

import math

from jaxreg.solvers.sequential.compilation import kernel, view
from jaxreg.solvers.sequential.state import Floats
from jaxreg.solvers.sequential.vectors import add, copy, dot, four_dots

# The least share of its diagonal that a row keeps as its pivot. Along a direction without
# curvature, the step is then long enough to reach the nearest kink.
LEAST_PIVOT = 1e-12


@view
def row(triangle: Floats, p: int) -> Floats:
    start = p * (p + 1) // 2
    return triangle[start : start + p + 1]


@kernel
def extend(factor: Floats, first: int, size: int) -> None:
    """The rows from `first` on hold a positive semi-definite matrix: make them the factor's."""
    for top in range(first, size, 4):
        last = min(top + 3, size - 1)
        a, b = row(factor, top), row(factor, min(top + 1, last))
        c, d = row(factor, min(top + 2, last)), row(factor, last)
        for q in range(top):
            above = row(factor, q)
            of_a, of_b, of_c, of_d = four_dots(above[:q], a, b, c, d)
            scale = 1 / above[q]
            a[q], b[q], c[q], d[q] = (
                (a[q] - of_a) * scale,
                (b[q] - of_b) * scale,
                (c[q] - of_c) * scale,
                (d[q] - of_d) * scale,
            )
        for p in range(top, last + 1):
            own = row(factor, p)
            for q in range(top, p):
                above = row(factor, q)
                own[q] = (own[q] - dot(above[:q], own)) / above[q]
            own[p] = math.sqrt(max(own[p] - dot(own[:p], own), LEAST_PIVOT * own[p]))


@kernel
def solve(factor: Floats, right: Floats) -> None:
    """In place, with the matrix whose factor this is."""
    for p in range(len(right)):
        own = row(factor, p)
        right[p] = (right[p] - dot(own[:p], right)) / own[p]
    for p in range(len(right) - 1, -1, -1):
        own = row(factor, p)
        right[p] /= own[p]
        add(right, -right[p], own[:p])


@kernel
def delete(hessian: Floats, factor: Floats, gone: int, size: int, rotations: Floats) -> None:
    """Take a row and its column out of a matrix, and mend its factor by Givens rotations."""
    cosines, sines = rotations[0], rotations[1]
    for p in range(gone, size - 1):
        new, old = row(hessian, p), row(hessian, p + 1)
        copy(new, old[:gone])
        copy(new[gone:], old[gone + 1 :])
        new, old = row(factor, p), row(factor, p + 1)
        copy(new, old[:gone])
        spare = old[gone]
        for q in range(gone, p):
            entry = old[q + 1]
            new[q] = cosines[q] * spare + sines[q] * entry
            spare = cosines[q] * entry - sines[q] * spare
        new[p] = math.sqrt(spare * spare + old[p + 1] * old[p + 1])
        cosines[p], sines[p] = spare / new[p], old[p + 1] / new[p]
