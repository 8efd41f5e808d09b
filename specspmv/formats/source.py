"""The values of a stream, gathered from the matrix only when an encoding asks for them."""

from __future__ import annotations

import numpy as np

from specspmv.analysis import values as facts
from specspmv.analysis.distinct import bits
from specspmv.analysis.problem import Problem
from specspmv.formats.layout import Stream
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.passes import chunks, parallel

FEW_ITEMS = 1 << 14  # which numpy takes in less time than finding our own code
WORDS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}  # so that types of one size share that code


@frozen
class Source:
    """A stream, with the matrix that its values come from.

    Encodings look for repeats among the `items`. Where the matrix has few values those are
    one-byte codes, so that the values themselves need never be gathered.
    """

    problem: Problem
    stream: Stream

    @cached_property
    def values(self) -> Array:
        if self.stream.values is not None:
            return self.stream.values
        return selected(self.problem.context, self.problem.matrix.data, self.stream.order)

    @property
    def table(self) -> Array | None:
        """The table of values that `items` index, or None if the items are the values."""
        few = facts.palette(self.problem)
        return few.table if few else None

    @cached_property
    def items(self) -> Array:
        few = facts.palette(self.problem)
        return selected(self.problem.context, few.codes, self.stream.order) if few else self.values

    def decoded(self, items: Array) -> Array:
        return items if self.table is None else selected(self.problem.context, self.table, items)

    @property
    def turns(self) -> Array:
        """The items of a periodic stream, by work unit, turn and lane."""
        return self.items.reshape(-1, self.stream.period, self.problem.lanes)

    @cached_property
    def uniform_turns(self) -> Array:
        """For each turn, whether it has one value in all units and lanes."""
        first = bits(np.repeat(self.turns[0, :, :1], self.problem.lanes, axis=1))
        uniform = np.ones(len(first), np.bool_)
        for batch in facts.batches(bits(self.turns)):
            if uniform.any():
                uniform &= ~np.bitwise_or.reduce(batch ^ first, axis=0).any(axis=1)
        return uniform


def selected(context: Context, data: Array, order: Array | None) -> Array:
    """`data[order]`, aligned to a cache line; or `data` itself if there is no order."""
    return (
        data if order is None else take(context, data, order, aligned_empty(len(order), data.dtype))
    )


def take(context: Context, data: Array, order: Array, out: Array) -> Array:
    """`out[:] = data[order]`, without numpy's widening of the indices."""
    if len(order) < FEW_ITEMS:
        return data.take(order, out=out)
    word = WORDS[data.itemsize]
    _take(context, chunks(context, len(order), len(order)), data.view(word), order, out.view(word))
    return out


@parallel
def _take(b: Builder, i: Value, data: Pointer, order: Pointer, out: Pointer) -> None:
    out[i] = data[order[i]]
