"""The elimination tree of an ordered graph, and the exact size of its factor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.direct.graph import INDEX, WeightedGraph, prefetch_lists
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled


class EliminationTree(NamedTuple):
    """The nodes in a postorder, and for each position its parent's, or the number of nodes.

    A node has `widths` columns of the factor, and `below` rows under them. `entries` counts one
    triangle with the diagonal, and `products` the multiply-adds that it takes.
    """

    order: Array
    parents: Array
    widths: Array
    below: Array
    entries: int
    products: float


def elimination_tree(context: Context, graph: WeightedGraph, order: Array) -> EliminationTree:
    nodes = graph.nodes
    parents, links, spare = np.empty((3, nodes + 1), INDEX)
    _find_parents(
        context, nodes, graph.starts, graph.neighbours, order, inverted(order), parents, links
    )
    postorder, ranks, new_parents = np.empty((3, nodes + 1), INDEX)
    _postorder(context, nodes, order, parents, links, spare, postorder, ranks, new_parents)
    below, totals = np.zeros(nodes + 1, np.int64), np.empty(2)
    arrays = *graph, postorder, ranks, new_parents, links, spare, below, totals
    _count_rows(context, nodes, *arrays)
    order, sizes = postorder[:nodes], (int(totals[0]), float(totals[1]))
    return EliminationTree(order, new_parents[:nodes], graph.weights[order], below[:nodes], *sizes)


@compiled
def _find_parents(b: Builder, nodes: Value, *arrays: Pointer) -> None:
    """Liu's algorithm: a node adopts the roots above its earlier neighbours."""
    starts, neighbours, order, ranks, parents, ancestors = arrays
    with b.loop(0, nodes) as position:
        parents[position], ancestors[position], node = nodes, position, order[position]
        prefetch_lists(order, position, nodes, starts, neighbours)
        with b.loop(starts[node], starts[node + 1]) as edge:
            root = _root(b, ancestors, ranks[neighbours[edge]].minimum(position))
            ancestors[root] = position
            parents[root] = (root < position).select(position, nodes)


def _root(b: Builder, ancestors: Pointer, start: Value) -> Value:
    """Of a set in a union-find forest, whose paths this halves."""
    node = b.variable(ancestors[start])
    with b.repeat() as leave_if:
        above = ancestors[node]
        leave_if(above == node)
        ancestors[node] = ancestors[above]
        node.set(ancestors[above])
    ancestors[start] = node
    return node.get()


@compiled
def _postorder(b: Builder, nodes: Value, *arrays: Pointer) -> None:
    """Siblings keep their order, so a node that directly follows its child still does."""
    order, parents, sizes, ends, postorder, ranks, new_parents = arrays
    with b.loop(0, nodes + 1) as position:
        sizes[position] = 1
    with b.loop(0, nodes) as position:
        sizes[parents[position]] += sizes[position]
    ends[nodes] = sizes[nodes] = nodes
    with b.loop(0, nodes) as step:  # a size is replaced by the new position once it is used
        position = nodes - 1 - step
        parent, node = parents[position], order[position]
        new = ends[parent] - 1
        ends[parent] -= sizes[position]
        ends[position] = sizes[position] = ranks[node] = new
        postorder[new], new_parents[new] = node, sizes[parent]


@compiled
def _count_rows(b: Builder, nodes: Value, *arrays: Any) -> None:
    """As Gilbert, Ng and Peyton do, in nearly linear time.

    A row of the factor is the union of the paths from its entries up the tree. So its weight is
    added at each entry, taken off where two paths meet and at its own node, and summed upwards.
    """
    starts, neighbours, weights, order, ranks, parents, ancestors, previous, below, totals = arrays
    with b.loop(0, nodes + 1) as position:
        ancestors[position] = previous[position] = position
    entries, products = (b.variable(b.constant(0, "d")) for _ in range(2))
    with b.loop(0, nodes) as position:
        node = order[position]
        prefetch_lists(order, position, nodes, starts, neighbours)
        with b.loop(starts[node], starts[node + 1]) as edge:
            other = neighbours[edge]
            with b.when((row := ranks[other]) > position):
                below[position] += weights[other]
                below[_root(b, ancestors, previous[row])] -= weights[other]
                previous[row] = position
        ancestors[position] = parents[position]
        below[parents[position]] += below[position]
        width, rows = weights[node].to("d"), below[position].to("d")
        entries += width * (rows + (width + 1.0) * 0.5)
        products += width * 0.5 * (rows * (rows + width) + (width * width - 1.0) / 3.0)
    totals[0], totals[1] = entries, products
