"""The general loops, for rows without structure: SELL-C-σ for short rows, vector CSR for long."""

from __future__ import annotations

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.formats.layout import Part, Tiles
from specspmv.formats.long_rows import along_parts, whole_rows
from specspmv.formats.sell import indexed_parts, listed
from specspmv.runtime.arrays import Array

LONG_ROW = 96  # entries from which a row fills vectors better alone than beside others


def general_parts(
    problem: Problem,
    chosen: Array,
    tiles: Tiles,
    narrow: bool,
    *,
    long: int = LONG_ROW,
    unrolled: int = 0,
    short: bool = False,
    weight: float | None = None,
) -> list[Part]:
    """Pack the `chosen` rows: those under `long` entries as SELL-C-σ, the rest as vector CSR."""
    is_long = chosen & (problem.lengths >= long)
    slices = listed(problem.context, problem.matrix.indptr, np.flatnonzero(chosen ^ is_long), tiles)
    spans = whole_rows(problem, np.flatnonzero(is_long), tiles)
    return [
        *indexed_parts(problem, slices, tiles, narrow, unrolled, short),
        *along_parts(problem, spans, tiles, narrow, weight),
    ]
