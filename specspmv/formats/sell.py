"""Packing rows as SELL-C-σ (sliced ELLPACK), which suits any rows.

The rows of each tile (σ) are sorted by length and dealt into slices of C rows, one in each lane.
A slice is stored as ELLPACK: padded to its longest row, column by column, so that one step loads
a vector of values and a vector of column indices.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.analysis.rows import histogram
from specspmv.formats import costs
from specspmv.formats.arrays import Record
from specspmv.formats.costs import WORTHWHILE
from specspmv.formats.layout import (
    Part,
    Stream,
    Tiles,
    common_width,
    mask_padding,
    narrowest,
    offsets,
)
from specspmv.formats.sell_passes import LONGEST_SORTED, column_ranges, deal_rows, write_steps
from specspmv.formats.slice_loops import Indexed, IndexedArrays, Placement, SellArrays, SellLoop
from specspmv.frozen import frozen
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks

LOOKAHEAD = 16  # steps, for scattered columns: about the time of a fetch from memory
# Unrolling gains most up to so many steps, and the package brings the usual loops of that length.
SHORT_STEPS = 8


@frozen
class Slices:
    """SELL slices before packing: lane l of slice s has entries `begin[s, l]` to `end[s, l]`.

    It takes each in turn when lanes are rows, and every `lanes`-th when they share one row.
    """

    placement: Placement
    tile: Array
    rows: Array
    begin: Array
    end: Array
    steps: Array
    height: int = 1

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: Array) -> Slices:
        index = np.flatnonzero(chosen)
        if len(index) == len(self):
            return self
        names = "tile", "rows", "begin", "end", "steps"
        return replace(self, **{name: getattr(self, name).take(index, axis=0) for name in names})

    @property
    def stride(self) -> int:
        return self.begin.shape[1] if self.placement in ("along", "piece") else 1

    @property
    def geometry(self) -> tuple[Array, Array, int, int]:
        """The arguments that describe the slices to the passes in `sell_passes`."""
        return self.begin, self.end, self.begin.shape[1], self.stride

    def chunks(self, context: Context) -> Array:
        return chunks(context, len(self), int(self.steps.sum()) * self.begin.shape[1])

    @property
    def is_full(self) -> Array:
        """Which slices have no padding. The last lane is the shortest."""
        return self.end[:, -1] - self.begin[:, -1] > (self.steps - 1) * self.stride


def listed(context: Context, indptr: Array, rows: Array, tiles: Tiles, height: int = 1) -> Slices:
    """Sort ascending `rows` by length within each tile, and deal them into slices.

    A tile's last slice is filled up by repeating its last row, which is then stored twice.
    """
    lanes, firsts = context.target.simd.lanes, np.searchsorted(rows, tiles.bounds)
    counts = -(-np.diff(firsts) // lanes)
    places, work = offsets(counts * lanes), chunks(context, len(tiles), len(rows))
    rows, size = rows.astype(np.int64, copy=False), places[-1]
    dealt, begin, end = (aligned_empty(size, indptr.dtype).reshape(-1, lanes) for _ in range(3))
    deal_rows(context, work, indptr, rows, firsts, places, dealt, begin, end)
    steps = end[:, 0] - begin[:, 0]
    if len(steps) and steps.max() >= LONGEST_SORTED:
        steps = (end - begin).max(axis=1)
    tile = np.repeat(np.arange(len(tiles)), counts)
    return Slices("listed", tile, dealt, begin, end, steps.astype(np.int64), height)


def indexed_parts(
    problem: Problem,
    slices: Slices,
    tiles: Tiles,
    narrow: bool,
    unrolled: int = 0,
    short: bool = False,
) -> Iterator[Part]:
    """Pack slices with column indices. Common lengths are unrolled, `unrolled` steps in all.

    If `short`, only those up to SHORT_STEPS are.
    """
    for near, origins in _by_reach(problem, slices, narrow):
        for chosen, steps in _by_length(problem, near, unrolled, short):
            based = None if origins is None else origins[chosen]
            yield _part(problem, near[chosen], tiles, based, narrow, steps)


def _by_reach(
    problem: Problem, slices: Slices, narrow: bool
) -> Iterator[tuple[Slices, Array | None]]:
    """Split the slices into those whose columns fit 16 bits from an origin, and the rest."""
    is_worthwhile = slices.steps.sum() * problem.lanes > WORTHWHILE * problem.nnz
    if narrow and problem.limit(problem.cols) > 1 << 16 and is_worthwhile:
        least, most = np.empty(len(slices), np.int64), np.empty(len(slices), np.int64)
        work = slices.chunks(problem.context)
        column_ranges(problem.context, work, problem.matrix.indices, *slices.geometry, least, most)
        near = most - least < 1 << 16
        if slices.steps[near].sum() > slices.steps.sum() / 4:
            yield slices[near], least[near]
            slices = slices[~near]
    yield slices, None


def _by_length(
    problem: Problem, slices: Slices, budget: int, short: bool
) -> Iterator[tuple[Array, int | None]]:
    """Split the slices into one mask for each loop, with the length if that loop is unrolled."""
    left, full = np.ones(len(slices), np.bool_), slices.is_full
    enough = WORTHWHILE * (problem.nnz + problem.rows) / (problem.lanes * slices.height)
    if budget:
        longest = SHORT_STEPS if short else budget
        counts = np.bincount(slices.steps[full & (slices.steps <= longest)])
        for steps in map(int, np.argsort(-counts, kind="stable")):
            if counts[steps] * (steps + 1) > enough and steps * slices.height <= budget:
                budget -= steps * slices.height
                chosen = full & (slices.steps == steps)
                left &= ~chosen
                yield chosen, steps
    # A mask costs most where there are no mask registers, but a load everywhere.
    if slices.stride == 1 and slices.steps[left & full].sum() > 4 * enough:
        yield left & full, None
        left &= ~full
    if left.any():
        yield left, None


def unrolled_steps(problem: Problem, budget: int, share: float = 1, short: bool = False) -> int:
    """About how much of its budget `_by_length` will use on a `share` of the rows."""
    (lengths, rows), left = histogram(problem), budget
    is_common = share * rows * (lengths + 1) > WORTHWHILE * (problem.nnz + problem.rows)
    is_common &= lengths <= (SHORT_STEPS if short else budget)
    for steps in lengths[is_common][np.argsort(-rows[is_common], kind="stable")].tolist():
        left -= steps if steps <= left else 0
    return budget - left


def _part(
    problem: Problem,
    slices: Slices,
    tiles: Tiles,
    origins: Array | None,
    narrow: bool,
    steps: int | None,
) -> Part:
    indices, lanes, height = problem.matrix.indices, problem.lanes, slices.height
    cols = problem.limit(problem.cols)
    reach = cols if origins is None else 1 << 16
    dtype, spare = index_type(indices, reach, narrow), LOOKAHEAD * lanes
    padded, order = walk(problem.context, indices, slices, origins, dtype, spare)
    is_far = origins is None and costs.waits_for_memory(problem, padded[:-spare])
    lookahead = LOOKAHEAD if is_far else 0
    columns = padded if lookahead else padded[:-spare]
    arrays = IndexedArrays(columns, None if origins is None else common_width(origins, cols))
    cycles = costs.indexed_step(lanes, height=height)
    label = "shared columns" if height > 1 else "long rows" if slices.stride > 1 else "sorted rows"
    access = Indexed(origins is not None, lookahead=lookahead)
    loop = SellLoop(access, slices.placement, False, steps, height)
    return sliced_part(problem, label, loop, slices, tiles, arrays, order, cycles)


def index_type(indices: Array, reach: int, narrow: bool) -> type:
    """The type for column indices below `reach`."""
    if narrow and reach <= 1 << 16:
        return np.uint16
    return indices.dtype.type


def sliced_part(
    problem: Problem,
    label: str,
    loop: SellLoop,
    slices: Slices,
    tiles: Tiles,
    access: Record,
    order: Array,
    step_cycles: float,
) -> Part:
    """Build a SellLoop's part: its rows, starts, masks, costs and stream of values."""
    lanes, total = problem.lanes, int(slices.steps.sum())
    # Narrow rows go only with narrow columns, so that there are few kinds of loop.
    limit = problem.limit(max(problem.rows, problem.cols, int(slices.rows.max()) + 1))
    rows = (narrowest if loop.placement == "listed" else common_width)(slices.rows, limit)
    starts = common_width(offsets(slices.steps), total + 1) if loop.steps is None else None
    masks = mask_padding(problem.context, order, lanes)
    ending = {"consecutive": 0, "listed": costs.SCATTER * lanes * loop.height}
    overhead = costs.SLICE + costs.RAGGED * lanes * (loop.steps is None)
    cycles = slices.steps * step_cycles + overhead + ending.get(loop.placement, costs.REDUCE)
    stream = Stream(
        order,
        aligned=True,
        period=0 if loop.steps is None else len(order) // (lanes * len(slices)),
        rows=_lane_rows(rows, loop, lanes),
    )
    loop = replace(loop, masked=masks is not None)
    arrays = SellArrays(access, rows, starts, masks)
    return Part(label, loop, arrays, (stream,), *tiles.share_out(slices.tile, cycles))


def _lane_rows(rows: Array, loop: SellLoop, lanes: int) -> Array | None:
    if loop.height > 1 or loop.placement == "piece":
        return None
    if loop.placement == "consecutive":
        return rows[:, None] + np.arange(lanes, dtype=rows.dtype)
    return rows if loop.placement == "listed" else np.repeat(rows[:, None], lanes, axis=1)


def walk(
    context: Context,
    indices: Array,
    slices: Slices,
    origins: Array | None,
    dtype: type,
    spare: int = 0,
) -> tuple[Array, Array]:
    """The column of each lane in each step, and its entry in each of the lane's rows (or -1).

    The columns are followed by `spare` zeros.
    """
    starts = offsets(slices.steps)
    count = int(starts[-1]) * slices.begin.shape[1]
    columns = aligned_empty(count + spare, dtype)
    columns[count:] = 0
    order = aligned_empty(count * slices.height, slices.begin.dtype)
    origins = np.zeros(len(slices), np.int64) if origins is None else origins
    arrays = indices, *slices.geometry, starts, origins, columns, order
    write_steps(context, slices.chunks(context), *arrays, height=slices.height)
    return columns, order
