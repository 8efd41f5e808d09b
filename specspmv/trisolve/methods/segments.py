"""Substitution on long rows, summed along the row, whose consecutive columns need no indices.

    for row in rows:
        for segment in row's segments:
            sums += values[segment] * x[column:column + lanes]     # one index for the vector
        for step in row's scattered vectors:
            sums += values[step] * x[columns[step]]
        x[row] = pivot * b[row] + sum(sums) + the few entries that are left, one by one

Entries within `recent` rows of the diagonal are among those few: a vector load would have to wait
for the stores that it spans. Nothing is padded.

It wins on the lower factors of direct solvers, where the columns of a supernode share a pattern,
and on matrices with several unknowns to a node.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Generic, NamedTuple

import numpy as np

from specspmv.formats.arrays import T
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import Parameters, Settings
from specspmv.plan import Plan
from specspmv.runtime.passes import compiled
from specspmv.trisolve.kernel import SolveContext, offset_bias, offset_type
from specspmv.trisolve.methods.method import SHARED, SolveMethod
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.profile import profile
from specspmv.trisolve.schedule import RowSchedule
from specspmv.trisolve.triangle import Triangle

HEADER = 4  # integers for each row, and for each group


class SegmentArrays(NamedTuple, Generic[T]):
    """The index arrays of the loop over segments.

    A row's header is its number, then its counts of segments, scattered vectors and singles. A
    group's header in `firsts` has its first row, offset, value of a vector, and single value. A
    row's single values begin with its pivot.
    """

    firsts: T
    headers: T
    offsets: T


@frozen
class SegmentLoop:
    """The loop over rows and their segments. Its work units are the schedule's groups."""

    def emit(
        self, k: SolveContext, arrays: SegmentArrays[Pointer], values: tuple[Pointer, Pointer]
    ) -> None:
        b, lanes, first = k.b, k.lanes, arrays.firsts + k.first * HEADER
        offset, vector, single = (b.variable(first[i]) for i in (1, 2, 3))
        with b.loop(first[0], arrays.firsts[k.last * HEADER]) as i:
            row, segments, scattered, count = (
                arrays.headers[i * HEADER + j] for j in range(HEADER)
            )
            x, singles = k.x + row + -offset_bias(k.lower, arrays.offsets), values[1] + single
            total = k.sum_from(k.begin(k.rhs[row], k.streamed(singles)))
            with b.when(segments + scattered > 0):
                offsets, vectors = k.streamed(arrays.offsets + offset), values[0] + vector
                even, odd = (k.sum(lanes) for _ in range(2))

                def add_segment(sums: Sum, step: Value) -> None:
                    value = k.value(k.streamed(vectors + step * lanes), lanes)
                    sums.add_product(value, (x + offsets[step]).load(lanes))

                with b.loop(1, segments, 2) as step:
                    add_segment(even, step - 1)
                    add_segment(odd, step)
                with b.when(segments & 1 != 0):
                    add_segment(even, segments - 1)
                with b.loop(0, scattered * lanes, lanes) as at:
                    value = k.value(k.streamed(vectors + segments * lanes + at), lanes)
                    odd.add_product(value, k.fetch(x, offsets + segments + at, lanes))
                total.add(k.algebra.reduce(k.algebra.add(even.value, odd.value)))
                offset += segments + scattered * lanes
                vector += (segments + scattered) * lanes
            with b.loop(0, count) as entry:
                total.add_product(k.value(singles + 1 + entry), x[arrays.offsets[offset + entry]])
            k.x[row] = k.end(total.value, singles)
            offset += count
            single += count + 1


class DenseSegments(SolveMethod):
    name = "segments"
    parameters: ClassVar[Parameters] = {"recent": (4, 1, 8), **SHARED}

    def candidates(self, triangle: Triangle) -> Iterator[tuple[Settings, float]]:
        found = profile(triangle)
        per_entry = 1.05 - 0.65 * found.consecutive ** (triangle.lanes / 2)
        per_row = 14 + 6 * found.chained + 12 * found.ragged
        yield {}, per_entry * triangle.entries + per_row * triangle.rows

    def variations(self, triangle: Triangle, plan: Plan) -> Iterator[Settings]:
        return self.others(plan, "recent")

    def pack(self, triangle: Triangle, plan: Plan, schedule: RowSchedule) -> SolveLayout:
        rows, entries, index = triangle.rows, triangle.entries, triangle.index
        groups = schedule.groups
        firsts, headers = np.zeros((groups + 1) * HEADER, np.int64), np.empty(rows * HEADER, index)
        offsets = np.empty(entries, offset_type(triangle, plan))
        vectors, singles = np.empty(entries, index), np.empty(entries + rows, index)
        left = np.empty(triangle.lengths.max(initial=0), index)
        source = triangle.starts, triangle.columns, schedule.positions, schedule.bounds
        sizes = groups, rows, triangle.lanes, plan["recent"]
        packed = firsts, headers, offsets, vectors, singles
        _pack(triangle.context, *source, *sizes, left, *packed, lower=triangle.lower)
        arrays = SegmentArrays(firsts, headers, offsets[: firsts[-3]])
        orders = vectors[: firsts[-2]], singles[: firsts[-1]]
        return SolveLayout(SegmentLoop(), arrays, orders, np.arange(groups + 1), schedule.cycles)


@compiled
def _pack(
    b: Builder,
    starts: Pointer,
    columns: Pointer,
    positions: Pointer,
    bounds: Pointer,
    groups: Value,
    rows: Value,
    lanes: Value,
    recent: Value,
    left: Pointer,
    *arrays: Pointer,
    lower: bool,
) -> None:
    """Split each row into segments, scattered vectors and singles. `left` is scratch for a row."""
    firsts, headers, offsets, vectors, singles = arrays
    offset, vector, single = (b.variable(0) for _ in range(3))

    def add_offset(position: Value, entry: Value) -> None:
        distance = position - columns[entry]
        offsets[offset] = (-distance if lower else distance) + offset_bias(lower, offsets)
        offset.set(offset + 1)

    with b.loop(0, groups) as group:
        with b.loop(bounds[group], bounds[group + 1]) as i:
            position, before = positions[i], offset.get()
            entry, stop = b.variable(starts[position]), starts[position + 1]
            count, settled = b.variable(0), b.variable(0)
            with b.repeat() as leave_if:
                leave_if(entry >= stop)
                last = (entry + lanes).minimum(stop) - 1
                is_whole = (last == entry + lanes - 1) & (columns[last] < position - recent)
                is_segment = is_whole & (columns[last] - columns[entry] < lanes)
                with b.either(is_segment) as (dense, sparse):
                    with dense:
                        add_offset(position, entry if lower else last)
                        with b.loop(0, lanes) as lane:
                            vectors[vector + lane] = entry + lane if lower else last - lane
                        vector += lanes
                        entry += lanes
                    with sparse:
                        left[count] = entry
                        settled += (columns[entry] < position - recent).to(np.int64)
                        count += 1
                        entry += 1
            segments, scattered = offset - before, settled & -lanes
            scattered = (segments * lanes + scattered > lanes).select(scattered, 0)
            singles[single] = starts[rows] + position
            with b.loop(0, count) as j:
                add_offset(position, left[j])
            with b.loop(0, scattered) as j:
                vectors[vector + j] = left[j]
            with b.loop(scattered, count) as j:
                singles[single + 1 + j - scattered] = left[j]
            vector += scattered
            single += 1 + count - scattered
            row = position if lower else rows - 1 - position
            for field, value in enumerate((row, segments, scattered // lanes, count - scattered)):
                headers[i * HEADER + field] = value
        for field, value in enumerate((bounds[group + 1], offset, vector, single)):
            firsts[(group + 1) * HEADER + field] = value


METHOD = DenseSegments()
