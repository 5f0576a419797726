"""Finds a model's levels in new rows, whichever type or file holds them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxreg.data.checks import listed
from jaxreg.data.column import Column, Level
from jaxreg.data.spelling import GAP_WORDS, as_quantity, meaning, tidy

UNSEEN = -1


def positions_among(levels: Sequence[Level], known: Sequence[Level]) -> np.ndarray:
    positions = {level: code for code, level in enumerate(known)}
    return np.array([positions.get(level, UNSEEN) for level in levels], dtype=int)


def read_codes(column: Column, known: Sequence[Level], *, refuse_unseen: bool) -> np.ndarray:
    """Each row's position among the `known` levels: the one that is spelt as it is, or else the
    only one with its value. A gap word that is no level is a gap."""
    levels, own_codes = column.levels()
    codes = positions_among(levels, known)
    # A number has no spelling, so it cannot choose between the levels 1.1 and 1.10.
    open_ones = np.flatnonzero((codes == UNSEEN) | column.is_numeric)
    alike = defaultdict(list)
    for code, level in enumerate(known if len(open_ones) else ()):
        alike[meaning(level)].append(code)
    for own in open_ones:
        level = levels[own]
        value = meaning(level)
        same = alike[value] or (alike[None] if value in GAP_WORDS else [])
        if len(same) > 1 and level and not column.is_numeric:
            same = [code for code in same if known[code] == tidy(level)] or same
        if len(same) == 1:
            codes[own] = same[0]
        elif same and level and column.is_numeric and _hold_one_number(known, same):
            raise ValueError(
                f"{column.place((own_codes == own).argmax())} holds the number {level}, which "
                f"could be any of the levels {listed(known[code] for code in same)}: "
                "pass the column as text"
            )
    codes = codes[own_codes]
    if refuse_unseen and (codes == UNSEEN).any():
        row = (codes == UNSEEN).argmax()
        found = "a gap" if column.gaps[row] else f"the level {levels[own_codes[row]]!r}"
        raise ValueError(
            f"{column.place(row)} has {found}, which the model has not seen (it knows "
            f'{listed(known)}); with unseen="ignore" it contributes zero'
        )
    return codes


def _hold_one_number(known: Sequence[Level], codes: list[int]) -> bool:
    return len({as_quantity(known[code]) for code in codes}) < len(codes)
