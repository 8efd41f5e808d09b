"""groups: rows sorted by length within each `window` of them, and taken `height` at a time.

    rows a0 a1 a2, b0 b1 b2 and c0 are stored as a0 b0 c0 a1 b1 a2 b2, with no padding
    for step in range(the group's longest row):
        for i in the rows that are so long:
            sums[i] += next(values) * X[next(columns)]

It suits any matrix, and wins on graphs and meshes.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from specspmv.formats.layout import Layout, Tiles
from specspmv.methods.method import Settings
from specspmv.plan import Plan
from specspmv.runtime.target import LINE_BYTES, cache_bytes
from specspmv.spmm.methods.method import SHARED, SpMMMethod
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.row_groups import (
    RowPieces,
    group_part,
    group_settings,
    group_variations,
    row_cycles,
    rows_in_register,
)

# A wider window evens out the lengths in a group; a narrower one keeps X and Y in a nearer cache.
NARROW_WINDOW_BYTES, WIDE_WINDOW = 8 << 10, 2048
SHORT_ROW = 8  # entries, below which writing Y is much of the traffic


class GroupsOfRows(SpMMMethod):
    name, rank = "groups", 0
    parameters = {
        "height": (4, 2, 1),
        "across": (1, 2, 4),
        "window": (2048, 32, 1),
        "nontemporal": (False, True),
        **SHARED,
    }

    def candidates(self, problem: SpMMProblem) -> Iterator[tuple[Settings, float]]:
        """Rows sorted in a narrow window and in a wide one, and not sorted.

        Only in that order are the lines of Y written whole, as nontemporal stores need.
        """
        settings = group_settings(problem) | {"fetch": "y" if problem.exceeds_l2 else "nothing"}
        cycles = problem.entry_cycles / (1.5 if rows_in_register(problem, 4) > 1 else 1)
        narrow = 1 << max(5, (NARROW_WINDOW_BYTES // problem.row_bytes).bit_length() - 1)
        for window in (narrow, WIDE_WINDOW) if problem.exceeds_l2 else (WIDE_WINDOW, narrow):
            yield settings | {"window": window}, cycles
        alone = {"height": 1, "across": 1} if problem.row_bytes > LINE_BYTES else {}
        yield settings | alone | {"window": 1}, cycles
        if alone and (problem.rows + problem.cols) * problem.row_bytes > cache_bytes(3) // 2:
            short = problem.nnz < SHORT_ROW * problem.rows
            yield settings | alone | {"window": 1, "nontemporal": True}, cycles * (1 - 0.1 * short)

    def variations(self, problem: SpMMProblem, plan: Plan) -> Iterator[Settings]:
        return group_variations(problem, plan)

    def pack(self, problem: SpMMProblem, plan: Plan) -> Layout:
        height, window, cycles = plan["height"], plan["window"], row_cycles(problem)
        tiles = Tiles.cut(cycles, plan.threads, max(window, problem.tile_rows), align=height)
        rows = np.arange(problem.rows)
        windows = rows // max(window, height) + tiles.of(rows)
        whole = RowPieces(rows, problem.matrix.indptr, problem.lengths, windows)
        return Layout([group_part(problem, plan, whole, tiles, cycles, carried=False)], None)

    def prefetches_y(self, plan: Plan) -> bool:
        return bool(plan["window"] > 1)


METHOD = GroupsOfRows()
