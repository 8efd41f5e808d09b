"""Lossless ways to store a stream of values. Each knows how to write one and how to read it.

A kernel's code depends on the encoding but not on its arrays, so new values that fit the same
encoding need no compiling. `encode` gives None for values that do not fit.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, NamedTuple, Protocol

import numpy as np

from specspmv.analysis import values as facts
from specspmv.analysis.distinct import distinct
from specspmv.formats.arrays import Record, T, flattened
from specspmv.formats.kernel import Decoder, KernelContext, Reader, ValueIndex
from specspmv.formats.source import Source, selected
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, concatenate, number
from specspmv.runtime.arrays import Array, aligned_empty

SAMPLED_VECTORS = 1 << 14
REPEATED = 0.5  # a table must be at most this share of what it replaces, to repay its indirection


class ValueArrays(NamedTuple, Generic[T]):
    values: T


class DiagonalArrays(NamedTuple, Generic[T]):
    """A constant for each step of a slice, and the values of the steps that have several."""

    constants: T
    values: T


class CodeArrays(NamedTuple, Generic[T]):
    """The values are `table[codes]`."""

    codes: T
    table: T


class Encoding(Decoder, Protocol):
    def encode(self, source: Source) -> Record | None: ...


Encoded = tuple[Encoding, Record]


@frozen
class Plain:
    """Each value as it is."""

    def encode(self, source: Source) -> ValueArrays[Array] | None:
        return ValueArrays(source.values)

    def reader(self, k: KernelContext, arrays: ValueArrays[Pointer]) -> Reader:
        def read(at: ValueIndex) -> Number:
            place = arrays.values + at.position
            return k.load(k.streamed(place, k.lanes) if at.streamed else place, at.lanes)

        return read


@frozen
class Narrow(Plain):
    """Each value in a narrower type that holds it exactly."""

    dtype: str

    def encode(self, source: Source) -> ValueArrays[Array] | None:
        dtype = np.dtype(self.dtype)
        if source.table is not None and (table := facts.narrowed(source.table, dtype)) is not None:
            return ValueArrays(selected(source.problem.context, table, source.items))
        narrowed = facts.narrowed(source.values, dtype)
        return None if narrowed is None else ValueArrays(narrowed)


@frozen
class Constant:
    """One value, which stays in a register."""

    def encode(self, source: Source) -> ValueArrays[Array] | None:
        if facts.all_equal(source.problem):  # then the stream need not even be gathered
            values = source.problem.matrix.data
        elif facts.is_constant(source.items):
            values = source.decoded(source.items[:1])
        else:
            return None
        return ValueArrays(values[:1].copy() if len(values) else np.zeros(1, values.dtype))

    def reader(self, k: KernelContext, arrays: ValueArrays[Pointer]) -> Reader:
        value = arrays.values[0]
        return lambda at: k.splat(value, at.lanes)


@frozen
class ByRow:
    """One value for each row."""

    def encode(self, source: Source) -> ValueArrays[Array] | None:
        constants, rows = facts.row_constants(source.problem), source.stream.rows
        return None if constants is None or rows is None else ValueArrays(constants[rows].ravel())

    def reader(self, k: KernelContext, arrays: ValueArrays[Pointer]) -> Reader:
        def read(at: ValueIndex) -> Number:
            assert at.unit is not None
            return k.load(arrays.values + at.unit * at.lanes, at.lanes)

        return read


@frozen
class ByDiagonal:
    """For unrolled slices: one constant for each `uniform` step, and the other steps plain."""

    uniform: tuple[bool, ...]

    def encode(self, source: Source) -> DiagonalArrays[Array] | None:
        turns, uniform = source.turns, np.array(self.uniform)
        if not source.uniform_turns[uniform].all():
            return None
        rest = aligned_empty(turns[:, 0].size * int((~uniform).sum()), turns.dtype)
        np.compress(~uniform, turns, axis=1, out=rest.reshape(len(turns), -1, turns.shape[2]))
        return DiagonalArrays(source.decoded(turns[0, :, 0].copy()), source.decoded(rest))

    def reader(self, k: KernelContext, arrays: DiagonalArrays[Pointer]) -> Reader:
        constants = {t: arrays.constants[t] for t, same in enumerate(self.uniform) if same}
        varying = [turn for turn, same in enumerate(self.uniform) if not same]

        def read(at: ValueIndex) -> Number:
            if at.turn in constants:
                return k.splat(constants[at.turn], at.lanes)
            assert at.unit is not None
            vector = at.unit * len(varying) + varying.index(at.turn)
            return k.load(k.streamed(arrays.values + vector * at.lanes, k.lanes), at.lanes)

        return read


@frozen
class Dictionary:
    """A code for each value, into a table of `size`: in registers if it is small enough."""

    size: int

    def encode(self, source: Source) -> CodeArrays[Array] | None:
        if source.table is not None and len(source.table) <= self.size <= facts.COUNTED_VALUES:
            table, codes = source.table, source.items
        elif found := distinct(source.problem.context, source.items, self.size):
            table, codes = source.decoded(source.items[found.firsts]), found.codes
        else:
            return None
        return CodeArrays(codes, np.pad(table, (0, max(0, 16 - len(table)))))

    def reader(self, k: KernelContext, arrays: CodeArrays[Pointer]) -> Reader:
        look_up = k.simd.table(arrays.table, self.size)

        def read(at: ValueIndex) -> Number:
            codes = k.streamed(arrays.codes + at.position, k.lanes)
            if at.lanes == k.lanes:
                return look_up(codes)
            if at.lanes % k.lanes == 0:
                vectors = (look_up(codes + lane).parts for lane in range(0, at.lanes, k.lanes))
                return number([concatenate(part) for part in zip(*vectors, strict=True)])
            return k.simd.pick(arrays.table, [codes[lane] for lane in range(at.lanes)])

        return read


@frozen
class Vectors:
    """A code for each whole vector of values: repeated elements and regular grids repeat them."""

    code: str

    def encode(self, source: Source) -> CodeArrays[Array] | None:
        items, lanes = source.items, source.problem.lanes
        cap = min(int(REPEATED * len(items) / lanes), np.iinfo(self.code).max + 1)
        if (found := distinct(source.problem.context, items, cap, width=lanes)) is None:
            return None
        table = aligned_empty(len(found.firsts) * lanes, items.dtype)
        items.reshape(-1, lanes).take(found.firsts, axis=0, out=table.reshape(-1, lanes))
        return CodeArrays(found.codes.astype(self.code, copy=False), source.decoded(table))

    def reader(self, k: KernelContext, arrays: CodeArrays[Pointer]) -> Reader:
        def read(at: ValueIndex) -> Number:
            assert at.vector is not None
            return k.load(arrays.table + arrays.codes[at.vector] * at.lanes, at.lanes)

        return read


def encode(source: Source, policy: str) -> Encoded:
    """The smallest encoding that fits, among those of a policy.

    "plain" compresses nothing; "fast" uses what takes an instruction or two to read; "small"
    also uses tables that have to be read one lane at a time.
    """
    if policy == "plain":
        return Plain(), ValueArrays(source.values)
    found = _first_fit(source, _by_value(source, policy))
    assert found is not None
    if source.stream.aligned and (repeated := _first_fit(source, _by_vector(source, found[1]))):
        return min(found, repeated, key=lambda encoded: _size(encoded[1]))
    return found


def _by_vector(source: Source, rival: Record) -> Iterator[Encoding]:
    """Codes for whole vectors, unless they could not beat `rival` or a sample shows no repeats."""
    lanes, order = source.problem.lanes, source.stream.order
    count = len(source.values if order is None else order) // lanes
    if _size(rival) > 4 * count:
        sample = source.items[max(0, count - SAMPLED_VECTORS) // 2 * lanes :]
        sample = sample[: SAMPLED_VECTORS * lanes]
        if distinct(source.problem.context, sample, SAMPLED_VECTORS * 3 // 4, lanes):
            yield Vectors("uint16")
            if REPEATED * count > 1 << 16:
                yield Vectors("uint32")


def _by_value(source: Source, policy: str) -> Iterator[Encoding]:
    """The encodings of single values that the policy allows, smallest first."""
    yield Constant()
    problem, dtype = source.problem, source.problem.matrix.dtype
    turns = tuple(source.uniform_turns.tolist()) if source.stream.period else ()
    varying = 1 - sum(turns) / len(turns) if turns else 1
    options: list[tuple[float, Encoding]] = [(0.25, ByRow()), (dtype.itemsize, Plain())]
    if varying < 1:
        options += [(varying * dtype.itemsize / 2, ByDiagonal(turns))]
    options += [(1, Dictionary(size)) for size in problem.target.simd.permutes]
    options += [(narrow.itemsize, Narrow(narrow.name)) for narrow in facts.narrower_types(dtype)]
    if policy == "small":
        tables = ((1, 1 << 8), (2, 1 << 16))
        many = [(code, size) for code, size in tables if size < REPEATED * len(source.items)]
        options += [(code + 0.5, Dictionary(size)) for code, size in many]
    yield from (encoding for _, encoding in sorted(options, key=lambda option: option[0]))


def _first_fit(source: Source, encodings: Iterator[Encoding]) -> Encoded | None:
    return next(((e, arrays) for e in encodings if (arrays := e.encode(source)) is not None), None)


def _size(arrays: Record) -> int:
    return sum(array.nbytes for array in flattened(arrays))
