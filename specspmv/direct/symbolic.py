"""The symbolic analysis: all that the factors take from a pattern, as one object that is cached."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import xxhash

from specspmv.direct.graph import WeightedGraph, compressed_graph
from specspmv.direct.orderings import HUB, minimum_degree, nested_dissection
from specspmv.direct.panels import PanelSet, find_panels
from specspmv.direct.tree import EliminationTree, elimination_tree
from specspmv.runtime import snapshots
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context

# These are counts, so that a pattern gets the same order on any machine and with any threads.
# Dissection goes first on a mesh of so many nodes and such a mean degree. Either ordering is tried
# second if the first leaves so many multiply-adds for each edge.
MESH_NODES, MESH_DEGREE = 15_000, 3.8
SECOND_FROM = {"nested dissection": 3000, "minimum degree": 200_000}
ORDERINGS = {"nested dissection": nested_dissection, "minimum degree": minimum_degree}
# Up to so many multiply-adds for each row, a list of them is quicker than dense panels.
SPARSE_PRODUCTS = 40


class Symbolic(NamedTuple):
    """`entries` and `products` are exact for one triangle. `is_sparse` panels have no zeros."""

    ordering: str
    entries: int
    products: float
    is_sparse: bool
    panels: PanelSet


def analysis(
    context: Context, matrix: sp.csr_array, partners: Array | None, check: Callable[[int], None]
) -> tuple[Symbolic, bool]:
    """That of `A + Aᵀ`, and whether it came from the cache. `check` may refuse a factor's entries.

    A row with a partner is eliminated after it, or together with it if they are each other's.
    """
    if not matrix.shape[0]:
        return Symbolic("none", 0, 0, True, PanelSet.empty()), False
    digest = xxhash.xxh3_128(matrix.indptr)
    for array in (matrix.indices, partners):
        digest.update(b"" if array is None else array.data)
    key = repr((digest.hexdigest(), matrix.shape, matrix.nnz))
    if context.store and (found := snapshots.load(context.store, "analysis", key)):
        return found, True
    alone = None if partners is None else partners >= 0
    graph, node_of = compressed_graph(context, matrix, alone)
    ordering, tree, tied = best_order(context, graph, _node_partners(graph, node_of, partners))
    check(tree.entries)
    is_sparse = tree.products <= SPARSE_PRODUCTS * len(node_of) and not tied.any()
    panels = find_panels(context, graph, node_of, tree, tied, relax=not is_sparse)
    symbolic = Symbolic(ordering, tree.entries, tree.products, is_sparse, panels)
    if context.store and sum(array.nbytes for array in panels) <= snapshots.MOST_BYTES:
        snapshots.save(context.store, "analysis", key, symbolic)
    return symbolic, False


def best_order(
    context: Context, graph: WeightedGraph, partners: Array | None = None
) -> tuple[str, EliminationTree, Array]:
    """The ordering's name, its tree, and the nodes that are tied to the next."""

    def ordered(name: str) -> tuple[str, EliminationTree, Array]:
        order, tied = _after_partners(ORDERINGS[name](context, graph), partners)
        return name, elimination_tree(context, graph, order), tied

    first, second = list(ORDERINGS)[:: 1 if _is_large_mesh(graph) else -1]
    found = [ordered(first)]
    if found[0][1].products > SECOND_FROM[second] * len(graph.neighbours) > 0:
        found.append(ordered(second))
    return min(found, key=lambda each: each[1].products)


def _is_large_mesh(graph: WeightedGraph) -> bool:
    mean = len(graph.neighbours) / graph.nodes
    is_even = np.diff(graph.starts).max() <= HUB * mean
    return bool(graph.nodes >= MESH_NODES and mean >= MESH_DEGREE and is_even)


def _node_partners(graph: WeightedGraph, node_of: Array, partners: Array | None) -> Array | None:
    if partners is None:
        return None
    found, rows = np.full(graph.nodes, -1), np.flatnonzero(partners >= 0)
    found[node_of[rows]] = node_of[partners[rows]]
    return found


def _after_partners(order: Array, partners: Array | None) -> tuple[Array, Array]:
    """Move a node that precedes its partner to just after it; or just before, if it is tied."""
    tied = np.zeros(len(order), bool)
    if partners is None:
        return order, tied
    keys, nodes = 3 * inverted(order).astype(np.int64), np.flatnonzero(partners >= 0)
    early = nodes[keys[nodes] < keys[partners[nodes]]]
    tied[early] = partners[partners[early]] == early
    keys[early] = keys[partners[early]] + np.where(tied[early], -1, 1)
    return order[np.argsort(keys[order], kind="stable")], tied
