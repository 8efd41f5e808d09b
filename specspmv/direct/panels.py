"""From an elimination tree to relaxed supernodes, cut into *panels*, and the updates between them.

A panel is consecutive columns of the factor with one list of rows, which starts with their own. It
is stored in *slices* of eight rows, column after column, so each load is one aligned vector and no
product has to pack its operands. A slice ends at the diagonal.

    columns  0 1 2 ... 7 8 9
    slice 0  x x x ... x            rows 0 to 7
    slice 1  x x x ... x x x        rows 8 and 9, and the first six below
    slice 2  x x x ... x x x        the next eight below, padded with zeros
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.direct.graph import INDEX, WeightedGraph, prefetch_lists
from specspmv.direct.tree import EliminationTree
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, inverted, record
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

SLICE = 8
WIDTH = 120  # at which a supernode is cut: 24 rows of it stay in the first cache
MOST_WIDTH = WIDTH + SLICE  # since a cut may move by a column
# A child joins its parent if the cycles of the zeros that this adds are fewer than a panel's own,
# and those of scattering its update. A zero also takes part in a product for each row below it.
PANEL_CYCLES, SCATTER_CYCLES, ZERO_CYCLES, PRODUCT_CYCLES = 800.0, 0.25, 24.0, 1 / 12
UPDATE_CYCLES = 100

# `rows`, `values` and `updates` are where its parts of those lists start. `lowest` is the first
# panel of its subtree, and `path` the sum of the estimated `cycles` from it up to the root.
PANEL = record("first width height rows values updates parent lowest cycles path")
# The rows of the panel `source` from `start` to `stop` are columns of the panel that it updates.
UPDATE = np.dtype([(name, INDEX) for name in ("source", "start", "stop")])


class PanelSet(NamedTuple):
    """`order` has the matrix's column for each of the factor's. `table` has a spare last row."""

    order: Array
    table: Array
    rows: Array
    updates: Array

    @classmethod
    def empty(cls) -> PanelSet:
        return cls(np.empty(0, INDEX), np.zeros(1, PANEL), np.empty(0, INDEX), np.empty(0, UPDATE))

    @property
    def number(self) -> int:
        return len(self.table) - 1

    @property
    def size(self) -> int:
        """The values in all the slices of one factor."""
        return int(self.table["values"][-1])

    @property
    def entries(self) -> int:
        """Those on and below the diagonal, with the zeros that relaxed supernodes add."""
        width, height = self.table["width"], self.table["height"]
        return int((width * (2 * height - width + 1)).sum()) // 2

    def subtree_sums(self, costs: Array) -> Array:
        ends = np.append(0, np.cumsum(costs))
        return ends[1:] - ends[self.table["lowest"][:-1]]


def slice_start(index: Any, width: Any) -> Any:
    """Where a panel's slice starts among its values."""
    whole = index.minimum(width >> 3) if isinstance(index, Value) else np.minimum(index, width >> 3)
    return SLICE * (SLICE // 2 * whole * (whole + 1) + (index - whole) * width)


def slices_for(rows: Any) -> Any:
    return rows + (SLICE - 1) >> 3


def find_panels(
    context: Context,
    graph: WeightedGraph,
    node_of: Array,
    tree: EliminationTree,
    tied: Array,
    relax: bool,
) -> PanelSet:
    """A node that is `tied` shares a panel with the next in the order, for a 2 x 2 pivot."""
    nodes = graph.nodes
    widths, tops = tree.widths.astype(np.int64), np.empty(nodes + 1, INDEX)
    _amalgamate(context, nodes, relax, tree.parents, tree.below, tied[tree.order], widths, tops)
    is_top = tops[:-1] == np.arange(nodes, dtype=INDEX)
    numbers = np.append(np.cumsum(is_top, dtype=INDEX) - 1, is_top.sum()).astype(INDEX)[tops]
    ends = np.flatnonzero(is_top)
    widths, parents = widths[ends], numbers[tree.parents[ends]]
    heights = widths + tree.below[ends]
    firsts, starts = (np.cumsum(sizes) - sizes for sizes in (widths, heights))
    supernodes, rows = np.empty(nodes, INDEX), np.empty(heights.sum(), INDEX)
    supernodes[tree.order] = numbers[:-1]
    nodes_in_order = tree.order[np.argsort(numbers[:-1], kind="stable")]
    scratch = starts.copy(), np.empty(len(ends), INDEX)
    _list_rows(context, nodes, *graph, nodes_in_order, supernodes, parents, *scratch, rows)
    order = nodes_in_order
    if nodes < len(node_of):
        order = np.argsort(inverted(nodes_in_order)[node_of], kind="stable").astype(INDEX)
    table = _cut(firsts, widths, heights, starts, parents, tied[node_of[order]])
    return _with_updates(context, order, table, rows)


@compiled
def _amalgamate(b: Builder, nodes: Value, relax: Value, *arrays: Pointer) -> None:
    """Add up the `widths` of supernodes, and give each node the last of its own, in `tops`."""
    parents, below, tied, widths, tops = arrays
    with b.loop(0, nodes) as node:
        tops[node], parent, rows = node, parents[node], below[node]
        with b.when(parent < nodes):
            height = widths[parent] + below[parent]
            zeros = (widths[node] * (height - rows)).to("d")
            cost = zeros * (height.to("d") * PRODUCT_CYCLES + ZERO_CYCLES)
            saving = ((rows * rows).to("d") * SCATTER_CYCLES + PANEL_CYCLES) * relax.to("d")
            joins = (cost <= saving) | (tied[node] != 0)
            tops[node] = joins.select(parent, node)
            widths[parent] += joins.select(widths[node], 0)
    tops[nodes] = nodes
    with b.loop(0, nodes) as step:
        tops[nodes - 1 - step] = tops[tops[nodes - 1 - step]]


@compiled
def _list_rows(b: Builder, nodes: Value, *arrays: Pointer) -> None:
    """Each row in turn joins the supernodes on the paths from its entries, so lists are sorted."""
    starts, neighbours, weights, order, supernodes, parents, ends, visitors, rows = arrays
    first = b.variable(0)
    with b.loop(0, nodes) as position:
        node = order[position]
        prefetch_lists(order, position, nodes, starts, neighbours)
        own, weight = supernodes[node], weights[node]

        def join(supernode: Value) -> None:
            visitors[supernode], end = position, ends[supernode]
            with b.loop(0, weight) as row:
                rows[end + row] = first + row
            ends[supernode] = end + weight

        join(own)
        with b.loop(starts[node], starts[node + 1]) as edge:
            supernode = b.variable(supernodes[neighbours[edge]].minimum(own))
            with b.repeat() as leave_if:
                leave_if(visitors[supernode] == position)
                join(supernode)
                supernode.set(parents[supernode])
        first += weight


def _cut(
    firsts: Array, widths: Array, heights: Array, starts: Array, parents: Array, tied: Array
) -> Array:
    """The table of panels, whose `rows` are still places in their supernodes' lists."""
    counts = -(-widths // WIDTH)
    ends = np.cumsum(counts)
    owners = np.repeat(np.arange(len(counts)), counts)
    steps = SLICE * slices_for(-(-widths // counts))
    skipped = (np.arange(ends[-1]) - (ends - counts)[owners]) * steps[owners]
    skipped -= tied[firsts[owners] + skipped - 1]
    table = np.zeros(ends[-1] + 1, PANEL)
    table["first"] = np.append(firsts[owners] + skipped, len(tied))
    own = table[:-1]
    own["width"], own["height"] = np.diff(table["first"]), heights[owners] - skipped
    own["rows"], own["parent"] = starts[owners] + skipped, np.arange(1, len(table))
    own["parent"][ends - 1] = np.append(0, ends)[parents]
    table["values"][1:] = np.cumsum(slice_start(slices_for(own["height"]), own["width"]))
    return table


def _with_updates(context: Context, order: Array, table: Array, shared_rows: Array) -> PanelSet:
    count, rows = len(table) - 1, np.empty(table["height"].sum(), INDEX)
    owners = np.repeat(np.arange(count, dtype=INDEX), table["width"][:-1])
    found = np.empty(min(len(rows), count * count // 2) + 1, UPDATE)
    total = _find_updates(context, count, table, shared_rows, owners, rows, found)
    table["updates"] = np.cumsum(table["updates"])
    updates = np.empty(total, UPDATE)
    _sort_updates(context, count, total, table, owners, rows, found, updates)
    return PanelSet(order, table, rows, updates)


@compiled
def _find_updates(b: Builder, count: Value, *arrays: Pointer) -> Value:
    """Give each panel its own rows, and list and count the updates, source by source."""
    table, shared_rows, owners, rows, found = arrays
    listed, total = b.variable(0), b.variable(0)
    with b.loop(0, count) as source:
        panel = table + source
        given, own, height = shared_rows + panel["rows"], rows + listed, panel["height"]
        panel["rows"], panel["lowest"] = listed, source
        listed += height
        with b.loop(0, height) as row:
            own[row] = given[row]
        start = b.variable(panel["width"])
        with b.loop(start, height) as row:
            target, following = owners[own[row]], owners[own[(row + 1).minimum(height - 1)]]
            ends = (following != target) | (row + 1 == height)
            update = found + total
            update["source"], update["start"], update["stop"] = source, start, row + 1
            (table + target)["updates"] += ends.to(np.int64)
            total += ends.to(np.int64)
            start.set(ends.select(row + 1, start))
    return total


@compiled
def _sort_updates(b: Builder, count: Value, total: Value, *arrays: Pointer) -> None:
    """Group them by the panels that they update, and estimate each panel's cycles."""
    table, owners, rows, found, updates = arrays
    with b.loop(0, total) as step:
        update = found + (total - 1 - step)
        source, start = table + update["source"], update["start"]
        target = table + owners[rows[source["rows"] + start]]
        target["updates"] -= 1
        for name in UPDATE.names or ():
            (updates + target["updates"])[name] = update[name]
        area = (source["height"] - start + 4) * (update["stop"] - start + 4)
        target["cycles"] += (area * (source["width"] + SLICE) >> 4) + UPDATE_CYCLES
    with b.loop(0, count) as index:
        panel = table + index
        area, parent = panel["height"] * panel["width"], table + panel["parent"]
        panel["cycles"] += (area * (panel["width"] + 128) >> 5) + int(PANEL_CYCLES)
        parent["lowest"] = parent["lowest"].minimum(panel["lowest"])
    with b.loop(0, count) as step:
        panel = table + (count - 1 - step)
        panel["path"] = panel["cycles"] + (table + panel["parent"])["path"]
