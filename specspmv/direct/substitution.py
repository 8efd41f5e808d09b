"""The kernels of a solve with panels: `L` and `D` forwards, and then `U` backwards.

One vector is worked on with the rows of a slice in the lanes, and a block with its columns there.
Permuting and scaling happen as `b` is read and `x` is written. The solve with the transpose is the
same code, with the two sides exchanged.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from specspmv.direct.graph import AHEAD, INDEX
from specspmv.direct.numbers import converted, literal, mirrored
from specspmv.direct.panels import MOST_WIDTH, PANEL, SLICE, slice_start, slices_for
from specspmv.direct.units import UNIT
from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.values import Index, Value
from specspmv.runtime.target import LINE_BYTES, Target
from specspmv.runtime.tasks import KernelFunction

# Positions among a kernel's operands. A task's own arrays follow those that every multiply has.
B, X, WORK, OWN = 0, 1, 2, 5
PREFETCH_BYTES = 4096


@frozen
class FactorSolve(ABC):
    """For so many `columns` of type `dtype`. A Hermitian factor is conjugated on the way back."""

    factor_dtype: str
    dtype: str
    columns: int
    is_hermitian: bool
    name: str = "substitute"

    def emit(self, module: Module, target: Target) -> None:
        function = KernelFunction(module, self.name)
        self.emit_units(SolveVectors(function, self), function)
        function.b.ret()

    @abstractmethod
    def emit_units(self, vectors: SolveVectors, function: KernelFunction) -> None: ...


class SolveVectors:
    """Emits access to rows of `b`, `x` and the work vector, each of which has all the columns."""

    def __init__(self, function: KernelFunction, kernel: FactorSolve) -> None:
        self.b, self.kernel, self._function, self._taken = function.b, kernel, function, OWN
        self.given, self.result, self.work = (
            function.operand(i, kernel.dtype) for i in (B, X, WORK)
        )
        self.algebra, self.columns = Algebra(np.dtype(kernel.dtype)), kernel.columns

    def take(self, *dtypes: Any) -> list[Pointer]:
        """The task's next arrays."""
        first, self._taken = self._taken, self._taken + len(dtypes)
        return [self._function.operand(first + i, dtype) for i, dtype in enumerate(dtypes)]

    def row(self, vector: Pointer, index: Index) -> Any:
        return (vector + index * self.columns).load(self.columns)

    def put(self, vector: Pointer, index: Index, value: Any) -> None:
        (vector + index * self.columns).store(value)

    def add(self, vector: Pointer, index: Index, value: Any) -> None:
        self.put(vector, index, self.row(vector, index) + value)

    def prefetch(self, vector: Pointer, index: Value) -> None:
        (vector + index * self.columns).prefetch(0, level=1)

    def zero(self) -> Any:
        return literal(self.b, 0, self.work, self.columns)

    def scaled(self, row: Any, scale: Value) -> Any:
        return converted(converted(row, "d") * scale, self.kernel.dtype)

    def factor(self, place: Pointer, lanes: int = 1, is_back: bool = False) -> Any:
        value = converted(place.load(lanes), self.kernel.dtype)
        if is_back and self.kernel.is_hermitian:
            return mirrored(value, self.b.constant(-1, self.kernel.dtype))
        return value


@frozen
class Forward(FactorSolve):
    def emit_units(self, vectors: SolveVectors, function: KernelFunction) -> None:
        b, v, work, stored = function.b, vectors, vectors.work, self.factor_dtype
        units, sequence, table, slots, targets = v.take(UNIT, INDEX, PANEL, INDEX, INDEX)
        values, swaps, order, scales, inverse, mates = v.take(stored, "B", INDEX, "d", stored, "b")
        (rows,), own = v.take(np.int64), b.buffer(self.dtype, (MOST_WIDTH + SLICE) * self.columns)
        with b.loop(function.first, function.last) as index:
            unit = units + index
            with b.loop(unit["first"], unit["last"]) as turn:
                panel = table + sequence[turn]
                with b.loop(panel["first"], panel["first"] + panel["width"]) as row:
                    v.prefetch(v.given, order[(row + 4 * AHEAD).minimum(rows[0] - 1)])
                    v.put(work, row, v.scaled(v.row(v.given, order[row]), scales[row]))
            with b.loop(unit["spill"], unit["spill_end"]) as slot:
                v.put(work, rows[0] + slot, v.zero())
            with b.loop(unit["intake"], unit["intake_end"]) as slot:
                v.add(work, targets[slot], v.row(work, rows[0] + slot))
            with b.loop(unit["first"], unit["last"]) as turn:
                panel = table + sequence[turn]
                first, width = panel["first"], panel["width"]
                for lane in range(SLICE):
                    v.put(own, width + lane, v.zero())
                with b.loop(0, width) as j:
                    v.put(own, j, v.row(work, first + swaps[first + j]))
                self._sweep(v, panel, values + panel["values"], slots + panel["rows"], own)
                with b.loop(0, width) as j:
                    mate, pivots = j + mates[first + j], inverse + 2 * first
                    term = v.row(own, j) * v.factor(pivots + 2 * j)
                    v.put(
                        work, first + j, term + v.row(own, mate) * v.factor(pivots + (2 * mate + 1))
                    )

    def _sweep(
        self, v: SolveVectors, panel: Pointer, values: Pointer, slots: Pointer, own: Pointer
    ) -> None:
        """Solve for `own`, and add the products of the rows below to their slots."""
        b, width, height = v.b, panel["width"], panel["height"]
        square, below = slices_for(width) * SLICE, b.buffer(self.dtype, SLICE * self.columns)
        with b.loop(0, square, SLICE) as row:
            stored, rows = values + slice_start(row >> 3, width), own + row * self.columns
            self._subtract(v, rows, rows, stored, own, b.integer(0), row)
            with b.loop(row, width.minimum(row + SLICE)) as p:
                self._subtract(v, rows, rows, stored, own, p, p + 1)
        with b.loop(width, square.minimum(height)) as row:
            v.add(v.work, slots[row], v.row(own, row))
        with b.loop(square, height, SLICE) as row:
            stored = values + slice_start(row >> 3, width)
            self._subtract(v, None, below, stored, own, b.integer(0), width)
            with b.loop(0, (height - row).minimum(SLICE)) as lane:
                v.add(v.work, slots[row + lane], v.row(below, lane))

    def _subtract(
        self,
        v: SolveVectors,
        given: Pointer | None,
        result: Pointer,
        stored: Pointer,
        own: Pointer,
        *span: Value,
    ) -> None:
        """A slice's rows of `given`, or zeros, less the products of a span of its columns."""
        b, lanes = v.b, SLICE if self.columns == 1 else self.columns
        sums = [Sum(b, v.algebra, lanes) for _ in range(SLICE * self.columns // lanes)]
        with b.loop(*span) as p:
            column, solved = stored + p * SLICE, v.row(own, p)
            _prefetch(column, PREFETCH_BYTES)
            for lane, total in enumerate(sums):
                total.add_product(v.factor(column + lane, SLICE // len(sums)), solved)
        for lane, total in enumerate(sums):
            before = (
                literal(b, 0, own, lanes) if given is None else (given + lane * lanes).load(lanes)
            )
            (result + lane * lanes).store(before - total.value)


@frozen
class Backward(FactorSolve):
    def emit_units(self, vectors: SolveVectors, function: KernelFunction) -> None:
        b, v, work = function.b, vectors, vectors.work
        units, sequence, table, rows = v.take(UNIT, INDEX, PANEL, INDEX)
        values, swaps, order, scales = v.take(self.factor_dtype, "B", INDEX, "d")
        own = b.buffer(self.dtype, (MOST_WIDTH + SLICE) * self.columns)
        with b.loop(function.first, function.last) as index:
            unit = units + index
            with b.loop(unit["first"], unit["last"]) as turn:
                panel = table + sequence[unit["first"] + unit["last"] - 1 - turn]
                first = panel["first"]
                for listed in (panel, order + first, scales + first, work + first * self.columns):
                    listed.prefetch(-PREFETCH_BYTES // 8)
                self._sweep(v, panel, values + panel["values"], rows + panel["rows"], own)
                with b.loop(0, panel["width"]) as j:
                    row, solved = first + swaps[first + j], v.row(own, j)
                    v.prefetch(v.result, order[(row - 4 * AHEAD).maximum(0)])
                    v.put(work, row, solved)
                    v.put(v.result, order[row], v.scaled(solved, scales[row]))

    def _sweep(
        self, v: SolveVectors, panel: Pointer, values: Pointer, rows: Pointer, own: Pointer
    ) -> None:
        """Solve for `own`. All is read from its end, as one stream through all the panels."""
        b, width, height = v.b, panel["width"], panel["height"]
        square, end = slices_for(width) * SLICE, slices_for(height) * SLICE

        def gather(row: Value, into: Pointer) -> None:
            """The rows that pad a slice are zeros in the factor, so any row serves for them."""
            (rows + row).prefetch(-PREFETCH_BYTES // 4)
            for lane in range(SLICE):
                v.put(into, lane, v.row(v.work, rows[(row + lane).minimum(height - 1)]))

        with b.loop(0, square, SLICE) as row:
            gather(row, own + row * self.columns)
        with b.loop(0, end, SLICE) as step:
            row = end - SLICE - step
            solved = own + row.minimum(square) * self.columns
            with b.when(row >= square):
                gather(row, solved)
            stored = values + slice_start(row >> 3, width)
            self._subtract(v, own, stored, solved, width.minimum(row + SLICE))

    def _subtract(
        self, v: SolveVectors, own: Pointer, stored: Pointer, solved: Pointer, width: Value
    ) -> None:
        """From the last column to the first, since `solved` may be the last rows of `own`."""
        b, lanes = v.b, SLICE if self.columns == 1 else self.columns
        pieces = SLICE * self.columns // lanes
        with b.loop(0, width) as step:
            p = width - 1 - step
            column, total = stored + p * SLICE, Sum(b, v.algebra, lanes)
            _prefetch(column, -PREFETCH_BYTES)
            for piece in range(pieces):
                factor = v.factor(column + piece, SLICE // pieces, is_back=True)
                total.add_product(factor, (solved + piece * lanes).load(lanes))
            product = v.algebra.reduce(total.value) if self.columns == 1 else total.value
            v.put(own, p, v.row(own, p) - product)


def _prefetch(column: Pointer, distance: int) -> None:
    for line in range(0, SLICE * column.dtype.itemsize, LINE_BYTES):
        column.prefetch(distance + line)
