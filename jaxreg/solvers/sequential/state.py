"""The arrays that the kernels work on. Python allocates all of them.

A lane's working set has w *slots*, each one coefficient, in order of output. The bias is a
coefficient like any other. There are K outputs and m rows, and θ is on the lane's own centred and
scaled features z.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Records: TypeAlias = Any  # an array of one of the dtypes below, whose fields Numba makes attributes
Record: TypeAlias = Any

HISTORY = 5  # solutions kept, to predict the next from
MEMORY = 5  # secant pairs kept, for L-BFGS


def _record(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# z = gain·X[:, column] − shift. The bias has an empty column and a shift of −1.
FEATURE = _record(column=np.int32, output=np.int32, gain=float, shift=float)

# At unit strength: l1·|θ| + l2·θ²/2, or l1·‖θ‖ over the slot's group.
PENALTY = _record(
    l1=float,
    l2=float,
    lower=float,
    upper=float,
    spread=float,  # the root mean square of z
    group=int,  # numbered below w
)

# The face is the set of coefficients that a step may move, and the box where J is smooth in them.
FACE = _record(
    residual=float,  # J's subgradient of least norm
    low=float,  # equal to `high` off the face
    high=float,
    curvature=float,  # of the penalty; a group's is that across its direction
    direction=float,  # the slot's part of its group's unit vector
    diagonal=float,  # of the loss's Hessian
    position=int,  # in the Cholesky factor, or −1
)

# A slot of the face, for conjugate gradients. Its edges are measured from θ.
UNKNOWN = _record(
    slot=int,
    group=int,
    direction=float,
    low=float,
    high=float,
    diagonal=float,
    per_unit=float,  # from a residual to the optimality
)

# One λ of a lane: what is asked for, then what was reached.
FIT = _record(strength=float, tol=float, step_limit=float, optimality=float, settled=bool)

STATE = _record(
    # What the lane is measured in.
    gradient_scale=float,
    unit=float,  # of η
    base_curvature=float,  # the rows' mean, at the bias-only model
    # Where it is.
    slots=int,
    index=int,  # of the fit under way
    stop=int,
    steps=int,  # taken for that fit; −1 before it has a start
    known=int,  # solutions in the history that lie on one smooth piece of the path
    abscissae=(float, HISTORY),  # and their places on the path
    # The last step.
    descent=float,  # the change in J, were the loss linear; 0 before any step
    damping=float,
    products=int,  # of conjugate gradients, for the fit under way
    secants=int,  # pairs stored so far
    # The metric. Costs are in multiply-adds.
    factored=bool,
    size=int,  # of the factor
    factor_strength=float,
    factor_damping=float,
    hessian_debt=float,  # the cost of the steps that a fresh Hessian would have saved
    factor_debt=float,  # the same for a fresh factor of it
    usual_products=int,  # that a fit takes without a factor
)


class Columns(NamedTuple):
    """X by column, led by an empty one for the bias."""

    values: Floats
    rows: NDArray[np.uint32]  # of each value; empty if X is dense
    starts: Integers  # of each column in `values`
    length: int  # m, with padding


class Model(NamedTuple):
    """What all lanes share."""

    quadratic: bool  # the derivatives at η = 0 then give all others
    # As for softmax, a row's Hessian is diag(c) − c·cᵀ/weight, and c is its gradient plus a
    # constant. That constant is given in place of the second derivative.
    coupled: bool
    grouped: bool
    smooth: bool  # no kinks and no bounds
    scaled: bool  # conjugate gradients are scaled by the Hessian's diagonal, not the penalty's


class Lane(NamedTuple):
    """One path in progress. Python holds several as one, with an axis of lanes on each field."""

    state: Record
    fits: Records
    features: Records  # (w,)
    penalty: Records
    face: Records
    theta: Floats  # (2 + HISTORY, w): now, before the last step, and at the latest solutions
    gradient: Floats  # (2, w): the loss's, now and before the last step
    secants: Floats  # (MEMORY, 2, w): a move, and the change in J's gradient
    weights: Floats  # (2, m): each row's share of the weight, and 1 over that or 0
    eta: Floats  # (K, m), without the offset
    lagged: Floats  # (K, m): the rows' curvatures that the factor was made from
    hessian: Floats  # the loss's, on the factor's slots: a lower triangle, row after row
    factor: Floats  # the Cholesky factor of J's, stored alike
    order: Integers  # the factor's slots
    solutions: Floats  # (fits, w)
    row_gradients: Floats  # (fits, K, m) at the solutions; empty unless they are screened


NOW, BEFORE, LATEST = 0, 1, 2  # rows of `theta` and `gradient`
SHARE, INVERSE = 0, 1  # of `weights`


class Scratch(NamedTuple):
    """Room that the lanes of one thread use in turn."""

    step: Floats  # (w,)
    trial: Floats
    amounts: Floats
    sums: Floats  # (3, w), by group or by the factor's position
    slots: Integers
    features: Records
    unknowns: Records
    packed: Floats  # (6, w)
    row_gradient: Floats  # (K, m)
    curvature: Floats
    row_step: Floats
    row_trial: Floats
    vectors: Floats  # (5, m + 8)
    multipliers: Floats  # (2, MEMORY)


def aligned(shape: tuple[int, ...]) -> Floats:
    """Zeros on a cache line's boundary: JAX then reads them in place, and loops are faster."""
    size = math.prod(shape)
    room = np.zeros(size + 8)
    return room[-room.ctypes.data // 8 % 8 :][:size].reshape(shape)
