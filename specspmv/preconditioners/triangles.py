"""The triangles of a reordered matrix, and their transposes, each found in linear time."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.formats.source import selected
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.values import Value
from specspmv.preconditioners.ordering import EliminationOrder
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, parallel


@frozen(eq=False)
class Subpattern:
    """A square CSR pattern with sorted columns, whose entry k is a matrix's `sources[k]`."""

    indptr: Array
    indices: Array
    sources: Array

    def values(self, context: Context, data: Array) -> Array:
        """Gather this pattern's values from the matrix's `data`, into a new array."""
        return selected(context, data, self.sources)

    def matrix(self, values: Array) -> sp.csr_array:
        rows = len(self.indptr) - 1
        return sp.csr_array((values, self.indices, self.indptr), shape=(rows, rows))

    def transposed(self) -> Subpattern:
        """The transposed pattern, whose `sources` index this pattern's entries."""
        numbered = self.matrix(np.arange(len(self.indices), dtype=self.sources.dtype)).tocsc()
        return Subpattern(numbered.indptr, numbered.indices, numbered.data)

    def arrays(self) -> tuple[Array, ...]:
        return self.indptr, self.indices, self.sources


@frozen(eq=False)
class Splitting:
    """The symbolic work of a factorisation: an order, and the two triangles in that order."""

    order: EliminationOrder
    lower: Subpattern
    upper: Subpattern

    def arrays(self) -> tuple[Array, ...]:
        return self.order.rows, self.order.ranks, *self.lower.arrays(), *self.upper.arrays()


def triangle(
    matrix: sp.csr_array, order: EliminationOrder, context: Context, lower: bool
) -> Subpattern:
    """One triangle of the reordered matrix, with the diagonal."""
    rows, dtype = matrix.shape[0], matrix.indices.dtype
    given = matrix.indptr, matrix.indices, order.rows, order.ranks, rows, lower
    work, indptr = chunks(context, rows, matrix.nnz), np.zeros(rows + 1, dtype)
    _count(context, work, *given, indptr)
    np.cumsum(indptr, out=indptr)
    found = Subpattern(indptr, np.empty(indptr[-1], dtype), np.empty(indptr[-1], dtype))
    _fill(context, work, *given, order.turn, order.bounds[-1], *found.arrays())
    return found


def row_without_diagonal(lower: Subpattern, order: EliminationOrder) -> int | None:
    """The first row that stores no diagonal entry, numbered as in the given matrix."""
    ends = lower.indptr[1:]
    missing = ends == lower.indptr[:-1]
    if len(lower.indices):
        missing |= lower.indices[ends - 1] != np.arange(len(ends), dtype=ends.dtype)
    return int(order.rows[missing].min()) if missing.any() else None


def _side(rank: Value, count: Value, lower: Value) -> tuple[Value, Value]:
    """The range of reordered columns that row `rank` of the triangle may have."""
    return (lower != 0).select(0, rank), (lower != 0).select(rank + 1, count)


@parallel
def _count(b: Builder, rank: Value, *arguments: Any) -> None:
    indptr, indices, rows, ranks, count, lower, lengths = arguments
    row, (low, high), length = rows[rank], _side(rank, count, lower), b.variable(0)
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        column = ranks[indices[entry]]
        length += ((low <= column) & (column < high)).to(np.int64)
    lengths[rank + 1] = length


@parallel
def _fill(b: Builder, rank: Value, *arguments: Any) -> None:
    """The order is monotone in three stretches, so three scans of a row leave it sorted."""
    indptr, indices, rows, ranks, count, lower, turn, separators, *result = arguments
    new_indptr, new_indices, sources = result
    stretches = (0, turn, False), (turn, separators, True), (separators, count, False)
    row, side, place = rows[rank], _side(rank, count, lower), b.variable(new_indptr[rank])
    first, last, end = indptr[row], indptr[row + 1], new_indptr[rank + 1]
    for start, stop, descends in stretches:
        low, high = side[0].maximum(start), side[1].minimum(stop)
        with b.when((low < high) & (place < end)), b.loop(first, last) as step:
            entry = first + last - 1 - step if descends else step
            column = ranks[indices[entry]]
            with b.when((low <= column) & (column < high)):
                new_indices[place], sources[place] = column, entry
                place += 1
