"""The supernodal factorisation, as tasks that threads claim in order.

    for each block of a panel:
        load the matrix's entries
        for each earlier panel that reaches it: wait for that one, and subtract its product
        factor the square on the diagonal, or wait for the first block to do so
        divide the other rows by it, and store them

A task is whole subtrees, or one block of a panel above them. It waits only for earlier tasks, so
any number of threads get through. Sums are in a fixed order, and no memory is needed beside the
factors but a block for each thread.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from specspmv.direct.fronts import BLOCK_ROWS, FactorArrays, PanelBlock, block_count
from specspmv.direct.graph import INDEX
from specspmv.direct.numbers import mirrored
from specspmv.direct.panels import MOST_WIDTH, SLICE, PanelSet, slices_for
from specspmv.direct.pivots import Elimination
from specspmv.direct.tiles import Tile
from specspmv.direct.updates import PACKED_VALUES, Assembly
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.simd import Simd
from specspmv.ir.values import Value
from specspmv.program.control import SLICE_CYCLES
from specspmv.runtime.arrays import Array, aligned_empty, record
from specspmv.runtime.context import Context
from specspmv.runtime.passes import parallel
from specspmv.runtime.system import SYSTEM

# The blocks from `low` to `high` of the panels from `first` to `last`, as far as they have any.
TASK = record("first last low high cycles")
# Of a panel: the blocks that are yet to be stored, and whether its square is yet to be factored.
PROGRESS = record("blocks square")
TASKS_PER_THREAD = 16
THREAD_CYCLES = 500_000  # that are worth waking another thread for
_BLOCK_VALUES = 2 * MOST_WIDTH * (BLOCK_ROWS + SLICE) + SLICE


class TaskList:
    """The tasks for some panels. Those above the subtrees go by their distance from the root."""

    def __init__(self, panels: PanelSet, most_threads: int) -> None:
        table = panels.table[:-1]
        self.panels, self.blocks = panels, block_count(table["height"])
        total = int(table["cycles"].sum())
        self.threads = max(1, min(most_threads, total // THREAD_CYCLES))
        limit = min(total // TASKS_PER_THREAD // self.threads, SLICE_CYCLES)
        limit = max(limit, 1) if self.threads > 1 else SLICE_CYCLES
        is_above = np.append(panels.subtree_sums(table["cycles"]) > limit, True)
        self.tasks = np.concatenate([self._subtrees(is_above, limit), self._blocks(is_above[:-1])])

    def rounds(self) -> Iterator[tuple[int, int]]:
        """Ranges of tasks, between which Ctrl-C is heard."""
        rounds = np.cumsum(self.tasks["cycles"]) // (2 * SLICE_CYCLES * self.threads)
        bounds = [0, *(np.flatnonzero(np.diff(rounds)) + 1), len(rounds)]
        return pairwise(bounds)

    def _subtrees(self, is_above: Array, limit: int) -> Array:
        """Small ones share a task with their neighbours."""
        table = self.panels.table[:-1]
        roots = np.flatnonzero(~is_above[:-1] & is_above[table["parent"]])
        firsts, spent = table["lowest"][roots], np.append(0, np.cumsum(table["cycles"]))
        begins = np.diff(spent[firsts] // limit, prepend=-1) > 0
        begins[1:] |= firsts[1:] != roots[:-1] + 1
        tasks = np.zeros(begins.sum(), TASK)
        tasks["first"], tasks["last"] = firsts[begins], roots[np.roll(begins, -1)] + 1
        tasks["high"], tasks["cycles"] = (
            self.blocks.max(),
            spent[tasks["last"]] - spent[tasks["first"]],
        )
        return tasks

    def _blocks(self, is_above: Array) -> Array:
        table, above = self.panels.table, np.flatnonzero(is_above)
        above = above[np.argsort(-table["path"][above], kind="stable")]
        counts = self.blocks[above]
        tasks = np.zeros(counts.sum(), TASK)
        tasks["first"] = np.repeat(above, counts)
        tasks["low"] = np.arange(len(tasks)) - np.repeat(np.cumsum(counts) - counts, counts)
        tasks["last"], tasks["high"] = tasks["first"] + 1, tasks["low"] + 1
        tasks["cycles"] = np.repeat(table["cycles"][above] // counts, counts)
        return tasks


def factor(context: Context, schedule: TaskList, dtype: np.dtype[Any], *storage: Any) -> None:
    """Fill the arrays of a `FactorArrays`."""
    threads, columns = schedule.threads, len(schedule.panels.order)
    progress = np.ones(len(schedule.blocks), PROGRESS)
    progress["blocks"] = schedule.blocks
    scratch = aligned_empty(threads * (_BLOCK_VALUES + PACKED_VALUES), dtype)
    places = np.empty(threads * columns, INDEX)
    for bounds in schedule.rounds():
        arrays = np.array(bounds), schedule.tasks, progress, scratch, places
        _run_tasks(context, threads, *arrays, columns, *storage, simd=context.target.simd)


@parallel
def _run_tasks(b: Builder, thread: Value, *arguments: Any, simd: Simd) -> None:
    bounds, tasks, progress, scratch, places, *stored = arguments
    storage, tile = FactorArrays(*stored), Tile.fitting(simd, scratch.dtype)
    packed = scratch + thread * (_BLOCK_VALUES + PACKED_VALUES)
    tile.emit(b.code.module)
    with b.repeat() as leave_if:
        task = tasks + (claimed := bounds.update("add", 1))
        leave_if(claimed >= bounds[1])
        with b.loop(task["first"], task["last"]) as index:
            panel, own = storage.table + index, progress + index
            with b.loop(task["low"], block_count(panel["height"]).minimum(task["high"])) as which:
                block = PanelBlock.of(panel, which, packed + PACKED_VALUES)
                assembly = Assembly(
                    b, storage, block, tile, places + thread * storage.columns, packed
                )
                with b.loop(0, storage.side_count) as side:
                    assembly.load_matrix(side)
                with b.loop(panel["updates"], (panel + 1)["updates"]) as at:
                    update, last = storage.updates + at, (panel + 1)["updates"] - 1
                    assembly.prefetch(*(storage.updates + last.minimum(at + i) for i in (2, 4)))
                    _wait_for_zero(b, (progress + update["source"]).field("blocks"))
                    assembly.subtract(update)
                with b.when(which == 0):
                    Elimination(b, storage, block).emit()
                    _store_square(b, storage, block)
                    own.field("square").release(0)
                _wait_for_zero(b, own.field("square"))
                with b.loop(0, storage.side_count) as side:
                    _divide(b, storage, block, tile, side, packed)
                own.field("blocks").update("add", -1)


def _wait_for_zero(b: Builder, word: Pointer) -> None:
    with b.repeat() as leave_if:
        leave_if(word.acquire() == 0)
        SYSTEM.yield_core(b)


def _store_square(b: Builder, storage: FactorArrays, block: PanelBlock) -> None:
    with b.loop(0, storage.side_count) as side, b.loop(0, block.square, SLICE) as row:
        stored = storage.slice(block.panel, side, row >> 3)
        with b.loop(0, block.width.minimum(row + SLICE)) as j:
            (stored + j * SLICE).store((block.column(side, j) + row).load_interleaved(SLICE))


def _divide(
    b: Builder, storage: FactorArrays, block: PanelBlock, tile: Tile, side: Value, solved: Pointer
) -> None:
    """Solve with the other side's triangle, a few slices at a time, and then divide by D."""
    panel, width, other = block.panel, block.width, storage.other(side)
    swaps, sums, stride = storage.swaps(panel, other), tile.buffer(b), block.square * SLICE
    end, sign = slices_for(block.end), storage.sign[0]
    inverse, mates = storage.inverse + 2 * block.first, storage.mates + block.first
    with b.loop(block.begin.maximum(block.square) >> 3, end, tile.slices) as first:
        count = (end - first).minimum(tile.slices)
        with b.loop(0, width, tile.columns) as group:
            triangle = storage.slice(panel, other, group >> 3) + (group & SLICE - 1)
            b.call("multiply", count, solved, stride, triangle, group, storage.sign, sums, solved)
            # Columns past the width are worked out from anything, and never read.
            given = [swaps[(group + c).minimum(width - 1)] for c in range(tile.columns)]
            with b.loop(0, count) as s:
                found: list[Any] = []
                for c, taken in enumerate(given):
                    row = block.column(side, taken) + ((first + s) * SLICE - block.begin)
                    rest = row.load(SLICE) - tile.at(sums, s, c).load(SLICE)
                    for e, earlier in enumerate(found):
                        rest -= earlier * mirrored(triangle[(group + e) * SLICE + c], sign)
                    (solved + (s * stride + (group + c) * SLICE)).store(rest)
                    found.append(rest)
        with b.loop(0, count) as s:
            stored = storage.slice(panel, side, first + s)
            with b.loop(0, width) as p:
                column = solved + (s * stride + p * SLICE)
                own, mate = column.load(SLICE), (column + mates[p] * SLICE).load(SLICE)
                (stored + p * SLICE).store(own * inverse[2 * p] + mate * inverse[2 * p + 1])
