"""How threads share a solve: *units* of the elimination tree, in levels with barriers between them.

A unit is a small subtree, or a chain of panels above those. In the forward solve it adds what is
meant for later units to a *spill* of its own, which has a slot for each row below its last panel.
The unit above takes that in. So no two threads write to one place, and sums are in a fixed order.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from specspmv.direct.graph import INDEX
from specspmv.direct.panels import PanelSet
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, record
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

# Its panels are `sequence[first:last]`. It has the slots from `spill` to `spill_end`, and takes in
# those from `intake` to `intake_end`. Slots are counted after the rows.
UNIT = record("first last spill spill_end intake intake_end")
SUBTREES_PER_THREAD = 2
THREAD_VALUES = 100_000  # of a factor, that are worth the barriers of another thread


class Units(NamedTuple):
    """`slots` stands in for the panels' rows, and `targets` says where each slot of a spill goes.

    Level l has the units from `levels[l]` to `levels[l + 1]`, which hold so many `values` each.
    """

    table: Array
    sequence: Array
    slots: Array
    targets: Array
    levels: Array
    values: Array
    threads: int


def find_units(context: Context, panels: PanelSet) -> Units:
    count, sizes, parents = (
        panels.number,
        np.diff(panels.table["values"]),
        panels.table["parent"][:-1],
    )
    threads = max(1, min(context.threads, panels.size // THREAD_VALUES))
    if threads == 1:
        whole = np.array([(0, count, 0, 0, 0, 0)], UNIT), np.arange(count, dtype=INDEX)
        return Units(*whole, panels.rows, panels.rows[:0], np.arange(2), np.array([panels.size]), 1)
    limit = panels.size // (SUBTREES_PER_THREAD * threads)
    is_above = np.append(panels.subtree_sums(sizes) > limit, True)
    branches = np.bincount(parents[is_above[:-1]], minlength=count + 1) > 1
    is_root = np.where(is_above[:-1], branches[parents], is_above[parents]) | (parents == count)
    roots_of, heights = np.empty(count, INDEX), np.zeros(count + 1, INDEX)
    _climb(context, count, panels.table, is_root, roots_of, heights)
    roots = np.flatnonzero(is_root)
    roots = roots[np.argsort(heights[roots], kind="stable")]
    numbers = np.empty(count, INDEX)
    numbers[roots] = np.arange(len(roots))
    owners = numbers[roots_of]
    table = _table(panels, roots, owners)
    sequence, slots = np.argsort(owners, kind="stable").astype(INDEX), np.empty_like(panels.rows)
    targets, places = np.empty(table["spill_end"].max(), INDEX), np.empty(len(panels.order), INDEX)
    arrays = table, sequence, panels.table, panels.rows, places, slots, targets
    _number_slots(context, len(table), len(places), *arrays)
    levels = np.searchsorted(heights[roots], np.arange(heights[roots[-1]] + 2))
    return Units(table, sequence, slots, targets, levels, np.bincount(owners, sizes), threads)


def _table(panels: PanelSet, roots: Array, owners: Array) -> Array:
    """The spills that one unit takes in lie together."""
    table, last = np.zeros(len(roots), UNIT), panels.table[roots]
    table["last"] = np.cumsum(counts := np.bincount(owners))
    table["first"], sizes = table["last"] - counts, last["height"] - last["width"]
    takers = np.pad(owners, (0, 1))[last["parent"]]  # a root of the whole tree spills nothing
    by_taker = np.argsort(takers, kind="stable")
    table["spill_end"][by_taker] = np.cumsum(sizes[by_taker])
    table["spill"] = table["spill_end"] - sizes
    table["intake_end"] = np.cumsum(taken := np.bincount(takers, sizes, len(roots)))
    table["intake"] = table["intake_end"] - taken
    return table


@compiled
def _climb(b: Builder, count: Value, *arrays: Pointer) -> None:
    """Find the last panel of each one's unit, and how many units lie one above another below it."""
    table, is_root, roots, heights = arrays
    with b.loop(0, count) as index:
        parent = (table + index)["parent"]
        heights[parent] = heights[parent].maximum(heights[index] + is_root[index])
    with b.loop(0, count) as step:
        index = count - 1 - step
        roots[index] = index
        with b.when(is_root[index] == 0):
            roots[index] = roots[(table + index)["parent"]]


@compiled
def _number_slots(b: Builder, count: Value, columns: Value, *arrays: Pointer) -> None:
    """A spill's `targets` are rows at first, and become slots when the unit above is reached."""
    units, sequence, table, rows, places, slots, targets = arrays
    with b.loop(0, count) as index:
        unit = units + index
        last = table + sequence[unit["last"] - 1]
        end, below = last["first"] + last["width"], rows + (last["rows"] + last["width"])
        with b.loop(unit["spill"], unit["spill_end"]) as slot:
            targets[slot] = row = below[slot - unit["spill"]]
            places[row] = columns + slot
        with b.loop(unit["intake"], unit["intake_end"]) as slot:
            targets[slot] = (targets[slot] < end).select(targets[slot], places[targets[slot]])
        with b.loop(unit["first"], unit["last"]) as turn:
            panel = table + sequence[turn]
            with b.loop(panel["rows"], panel["rows"] + panel["height"]) as at:
                slots[at] = (rows[at] < end).select(rows[at], places[rows[at]])
