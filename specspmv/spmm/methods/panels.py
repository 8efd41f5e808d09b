"""panels: `width` columns at a time, so that their rows of X stay in L1 or L2.

    rows a0 a1 | a2 and b0 | b1 b2, cut by a panel's edge, are stored as a0 b0 a1 | b1 a2 b2
    for panel in the tile's panels:
        for piece in its pieces of rows, longest first and `height` at a time:
            scratch[piece.row] += sum(value * X[column] for value, column in piece)
    Y[tile] = scratch[tile]

Each piece costs a load and a store of its sum, so it wins on long rows.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from specspmv.analysis.problem import Problem, fact
from specspmv.formats.kernel import KernelContext, Loop
from specspmv.formats.layout import Layout, Part, Tiles
from specspmv.frozen import frozen
from specspmv.methods.method import Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.spmm.methods.method import SHARED, SpMMMethod
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.row_groups import (
    RowPieces,
    group_part,
    group_settings,
    group_variations,
    row_cycles,
)

# Bytes of X for L1 and for L2, each with the cost of a piece's load and store, in entries.
PANELS = ((16 << 10, 3.0), (256 << 10, 1.2))
LEAST_ROW, LEAST_COLUMN = 16, 4  # mean entries, for it to be worth counting the pieces


@fact
def _piece_starts(problem: Problem, width: int) -> Array:
    """Each row's first entry in each panel of `width` columns."""
    A = problem.matrix
    is_first = np.diff(A.indices // width, prepend=A.indices.dtype.type(-1)) != 0
    is_first[A.indptr[:-1][problem.lengths > 0]] = True
    return np.flatnonzero(is_first)


@frozen
class CarryLoop(Loop[tuple[()]]):
    """Zero the sums in scratch if it `starts`, or else write them to Y. A unit is one element."""

    starts: bool

    def emit(self, k: KernelContext, arrays: tuple[()]) -> None:
        if not self.starts:
            k.finish_range(k.first, k.last - k.first, k.scratch + k.first)
            return
        rest = k.last - (k.last - k.first) % k.lanes
        for start, stop, lanes in ((k.first, rest, k.lanes), (rest, k.last, 1)):
            with k.b.loop(start, stop, lanes) as i:
                (k.scratch + i).store(k.algebra.zero(k.b, lanes))


class ColumnPanels(SpMMMethod):
    name, rank, carries_sums = "panels", 1, True
    parameters = {"height": (4, 2, 1), "across": (1, 2, 4), "width": (8, 1, 1 << 16), **SHARED}

    def candidates(self, problem: SpMMProblem) -> Iterator[tuple[Settings, float]]:
        if problem.nnz < max(LEAST_ROW * problem.rows, LEAST_COLUMN * problem.cols):
            return
        for size, piece_cost in PANELS:
            if 3 * (width := max(1, size // problem.row_bytes)) < problem.cols:
                pieces = len(_piece_starts(problem, width))
                if pieces > 3 * problem.rows:  # or else each row's X is in the cache as it is
                    share = 0.5 + piece_cost * pieces / problem.nnz
                    yield group_settings(problem) | {"width": width}, share * problem.entry_cycles

    def variations(self, problem: SpMMProblem, plan: Plan) -> Iterator[Settings]:
        yield from ({"width": settings["width"]} for settings, _ in self.candidates(problem))
        yield from group_variations(problem, plan)

    def pack(self, problem: SpMMProblem, plan: Plan) -> Layout:
        A, threads, width, cycles = problem.matrix, plan.threads, plan["width"], row_cycles(problem)
        if width > problem.tile_rows:  # a shorter tile would seldom use a row of X again
            tiles = Tiles.even(cycles, threads * -(-problem.rows // (threads * width)))
        else:
            tiles = Tiles.cut(cycles, threads, problem.tile_rows, align=plan["height"])
        begin = _piece_starts(problem, width)
        rows = np.searchsorted(A.indptr, begin, side="right") - 1
        windows = tiles.of(rows).astype(np.int64) * problem.cols + A.indices[begin] // width
        pieces = RowPieces(rows, begin, np.diff(begin, append=problem.nnz), windows)
        groups = group_part(problem, plan, pieces, tiles, cycles, carried=True)
        bounds, free = tiles.bounds * problem.vectors, np.zeros(len(tiles))
        start, end = (
            Part("carried sums", CarryLoop(s), (), (), bounds, free) for s in (True, False)
        )
        return Layout([start, groups, end], None)


METHOD = ColumnPanels()
