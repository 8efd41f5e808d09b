"""What sparse factors would cost: a quick bound, and an exact count in a good order."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled
from specspmv.runtime.system import SYSTEM
from specspmv.tuning.prices import Prices, Size

# A row is a hub if it is so many times as long as the mean, and longer than the root of the rows.
# Minimum degree would put it last anyway, but only after visiting it at every step.
HUB = 10
MEMORY = 0.5  # the share of the machine's that the factors may take
ON_THE_DIAGONAL = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}  # for SuperLU


class SymmetricOrder(NamedTuple):
    """The `rows` in their order of elimination, and the `price` with pivots on the diagonal."""

    rows: Array
    price: float
    size: Size | None = None


def envelope_price(matrix: sp.csr_array, context: Context) -> float:
    """Estimated seconds to factor it with pivoting, or infinity if that might not fit in memory."""
    return _price("pivoted factors", envelope_size(matrix), matrix, context)


def envelope_size(matrix: sp.csr_array) -> Size:
    """Of factors that fill the envelope of the reverse Cuthill-McKee order. Most fill less."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # which is slow to import

    graph, rows = _graph(matrix), matrix.shape[0]
    ranks = inverted(reverse_cuthill_mckee(graph, symmetric_mode=True))
    firsts = np.minimum.reduceat(ranks[graph.indices], graph.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=rows)) - np.arange(rows)
    return factor_size(heights, matrix)


def minimum_degree(matrix: sp.csr_array, context: Context) -> SymmetricOrder:
    """SuperLU's multiple minimum degree, with the hubs last."""
    graph, count = _graph(matrix), matrix.shape[0]
    lengths = np.diff(graph.indptr)
    is_hub = lengths > max(HUB * lengths.mean(), math.sqrt(count))
    others, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    # scipy gives the order only with factors, so it is asked for those of a near identity.
    near_identity = sp.eye_array(len(others)) + graph[others][:, others] * (1e-3 / count)
    try:
        ranks = spilu(near_identity.tocsc(), 1, 1, None, "MMD_AT_PLUS_A", **ON_THE_DIAGONAL).perm_c
    except (MemoryError, RuntimeError, ValueError):  # each of which says that it is too large
        return SymmetricOrder(np.arange(count), math.inf)
    rows = np.concatenate([others[inverted(ranks)], hubs[lengths[hubs].argsort(kind="stable")]])
    graph, heights = graph[rows][:, rows], np.ones(count, np.int64)
    arrays = graph.indptr, graph.indices, np.full(count, -1), np.full(count, -1), heights
    _count_columns(context, count, _room(matrix), *arrays)
    size = factor_size(heights, matrix)
    return SymmetricOrder(rows, _price("factors", size, matrix, context), size)


@compiled
def _count_columns(b: Builder, rows: Value, most: Value, *arrays: Pointer) -> None:
    """Add the entries below L's diagonal to their columns' `heights`, until they are too many.

    A row of L is the union of the paths from its entries up the elimination tree.
    """
    indptr, indices, parents, visitors, heights = arrays
    entries = b.variable(0)
    with b.loop(0, rows) as row, b.when(entries.get() <= most):
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            node = b.variable(indices[entry].to(np.int64))
            with b.repeat() as leave_if:
                column = node.get()
                leave_if(column >= row)
                leave_if(visitors[column] == row)
                with b.when(parents[column] < 0):
                    parents[column] = row
                visitors[column], heights[column] = row, heights[column] + 1
                entries += 1
                node.set(parents[column])


def _graph(matrix: sp.csr_array) -> sp.csr_array:
    pattern = sp.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)
    return pattern + pattern.T + sp.eye_array(matrix.shape[0], dtype=bool, format="csr")


def _room(matrix: sp.csr_array) -> int:
    """The most entries that each of the two factors may have."""
    entry_bytes = np.promote_types(matrix.dtype, np.float64).itemsize + 4
    return int(MEMORY * SYSTEM.memory_bytes() / (2 * entry_bytes))


def factor_size(heights: Array, matrix: sp.csr_array) -> Size:
    """Of two factors whose columns and rows have so many entries. SuperLU uses one thread."""
    itemsize, flops = (
        np.promote_types(matrix.dtype, float).itemsize,
        np.square(heights, dtype=float),
    )
    return Size(len(heights), 2 * int(heights.sum()), itemsize, 1, float(flops.sum()))


def _price(name: str, size: Size, matrix: sp.csr_array, context: Context) -> float:
    if size.nnz > 2 * _room(matrix) or matrix.nnz >= 2**31:
        return math.inf
    return Prices.sized(size, context, None).work(name)
