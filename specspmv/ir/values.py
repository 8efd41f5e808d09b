"""Run-time values whose Python operators emit LLVM instructions.

A scalar integer is always 64 bits wide in a register, whatever its width in memory, so index
arithmetic needs no casts. A scalar meeting a vector is repeated across its lanes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from specspmv.frozen import frozen
from specspmv.ir.module import Function, Typed
from specspmv.ir.types import BIT, DOUBLE, I32, I64, Type, integer_type, scalar_type, vector_type


def constant(code: Function, kind: Type, value: float | Sequence[float]) -> Value:
    return Value(code, kind, kind.constant(value))


def call(code: Function, name: str, returns: Type, *arguments: Typed, flags: str = "") -> Value:
    """Call an intrinsic or a C function."""
    return Value(code, returns, code.call(name, returns, arguments, flags))


def _arithmetic(integer: str, floating: str = "") -> Callable[[Value, Operand], Value]:
    floating += " contract"  # which lets a multiply and an add fuse, and nothing more

    def operate(self: Value, other: Operand) -> Value:
        left, right = self.matched(other)
        kind = left.type
        name = floating if kind.is_float else integer
        return self._result(kind, f"{name} {kind.text} {left.ref}, {right.ref}")

    return operate


def _comparison(integer: str, floating: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        left, right = self.matched(other)
        name = f"fcmp {floating}" if self.is_float else f"icmp {integer}"
        truths = vector_type(BIT, left.lanes)
        return self._result(truths, f"{name} {left.type.text} {left.ref}, {right.ref}")

    return compare


@functools.lru_cache(maxsize=1024)
def _shuffle_mask(picks: tuple[int, ...]) -> str:
    kind = vector_type(I32, len(picks))
    return f"{kind.text} {kind.constant(picks)}"


class Value:
    """An integer, a real number or a truth value, or a vector of them."""

    def __init__(self, code: Function, kind: Type, ref: str) -> None:
        self.code, self.type, self.lanes, self._ref = code, kind, kind.lanes, ref

    @property
    def ref(self) -> str:
        """Its text as an operand."""
        return self._ref

    @property
    def is_float(self) -> bool:
        return self.type.is_float

    @property
    def is_double(self) -> bool:
        return self.type.element is DOUBLE

    def like(self, value: float | Sequence[float]) -> Value:
        """A constant of this value's type."""
        return constant(self.code, self.type, value)

    def matched(self, other: Operand) -> tuple[Value, Value]:
        """This value and `other`, with the same type."""
        if not isinstance(other, Value):
            return self, self.like(other)
        if other.type is self.type:
            return self, other
        left, right = self.splat(other.lanes), other.splat(self.lanes)
        if left.type is not right.type:
            raise TypeError(f"the operands are {self.type} and {other.type}")
        return left, right

    def _result(self, kind: Type, instruction: str) -> Value:
        return Value(self.code, kind, self.code.compute(instruction))

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    __eq__, __ne__ = _comparison("eq", "oeq"), _comparison("ne", "une")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        if self.is_float:
            return self._result(self.type, f"fneg {self.type.text} {self.ref}")
        return self.like(0) - self

    def __abs__(self) -> Value:
        return self._intrinsic("fabs")

    def sqrt(self) -> Value:
        return self._intrinsic("sqrt")

    def _intrinsic(self, name: str) -> Value:
        return call(self.code, f"llvm.{name}.{self.type.suffix}", self.type, self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth while emitting: use Builder.when")

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        """`chosen` where this truth value holds, else `otherwise`, without a branch."""
        if not isinstance(chosen, Value):
            known = otherwise if isinstance(otherwise, Value) else Value(self.code, I64, "0")
            chosen = known.like(chosen)
        yes, no = chosen.splat(self.lanes).matched(otherwise)
        kind = yes.type
        operands = f"{self.type.text} {self.ref}, {kind.text} {yes.ref}, {kind.text} {no.ref}"
        return self._result(kind, f"select {operands}, !unpredictable !{{}}")

    def minimum(self, other: Operand) -> Value:
        return self._extreme("minimum" if self.is_float else "smin", other)

    def maximum(self, other: Operand) -> Value:
        return self._extreme("maximum" if self.is_float else "smax", other)

    def _extreme(self, name: str, other: Operand) -> Value:
        left, right = self.matched(other)
        kind = left.type
        flags = "nsz" if self.is_float else ""  # NaN propagates as in numpy; zero's sign is free
        return call(self.code, f"llvm.{name}.{kind.suffix}", kind, left, right, flags=flags)

    def to(self, dtype: DTypeLike, signed: bool = True) -> Value:
        """Convert each lane to the real or integer type of `dtype`."""
        source, goal = self.type.element, scalar_type(dtype)
        if source is goal:
            return self
        if source.is_float and not goal.is_float:
            name = "fptosi"
        elif source.is_float:
            name = "fpext" if goal is DOUBLE else "fptrunc"
        elif goal.is_float:
            name = "sitofp" if signed and source is not BIT else "uitofp"
        elif goal.bits < source.bits:
            name = "trunc"
        else:
            name = "sext" if signed and source is not BIT else "zext"
        return self._cast(name, vector_type(goal, self.lanes))

    def bitcast(self, kind: Type) -> Value:
        return self.get() if kind is self.type else self._cast("bitcast", kind)

    def _cast(self, name: str, kind: Type) -> Value:
        return self._result(kind, f"{name} {self.type.text} {self.ref} to {kind.text}")

    def as_integer(self) -> Value:
        """The bits of each real number."""
        return self.bitcast(vector_type(I64 if self.is_double else I32, self.lanes))

    def as_bits(self) -> Value:
        """A vector of truth values as an integer, with lane 0 in the lowest bit."""
        return self.bitcast(integer_type(self.lanes)).to(np.int64, signed=False)

    def splat(self, lanes: int) -> Value:
        if self.lanes > 1 or lanes == 1:
            return self
        return vector([self], lanes).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], second: Value | None = None) -> Value:
        """The given lanes of this vector followed by `second`; one pick gives a scalar."""
        if len(picks) == 1:
            return self.lane(picks[0])
        whole, mask = self.type.text, _shuffle_mask(tuple(picks))
        other = f"{whole} undef" if second is None else f"{second.type.text} {second.ref}"
        kind = vector_type(self.type.element, len(picks))
        return self._result(kind, f"shufflevector {whole} {self.ref}, {other}, {mask}")

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        instruction = f"extractelement {self.type.text} {self.ref}, i32 {index}"
        return self._result(self.type.element, instruction)

    def get(self) -> Value:
        """The value at this point, which no later change of a variable affects."""
        return Value(self.code, self.type, self.ref)

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self,)

    def map(self, function: Callable[[Value], Value]) -> Value:
        return function(self)


class Local(Value):
    """A value that loops and branches can change. Each use reads what it holds at that point."""

    def __init__(self, initial: Value) -> None:
        super().__init__(initial.code, initial.type, "")
        self._slot = self.code.allocate(self.type.text)
        self.set(initial)

    @property
    def ref(self) -> str:
        return self.code.compute(f"load {self.type.text}, ptr {self._slot}")

    def set(self, value: Operand) -> None:
        value = value if isinstance(value, Value) else self.like(value)
        if value.type is not self.type:  # LLVM would store it all the same
            raise TypeError(f"a variable of {self.type} cannot hold {value.type}")
        self.code.do(f"store {self.type.text} {value.ref}, ptr {self._slot}")

    def __iadd__(self, other: Operand) -> Self:
        self.set(self + other)
        return self

    def __isub__(self, other: Operand) -> Self:
        self.set(self - other)
        return self


@frozen(eq=False)
class Complex:
    """Complex numbers, with real and imaginary parts in separate registers."""

    real: Value
    imag: Value

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.real, self.imag

    @property
    def lanes(self) -> int:
        return self.real.lanes

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Number) -> Complex:
        if isinstance(other, Value):
            return Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def splat(self, lanes: int) -> Complex:
        return self.map(lambda part: part.splat(lanes))

    def lane(self, index: int) -> Complex:
        return self.map(lambda part: part.lane(index))


Operand: TypeAlias = Value | int | float
Index: TypeAlias = Value | int
Number: TypeAlias = Value | Complex


def number(parts: Sequence[Value]) -> Any:
    """A real or a complex number from its one or two parts."""
    return parts[0] if len(parts) == 1 else Complex(*parts)


def vector(scalars: Sequence[Value], lanes: int | None = None) -> Value:
    """A vector whose first lanes are `scalars`."""
    code, kind = scalars[0].code, vector_type(scalars[0].type, lanes or len(scalars))
    if kind.lanes == 1:
        return scalars[0].get()
    ref = "undef"
    for lane, scalar in enumerate(scalars):
        inserted = f"{scalar.type.text} {scalar.ref}"
        ref = code.compute(f"insertelement {kind.text} {ref}, {inserted}, i32 {lane}")
    return Value(code, kind, ref)


def concatenate(vectors: Sequence[Value]) -> Value:
    """Join equally long vectors, by pairs."""
    if vectors[0].lanes == 1:
        return vector(vectors)
    total = len(vectors) * vectors[0].lanes
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [low.shuffle(range(min(2 * low.lanes, total)), high) for low, high in pairs]
    return vectors[0]
