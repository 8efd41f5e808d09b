"""DCSR (doubly compressed CSR), for a hypersparse matrix: only rows with entries are listed.

    for each panel of rows:
        sums = the semiring's zero
        for each row of the panel that has entries:
            sums[row] = sum of values[entry] * x[columns[entry]]
        y[panel] = sums                                             by whole vectors

So an empty row costs its share of a vector store, and nothing in packing.
"""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from specspmv.analysis.hypersparse import occupied_rows
from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, Loop
from specspmv.formats.layout import TILE_ROWS, Layout, Part, Stream, Tiles
from specspmv.formats.row_loops import CsrArrays, CsrLoop
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer

PANEL_ROWS = 512  # whose sums stay on the stack, in the first-level cache
EMPTY_ROW_CYCLES = 0.5


class DcsrArrays(NamedTuple, Generic[T]):
    """Row i of `csr` is row `rows[i]` of the matrix. Panel p has those from `starts[p]`."""

    csr: CsrArrays[T]
    rows: T
    starts: T
    height: T  # one element: the number of rows, empty ones included


@frozen
class DcsrLoop(Loop[DcsrArrays[Pointer]]):
    """The DCSR loop over panels. `inner` sums each row that has entries."""

    inner: CsrLoop

    @property
    def has_indices(self) -> bool:
        return True

    def emit(self, k: KernelContext, arrays: DcsrArrays[Pointer]) -> None:
        b, sums = k.b, k.b.buffer(k.algebra.dtype, PANEL_ROWS)
        with k.units() as panel:
            top = panel * PANEL_ROWS
            with b.loop(0, PANEL_ROWS, k.lanes) as i:
                (sums + i).store(k.algebra.zero(b, k.lanes))
            with b.loop(arrays.starts[panel], arrays.starts[panel + 1]) as i:
                sums[arrays.rows[i] - top] = self.inner.row_sum(k, arrays.csr, i).value
            k.finish_range(top, (arrays.height[0] - top).minimum(PANEL_ROWS), sums)


def dcsr_layout(problem: Problem, inner: CsrLoop, threads: int) -> Layout:
    """Pack the matrix as DCSR, in time and memory that do not grow with the empty rows."""
    A, rows = problem.matrix, occupied_rows(problem)
    indptr = np.append(A.indptr[rows], A.indptr[-1:])
    tops = np.append(np.arange(0, problem.rows, PANEL_ROWS), problem.rows)
    starts = np.searchsorted(rows, tops).astype(rows.dtype)
    cycles = EMPTY_ROW_CYCLES * np.diff(tops) + costs.SCALAR_ROW * np.diff(starts)
    cycles += costs.SCALAR_ENTRY * np.diff(indptr[starts])
    tiles = Tiles.cut(cycles, threads, rows=TILE_ROWS // PANEL_ROWS)
    arrays = DcsrArrays(CsrArrays(indptr, A.indices), rows, starts, tops[-1:].copy())
    shares = tiles.bounds, tiles.totals(cycles)
    part = Part("occupied rows", DcsrLoop(inner), arrays, (Stream(None),), *shares)
    return Layout([part], Tiles(tops[tiles.bounds]))
