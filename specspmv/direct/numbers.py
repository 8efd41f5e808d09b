"""Emitting arithmetic that is the same for real and complex numbers."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Complex, Number, Value, number


def literal(b: Builder, value: float, like: Pointer, lanes: int = 1) -> Any:
    """A real value, as an element of that array."""
    parts = (value, 0.0)[: like.parts]
    return number([b.constant(part, like.dtype, lanes) for part in parts])


def converted(z: Number, dtype: DTypeLike) -> Any:
    """In the precision of that type."""
    return z.map(lambda part: part.to(dtype))


def magnitude(z: Number) -> Value:
    """The sum of the parts' sizes, which serves to compare pivots."""
    first, *others = map(abs, z.parts)
    return sum(others, first)


def mirrored(z: Number, sign: Value) -> Any:
    """The entry across the diagonal. The sign is -1 for a Hermitian matrix, and else 1."""
    return Complex(z.real, z.imag * sign) if isinstance(z, Complex) else z


def reciprocal(z: Number) -> Any:
    """Of a number whose square neither overflows nor vanishes."""
    if isinstance(z, Value):
        return z.like(1.0) / z
    return Complex(z.real, -z.imag) * reciprocal(z.real * z.real + z.imag * z.imag)


def real_if_hermitian(z: Number, sign: Value) -> Any:
    """A pivot without the imaginary part that rounding leaves."""
    return Complex(z.real, z.imag * ((sign + 1.0) * 0.5)) if isinstance(z, Complex) else z
