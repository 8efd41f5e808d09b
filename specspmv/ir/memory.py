"""Typed pointers: `p[i]`, `p + i`, vectors, fields of records and atomics.

Elements are described by numpy dtypes, so Python and generated code share one definition of
every array and record. Complex numbers are interleaved in memory and split in registers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specspmv.ir.module import Function
from specspmv.ir.types import ADDRESS, BIT, I32, I64, VOID, Type, scalar_type, vector_type
from specspmv.ir.values import Complex, Index, Number, Value, call, constant, vector

NONTEMPORAL_BYTES = 16  # to which numpy aligns its arrays


class Pointer:
    """The address of elements of one dtype."""

    type = ADDRESS

    def __init__(
        self, code: Function, ref: str, dtype: DTypeLike = np.uint8, is_read_only: bool = False
    ) -> None:
        self.code, self.ref, self.dtype = code, ref, np.dtype(dtype)
        self.parts, self._is_read_only = 2 if self.dtype.kind == "c" else 1, is_read_only

    def cast(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, self.ref, dtype, self._is_read_only)

    def read_only(self) -> Pointer:
        """The same address, with the promise that nothing writes to its array."""
        return Pointer(self.code, self.ref, self.dtype, is_read_only=True)

    def __add__(self, index: Index) -> Pointer:
        if isinstance(index, int) and index == 0:
            return self
        element, offset = f"[{self.dtype.itemsize} x i8]", _integer(index)
        moved = self.code.compute(f"getelementptr {element}, ptr {self.ref}, {offset}")
        return Pointer(self.code, moved, self.dtype, self._is_read_only)

    def __getitem__(self, index: Index | str) -> Any:
        """An element or a field; an integer arrives widened to 64 bits."""
        place = self._at(index)
        loaded = place.load()
        if place.dtype.kind in "iub":
            return loaded.to(np.int64, signed=place.dtype.kind == "i")
        return loaded

    def __setitem__(self, index: Index | str, value: Number | Pointer | int) -> None:
        place = self._at(index)
        if isinstance(value, Pointer):
            self.code.do(f"store ptr {value.ref}, ptr {place.ref}")
        else:
            place.store(constant(self.code, I64, value) if isinstance(value, int) else value)

    def field(self, name: str) -> Pointer:
        assert self.dtype.fields is not None
        dtype, offset = self.dtype.fields[name][:2]
        return (self.cast(np.uint8) + offset).cast(dtype)

    def follow(self, index: Index | str, dtype: DTypeLike = np.uint8) -> Pointer:
        """The pointer that is stored at an element or a field."""
        return Pointer(self.code, self._at(index).load_as(ADDRESS, 8).ref, dtype)

    @property
    def address(self) -> Value:
        """The address as an integer, for comparisons only: loads go through pointers."""
        return Value(self.code, I64, self.code.compute(f"ptrtoint ptr {self.ref} to i64"))

    def load(self, lanes: int = 1) -> Any:
        """A number, or a vector of consecutive elements."""
        return self.split(self.load_interleaved(lanes))

    def load_interleaved(self, lanes: int) -> Value:
        kind = vector_type(scalar_type(self.dtype), lanes * self.parts)
        return self.load_as(kind, self._alignment)

    def load_as(self, kind: Type, alignment: int) -> Value:
        """The bytes at this address as any type."""
        promise = ", !invariant.load !{}" if self._is_read_only else ""
        loaded = self.code.compute(f"load {kind.text}, ptr {self.ref}, align {alignment}{promise}")
        return Value(self.code, kind, loaded)

    def split(self, interleaved: Value) -> Number:
        """Numbers in registers, from their layout in memory."""
        if self.parts == 1:
            return interleaved
        return Complex(*(interleaved.shuffle(range(part, interleaved.lanes, 2)) for part in (0, 1)))

    def store(self, value: Number) -> None:
        """Write a number, or a vector to consecutive elements."""
        value = self._interleaved(value)
        stored = f"{value.type.text} {value.ref}"
        self.code.do(f"store {stored}, ptr {self.ref}, align {self._alignment}")

    def store_nontemporal(self, value: Number) -> None:
        """Write past the caches, without first reading the lines. Other threads need a `fence`.

        The address and the size must be multiples of NONTEMPORAL_BYTES.
        """
        value, width = self._interleaved(value), NONTEMPORAL_BYTES // self._alignment
        for lane in range(0, value.lanes, width):
            piece, place = value.shuffle(range(lane, lane + width)), self + lane // self.parts
            stored = f"{piece.type.text} {piece.ref}, ptr {place.ref}, align {NONTEMPORAL_BYTES}"
            self.code.do(f"store {stored}, !nontemporal !{{i32 1}}")

    def prefetch(self, bytes_ahead: int, level: int = 2) -> None:
        """Ask for a cache line. This is a hint, which never faults.

        A stream goes only as far as L2: L1 can await too few misses at once to keep memory busy.
        """
        writes, locality, is_data = (constant(self.code, I32, n) for n in (0, 4 - level, 1))
        ahead = self.cast(np.uint8) + bytes_ahead
        call(self.code, "llvm.prefetch.p0", VOID, ahead, writes, locality, is_data)

    def acquire(self) -> Value:
        loaded = self.code.compute(f"load atomic i64, ptr {self.ref} acquire, align 8")
        return Value(self.code, I64, loaded)

    def release(self, value: Index) -> None:
        self.code.do(f"store atomic {_integer(value)}, ptr {self.ref} release, align 8")

    def update(self, operation: str, value: Index) -> Value:
        """Atomically `add` or `xchg`, giving what was there before."""
        old = self.code.compute(f"atomicrmw {operation} ptr {self.ref}, {_integer(value)} acq_rel")
        return Value(self.code, I64, old)

    def replace(self, expected: Index, value: Index) -> Value:
        """Atomically write `value` over `expected`; whether that is what was there."""
        old, new = _integer(expected), _integer(value)
        outcome = self.code.compute(f"cmpxchg ptr {self.ref}, {old}, {new} acq_rel acquire")
        return Value(self.code, BIT, self.code.compute(f"extractvalue {{i64, i1}} {outcome}, 1"))

    @property
    def _alignment(self) -> int:
        return self.dtype.itemsize // self.parts

    def _interleaved(self, value: Number) -> Value:
        if isinstance(value, Complex):
            lanes = value.lanes
            picks = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
            value = value.real.shuffle(picks, value.imag) if lanes > 1 else vector(value.parts)
        return value.to(self.dtype)

    def _at(self, index: Index | str) -> Pointer:
        return self.field(index) if isinstance(index, str) else self + index


def _integer(index: Index) -> str:
    """An integer operand, with its type."""
    return f"{index.type.text} {index.ref}" if isinstance(index, Value) else f"i64 {int(index)}"
