"""Emitting a kernel's arithmetic, for any element type and semiring."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.semiring import OPERATIONS, PLUS_TIMES, Semiring
from specspmv.ir.values import Complex, Number, Value, concatenate, number


@frozen
class Algebra:
    """Arithmetic on vectors of type `dtype`. The matrix may be narrower, or real."""

    dtype: np.dtype[Any]
    semiring: Semiring = PLUS_TIMES

    def zero(self, b: Builder, lanes: int = 1) -> Number:
        part = b.constant(self.semiring.zero, self.dtype, lanes)
        return Complex(part, part) if self.dtype.kind == "c" else part

    def literal(self, b: Builder, value: complex) -> Number:
        parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
        return number([b.constant(part, self.dtype) for part in parts])

    def widen(self, stored: Number) -> Number:
        """A stored matrix value in the precision of the vectors."""
        return stored.map(lambda part: part.to(self.dtype))

    def add(self, u: Number, v: Number) -> Number:
        add = OPERATIONS[self.semiring.add].emit
        return number([add(p, q) for p, q in zip(u.parts, v.parts, strict=True)])

    def multiply(self, a: Number, x: Number) -> Number:
        a = a.splat(x.lanes)
        if isinstance(a, Complex):
            assert isinstance(x, Complex)
            return a * x
        return x.map(lambda part: OPERATIONS[self.semiring.multiply].emit(a, part))

    def multiply_add(self, a: Number, x: Number, total: Number) -> Number:
        if isinstance(a, Complex):  # in this order it is four fused operations, not six
            assert isinstance(x, Complex) and isinstance(total, Complex)
            return Complex(
                total.real + a.real * x.real - a.imag * x.imag,
                total.imag + a.real * x.imag + a.imag * x.real,
            )
        return self.add(total, self.multiply(a, x))

    def reduce(self, total: Number) -> Number:
        """Add up the lanes of a vector, by halves."""
        while half := total.lanes // 2:
            low = number([part.shuffle(range(half)) for part in total.parts])
            high = number([part.shuffle(range(half, 2 * half)) for part in total.parts])
            total = self.add(low, high)
        return total


def choose(mask: Value | None, chosen: Number, otherwise: Number) -> Number:
    """`chosen` in the lanes of `mask`, which is all of them if it is None."""
    if mask is None:
        return chosen
    return number([mask.select(p, q) for p, q in zip(chosen.parts, otherwise.parts, strict=True)])


class Sum:
    """A running sum of products, one in each lane, and `width` lanes in each register."""

    def __init__(
        self, b: Builder, algebra: Algebra, lanes: int = 1, width: int | None = None
    ) -> None:
        self.algebra, width = algebra, min(width or lanes, lanes)
        self._pieces = {
            range(first, first + width): [b.variable(part) for part in algebra.zero(b, width).parts]
            for first in range(0, lanes, width)
        }

    @property
    def value(self) -> Number:
        parts = zip(*([v.get() for v in piece] for piece in self._pieces.values()), strict=True)
        return number([concatenate(part) if len(part) > 1 else part[0] for part in parts])

    def add(self, term: Number) -> None:
        self._update(self.algebra.add, term)

    def add_product(self, a: Number, x: Number, mask: Value | None = None) -> None:
        """Lanes outside `mask` keep their sums, so padding cannot spread NaN or infinity."""

        def added(before: Number, a: Number, x: Number, mask: Value | None) -> Number:
            return choose(mask, self.algebra.multiply_add(a, x, before), before)

        self._update(added, a, x, mask)

    def set(self, total: Number) -> None:
        self._update(lambda before, after: after, total)

    def _update(self, function: Callable[..., Number], *operands: Number | None) -> None:
        """Apply `function` to each register of the sum, and to those lanes of the operands."""
        for lanes, variables in self._pieces.items():
            before = number([variable.get() for variable in variables])
            after = function(before, *(_piece(operand, lanes) for operand in operands))
            for variable, part in zip(variables, after.parts, strict=True):
                variable.set(part)


def _piece(whole: Number | None, lanes: range) -> Number | None:
    if whole is None or whole.lanes <= len(lanes):
        return whole
    return whole.map(lambda part: part.shuffle(lanes))
