"""Orders of elimination for a graph: minimum degree, and nested dissection down to small parts."""

from __future__ import annotations

import math

import numpy as np

from specspmv.direct.bisection import bisect_parts
from specspmv.direct.graph import INDEX, Graph
from specspmv.direct.minimum_degree import order_parts
from specspmv.direct.parts import parts_between
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context

# A node is a hub if it has so many times the mean degree, and more than the root of the nodes.
# Minimum degree would put it last anyway, but only after visiting it at every step.
HUB = 10


def minimum_degree(context: Context, graph: Graph) -> Array:
    return nested_dissection(context, graph, leaf=graph.nodes)


def nested_dissection(context: Context, graph: Graph, leaf: int = 0, seed: int = 0) -> Array:
    """Bisect until parts have at most `leaf` nodes, and order those by minimum degree."""
    leaf = leaf or max(graph.nodes // 14, 100)
    order, visible = _hubs_last(graph)
    bounds, leaves = np.array([[0, visible]]), []
    while True:
        is_leaf = bounds[:, 1] - bounds[:, 0] <= leaf
        leaves.append(bounds[is_leaf])
        if is_leaf.all():
            break
        parts = parts_between(*bounds[~is_leaf].T, graph, order)
        bisect_parts(context, graph, order, parts, seed)
        start, first, second = parts["start"], parts["first_side"], parts["second_side"]
        is_split = np.minimum(first, second) > 0
        leaves.append(np.c_[start, parts["stop"]][~is_split])
        middle = start + first
        bounds = np.r_[np.c_[start, middle][is_split], np.c_[middle, middle + second][is_split]]
    parts = parts_between(*np.concatenate(leaves).T, graph, order)
    order_parts(context, graph, order, parts, visible)
    return order


def _hubs_last(graph: Graph) -> tuple[Array, int]:
    """An order to start from, and the number of nodes in it before the hubs."""
    degrees = np.diff(graph.starts)
    is_hub = degrees > max(HUB * len(graph.neighbours) / graph.nodes, math.sqrt(graph.nodes))
    others, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    order = np.concatenate([others, hubs[degrees[hubs].argsort(kind="stable")]], dtype=INDEX)
    return order, len(others)
