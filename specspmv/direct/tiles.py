"""The one dense product: a few slices times a few rows of another, summed in registers.

    tile[slice][column] = sum(a[slice][p] * b[p][column] for p in range(depth))

A complex slice is taken as a real one of twice the length, and a complex row of `b` as two rows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.direct.panels import SLICE
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.simd import Simd
from specspmv.ir.values import Index, Value, concatenate
from specspmv.runtime.target import LINE_BYTES

REGISTERS = {"avx512": (32, 64), "avx2": (16, 32), "sse2": (16, 16), "neon": (32, 16)}  # and bytes
SHAPES = (3, 8), (3, 4), (3, 2), (1, 4), (1, 2), (1, 1)


class Tile(NamedTuple):
    """The most `slices` and the `columns` of one product. A register holds a `stack` of slices."""

    slices: int
    columns: int
    stack: int
    dtype: np.dtype[Any]

    @classmethod
    def fitting(cls, simd: Simd, dtype: np.dtype[Any]) -> Tile:
        """The largest whose sums stay in registers, beside its slices and a number of `b`."""
        registers, size = REGISTERS[simd.name]
        each, parts = -(-SLICE * dtype.itemsize // size), 2 if dtype.kind == "c" else 1
        fits = (s for s in SHAPES if each * s[0] * (parts * s[1] + 1) < registers)
        (vectors, columns), stack = next(fits, SHAPES[-1]), max(size // (SLICE * dtype.itemsize), 1)
        return cls(vectors * stack, columns, stack, dtype)

    def buffer(self, b: Builder) -> Pointer:
        return b.buffer(self.dtype, self.slices * self.columns * SLICE)

    def at(self, buffer: Pointer, slice_: Index, column: Index) -> Pointer:
        return buffer + (slice_ * self.columns + column) * SLICE

    def emit(self, module: Module) -> None:
        """`multiply(count, a, stride, b, depth, sign, tile, ahead)`, for `count` slices of `a`.

        `b` is mirrored by the sign, and a slice at `ahead` is prefetched.
        """
        real = np.finfo(self.dtype).dtype
        b = Builder(module, "multiply", [int, self.dtype, int, real, int, real, real, self.dtype])
        count, *operands = b.arguments
        for slices in range(self.slices, 0, -self.stack):
            with b.when(count > slices - self.stack):
                self._multiply(b, slices, count, *operands)
                b.ret()
        b.ret()

    def _multiply(self, b: Builder, slices: int, *operands: Any) -> None:
        count, a, stride, rows, depth, sign, tile, ahead = operands
        lanes, numbers = SLICE * a.parts, self.columns * a.parts
        starts = [
            a + stride * (s if s % self.stack == 0 else (count - 1).minimum(s))
            for s in range(slices)
        ]
        stacks = [starts[s : s + self.stack] for s in range(0, slices, self.stack)]
        zero = b.constant(0, self.dtype, lanes * self.stack)
        sums = [[b.variable(zero) for _ in range(numbers)] for _ in stacks]
        with b.loop(0, depth * SLICE, SLICE) as at:
            for line in range(0, SLICE * self.dtype.itemsize, LINE_BYTES):
                (ahead + at).prefetch(line)
            loaded = [
                concatenate([(s + at).load_interleaved(SLICE) for s in stack]) for stack in stacks
            ]
            row = rows + at * a.parts
            for column in range(numbers):
                factor = row[column].splat(zero.lanes)
                for own, vector in zip(sums, loaded, strict=True):
                    own[column] += vector * factor
        for s in range(slices):
            own_lanes = range(s % self.stack * lanes, (s % self.stack + 1) * lanes)
            totals = [total.shuffle(own_lanes) for total in sums[s // self.stack]]
            for column, total in enumerate(_joined(totals, a, sign)):
                (tile + (s * self.columns + column) * lanes).store(total)


def _joined(sums: list[Any], a: Pointer, sign: Pointer) -> list[Value]:
    """Complex products, from those with the real and the imaginary parts of `b`."""
    if a.parts == 1:
        return sums
    signs, swap = sums[0].like([-1.0, 1.0] * SLICE) * sign[0], [i ^ 1 for i in range(2 * SLICE)]
    return [x + y.shuffle(swap) * signs for x, y in zip(sums[::2], sums[1::2], strict=True)]
