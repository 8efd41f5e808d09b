"""The graph of `A + Aᵀ`, in which rows with equal patterns are one node."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.distinct import mix
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, compiled, parallel

INDEX = np.int32
AHEAD = 8  # rows, whose work covers the wait for memory


class WeightedGraph(NamedTuple):
    """Node v stands for `weights[v]` rows, and lists its neighbours from `starts[v]` on."""

    starts: Array
    neighbours: Array
    weights: Array

    @property
    def nodes(self) -> int:
        return len(self.weights)


def compressed_graph(
    context: Context, matrix: sp.csr_array, alone: Array | None = None
) -> tuple[WeightedGraph, Array]:
    """The graph, and the node of each row. Rows that are marked `alone` share no node."""
    rows, (sums, is_symmetric) = matrix.shape[0], _fingerprints(context, matrix)
    if not is_symmetric:
        arrays = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
        matrix = (pattern := sp.csr_array(arrays, matrix.shape)) + pattern.T
        sums, _ = _fingerprints(context, matrix)
    if alone is not None:
        sums[alone] = np.flatnonzero(alone)
    given = matrix.indptr, matrix.indices
    leaders, node_of = np.empty((2, rows), INDEX)
    _find_leaders(context, chunks(context, rows, matrix.nnz), *given, sums, leaders)
    starts, neighbours = np.empty(rows + 1, INDEX), np.empty(matrix.nnz + 1, INDEX)
    nodes = _contract(context, rows, *given, leaders, node_of, starts, neighbours)
    weights = np.bincount(node_of).astype(INDEX)
    return WeightedGraph(starts[: nodes + 1], neighbours[: starts[nodes]], weights), node_of


def prefetch_lists(
    order: Pointer, position: Value, count: Value, starts: Pointer, *lists: Pointer
) -> None:
    """For a pass that takes the rows of CSR arrays in some order, ask for those soon to come."""
    later, sooner = (order[(position + ahead).minimum(count - 1)] for ahead in (2 * AHEAD, AHEAD))
    (starts + later).prefetch(0, level=1)
    for values in lists:
        (values + starts[sooner]).prefetch(0, level=1)
        (values + starts[sooner + 1]).prefetch(-1, level=1)


def scrambled(index: Value) -> Value:
    """A hash whose sums over two sets are equal only if the sets are, barring a 64-bit fluke."""
    stirred = mix(index, index.like(-1))
    return stirred * stirred + stirred


def _fingerprints(context: Context, matrix: sp.csr_array) -> tuple[Array, bool]:
    """A hash of each row's columns with its own, and whether the pattern is symmetric."""
    rows = matrix.shape[0]
    sums, gaps = np.empty((2, rows), np.int64)
    _hash_rows(
        context, chunks(context, rows, matrix.nnz), matrix.indptr, matrix.indices, sums, gaps
    )
    return sums, not gaps.sum()


@parallel
def _hash_rows(b: Builder, row: Value, *arrays: Pointer) -> None:
    """An entry adds `f(row) g(column) - g(row) f(column)` to the gaps, which its mirror undoes."""
    indptr, indices, sums, gaps = arrays
    own = scrambled(row)
    first, second = b.variable(own), b.variable(mix(own, row))
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        column = indices[entry]
        hashed = scrambled(column)
        first += (column != row).select(hashed, 0)
        second += (column != row).select(mix(hashed, column), 0)
    sums[row], gaps[row] = first, own * second - mix(own, row) * first


@parallel
def _find_leaders(b: Builder, row: Value, *arrays: Pointer) -> None:
    """The first row with the same pattern, which is a neighbour if it is not this one."""
    indptr, indices, sums, leaders = arrays
    leader, own = b.variable(row), sums[row]
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        column = indices[entry]
        leader.set(leader.minimum((sums[column] == own).select(column, row)))
    leaders[row] = leader


@compiled
def _contract(b: Builder, rows: Value, *arrays: Any) -> Value:
    """Keep the leaders' rows and columns, without the diagonal. Returns the number of nodes."""
    indptr, indices, leaders, node_of, starts, neighbours = arrays
    nodes, edges = b.variable(0), b.variable(0)
    with b.loop(0, rows) as row:
        node_of[row] = nodes
        node_of[row] = node_of[leaders[row]]
        nodes += (leaders[row] == row).to(np.int64)
    with b.loop(0, rows) as row, b.when(leaders[row] == row):
        starts[node_of[row]] = edges
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            column = indices[entry]
            neighbours[edges] = node_of[column]
            edges += ((leaders[column] == column) & (column != row)).to(np.int64)
    starts[nodes] = edges
    return nodes
