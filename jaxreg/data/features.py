"""The recipe from the user's raw rows to the matrix that is fitted. It is part of the model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreg.data.checks import all_finite, check_choice, refuse_beyond_memory
from jaxreg.data.column import Level, level_order
from jaxreg.data.frame import AbstractFrame, as_frame
from jaxreg.data.matching import UNSEEN, positions_among, read_codes
from jaxreg.data.notation import Use
from jaxreg.data.polynomial import count_monomials, monomials, polynomial
from jaxreg.data.sparse import entrywise, is_sparse
from jaxreg.data.spelling import as_quantity
from jaxreg.data.streamed import Streamed, Values, blocks, from_columns, mapped
from jaxreg.data.table import Table, checked
from jaxreg.objective.arrays import Array, dot, namespace

BYTES_PER_FEATURE = 4000  # for its name, and 100 coefficients in a few paths


@dataclass(frozen=True)
class Features:
    """In order: keep the chosen columns, fill their gaps, encode categories, form monomials."""

    input_names: tuple[str, ...] | None
    n_inputs: int
    chosen: tuple[int, ...]  # positions among the inputs
    levels: dict[int, tuple[Level, ...]]  # keyed by position in `chosen`
    means: tuple[float, ...] | None  # of each chosen column, if gaps are filled
    degree: int
    unseen: str

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: np.ndarray,
        weights: np.ndarray,
        *,
        degree: int = 1,
        unseen: str = "error",
    ) -> "Features":
        """Take levels and means from `rows` alone, so that held-out rows shape nothing."""
        check_choice("unseen", unseen, ("error", "ignore"))
        levels, indices = {}, list(table.levels)
        seen = [np.zeros(len(known), bool) for known in table.levels.values()]
        for shares, block in _weighted_blocks(table, rows, weights) if indices else ():
            for index, found in zip(indices, seen, strict=True):
                found[block[shares > 0, index].astype(int)] = True
        for index, found in zip(indices, seen, strict=True):
            own = compress(table.levels[index], found)
            levels[index] = tuple(sorted(table.hosts.union(own), key=level_order))
        features = cls(
            table.input_names, table.n_inputs, table.chosen, levels, None, int(degree), unseen
        )
        features._check_size()
        return features.with_means_of(table, rows, weights)

    def with_means_of(self, table: Table, rows: np.ndarray, weights: np.ndarray) -> "Features":
        if not table.fills_gaps:
            return self
        weight, sums = np.zeros((2, len(self.chosen)))
        for shares, block in _weighted_blocks(table, rows, weights):
            weight += shares.sum() - shares @ entrywise(np.isnan, block)
            sums += shares @ entrywise(np.nan_to_num, block)
        weight, sums = table.hosts.total(weight), table.hosts.total(sums)
        return replace(self, means=tuple((sums / np.where(weight > 0, weight, 1)).tolist()))

    def matrix(self, table: Table) -> Values:
        """The features of the table's rows. A level that was not fitted gives zeros."""
        codes = {j: positions_among(levels, self.levels[j]) for j, levels in table.levels.items()}
        return self._encoded(table.values, codes, has_gaps=table.has_gaps)

    def times(self, X: Any, coef: Array) -> Array:
        """The features of new rows, times `coef` (features, outputs)."""
        if isinstance(X, jax.core.Tracer):
            return dot(self._transform_traced(X), coef)
        values = self._read(X)
        if self.levels and self.degree == 1:
            return np.concatenate([self._looked_up(block, coef) for _, block in blocks(values)])
        codes = {j: np.append(np.arange(len(known)), UNSEEN) for j, known in self.levels.items()}
        matrix = self._encoded(values, codes, has_gaps=bool(self.means))
        if isinstance(matrix, Streamed):
            return np.concatenate([block @ coef for _, block in blocks(matrix)])
        return dot(matrix, coef)

    def _looked_up(self, values: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """A level's coefficient needs no indicator columns."""
        origins, plain = np.array(self._origins), np.zeros((len(self.chosen), coef.shape[1]))
        numeric = ~np.isin(origins, list(self.levels))
        plain[origins[numeric]] = coef[numeric]
        total = self._filled(values) @ plain
        for index, levels in self.levels.items():
            table = np.zeros((len(levels) + 1, coef.shape[1]))  # the last is for an unseen level
            table[self._indicated(index)] = coef[origins == index]
            total += table.take(values[:, index].astype(int), axis=0)
        return total

    def _read(self, X: Any) -> Values:
        """The chosen columns, with levels as codes. They are matched by name where both sides
        have names."""
        frame = self.open(X)
        positions = self._locate(frame)
        advice = None if self.means else 'fill it in, or fit the model with missing="mean"'

        def columns() -> Iterator[np.ndarray]:
            for index, position in enumerate(positions):
                column = frame.column(position)
                if index in self.levels:
                    yield read_codes(
                        column, self.levels[index], refuse_unseen=self.unseen == "error"
                    )
                    continue
                if advice:
                    column.refuse_gaps(advice)
                yield column.numbers()

        values = None if self.levels else frame.numbers(positions)
        if values is None:
            return from_columns(columns(), (len(frame), len(positions)), on_disk=frame.on_disk)
        return checked(frame, positions, values, advice)[0]

    def open(
        self, X: Any, *, numbers: Sequence[str] = (), keep: Sequence[str] = (), **how: Any
    ) -> AbstractFrame:
        """New rows as a frame. A file is searched for the chosen columns, and these others."""
        if not isinstance(X, str | PathLike):
            return as_frame("X", X)
        from jaxreg.data.files import read_file

        names = self.column_names
        keys = names if self.input_names else self.chosen
        copied = set(keep).difference(names, numbers) if self.input_names else ()
        labels = [*(keys[j] for j in self.levels), *copied]
        return read_file(
            Path(X),
            wanted=[*names, *numbers, *keep],
            uses=dict.fromkeys(labels, Use.MATCHED),
            keep=keep,
            to_predict=True,
            predicts_gaps=not numbers and self._takes_a_row_of_gaps,
            **how,
        )

    @property
    def _takes_a_row_of_gaps(self) -> bool:
        numbers = self.means is not None or len(self.levels) == len(self.chosen)
        levels = self.unseen == "ignore" or all(None in own for own in self.levels.values())
        return numbers and levels

    @property
    def count(self) -> int:
        return len(self._terms) if self.levels else count_monomials(len(self.chosen), self.degree)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The names of the chosen columns."""
        return tuple(self.input_names[j] if self.input_names else f"x{j}" for j in self.chosen)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One per feature: "age", "colour=red", "age^2", "age*colour=red"."""
        encoded = []
        for index, name in enumerate(self.column_names):
            if index in self.levels:
                levels = [self.levels[index][code] for code in self._indicated(index)]
                encoded += [f"{name}={'(gap)' if level is None else level}" for level in levels]
            else:
                encoded.append(name)
        return tuple(
            "*".join(encoded[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())
            for term in self._terms.values()
        )

    @cached_property
    def sources(self) -> np.ndarray:
        """Each feature's group. Features differing only in a category's level share one."""
        groups: dict[tuple[int, ...], int] = {}
        origins = [tuple(self._origins[j] for j in term) for term in self._terms.values()]
        return np.array([groups.setdefault(origin, len(groups)) for origin in origins])

    @property
    def columns_used(self) -> list[set[int]]:
        """For each feature, the positions in `chosen` of the columns that it is made from."""
        return [{self._origins[j] for j in term} for term in self._terms.values()]

    @property
    def _many_levelled(self) -> list[int]:
        return [index for index, levels in self.levels.items() if len(levels) > 2]

    @property
    def categories(self) -> tuple[np.ndarray, ...]:
        """The indicators of each column with three levels or more: one for every level."""
        many = self._many_levelled
        origins = np.array(self._origins if many else [])
        return tuple(np.flatnonzero(origins == index) for index in many)

    @cached_property
    def stand_ins(self) -> np.ndarray | None:
        """The feature whose size standardises each, or −1 for none. None if each has its own.

        At unit variance, a rare level would all but escape the penalty. So the indicators of a
        category with three levels or more stay as they are, and a product with any of them is
        divided by the root mean square of its other factors.
        """
        many = set(self._many_levelled)
        if not many:
            return None
        places = {term: place for place, term in enumerate(self._terms.values())}
        others = (tuple(j for j in term if self._origins[j] not in many) for term in places)
        return np.array([places.get(rest, -1) for rest in others])

    def to_dict(self) -> dict[str, Any]:
        return {
            "input_names": self.input_names,
            "n_inputs": self.n_inputs,
            "chosen": self.chosen,
            "levels": {str(index): levels for index, levels in self.levels.items()},
            "means": self.means,
            "degree": self.degree,
            "unseen": self.unseen,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Features":
        return cls(
            input_names=saved["input_names"] and tuple(saved["input_names"]),
            n_inputs=saved["n_inputs"],
            chosen=tuple(saved["chosen"]),
            levels={int(index): tuple(levels) for index, levels in saved["levels"].items()},
            means=saved["means"] and tuple(saved["means"]),
            degree=saved["degree"],
            unseen=saved["unseen"],
        )

    def _indicated(self, index: int) -> range:
        """The levels of a column that get a feature: the second of two, else all."""
        count = len(self.levels[index])
        return range(1, 2) if count == 2 else range(count)

    @cached_property
    def _origins(self) -> list[int]:
        """The chosen column that each encoded column comes from."""
        return [
            index
            for index in range(len(self.chosen))
            for _ in (self._indicated(index) if index in self.levels else [index])
        ]

    @cached_property
    def _terms(self) -> dict[int, tuple[int, ...]]:
        """The monomials to keep, by position. A category times itself would add nothing."""
        terms = {}
        for position, term in enumerate(monomials(len(self._origins), self.degree)):
            categories = [self._origins[j] for j in term if self._origins[j] in self.levels]
            if len(categories) == len(set(categories)):
                terms[position] = term
        return terms

    def _encoded(self, values: Values, codes: dict[int, np.ndarray], *, has_gaps: bool) -> Values:
        """`codes` gives, for each categorical column, the level that each of its values means."""
        if not (codes or has_gaps or self.degree > 1):
            return values

        def encode(block: Any) -> Any:
            own = {j: known[block[:, j].astype(int)] for j, known in codes.items()}
            return self._expand(self._filled(block) if has_gaps else block, own)

        return mapped(values, encode, self.count)

    def _filled(self, values: Array) -> Array:
        if self.means is None:
            return values
        xp = namespace(values)
        means = xp.asarray(self.means)
        if is_sparse(values):
            return entrywise(
                lambda own: np.where(np.isnan(own), means[values.indices], own), values
            )
        return xp.where(xp.isnan(values), means, values)

    def _expand(self, values: Array, codes: dict[int, Array]) -> Array:
        xp = namespace(values)
        if codes:
            blocks = [
                codes[index][:, None] == xp.asarray(self._indicated(index))[None]
                if index in codes
                else values[:, index, None]
                for index in range(len(self.chosen))
            ]
            values = xp.concatenate([block.astype(values.dtype) for block in blocks], axis=1)
        if self.degree == 1:
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            expanded = polynomial(values.astype(np.float64) if xp is np else values, self.degree)
        if xp is np and not all_finite(expanded):
            raise ValueError(f"degree={self.degree} overflows: lower it, or rescale the columns")
        return expanded[:, np.array(list(self._terms))] if codes else expanded

    def _transform_traced(self, X: Array) -> Array:
        """Values cannot be checked under `jit`, so a row with an unseen level gives NaN."""
        xp = namespace(X)
        X = X[:, None] if X.ndim == 1 else X
        self._check_shape(X.shape)
        values = self._filled(X[:, np.array(self.chosen)] * 1.0)
        codes, unseen = {}, xp.zeros(len(X), dtype=bool)
        for index, levels in self.levels.items():
            numbers = [np.nan if level is None else as_quantity(level) for level in levels]
            if None in numbers:
                name = self.column_names[index]
                raise ValueError(f"column {name!r} holds text, so X cannot be a JAX array")
            raw = X[:, self.chosen[index], None]
            matches = xp.isclose(raw, xp.asarray(numbers)[None], rtol=0, atol=0, equal_nan=True)
            codes[index] = xp.where(matches.any(axis=1), matches.argmax(axis=1), UNSEEN)
            unseen |= codes[index] == UNSEEN
        features = self._expand(values, codes)
        return xp.where(unseen[:, None], xp.nan, features) if self.unseen == "error" else features

    def _locate(self, frame: AbstractFrame) -> list[int]:
        if self.input_names is not None and frame.names is not None:
            return [frame.position(name) for name in self.column_names]
        inputs = [j for j in range(frame.shape[1]) if j not in frame.index]
        self._check_shape((len(frame), len(inputs)))
        return [inputs[j] for j in self.chosen]

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (self.n_inputs,):
            advice = "; pass a single row as [row]" if shape == (self.n_inputs, 1) else ""
            raise ValueError(
                f"X has shape {shape}, but the model was fitted on {self.n_inputs} columns{advice}"
            )

    def _check_size(self) -> None:
        if self.degree > 1 or self.levels:
            n = count_monomials(len(self._origins), self.degree)
            refuse_beyond_memory(
                n * BYTES_PER_FEATURE,
                f"{len(self._origins):,} encoded columns at degree={self.degree} make {n:,} "
                "features. Use fewer columns or a lower degree: their path",
            )


def _weighted_blocks(
    table: Table, rows: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, Any]]:
    """The table in blocks, each with its rows' weights, which are zero outside `rows`."""
    shares = np.bincount(rows, minlength=len(weights)) * weights
    return ((shares[span], block) for span, block in blocks(table.values))
