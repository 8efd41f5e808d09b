"""A solve's kernel: one loop, compiled for a direction and for types of values and vectors."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from specspmv.formats.arrays import Record, flattened, mapped
from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.values import Index, Number, Value
from specspmv.plan import Plan
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import KernelFunction
from specspmv.trisolve.triangle import Triangle, quotient

FIRST_ARRAY = 5  # among a kernel's operands, after the two vectors, scratch and two scalars
NARROW_SPAN = 0xFFFF  # the largest difference of two 16-bit indices
LONG_ROW = 12  # entries, from which a vector sum repays adding up its lanes


class SolveLoop(Protocol):
    """The code of one method: a frozen dataclass, whose fields are its whole key in the cache."""

    def emit(self, k: SolveContext, arrays: Any, values: Any, /) -> None:
        """Do the work units from `k.first` to `k.last`, in that order."""


@frozen
class SolveKernel:
    """All that decides the machine code of one solve loop.

    `records` has the dtypes of the loop's arrays and of its values. `prefetch` is in entries.
    """

    loop: SolveLoop
    records: tuple[Record, Record]
    dtype: str
    lower: bool
    divides: bool
    gather: bool
    prefetch: int
    name: str = "solve"

    def emit(self, module: Module, target: Target) -> None:
        function = KernelFunction(module, self.name)
        dtypes = enumerate(flattened(self.records), FIRST_ARRAY)
        pointers = iter([function.operand(*array) for array in dtypes])
        k = SolveContext(self, function, target)
        self.loop.emit(k, *mapped(lambda _: next(pointers), self.records))
        k.b.ret()


class SolveContext:
    """What a loop works with while it emits. The right-hand side `rhs` never overlaps `x`."""

    def __init__(self, kernel: SolveKernel, function: KernelFunction, target: Target) -> None:
        self.kernel, self.lower = kernel, kernel.lower
        self.algebra = Algebra(np.dtype(kernel.dtype))
        self.b, self.first, self.last = function.b, function.first, function.last
        self.simd, self.lanes = target.simd, target.simd.lanes
        self.rhs, self.x, self.scratch = (function.operand(i, kernel.dtype) for i in range(3))

    def row_at(self, position: Value, rows: Index) -> Value:
        return position if self.lower else self.b.integer(rows) - 1 - position

    def sum(self, lanes: int = 1) -> Sum:
        return Sum(self.b, self.algebra, lanes)

    def sum_from(self, first: Number) -> Sum:
        """An accumulator that starts at `first`, with as many lanes."""
        total = self.sum(first.lanes)
        total.set(first)
        return total

    def value(self, place: Pointer, lanes: int = 1) -> Number:
        """Stored values, in the precision of the vectors."""
        return self.algebra.widen(place.load(lanes))

    def fetch(self, source: Pointer, indices: Pointer, lanes: int) -> Number:
        """`source[indices[:lanes]]`, in the way that the plan asks."""
        if self.kernel.gather and lanes > 1:
            return self.simd.gather(source, indices, lanes)
        return self.simd.pick(source, self.indices(indices, lanes))

    def indices(self, place: Pointer, lanes: int) -> list[Value]:
        if place.dtype.kind == "i":  # only unsigned indices can share a load
            return [place[lane] for lane in range(lanes)]
        return self.simd.positions(place, lanes)

    def streamed(self, place: Pointer) -> Pointer:
        """Prefetch ahead of a pointer into an array that is read in order."""
        if self.kernel.prefetch:
            place.prefetch(self.kernel.prefetch * place.dtype.itemsize)
        return place

    def begin(self, rhs: Number, pivot: Pointer, lanes: int = 1) -> Number:
        """The start of each row's sum: `rhs` times the pivot, unless `end` is to divide."""
        return rhs if self.kernel.divides else self.algebra.multiply(self.value(pivot, lanes), rhs)

    def end(self, total: Number, pivot: Pointer, lanes: int = 1) -> Number:
        """Each row's element of `x`: its sum, divided by the pivot unless `begin` has scaled it."""
        return quotient(total, self.value(pivot, lanes)) if self.kernel.divides else total


def offset_type(triangle: Triangle, plan: Plan, reach: int = 0) -> np.dtype[Any]:
    """The type of `column - row`, for a loop that may look `reach` rows past the bandwidth."""
    is_narrow = plan["indices"] == "narrow" and triangle.bandwidth + reach <= NARROW_SPAN
    return np.dtype(np.uint16 if is_narrow else triangle.index)


def offset_bias(lower: bool, offsets: Pointer) -> int:
    """What is added to `column - row`, since narrow offsets have no sign."""
    return NARROW_SPAN if lower and offsets.dtype.kind == "u" else 0


def add_along_row(
    k: SolveContext, total: Sum, x: Pointer, columns: Pointer, values: Pointer, count: Value
) -> None:
    """Add `count` entries of one row, a whole number of vectors of them."""
    partial = k.sum(k.lanes)
    with k.b.loop(0, count, k.lanes) as i:
        found = k.fetch(x, k.streamed(columns + i), k.lanes)
        partial.add_product(k.value(k.streamed(values + i), k.lanes), found)
    total.add(k.algebra.reduce(partial.value))
