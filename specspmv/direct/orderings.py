"""Orders of elimination for a graph: minimum degree, and nested dissection down to small parts."""

from __future__ import annotations

import math

import numpy as np

from specspmv.direct.bisection import bisect_parts
from specspmv.direct.graph import INDEX, WeightedGraph
from specspmv.direct.minimum_degree import order_parts
from specspmv.direct.parts import parts_between
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context

# A node is a hub if it has so many times the mean degree, and more than the root of the nodes.
# Minimum degree would put it last anyway, but only after visiting it at every step.
HUB = 10
# A part's sides are bisected in turn if the cube of its separator, which goes with the work that
# this may save, is so many times its edges. The first levels also give threads their parts.
REPAID, FIRST_LEVELS, LEAF_NODES = 75, 2, 100


def minimum_degree(context: Context, graph: WeightedGraph) -> Array:
    order, visible = _hubs_last(graph)
    order_parts(
        context, graph, order, parts_between(np.array([[0, visible]]), graph, order), visible
    )
    return order


def nested_dissection(context: Context, graph: WeightedGraph) -> Array:
    """Bisect while that is repaid, and order the parts that are left by minimum degree."""
    order, visible = _hubs_last(graph)
    bounds, leaves = np.array([[0, visible]]), list[Array]()
    while len(bounds):
        parts = parts_between(bounds, graph, order)
        bisect_parts(context, graph, order, parts)
        start, middle = parts["start"], parts["start"] + parts["first_side"]
        sides = np.stack([np.c_[start, middle], np.c_[middle, middle + parts["second_side"]]])
        is_split = np.minimum(parts["first_side"], parts["second_side"]) > 0
        is_repaid = parts["separator"] ** 3.0 > REPAID * parts["edges"]
        goes_on = is_split & (is_repaid | (len(leaves) + 1 < FIRST_LEVELS))
        goes_on = goes_on & (sides[..., 1] - sides[..., 0] > LEAF_NODES)
        leaves.append(np.r_[sides[is_split & ~goes_on], np.c_[start, parts["stop"]][~is_split]])
        bounds = sides[goes_on]
    order_parts(context, graph, order, parts_between(np.concatenate(leaves), graph, order), visible)
    return order


def are_hubs(degrees: Array) -> Array:
    return degrees > max(HUB * float(degrees.mean()), math.sqrt(len(degrees)))


def _hubs_last(graph: WeightedGraph) -> tuple[Array, int]:
    """An order to start from, and the number of nodes in it before the hubs."""
    degrees = np.diff(graph.starts)
    is_hub = are_hubs(degrees)
    others, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    order = np.concatenate([others, hubs[degrees[hubs].argsort(kind="stable")]], dtype=INDEX)
    return order, len(others)
