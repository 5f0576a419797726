"""What the pure solvers return."""

import warnings
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from jaxreg.functional.inputs import Inputs
from jaxreg.objective.arrays import Array, is_traced
from jaxreg.solvers import certificate
from jaxreg.solvers.batched.single import Outcome
from jaxreg.solvers.certificate import ADVICE, CONVERGED, STATUSES, ConvergenceWarning, Status

DESCENT_ADVICE = ADVICE | {
    "max_steps": "gradient descent stalled; standardise, take more steps, or use solve",
    "diverged": "the cost rose; lower learning_rate, or leave it out to get a safe one",
}


@register_dataclass
@dataclass(frozen=True)
class Solution:
    """One fit, or under `vmap` many. It is a pytree, so it passes through `jit` and `grad`.

    `theta` has the bias first, and is NaN where the dtype cannot carry the answer. `costs` and
    `shrink_rate` come from `gradient_descent` only.
    """

    theta: Array
    optimality: Array
    steps: Array
    status: Status
    costs: Array | None = None
    shrink_rate: Array | None = None

    @property
    def converged(self) -> Array:
        return self.status.code == CONVERGED

    @property
    def advice(self) -> str:
        """What went wrong and what to do about it, or "". It needs concrete values."""
        return ". ".join(self._problems(at_one=True))

    def warn(self) -> "Solution":
        """Warn with the advice, unless this is being traced."""
        if not is_traced(self) and (problems := self._problems(at_one=False)):
            warnings.warn(". ".join(problems), ConvergenceWarning, stacklevel=3)
        return self

    def _problems(self, *, at_one: bool) -> list[str]:
        """A shrink rate of exactly 1 is what λ = 0 or L1 asks for, and is worth no warning."""
        advice = ADVICE if self.costs is None else DESCENT_ADVICE
        codes, optimality = np.asarray(self.status.code), np.asarray(self.optimality)
        problems = [
            f"{name} with optimality {optimality[codes == code].max():.1e}: {advice[name]}"
            for code, name in enumerate(STATUSES)
            if code != CONVERGED and code in codes
        ]
        rates = np.ravel(0.5 if self.shrink_rate is None else self.shrink_rate)
        if (rates < 0.5).any():
            problems.append(
                f"the shrink rate 1 − αλ/m is {rates.min():.3g}, outside [0.5, 1): "
                "lower learning_rate or λ"
            )
        elif at_one and (rates >= 1).any():
            problems.append("the shrink rate is 1, outside [0.5, 1): no L2 penalty shrinks θ")
        return problems


def solution_of(inputs: Inputs, outcome: Outcome, **descent: Array) -> Solution:
    """From each target's outcome in the user's units. A wrong θ must not look plausible."""
    status = jnp.where(inputs.blurred, certificate.ILL_CONDITIONED, outcome.status)
    status = jnp.where(inputs.valid, status, certificate.DIVERGED)
    wrong = (status == certificate.ILL_CONDITIONED) | ~inputs.valid
    theta = outcome.theta * jnp.where(wrong, jnp.nan, 1)[:, None, None].astype(inputs.X.dtype)
    optimality, steps, status = map(inputs.per_target, (outcome.optimality, outcome.steps, status))
    extras = {name: inputs.per_target(value) for name, value in descent.items()}
    return Solution(inputs.public(theta), optimality, steps, Status(status), **extras)
