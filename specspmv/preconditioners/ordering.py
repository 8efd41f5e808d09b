"""The order of elimination: natural, or by subdomains that threads can work on at once.

The rows are cut into contiguous ranges. A row that is coupled to a later range is a separator, and
the rest of each range is a subdomain. No entry joins two subdomains, so they are eliminated at the
same time, and the separators after them. Every other subdomain runs backwards, so that neighbours
meet at their separator: for two that is van der Vorst's twisted order, which converges about as
fast as the natural one.

    rows     0 1 2 3 4 5 6 7 8      of a tridiagonal matrix, in two ranges
    order    0 1 2 | 8 7 6 5 4 | 3
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

SUBDOMAIN_ENTRIES = 100_000  # a smaller subdomain does not repay a thread and permuting vectors
SEPARATOR_SHARE = 0.25  # separators, which are serial, may have this share of a subdomain's rows


@frozen(eq=False)
class EliminationOrder:
    """Row `rows[k]` is eliminated k-th, and `ranks` is the inverse permutation.

    Subdomain d has the ranks from `bounds[d]` to `bounds[d + 1]`, and the separators follow the
    last. Rows ascend up to the rank `turn`, descend from there to the separators, and then ascend.
    """

    rows: Array
    ranks: Array
    bounds: Array
    turn: int

    @property
    def subdomains(self) -> int:
        return len(self.bounds) - 1


def elimination_order(matrix: sp.csr_array, context: Context) -> EliminationOrder:
    """An order with as many subdomains as the threads, the size and the separators allow."""
    count, ranges = matrix.shape[0], min(context.threads, matrix.nnz // SUBDOMAIN_ENTRIES)
    while ranges > 1:
        cuts = np.searchsorted(matrix.indptr, np.arange(ranges + 1) * matrix.nnz // ranges)
        cuts[-1] = count
        separates = np.zeros(count, np.bool_)
        _mark_separators(context, matrix.indptr, matrix.indices, cuts, ranges, separates)
        if np.count_nonzero(separates) <= SEPARATOR_SHARE * count / ranges:
            return _by_subdomains(cuts, separates, matrix.indices.dtype)
        ranges //= 2
    natural = np.arange(count, dtype=matrix.indices.dtype)
    return EliminationOrder(natural, natural, np.array([0, count]), count)


def _by_subdomains(cuts: Array, separates: Array, dtype: np.dtype[np.integer]) -> EliminationOrder:
    inner = [start + np.flatnonzero(~separates[start:stop]) for start, stop in pairwise(cuts)]
    forwards, backwards = inner[::2], [rows[::-1] for rows in inner[1::2]][::-1]
    rows = np.concatenate([*forwards, *backwards, np.flatnonzero(separates)], dtype=dtype)
    bounds = np.cumsum([0, *map(len, forwards + backwards)])
    return EliminationOrder(rows, inverted(rows), bounds, int(bounds[len(forwards)]))


@compiled
def _mark_separators(
    b: Builder, indptr: Pointer, indices: Pointer, cuts: Pointer, ranges: Value, separates: Pointer
) -> None:
    """Of each entry that joins two ranges, mark the earlier of its row and its column."""
    with b.loop(0, ranges) as index:
        start, stop = cuts[index], cuts[index + 1]
        with b.loop(start, stop) as row:
            first, last = indptr[row], indptr[row + 1]
            with b.when(first < last):
                with b.when(indices[last - 1] >= stop):
                    separates[row] = 1
                with b.when(indices[first] < start), b.loop(first, last) as entry:
                    column = indices[entry]
                    with b.when(column < start):
                        separates[column] = 1
