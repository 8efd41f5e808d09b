"""Bands of consecutive rows that share one list of indices: the loop, its packer and its values.

Absent entries are stored as zeros, which only plus_times allows. They change nothing unless they
meet an infinity or a NaN, and then they leave a NaN. Such a band is done again from CSR.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, Generic, NamedTuple

import numpy as np

from specspmv.analysis.blocks import blocks
from specspmv.analysis.distinct import distinct
from specspmv.analysis.problem import Problem
from specspmv.analysis.values import COUNTED_VALUES, kind
from specspmv.formats.arrays import T
from specspmv.formats.encodings import CodeArrays, Encoded, Plain, ValueArrays, encode
from specspmv.formats.kernel import KernelContext, Reader, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles
from specspmv.formats.row_loops import CsrArrays
from specspmv.formats.source import Source, selected
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Number, Value
from specspmv.methods.method import Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array, aligned_copy
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.product import SpMM, strips
from specspmv.spmm.rows_of_x import RowsLoop, rows_of_x, shuffled

TABLE_BYTES = 16 << 10  # of repeated steps, which share L1 with X


class BandArrays(NamedTuple, Generic[T]):
    """Band b has its columns from `starts[b]` to `starts[b + 1]`.

    `at_edge[b]` is 0, or the number of its rows if they reach past the matrix and must use CSR.
    """

    at_edge: T
    starts: T
    columns: T
    csr: CsrArrays[T]


@frozen
class BandLoop(RowsLoop[BandArrays[Pointer]]):
    """Each step takes one column of `height` consecutive rows, or one `diagonal` of them."""

    diagonal: bool

    def emit(self, k: KernelContext, bands: BandArrays[Pointer]) -> None:
        count, height = self.X.count, self.height
        with k.units() as band:
            top, at_edge = band * height, bands.at_edge[band]
            for first, lanes in [(0, count)] if self.diagonal else strips(k, count, self.X.width):
                sums = self._sums(k, bands, band, first, lanes)
                with k.b.either(_has_nan(sums) | (at_edge != 0)) as (again, done):
                    with again, k.b.loop(top, top + (at_edge != 0).select(at_edge, height)) as row:
                        SpMM(count).strip(k, bands.csr, row, first, lanes)
                    with done:
                        for i, total in enumerate(sums):
                            k.finish((top + i) * count + first, total.value)

    def _sums(
        self, k: KernelContext, bands: BandArrays[Pointer], band: Value, first: Index, lanes: int
    ) -> list[Sum]:
        """One for each row; or one for all, as X's rows along a diagonal lie side by side too."""
        height, together = self.height, self.height if self.diagonal else 1
        sums = [k.sum(lanes * together) for _ in range(height // together)]
        with k.b.loop(bands.starts[band], bands.starts[band + 1]) as step:
            self.X.fetch_ahead(k, bands.columns + step, first, lanes * together)
            x = self.X.load(k, bands.columns[step], first, lanes * together)
            for i, total in enumerate(sums):
                values = k.values(ValueIndex(step * height + i, together, step, turn=i), stream=1)
                if self.diagonal:
                    values = shuffled(values, [lane // lanes for lane in range(x.lanes)])
                total.add_product(values, x)
        return sums


def _has_nan(sums: list[Sum]) -> Value:
    every = reduce(Value.__add__, (part for total in sums for part in total.value.parts))
    while every.lanes > 64:  # the bits of one word
        half = -(-every.lanes // 2)
        every = every.shuffle(range(half)) + every.shuffle(range(every.lanes - half, every.lanes))
    is_nan = every != every
    return is_nan if every.lanes == 1 else is_nan.as_bits() != 0


def band_layout(problem: SpMMProblem, plan: Plan, pattern: Problem, diagonal: bool) -> Layout:
    """A step for each column of `pattern` in which any row of the band has an entry."""
    A, height = problem.matrix, plan["height"]
    found = blocks(pattern, height, 1)
    is_stored = np.unpackbits(found.masks.astype(np.uint8)[:, None], 1, height, "little")
    order = np.full(is_stored.size, -1, A.indptr.dtype)
    order[is_stored.ravel().view(np.bool_)] = found.entries
    reach = (height - 1) * diagonal
    inside = np.clip(found.columns - reach, 0, problem.cols - 1 - reach)
    outside = np.flatnonzero(inside != found.columns - reach)
    at_edge = np.zeros(len(found.indptr) - 1, np.uint8)
    at_edge[np.searchsorted(found.indptr, outside, side="right") - 1] = height
    at_edge[-1] = problem.rows % height or at_edge[-1]
    cycles = (np.diff(found.indptr) + 2) * (problem.entry_cycles * (1 + height / 4))
    tiles = Tiles.cut(cycles, plan.threads, max(1, problem.tile_rows // height))
    X, columns = rows_of_x(problem, height, inside)
    arrays = BandArrays(at_edge, found.indptr, columns, CsrArrays(A.indptr, A.indices))
    loop, streams = BandLoop(X, height, diagonal), (Stream(None), Stream(order))
    part = Part("bands of rows", loop, arrays, streams, tiles.bounds, tiles.totals(cycles))
    return Layout([part], None)


def band_settings(problem: SpMMProblem, height: int) -> Settings:
    """Repeated steps are looked for only where there are few distinct values."""
    is_few = kind(problem).distinct <= COUNTED_VALUES
    return {"height": height, "values": "fast" if is_few else "plain"}


def band_variations(rated: Iterable[tuple[Settings, float]]) -> Iterator[Settings]:
    """The next two heights by estimate, and then plain values."""
    for settings, _ in sorted(rated, key=lambda pair: pair[1])[1:3]:
        yield {"height": settings["height"]}
    yield {"values": "plain"}


def band_values(problem: SpMMProblem, plan: Plan, part: Part[Any]) -> list[Encoded]:
    """The values of plain CSR, and those of the steps."""
    csr, steps = (Source(problem, stream) for stream in part.streams)
    repeated = RepeatedSteps(plan["height"])
    if plan["values"] == "fast" and (codes := repeated.encode(steps)):
        return [encode(csr, "plain"), (repeated, codes)]
    return [encode(csr, "plain"), (ZeroFilled(), ZeroFilled().encode(steps))]


@frozen
class ZeroFilled(Plain):
    """Each value as it is, and a zero where the stream's order has -1."""

    def encode(self, source: Source) -> ValueArrays[Array]:
        data, order = source.problem.matrix.data, source.stream.order
        assert order is not None
        padded = np.concatenate([np.zeros(1, data.dtype), data])
        return ValueArrays(selected(source.problem.context, padded, order + 1))


@frozen
class RepeatedSteps:
    """A code for the `height` values of each step, zeros included, into a table that fits L1."""

    height: int

    def encode(self, source: Source) -> CodeArrays[Array] | None:
        values = ZeroFilled().encode(source).values
        cap = TABLE_BYTES // (self.height * values.itemsize)
        if (found := distinct(source.problem.context, values, cap, self.height)) is None:
            return None
        table = aligned_copy(values.reshape(-1, self.height)[found.firsts].ravel(), values.dtype)
        return CodeArrays(found.codes.astype(np.uint16) * self.height, table)

    def reader(self, k: KernelContext, arrays: CodeArrays[Pointer]) -> Reader:
        def read(at: ValueIndex) -> Number:
            assert at.vector is not None
            return (arrays.table + arrays.codes[at.vector] + at.turn).load(at.lanes)

        return read
