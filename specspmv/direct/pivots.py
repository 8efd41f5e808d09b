"""Factoring the square on a panel's diagonal, within which pivots are chosen.

An unsymmetric matrix gets threshold pivoting. A symmetric one gets that of Bunch and Kaufman, which
on a definite matrix takes only 1 x 1 pivots, and so gives Cholesky's factor without square roots.
No pivot comes from outside the panel, so the pattern is fixed. One that is too small is replaced.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specspmv.direct.fronts import FactorArrays, PanelBlock
from specspmv.direct.numbers import (
    literal,
    magnitude,
    mirrored,
    real_if_hermitian,
    reciprocal,
)
from specspmv.direct.panels import MOST_WIDTH, SLICE
from specspmv.ir.algebra import choose
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value

# Of its column's largest, for a pivot to stay. The first bounds the growth best. The second keeps
# most of those that the matching chose.
THRESHOLD, GENERAL_THRESHOLD = 0.64, 0.1


def negligible(dtype: DTypeLike) -> float:
    """A pivot below this, in a matrix that is scaled to about 1, may be nothing but rounding."""
    return float(np.finfo(np.dtype(dtype).char).eps) ** 0.8


def replacement(dtype: DTypeLike) -> float:
    """It balances the error of replacing a pivot with the growth that follows."""
    return float(np.finfo(np.dtype(dtype).char).eps) ** 0.5


class Elimination:
    """Emits it in the first block's scratch, which is left with each side's columns."""

    def __init__(self, b: Builder, storage: FactorArrays, block: PanelBlock) -> None:
        self.b, self.storage, self.block = b, storage, block
        self.sign, self.is_general = storage.sign[0], storage.side_count == 2
        self.swaps, self.mates = storage.swaps(block.panel, 0), storage.mates + block.first
        self.diagonal = storage.diagonal + 2 * block.first
        self.inverse = storage.inverse + 2 * block.first
        self.multipliers = b.buffer(self.diagonal.dtype, 2 * MOST_WIDTH)

    def emit(self) -> None:
        b, block = self.b, self.block
        with b.loop(0, block.width) as j:
            self.swaps[j] = j
        with b.when(self.is_general), b.loop(0, block.width) as i, b.loop(i + 1, block.square) as j:
            self.at(i, j)[0] = block.column(1, i)[j]
        k = b.variable(0)
        with b.repeat() as leave_if:
            leave_if(k == block.width)
            size = self._choose(k.get())
            with b.either(size == 1) as (single, double):
                with single:
                    self._single_pivot(k.get())
                with double:
                    self._double_pivot(k.get())
            self._eliminate(k.get(), k + size)
            k += size

    def at(self, row: Value, column: Value) -> Pointer:
        return self.block.column(0, column) + row

    def _choose(self, k: Value) -> Value:
        """Swap the pivot into place, and return its size."""
        b, width, size = self.b, self.block.width, self.b.variable(1)
        largest, row = self._largest(self.at(b.integer(0), k), k + 1, width, 1)
        own = magnitude(self.at(k, k)[0])
        # Units that drift along an unsymmetric matrix make entries large, and their mirrors small.
        mirror = magnitude(self.at(k, row.minimum(width - 1))[0])
        harmful = largest.minimum((largest * mirror).sqrt().maximum(1.0))
        needed = self.is_general.select(harmful * GENERAL_THRESHOLD, largest * THRESHOLD)
        with b.when(own.maximum(negligible(self.diagonal.dtype)) < needed):
            with b.either(self.is_general) as (general, symmetric):
                with general:
                    self._swap_rows(k, row, self.block.square)
                with symmetric:
                    left, _ = self._largest(self.at(row, b.integer(0)), k, row, self.block.pitch)
                    under, _ = self._largest(self.at(b.integer(0), row), row + 1, width, 1)
                    across = left.maximum(under)
                    with b.when(own * across < largest * largest * THRESHOLD):
                        size += (magnitude(self.at(row, row)[0]) < across * THRESHOLD).to(np.int64)
                        self._swap_symmetrically(k + size - 1, row)
        return size.get()

    def _largest(self, line: Pointer, start: Value, stop: Value, step: Any) -> tuple[Value, Value]:
        b = self.b
        largest, place = b.variable(b.constant(0, line.dtype)), b.variable(start)
        with b.loop(start, stop) as i:
            size = magnitude(line[i * step])
            place.set((size > largest).select(i, place))
            largest.set((size > largest).select(size, largest))
        return largest.get(), place.get()

    def _swap_rows(self, i: Value, j: Value, columns: Value) -> None:
        _exchange(self.swaps + i, self.swaps + j)
        with self.b.loop(0, columns) as column:
            _exchange(self.at(i, column), self.at(j, column))

    def _swap_symmetrically(self, i: Value, j: Value) -> None:
        """Rows and columns i and j >= i, in the lower triangle."""
        b, sign = self.b, self.sign
        self._swap_rows(i, j, i)
        _exchange(self.at(i, i), self.at(j, j))
        with b.loop(i + 1, j) as between:
            first, second = self.at(between, i), self.at(j, between)
            first[0], second[0] = mirrored(second[0], sign), mirrored(first[0], sign)
        self.at(j, i)[0] = mirrored(self.at(j, i)[0], sign)
        with b.loop(j + 1, self.block.square) as row:
            _exchange(self.at(row, i), self.at(row, j))

    def _single_pivot(self, k: Value) -> None:
        b, place, dtype = self.b, self.at(k, k), self.diagonal.dtype
        with b.when(magnitude(place[0]) < negligible(dtype)):
            size = literal(b, replacement(dtype), place)
            place[0] = choose(place[0].parts[0] < 0.0, -size, size)
            self.storage.perturbed.update("add", 1)
        pivot, zero = real_if_hermitian(place[0], self.sign), literal(b, 0, place)
        self._record(k, 0, (pivot, zero), (reciprocal(pivot), zero))

    def _double_pivot(self, k: Value) -> None:
        first, second = (real_if_hermitian(self.at(i, i)[0], self.sign) for i in (k, k + 1))
        lower = self.at(k + 1, k)[0]
        upper = mirrored(lower, self.sign)
        scale = reciprocal(real_if_hermitian(first * second - lower * upper, self.sign))
        self._record(k, 1, (first, lower), (second * scale, -(lower * scale)))
        self._record(k + 1, -1, (second, upper), (first * scale, -(upper * scale)))

    def _record(
        self, k: Value, mate: int, pivot: tuple[Any, Any], inverse: tuple[Any, Any]
    ) -> None:
        self.mates[k] = mate
        self.diagonal[2 * k], self.diagonal[2 * k + 1] = pivot
        self.inverse[2 * k], self.inverse[2 * k + 1] = inverse

    def _eliminate(self, first: Value, last: Value) -> None:
        """Update the later columns by those of the pivot, and then put L and U in their place."""
        b, block, top = self.b, self.block, first & -SLICE
        with b.loop(first, last) as k, b.loop(top, block.square, SLICE) as row:
            own, other = (self.at(row, j).load(SLICE) for j in (k, k + self.mates[k]))
            scaled = own * self.inverse[2 * k] + other * self.inverse[2 * k + 1]
            lanes: Any = b.constant(0, np.int32, SLICE).like(list(range(SLICE)))
            is_below = lanes >= (last - row).to(np.int32).splat(SLICE)
            zero = literal(b, 0, self.multipliers, SLICE)
            self._multipliers(k - first, row).store(choose(is_below, scaled, zero))
        step = self.is_general.select(block.pitch, 1)
        with b.loop(first, last) as k:
            line = self.block.column(0, 0) + self.is_general.select(k, k * block.pitch)
            with b.loop(last, self.is_general.select(block.square, block.width)) as j:
                factor = mirrored(line[j * step], self.sign)
                with b.loop(self.is_general.select(last, j) & -SLICE, block.square, SLICE) as row:
                    product = self._multipliers(k - first, row).load(SLICE) * factor
                    self.at(row, j).store(self.at(row, j).load(SLICE) - product)
        with b.when(self.is_general), b.loop(top, block.square) as j:
            scaled = self.at(first, j)[0] * self.inverse[2 * first]
            block.column(1, first)[j] = choose(j > first, scaled, literal(b, 0, self.multipliers))
        with b.loop(first, last) as k, b.loop(top, block.square, SLICE) as row:
            self.at(row, k).store(self._multipliers(k - first, row).load(SLICE))

    def _multipliers(self, which: Value, row: Value) -> Pointer:
        return self.multipliers + (which * MOST_WIDTH + row)


def _exchange(first: Pointer, second: Pointer) -> None:
    first[0], second[0] = second[0], first[0]
