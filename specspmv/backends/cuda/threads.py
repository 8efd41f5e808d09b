"""One GPU thread's context. A warp does a work unit, and a "vector" is this thread's lane of it.

The layouts store each step of a slice as consecutive elements, so a warp's loads coalesce.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from specspmv.formats.kernel import Kernel, KernelContext
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.simd import Simd
from specspmv.ir.types import I32, I64
from specspmv.ir.values import Index, Number, Value

# All threads of a warp give a 32-bit word, and each gets that of lane `own ^ distance`.
Shuffle = Callable[[Value, int], Value]


class Thread(NamedTuple):
    """One of the `lanes` threads that share a work unit."""

    b: Builder
    unit: Value
    lane: Value
    lanes: int
    shuffle: Shuffle


class Operands(NamedTuple):
    x: Pointer
    y: Pointer
    scratch: Pointer
    alpha: Value
    beta: Value


@frozen(eq=False)
class _Lane(Simd):
    """One lane of each vector operation. Tables and gathers follow from `positions`."""

    index: Value

    def mask(self, bits: Pointer, dtype: np.dtype[Any], lanes: int) -> Value:
        word = bits.load()
        return word & (word.like(1) << self.index.to(bits.dtype)) != 0

    def positions(self, indices: Pointer, lanes: int) -> list[Value]:
        return [indices[self.index if lanes > 1 else 0]]


class ThreadContext(KernelContext):
    """A kernel as the work of one GPU thread, which holds one lane of each vector."""

    def __init__(
        self, kernel: Kernel, thread: Thread, operands: Operands, arrays: Sequence[Pointer]
    ) -> None:
        self.kernel, self.algebra = kernel, kernel.algebra
        self.b, self.first, self._lane, self.lanes, self._shuffle = thread
        self.last, self.simd = self.first + 1, _Lane("warp", self._lane)
        self.x, self.y, self.scratch = operands[:3]
        self._alpha, self._beta = map(self.algebra.widen, operands[3:])
        self._bind_arrays(arrays)

    def units(self) -> AbstractContextManager[Value]:
        return nullcontext(self.first)

    def load(self, place: Pointer, lanes: int) -> Number:
        return (place + self._lane if lanes > 1 else place).load()

    def splat(self, value: Number, lanes: int) -> Number:
        return value

    def sum(self, lanes: int, fetched: bool = False) -> Sum:
        return Sum(self.b, self.algebra, 1)

    def reduce(self, total: Number) -> Number:
        """Sum across the warp by halves, in a fixed order. Every lane ends with the whole sum."""
        assert isinstance(total, Value)
        distance = self.lanes
        while distance := distance // 2:
            total = self.algebra.add(total, total.map(lambda own: self._swap(own, distance)))
        return total

    def once(self) -> AbstractContextManager[Any]:
        return self.b.when(self._lane == 0)

    def finish(self, row: Index, total: Number) -> None:
        super().finish(self._lane + row, total)

    def scatter(self, rows: Pointer, totals: list[Number]) -> None:
        """Finish each lane's row. A padding lane repeats a row, and so must not write it too."""
        repeats = rows[self._lane] == rows[(self._lane - 1).maximum(0)]
        with self.b.when(~repeats | (self._lane == 0)):
            super().scatter(rows, totals)

    def _swap(self, own: Value, distance: int) -> Value:
        if self.algebra.dtype == np.float32:
            return self._shuffle(own.bitcast(I32), distance).bitcast(own.type)
        bits = own.bitcast(I64)
        low, high = (
            self._shuffle(word.to(np.int32), distance).to(np.int64, signed=False)
            for word in (bits, bits >> 32)
        )
        return (low | high << 32).bitcast(own.type)
