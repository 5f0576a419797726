"""The options of `sweep` and its kin, checked once."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from jaxreg.data.checks import (
    check_choice,
    check_flag,
    check_known,
    check_tol,
    check_whole,
    finite_array,
)

MAX_LAMS = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    loss: Any = "squared"
    penalty: Any = "l2"
    lams: Any = None
    n_lams: int = 100
    cv: Any = 5
    test: Any = None
    groups: Any = None
    time: Any = None
    select: str = "min"
    score: Any = None
    columns: Any = None
    exclude: Any = None
    categorical: Any = None
    missing: str = "error"
    unseen: str = "error"
    decimal: str | None = None
    encoding: str = "utf-8"
    degree: int = 1
    components: int | None = None
    standardize: bool = True
    intercept: bool = True
    weights: Any = None
    offset: Any = None
    penalty_factors: Any = None
    bounds: Any = None
    inference: bool | str = False
    tol: float | None = None
    seed: int = 0
    progress: bool | None = None
    device: Any = None
    distributed: bool = False

    @classmethod
    def given(cls, options: dict[str, Any]) -> Self:
        check_known(options, [field.name for field in fields(cls)])
        return cls(**options)

    def __post_init__(self) -> None:
        check_choice("select", self.select, ("min", "1se"))
        check_whole("n_lams", self.n_lams, 1, MAX_LAMS)
        check_whole("degree", self.degree, 1)
        check_whole("seed", self.seed, 0)
        if self.components is not None:
            check_whole("components", self.components, 1)
            for name in ("penalty_factors", "bounds"):
                if getattr(self, name) is not None:
                    raise ValueError(
                        f"components cannot be combined with {name}, which is per feature"
                    )
        for name in ("standardize", "intercept", "distributed"):
            check_flag(name, getattr(self, name))
        if not isinstance(self.inference, bool | np.bool_) and self.inference != "frequency":
            raise ValueError(
                f'inference must be True, False or "frequency", not {self.inference!r}'
            )
        check_tol(self.tol)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ("point", "comma"))
        if self.select == "1se" and self.cv is None:
            raise ValueError('select="1se" needs cross-validation, but cv is None')
        if self.lams is not None:
            object.__setattr__(self, "lams", _checked_lams(self.lams))


def _checked_lams(lams: Any) -> np.ndarray:
    lams = np.array(finite_array("lams", lams), ndmin=1)
    if lams.ndim != 1 or not 1 <= len(lams) <= MAX_LAMS:
        raise ValueError(f"lams must be 1 to {MAX_LAMS:,} values in a row, not shape {lams.shape}")
    if lams.min() < 0:
        raise ValueError(f"lams[{lams.argmin()}] is {lams.min():g}, but λ cannot be negative")
    return lams
