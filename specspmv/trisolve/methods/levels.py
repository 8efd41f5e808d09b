"""Level scheduling: rows that do not depend on each other are solved across the lanes.

Levels are found within each `window` of rows (0 is all of them): small windows keep `b` and `x` in
cache, and large ones give wider levels. A level's rows are sorted by length into SELL slices.

    for slice in slices:
        total = pivots[slice] * b[rows[slice]]
        for step in slice's steps:
            total += values[step] * x[columns[step]]
        x[rows[slice]] = total

A row whose level is too thin, or which is much longer than the others, is solved alone. If
`ordered`, the solve works on a copy of `x` in the slices' order, so that stores are whole vectors,
and a last pass puts it back. With `runs`, a slice that reads consecutive elements loads them whole.

It wins on meshes and graphs whose levels are wide, and whose rows are short and ragged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import ClassVar, Generic, NamedTuple

import numpy as np

from specspmv.formats.arrays import T
from specspmv.formats.source import selected
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value
from specspmv.methods.method import Parameters, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.trisolve.kernel import LONG_ROW, NARROW_SPAN, SolveContext, add_along_row
from specspmv.trisolve.level_passes import level_slices, mark_runs, narrow, window_levels
from specspmv.trisolve.methods.method import SHARED, SolveMethod
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.profile import profile
from specspmv.trisolve.schedule import RowSchedule, schedule
from specspmv.trisolve.triangle import Triangle

LEVEL_CYCLES = 22  # from one level's loads to its stores, however few its rows
GRID_SHARE = 0.8  # of entries that continue a diagonal, for slices to be likely to read runs


class LevelArrays(NamedTuple, Generic[T]):
    """The arrays of `LevelSlices`. Columns count from their unit's base, if there are `bases`.

    `places` has each row's slot, if `x` is ordered.
    """

    sizes: T
    starts: T
    slots: T
    rows: T
    columns: T
    bases: T | None
    places: T | None


@frozen
class LevelLoop:
    runs: bool

    def emit(
        self, k: SolveContext, arrays: LevelArrays[Pointer], values: tuple[Pointer, Pointer]
    ) -> None:
        b, lanes = k.b, k.lanes
        entry, slot = b.variable(arrays.starts[k.first]), b.variable(arrays.slots[k.first])
        with b.loop(k.first, k.last) as unit:
            size, x = arrays.sizes[unit], k.x if arrays.places is None else k.scratch
            x = x if arrays.bases is None else x + arrays.bases[unit]

            def solve(height: int, count: Value, add: Callable[..., None]) -> None:
                pivots = k.streamed(values[0] + slot)
                rows = k.indices(k.streamed(arrays.rows + slot), height)
                total = k.sum_from(k.begin(k.simd.pick(k.rhs, rows), pivots, height))
                add(k, total, x, arrays.columns + entry, values[1] + entry, count)
                _store(k, arrays, k.end(total.value, pivots, height), rows, slot.get())
                slot.set(slot + height)
                entry.set(entry + (count + lanes - 1 & -lanes if height == 1 else count & -lanes))

            with b.either(size >= 0) as (sliced, lone):
                with sliced:
                    solve(lanes, size, self._add_slice)
                with lone:
                    solve(1, ~size, _add_lone_row)

    def _add_slice(
        self,
        k: SolveContext,
        total: Sum,
        x: Pointer,
        columns: Pointer,
        values: Pointer,
        size: Value,
    ) -> None:
        def steps(count: Value, load: Callable[[Pointer], Number]) -> None:
            with k.b.loop(0, count, k.lanes) as i:
                found = load(k.streamed(columns + i))
                total.add_product(k.value(k.streamed(values + i), k.lanes), found)

        if not self.runs:
            steps(size, lambda at: k.fetch(x, at, k.lanes))
            return
        with k.b.either(size & 1 != 0) as (consecutive, scattered):
            with consecutive:
                steps(size - 1, lambda at: (x + at[0]).load(k.lanes))
            with scattered:
                steps(size, lambda at: k.fetch(x, at, k.lanes))


def _add_lone_row(
    k: SolveContext, total: Sum, x: Pointer, columns: Pointer, values: Pointer, count: Value
) -> None:
    with k.b.either(count >= LONG_ROW) as (long, short):
        with long:
            add_along_row(k, total, x, columns, values, count)
        with short, k.b.loop(0, count) as i:
            total.add_product(k.value(values + i), x[columns[i]])


def _store(
    k: SolveContext, arrays: LevelArrays[Pointer], solved: Number, rows: list[Value], slot: Value
) -> None:
    if arrays.places is not None:
        (k.scratch + slot).store(solved)
        return
    for lane, row in enumerate(rows):
        k.x[row] = solved.lane(lane)


@frozen
class RestoreOrderLoop:
    """`x = scratch[places]`, with rows as its units."""

    def emit(self, k: SolveContext, arrays: LevelArrays[Pointer], values: object) -> None:
        assert arrays.places is not None
        rest = k.last - (k.last - k.first) % k.lanes
        for start, stop, lanes in ((k.first, rest, k.lanes), (rest, k.last, 1)):
            with k.b.loop(start, stop, lanes) as row:
                (k.x + row).store(k.fetch(k.scratch, arrays.places + row, lanes))


class LevelScheduling(SolveMethod):
    name = "levels"
    parameters: ClassVar[Parameters] = {
        "window": (4096, 512, 32768, 0),
        "ordered": (False, True),
        "runs": (False, True),
        **SHARED,
    }

    def candidates(self, triangle: Triangle) -> Iterator[tuple[Settings, float]]:
        rows, entries = triangle.rows, triangle.entries
        is_grid = profile(triangle).diagonal > GRID_SHARE
        for window, far in ((4096, 1), (32768, 1.2)):
            _, levels = window_levels(triangle, schedule(triangle), window)
            thin = min(1, triangle.lanes * levels / max(rows, 1))
            cycles = (0.95 + 0.6 * thin) * entries + 3 * far * rows + LEVEL_CYCLES * levels
            yield {"window": window}, cycles
            if is_grid and thin < 0.25:
                in_order = cycles + rows - 0.35 * entries
                yield {"window": window, "ordered": True, "runs": True}, in_order
            if rows <= window or thin < 0.05:
                return

    def variations(self, triangle: Triangle, plan: Plan) -> Iterator[Settings]:
        yield {"ordered": not plan["ordered"], "runs": not plan["ordered"]}
        for change in self.others(plan, "window"):
            if change["window"] < 8 * triangle.rows:
                yield change
        yield from self.others(plan, "runs")

    def pack(self, triangle: Triangle, plan: Plan, schedule: RowSchedule) -> SolveLayout:
        context, is_narrow = triangle.context, plan["indices"] == "narrow"
        slices = level_slices(triangle, schedule, plan["window"])
        sizes, starts = slices.sizes, slices.starts
        units, slots = len(sizes), len(slices.rows)
        places = None
        if plan["ordered"]:
            by_position = np.empty(triangle.rows, triangle.index)
            by_position[slices.rows] = np.arange(slots, dtype=triangle.index)
            columns = selected(context, by_position, slices.columns)
            places = _unsigned(
                by_position if triangle.lower else by_position[::-1], slots, is_narrow
            )
        else:
            columns = triangle.row_at(slices.columns)
        runs = plan["runs"] and mark_runs(
            context, sizes, starts, units, columns, lanes=triangle.lanes
        )
        span, bases = slots if plan["ordered"] else triangle.rows, None
        if is_narrow and span > NARROW_SPAN:
            least, offsets = np.empty(units, triangle.index), np.empty(len(columns), np.uint16)
            if narrow(context, starts, units, columns, least, offsets):
                columns, bases, span = offsets, least, NARROW_SPAN
        rows = _unsigned(triangle.row_at(slices.rows), triangle.rows, is_narrow)
        columns = _unsigned(columns, span, is_narrow)
        return SolveLayout(
            LevelLoop(bool(runs)),
            LevelArrays(sizes, starts, slices.slots, rows, columns, bases, places),
            (slices.rows + triangle.entries, slices.order),
            slices.bounds,
            schedule.cycles,
            scratch=slots if plan["ordered"] else 0,
            finish=RestoreOrderLoop() if plan["ordered"] else None,
        )


def _unsigned(indices: Array, span: int, is_narrow: bool) -> Array:
    """The indices as unsigned integers, two of which can share a load; 16 bits if they fit."""
    size = 2 if is_narrow and span <= NARROW_SPAN else indices.itemsize
    return np.ascontiguousarray(indices, f"u{size}")


METHOD = LevelScheduling()
