"""Substitution: one row after another, on CSR whose columns are offsets from the row.

    for row in rows:
        total = pivot[row] * b[row]
        for entry in row's entries:
            total += value[entry] * x[row + offset[entry]]
        previous = x[row] = total + carried[row] * previous

With `carry`, the entry that reads the row just solved is kept apart, and finds it in a register:
the chain from row to row is then one multiply-add, without a store and a load. `unroll` pads rows
to a multiple of so many entries, which leaves fewer lengths to mispredict. If `vectorised`, long
rows are padded to whole vectors and summed along the row.

It costs least to set up, and wins where rows form a chain or are long and scattered.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Generic, NamedTuple

import numpy as np

from specspmv.formats.arrays import T
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum, choose
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import Parameters, Settings
from specspmv.plan import Plan
from specspmv.runtime.passes import compiled
from specspmv.trisolve.kernel import (
    LONG_ROW,
    SolveContext,
    add_along_row,
    offset_bias,
    offset_type,
)
from specspmv.trisolve.methods.method import SHARED, SolveMethod
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.profile import profile
from specspmv.trisolve.schedule import RowSchedule
from specspmv.trisolve.triangle import Triangle, magnitude

CARRIED_SHARE = 0.3  # of rows that read the one before them, for `carry` to be the first guess


class SubstitutionArrays(NamedTuple, Generic[T]):
    """CSR with offsets for columns. `rows` lists the rows if threads share them, of `size`."""

    starts: T
    offsets: T
    rows: T | None
    size: T


@frozen
class SubstitutionLoop:
    carry: bool
    unroll: int
    vectorised: bool

    def emit(
        self, k: SolveContext, arrays: SubstitutionArrays[Pointer], values: tuple[Pointer, ...]
    ) -> None:
        b, algebra, (heads, entries) = k.b, k.algebra, values
        size, cursor = arrays.size[0], b.variable(arrays.starts[k.first])
        previous = k.sum()
        with b.loop(k.first, k.last) as i:
            row = k.row_at(i, size) if arrays.rows is None else arrays.rows[i]
            head, start, stop = heads + i * (1 + self.carry), cursor.get(), arrays.starts[i + 1]
            x = k.x + row + -offset_bias(k.lower, arrays.offsets)
            total = k.sum_from(k.begin(k.rhs[row], k.streamed(head)))
            offsets, stream = k.streamed(arrays.offsets + start), k.streamed(entries + start)
            if self.vectorised:
                with b.either(stop - start >= LONG_ROW) as (long, short):
                    with long:
                        add_along_row(k, total, x, offsets, stream, stop - start)
                    with short:
                        self._add_scalars(k, total, x, arrays.offsets, entries, start, stop)
            else:
                self._add_scalars(k, total, x, arrays.offsets, entries, start, stop)
            if self.carry:  # masked, so that NaN does not reach a row that has no such entry
                carried = k.value(head + 1)
                masked = choose(magnitude(carried) != 0, previous.value, algebra.zero(b))
                total.add_product(carried, masked)
            previous.set(k.end(total.value, head))
            k.x[row] = previous.value
            cursor.set(stop)

    def _add_scalars(
        self,
        k: SolveContext,
        total: Sum,
        x: Pointer,
        offsets: Pointer,
        entries: Pointer,
        start: Value,
        stop: Value,
    ) -> None:
        with k.b.loop(start, stop, self.unroll) as e:
            terms = [(k.value(entries + e + i), x[(offsets + e)[i]]) for i in range(self.unroll)]
            *earlier, last = terms
            if earlier:  # apart from the total, whose chain of additions they would lengthen
                partial = k.algebra.multiply(*earlier[0])
                for term in earlier[1:]:
                    partial = k.algebra.multiply_add(*term, partial)
                total.add(partial)
            total.add_product(*last)


class Substitution(SolveMethod):
    name = "substitution"
    parameters: ClassVar[Parameters] = {
        "carry": (False, True),
        "unroll": (1, 2, 4),
        "vectorised": (False, True),
        **SHARED,
    }

    def candidates(self, triangle: Triangle) -> Iterator[tuple[Settings, float]]:
        found = profile(triangle)
        vectorised = bool(triangle.entries > LONG_ROW // 2 * triangle.rows)
        cycles = (1.1 if vectorised else 1.6) * triangle.entries
        cycles += (4 + 3 * found.chained + 10 * found.ragged) * triangle.rows
        yield {"carry": found.chained > CARRIED_SHARE, "vectorised": vectorised}, cycles

    def variations(self, triangle: Triangle, plan: Plan) -> Iterator[Settings]:
        return self.others(plan, "vectorised", "unroll", "carry")

    def pack(self, triangle: Triangle, plan: Plan, schedule: RowSchedule) -> SolveLayout:
        rows, index, carry = triangle.rows, triangle.index, plan["carry"]
        longest = triangle.lengths.max(initial=0)
        loop = SubstitutionLoop(
            carry, plan["unroll"], plan["vectorised"] and bool(longest >= LONG_ROW)
        )
        step = max(loop.unroll, triangle.lanes if loop.vectorised else 1)
        room = triangle.entries + (step - 1) * rows
        offsets, order = np.empty(room, offset_type(triangle, plan)), np.empty(room, index)
        starts, heads = np.zeros(rows + 1, index), np.empty(rows * (1 + carry), index)
        source = triangle.starts, triangle.columns, schedule.positions, schedule.bounds
        sizes = schedule.groups, rows, loop.unroll, step
        packed = starts, offsets, order, heads
        count = _pack(triangle.context, *source, *sizes, *packed, lower=triangle.lower, carry=carry)
        listed = None if schedule.groups == 1 else triangle.row_at(schedule.positions)
        arrays = SubstitutionArrays(starts, offsets[:count], listed, np.array([rows]))
        return SolveLayout(loop, arrays, (heads, order[:count]), schedule.bounds, schedule.cycles)


@compiled
def _pack(
    b: Builder,
    starts: Pointer,
    columns: Pointer,
    positions: Pointer,
    bounds: Pointer,
    groups: Value,
    rows: Value,
    short_step: Value,
    long_step: Value,
    new_starts: Pointer,
    offsets: Pointer,
    order: Pointer,
    heads: Pointer,
    *,
    lower: bool,
    carry: bool,
) -> Value:
    """Pack the rows in the schedule's order. Padding leads its row, and reads its first column."""
    entries, count = starts[rows], b.variable(0)
    zero = entries + rows
    with b.loop(0, groups) as group, b.loop(bounds[group], bounds[group + 1]) as i:
        position = positions[i]
        start, stop = starts[position], b.variable(starts[position + 1])
        heads[i * (1 + carry)] = entries + position
        if carry:
            heads[2 * i + 1] = zero
            with b.when((i > bounds[group]) & (start < stop)):
                is_carried = columns[stop - 1] == positions[i - 1]
                heads[2 * i + 1] = is_carried.select(stop - 1, zero)
                stop.set(stop - is_carried.to(np.int64))
        padded = (stop - start + short_step - 1) & -short_step
        padded = (padded >= LONG_ROW).select((padded + long_step - 1) & -long_step, padded)
        shift = count + padded - stop
        with b.loop(stop - padded, stop) as entry:
            column = columns[entry.maximum(start)]
            offset = column - position if lower else position - column
            offsets[shift + entry] = offset + offset_bias(lower, offsets)
            order[shift + entry] = (entry < start).select(zero, entry)
        count += padded
        new_starts[i + 1] = count
    return count


METHOD = Substitution()
