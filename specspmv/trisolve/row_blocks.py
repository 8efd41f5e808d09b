"""Blocks of consecutive rows across the lanes: the loop that `blocks` and `panels` share.

The entries left of a block's diagonal part are stored as steps, with one value for each row:

    shared column:  total += values * x[column]               one index for the step
    run:            total += values * x[column:column + h]    one index for the step
    indexed:        total += values * x[columns]              one index for each row

Absent entries are zeros, and are not masked. Instead each block's result is tested, off the chain
of dependencies, and a block that fails is solved again by plain substitution. So are the rows that
are left over at the end of a range.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol

from specspmv.formats.arrays import T
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value
from specspmv.runtime.target import LINE_BYTES
from specspmv.trisolve.kernel import SolveContext, offset_bias
from specspmv.trisolve.many import StrictArrays, substitute

HEADER = 4  # integers for each unit, and for each group


class RowBlockArrays(NamedTuple, Generic[T]):
    """The index arrays of the loop over blocks of rows.

    A unit's header is its first position, then its numbers of the three kinds of step. A lone row
    has the complement of its position there. A group's header in `firsts` has its first unit,
    value, offset and block. `blocks` has twice each block's position, plus one if the block before
    it is carried. Offsets count from the block's top row in memory.
    """

    firsts: T
    headers: T
    offsets: T
    blocks: T
    strict: StrictArrays[T]


class RowBlock(NamedTuple):
    """A block while it is emitted. Each list has a vector for each register that the rows fill.

    `scaled` is the pivots times `b`, and `sums` has the steps added to that.
    """

    x: Pointer
    dense: Pointer
    scaled: list[Number]
    sums: list[Number]
    previous: list[Sum]


class DiagonalSolver(Protocol):
    """How the diagonal part of a block is solved. Its dense values begin with the pivots."""

    @property
    def height(self) -> int: ...

    @property
    def carry(self) -> int:
        """How many columns before the block it takes over from the steps."""

    def table(self, lower: bool, width: int) -> list[tuple[int, int]]:
        """The row and column of each dense value, as `block_values` numbers them."""

    def emit(self, k: SolveContext, block: RowBlock) -> Value:
        """Store the block's part of `x`, and give whether it can be trusted."""


@frozen
class RowBlockLoop:
    """The loop over blocks, by groups of the schedule. `kinds` marks the kinds of step in use."""

    diagonal: DiagonalSolver
    kinds: tuple[bool, ...]

    def emit(
        self, k: SolveContext, arrays: RowBlockArrays[Pointer], values: tuple[Pointer, ...]
    ) -> None:
        b, height, (stream, dense, plain) = k.b, self.diagonal.height, values
        width, size = min(height, k.lanes), arrays.strict.size[0]
        pieces, dense_size = range(0, height, width), len(self.diagonal.table(k.lower, width))
        first = arrays.firsts + k.first * HEADER
        value, offset, number = (b.variable(first[i]) for i in (1, 2, 3))
        previous = [k.sum(width) for _ in pieces]
        with b.loop(first[0], arrays.firsts[k.last * HEADER]) as unit:
            header = arrays.headers + unit * HEADER
            position = header[0]
            start, redone = b.variable(~position), b.variable(1)
            with b.when(position >= 0):
                top = position if k.lower else size - height - position
                own = dense + number * dense_size
                for ahead in range(0, dense_size, LINE_BYTES // dense.dtype.itemsize):
                    k.streamed(own + ahead)
                rhs = [(k.rhs + top + at).load(width) for at in pieces]
                scaled = [k.begin(v, own + at, width) for at, v in zip(pieces, rhs, strict=True)]
                x = k.x + top + -offset_bias(k.lower, arrays.offsets)
                sums = scaled
                for kind in (kind for kind, is_used in enumerate(self.kinds) if is_used):
                    steps, offsets = header[1 + kind], arrays.offsets + offset
                    sums = self._add_steps(k, kind, sums, x, offsets, stream + value, steps)
                    value += steps * height
                    offset += steps * (height if kind == 2 else 1)
                is_sound = self.diagonal.emit(k, RowBlock(k.x + top, own, scaled, sums, previous))
                number += 1
                start.set(position)
                redone.set(is_sound.select(0, height))
            with b.when(redone > 0):
                with b.loop(start, start + redone) as row:
                    substitute(k, arrays.strict, plain, row)
                if self.diagonal.carry:
                    with b.when(position >= 0):
                        top = position if k.lower else size - height - position
                        for at, carried in zip(pieces, previous, strict=True):
                            carried.set((k.x + top + at).load(width))

    def _add_steps(
        self,
        k: SolveContext,
        kind: int,
        sums: list[Number],
        x: Pointer,
        offsets: Pointer,
        values: Pointer,
        steps: Value,
    ) -> list[Number]:
        """Add the steps of one kind. Shared columns go in pairs, in two chains of additions."""
        height, width = self.diagonal.height, sums[0].lanes
        loads: list[Callable[[Value, int], Number]] = [
            lambda step, at: x[offsets[step]].splat(width),
            lambda step, at: (x + offsets[step] + at).load(width),
            lambda step, at: k.fetch(x, k.streamed(offsets + step * height + at), width),
        ]
        turns = [[k.sum_from(total) for total in sums]]
        if kind == 0:
            turns.append([k.sum(width) for _ in sums])
        with k.b.loop(0, steps, len(turns)) as first:
            for turn, totals in enumerate(turns):
                step = first + turn
                own = k.streamed(values + step * height)
                for at, total in zip(range(0, height, width), totals, strict=True):
                    total.add_product(k.value(own + at, width), loads[kind](step, at))
        for others in turns[1:]:
            for total, other in zip(turns[0], others, strict=True):
                total.add(other.value)
        return [total.value for total in turns[0]]
