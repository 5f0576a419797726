"""The innermost loops. Four vectors at a time share each load, which is what limits their speed."""

from jaxreg.solvers.sequential.compilation import kernel, shared
from jaxreg.solvers.sequential.state import Floats

Four = tuple[float, float, float, float]


@shared
def total(x: Floats) -> float:
    result = 0.0
    for i in range(len(x)):
        result += x[i]
    return result


@kernel
def dot(x: Floats, y: Floats) -> float:
    """Over the length of x."""
    result = 0.0
    for i in range(len(x)):
        result += x[i] * y[i]
    return result


@shared
def triple_dot(x: Floats, y: Floats, z: Floats) -> float:
    result = 0.0
    for i in range(len(x)):
        result += x[i] * y[i] * z[i]
    return result


@kernel
def four_dots(x: Floats, a: Floats, b: Floats, c: Floats, d: Floats) -> Four:
    xa = xb = xc = xd = 0.0
    for i in range(len(x)):
        xa += x[i] * a[i]
        xb += x[i] * b[i]
        xc += x[i] * c[i]
        xd += x[i] * d[i]
    return xa, xb, xc, xd


@kernel
def eight_dots(x: Floats, y: Floats, vectors: Floats) -> tuple[Four, Four]:
    """x and y, each times the first four vectors."""
    a, b, c, d = vectors[0], vectors[1], vectors[2], vectors[3]
    xa = xb = xc = xd = ya = yb = yc = yd = 0.0
    for i in range(len(x)):
        xa += x[i] * a[i]
        xb += x[i] * b[i]
        xc += x[i] * c[i]
        xd += x[i] * d[i]
        ya += y[i] * a[i]
        yb += y[i] * b[i]
        yc += y[i] * c[i]
        yd += y[i] * d[i]
    return (xa, xb, xc, xd), (ya, yb, yc, yd)


@shared
def fill(target: Floats, value: float) -> None:
    for i in range(len(target)):
        target[i] = value


@shared
def clear(matrix: Floats) -> None:
    for row in range(len(matrix)):
        fill(matrix[row], 0.0)


@shared
def copy(target: Floats, x: Floats) -> None:
    """Over the length of x."""
    for i in range(len(x)):
        target[i] = x[i]


@kernel
def add(target: Floats, multiple: float, x: Floats) -> None:
    """Over the length of x."""
    for i in range(len(x)):
        target[i] += multiple * x[i]


@kernel
def add_four(target: Floats, multiples: Four, a: Floats, b: Floats, c: Floats, d: Floats) -> None:
    of_a, of_b, of_c, of_d = multiples
    for i in range(len(a)):
        target[i] += of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]
