"""Masks, gathers and permutes: the vector operations whose best form depends on the processor.

Everything else is written on LLVM's portable vectors, so one emitter serves every width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.types import ADDRESS, BIT, FLOAT, I8, I32, integer_type, scalar_type, vector_type
from specspmv.ir.values import Number, Value, call, concatenate, constant, number

WARP = 32  # a GPU has no vectors, but this many threads that go in step
LANES = {"avx512": 8, "avx2": 4, "sse2": 2, "neon": 4, "warp": WARP}


@frozen
class Simd:
    """An instruction set.

    A vector has as many lanes as a register holds doubles, whatever the element type. So one
    packed matrix serves real and complex vectors of either precision.

    NEON's vector is a pair of registers. It has 32 of them and loads two at once, so a step does
    twice the work for one count and branch, in two independent chains, and floats fill a register.
    """

    name: str

    @property
    def lanes(self) -> int:
        return LANES[self.name]

    @property
    def has_gather(self) -> bool:
        return self.name in ("avx512", "avx2")

    @property
    def permutes(self) -> tuple[int, ...]:
        """The lengths of table that `table` keeps in registers; none without a variable permute."""
        return {"avx512": (8, 16), "avx2": (4,), "neon": (4,)}.get(self.name, ())

    @property
    def wide_lanes(self) -> int:
        """The lanes for a loop without gathers: on AVX2, enough for floats to fill a register."""
        return 8 if self.name == "avx2" else self.lanes

    def mask(self, bits: Pointer, dtype: np.dtype[Any], lanes: int) -> Value:
        """A truth value for each lane of a vector of `dtype`, from one bit each."""
        if self.name == "avx512":
            return bits.load().bitcast(vector_type(BIT, lanes))
        if self.name == "avx2":  # a blend looks only at signs, so each lane shifts its bit there
            width = np.finfo(dtype).bits
            repeated = bits.load().splat(width // 8 * lanes)
            words = repeated.bitcast(vector_type(integer_type(width), lanes))
            return (words << words.like([width - 1 - lane for lane in range(lanes)])) < 0
        if self.name == "neon":  # one test of a register serves all four lanes
            repeated = bits[0].to(np.int32).splat(lanes)
            return (repeated & repeated.like([1 << lane for lane in range(lanes)])) != 0
        repeated = bits[0].splat(lanes)
        picks = repeated.like([1 << lane for lane in range(lanes)])
        return (repeated & picks) == picks

    def positions(self, indices: Pointer, lanes: int) -> list[Value]:
        """Consecutive indices as scalars. Narrow ones share a load, since loads are scarce."""
        size = indices.dtype.itemsize
        if size == 8 or lanes == 1 or (size == 4 and self.name == "neon"):  # which loads pairs
            return [indices[lane] for lane in range(lanes)]
        positions = []
        for lane in range(0, lanes, 2):
            word = (indices + lane).load_as(integer_type(16 * size), size)
            pair = word.to(np.int64, signed=False)
            positions += [pair & (1 << 8 * size) - 1, pair >> 8 * size]
        return positions

    def pick(self, source: Pointer, positions: list[Value]) -> Number:
        """`source[positions]`, by a scalar load for each lane."""
        if len(positions) == 1:
            return source[positions[0]]
        loaded = [(source + at).load_interleaved(1) for at in positions]
        return source.split(concatenate(loaded))

    def gather(self, source: Pointer, indices: Pointer, lanes: int) -> Number:
        """`source[indices[:lanes]]`, by the processor's gather instruction."""
        code, kind = source.code, vector_type(scalar_type(source.dtype), lanes)
        offsets = indices.load(lanes).to(np.int64, signed=indices.dtype.kind == "i") * source.parts
        places, lookup = vector_type(ADDRESS, lanes), f"{offsets.type.text} {offsets.ref}"
        name = f"llvm.masked.gather.{kind.suffix}.{places.suffix}"
        alignment, everywhere = constant(code, I32, 4), constant(code, vector_type(BIT, lanes), 1)
        parts = []
        for part in range(source.parts):
            start = source.cast(source.dtype.char.lower()) + part
            moved = code.compute(f"getelementptr {kind.element.text}, ptr {start.ref}, {lookup}")
            addresses, unused = Value(code, places, moved), constant(code, kind, 0)
            parts.append(call(code, name, kind, addresses, alignment, everywhere, unused))
        return number(parts)

    def table(self, source: Pointer, span: int) -> Callable[[Pointer], Number]:
        """A function from stored indices below `span` to those elements of `source`.

        A table of exactly one or two vectors is loaded here, once, and permuted for each use.
        """
        lanes = self.lanes
        if span not in self.permutes:
            return lambda indices: self.pick(source, self.positions(indices, lanes))
        registers = [(source + start).load(lanes).parts for start in range(0, span, lanes)]
        permute = _PERMUTES[self.name]
        return lambda indices: number(
            [permute(part, indices.load(lanes)) for part in zip(*registers, strict=True)]
        )


def _x86(name: str, like: Value, *arguments: Value) -> Value:
    return call(like.code, f"llvm.x86.{name}", like.type, *arguments)


def _permute_avx512(table: tuple[Value, ...], indices: Value) -> Value:
    double = table[0].is_double
    indices = indices.to(np.int64 if double else np.int32, signed=False)
    if len(table) == 1:
        name = "avx512.permvar.df.512" if double else "avx2.permps"
        return _x86(name, table[0], table[0], indices)
    name = "avx512.vpermi2var.pd.512" if double else "avx512.vpermi2var.ps.256"
    return _x86(name, table[0], table[0], indices, table[1])


def _permute_avx2(table: tuple[Value, ...], indices: Value) -> Value:
    """Permute within one register: blending two is slower than a load for each lane."""
    (register,) = table
    if not register.is_double:
        return _x86("avx.vpermilvar.ps", register, register, indices.to(np.int32, signed=False))
    # AVX2 permutes only 32-bit lanes, so double i is moved as the halves 2i and 2i + 1.
    indices = indices.to(np.int64, signed=False)
    halves = ((indices << 33) | (indices << 1) | 1 << 32).bitcast(vector_type(I32, 8))
    floats = register.bitcast(vector_type(FLOAT, 8))
    return _x86("avx2.permps", floats, floats, halves).bitcast(register.type)


def _permute_neon(table: tuple[Value, ...], indices: Value) -> Value:
    """NEON looks up bytes, so element i is fetched as the bytes from i times its size on."""
    (values,) = table
    size, code = 8 if values.is_double else 4, values.code
    whole = values.bitcast(vector_type(I8, values.lanes * size))
    pieces = [range(start, start + 16) for start in range(0, whole.lanes, 16)]
    registers = [whole.shuffle(piece) for piece in pieces]
    found = []
    for piece in pieces:
        firsts = indices.to(np.uint8).shuffle([byte // size for byte in piece]) * size
        picks = firsts + firsts.like([byte % size for byte in piece])
        name = f"llvm.aarch64.neon.tbl{len(registers)}.v16i8"
        found.append(call(code, name, picks.type, *registers, picks))
    return concatenate(found).bitcast(values.type)


_PERMUTES = {"avx512": _permute_avx512, "avx2": _permute_avx2, "neon": _permute_neon}
