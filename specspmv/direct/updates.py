"""Summing a block of a panel: the matrix's own entries, less a product for each earlier panel."""

from __future__ import annotations

from typing import Any

import numpy as np

from specspmv.direct.fronts import FactorArrays, PanelBlock
from specspmv.direct.graph import INDEX, prefetch_lists
from specspmv.direct.numbers import converted, literal, mirrored
from specspmv.direct.panels import MOST_WIDTH, SLICE, slices_for
from specspmv.direct.tiles import Tile
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import record
from specspmv.runtime.target import LINE_BYTES

PACKED_VALUES = (MOST_WIDTH + SLICE) * MOST_WIDTH
PREFETCHED_LINES = 12
# The lanes from `low` to `high` of a slice are rows that follow one another in the block.
RUN = record("slice low high place")


class Assembly:
    """Emits the sums. `places` has the place in the block of each of its rows."""

    def __init__(
        self,
        b: Builder,
        storage: FactorArrays,
        block: PanelBlock,
        tile: Tile,
        places: Pointer,
        packed: Pointer,
    ) -> None:
        self.b, self.storage, self.block, self.tile = b, storage, block, tile
        self.places, self.packed, rows = places, packed, storage.rows_of(block.panel)
        self.least, self.greatest = rows[block.begin], rows[block.end - 1]
        with b.loop(block.begin, block.end) as row:
            places[rows[row]] = row - block.begin

    def load_matrix(self, side: Value) -> None:
        b, block, given = self.b, self.block, self.storage.sides + side
        start, sign = block.column(side, 0), self.storage.sign[0]
        with b.loop(0, block.square * block.pitch, SLICE) as at:
            (start + at).store(literal(b, 0, start, SLICE))
        indptr, indices, order, ranks = (
            given.follow(name, INDEX) for name in ("indptr", "indices", "order", "ranks")
        )
        data, scales = given.follow("data", start.dtype), given.follow("column_scales", "d")
        with b.loop(0, block.width) as j:
            own, column = block.first + j, block.column(side, j)
            prefetch_lists(order, own, self.storage.columns, indptr, indices, data)
            scale, least = given.follow("row_scales", "d")[own], self.least.maximum(own)
            with b.loop(indptr[order[own]], indptr[order[own] + 1]) as entry:
                rank = ranks[indices[entry]]
                is_inside = (rank >= least) & (rank <= self.greatest)
                rank = is_inside.select(rank, own)
                value = converted(converted(data[entry], "d") * scale * scales[rank], start.dtype)
                column[is_inside.select(self.places[rank], block.pitch - 1)] = mirrored(value, sign)

    def prefetch(self, update: Pointer, later: Pointer) -> None:
        """Ask for the start of one update's operands, and for the record of a later source."""
        storage, start = self.storage, update["start"]
        (storage.table + later["source"]).prefetch(0, level=1)
        source = storage.table + update["source"]
        (storage.rows_of(source) + start).prefetch(0, level=1)
        (storage.diagonal + 2 * source["first"]).prefetch(0, level=1)
        with self.b.loop(0, storage.side_count) as side:
            values = storage.slice(source, side, start >> 3)
            for line in range(PREFETCHED_LINES):
                values.prefetch(line * LINE_BYTES)

    def subtract(self, update: Pointer) -> None:
        """The product of the source's rows in this block with its rows that are our columns."""
        b, storage, block = self.b, self.storage, self.block
        source, start, stop = storage.table + update["source"], update["start"], update["stop"]
        rows, low, high = storage.rows_of(source), b.variable(start), b.variable(source["height"])
        with b.when(block.end - block.begin < block.panel["height"]):
            low.set(_first_from(b, rows, low, high, self.least))
            high.set(_first_from(b, rows, low, high, self.greatest + 1))
        with b.when(low < high), b.loop(0, storage.side_count) as side:
            self._pack(source, storage.other(side), start >> 3, slices_for(stop))
            with b.loop(low >> 3, slices_for(high), self.tile.slices) as first:
                last = (first + self.tile.slices).minimum(slices_for(high))
                bounds = low.maximum(first * SLICE), high.minimum(last * SLICE)
                self._subtract_slices(source, side, first, last, bounds, (start, stop))

    def _pack(self, source: Pointer, side: Value, first: Value, last: Value) -> None:
        """Those slices times D."""
        b, storage, width = self.b, self.storage, source["width"]
        pivots, mates = storage.diagonal + 2 * source["first"], storage.mates + source["first"]
        given = storage.slice(source, side, first)
        with b.loop(0, (last - first) * width, width) as skipped, b.loop(0, width) as p:
            column = given + (skipped + p) * SLICE
            own, other = column.load(SLICE), (column + mates[p] * SLICE).load(SLICE)
            scaled = own * pivots[2 * p] + other * pivots[2 * p + 1]
            (self.packed + (skipped + p) * SLICE).store(scaled)

    def _subtract_slices(
        self, source: Pointer, side: Value, first: Value, last: Value, *ranges: tuple[Value, Value]
    ) -> None:
        b, storage, tile, ((low, high), (start, stop)) = self.b, self.storage, self.tile, ranges
        rows, width, sums = storage.rows_of(source), source["width"], tile.buffer(b)
        runs, run_count = self._runs(rows, first * SLICE, low, high)
        a, stride, turn = storage.slice(source, side, first), width * SLICE, b.variable(0)
        origin = self.block.column(side, -self.block.first)
        with b.loop(start & -tile.columns, stop.minimum(high), tile.columns) as group:
            packed = self.packed + (((group >> 3) - (start >> 3)) * stride + (group & SLICE - 1))
            ahead = a + (turn.minimum(tile.slices - 1) + tile.slices) * stride
            b.call("multiply", last - first, a, stride, packed, width, storage.sign, sums, ahead)
            turn += 1
            with b.loop(0, run_count) as index:
                run = runs + index
                mask, target = _lanes_between(b, run["low"], run["high"], a), origin + run["place"]
                products = tile.at(sums, run["slice"], -group)
                with b.loop(group.maximum(start), stop.minimum(group + tile.columns)) as column:
                    place = target + rows[column] * self.block.pitch
                    product = (products + column * SLICE).load_interleaved(SLICE)
                    place.store(place.load_interleaved(SLICE) - mask.select(product, 0.0))

    def _runs(self, rows: Pointer, origin: Value, low: Value, high: Value) -> tuple[Pointer, Value]:
        """A run's `place` is where its slice's first lane would go."""
        b = self.b
        runs, count = b.buffer(RUN, self.tile.slices * SLICE), b.variable(0)
        begun, previous = b.variable(0), b.variable(-2 * SLICE)
        with b.loop(low, high) as row:
            lane = row & SLICE - 1
            place = self.places[rows[row]] - lane
            is_new = (place != previous) | (lane == 0)
            count += is_new.to(np.int64)
            begun.set(is_new.select(lane, begun))
            previous.set(place)
            run = runs + (count - 1)
            run["slice"], run["low"], run["high"] = row - origin >> 3, begun, lane
            run["place"] = place
        return runs, count.get()


def _lanes_between(b: Builder, low: Value, high: Value, like: Pointer) -> Value:
    """A mask of a slice's real numbers, in the rows from `low` to `high` inclusive."""
    lanes: Any = b.constant(0, like.dtype, SLICE * like.parts)
    lanes = lanes.like([float(lane // like.parts) for lane in range(lanes.lanes)])
    return (lanes >= low.to(like.dtype).splat(lanes.lanes)) & (lanes <= high.to(like.dtype))


def _first_from(b: Builder, rows: Pointer, low: Value, high: Value, row: Value) -> Value:
    """The first place in that range of sorted rows that has `row` or a later one."""
    place, count = b.variable(low.get()), b.variable(high - low)
    with b.repeat() as leave_if:
        leave_if(count == 0)
        half = count >> 1
        is_before = rows[place + half] < row
        place += is_before.select(half + 1, 0)
        count.set(is_before.select(count - half - 1, half))
    return place.get()
