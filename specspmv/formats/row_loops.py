"""Loops that take one row or column at a time: CSR, and the passes around a product."""

from __future__ import annotations

from functools import reduce
from typing import Generic, NamedTuple

import numpy as np

from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum, choose
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value

MAX_CHAINS = 4  # more independent sums than this hide no more latency
BUFFERED = 1024  # products, which stay in the first cache
WINDOW = 16  # of them, that a row adds up without a branch


class CsrArrays(NamedTuple, Generic[T]):
    """Row i has the entries from `indptr[i]` to `indptr[i + 1]`."""

    indptr: T
    columns: T


CsrPointers = CsrArrays[Pointer]


@frozen
class CsrLoop(Loop[CsrPointers]):
    """CSR: `factor` entries in each pass of the inner loop, or as many vectors of entries."""

    factor: int = 1
    vectorised: bool = False

    @property
    def has_indices(self) -> bool:
        return True

    def emit(self, k: KernelContext, csr: CsrPointers) -> None:
        with k.units() as row:
            total = self.row_sum(k, csr, row)
            with k.once():
                k.finish(row, total.value)

    def row_sum(self, k: KernelContext, csr: CsrPointers, row: Value) -> Sum:
        lanes = k.lanes if self.vectorised else 1
        stride = self.factor * lanes
        start, stop, total = csr.indptr[row], csr.indptr[row + 1], k.sum(1)
        rest = stop - (stop - start) % stride if stride > 1 else start
        if stride > 1:
            with k.b.when(start < rest):
                sums = [k.sum(lanes) for _ in range(min(self.factor, MAX_CHAINS))]
                with k.b.loop(start, rest, stride) as entry:
                    for turn in range(self.factor):
                        operands = _operands(k, csr, entry + turn * lanes, lanes)
                        sums[turn % len(sums)].add_product(*operands)
                total.add(k.reduce(reduce(k.algebra.add, (s.value for s in sums))))
        with k.b.loop(rest, stop) as entry:
            total.add_product(*_operands(k, csr, entry, 1))
        return total


@frozen
class FlatLoop(Loop[CsrPointers]):
    """CSR in two passes over each stretch of entries, so that a row's end is seldom a branch.

    The first puts their products in a buffer, regardless of rows. In the second each row adds up
    windows of that, with the lanes past its end masked. A row that overflows it is summed directly.
    """

    @property
    def has_indices(self) -> bool:
        return True

    def emit(self, k: KernelContext, csr: CsrPointers) -> None:
        b, indptr, row = k.b, csr.indptr, k.b.variable(k.first)
        products = b.buffer(k.algebra.dtype, BUFFERED + WINDOW)
        with b.repeat() as leave_if:
            leave_if(row >= k.last)
            with b.either(indptr[row + 1] - (first := indptr[row]) > BUFFERED) as (long, short):
                with long:
                    k.finish(row, CsrLoop(vectorised=True).row_sum(k, csr, row).value)
                    row += 1
                with short:
                    count = (indptr[k.last] - first).minimum(BUFFERED)
                    self._multiply(k, csr, first, count, products)
                    with b.repeat() as is_past:
                        is_past((stop := indptr[row + 1] - first) > count)
                        k.finish(row, self._sum(k, products, indptr[row] - first, stop))
                        row += 1
                        is_past(row == k.last)

    def _multiply(
        self, k: KernelContext, csr: CsrPointers, first: Value, count: Value, products: Pointer
    ) -> None:
        rest = count & -k.lanes
        for start, stop, lanes in ((0, rest, k.lanes), (rest, count, 1)):
            with k.b.loop(start, stop, lanes) as i:
                (products + i).store(k.algebra.multiply(*_operands(k, csr, first + i, lanes)))

    def _sum(self, k: KernelContext, products: Pointer, start: Value, stop: Value) -> Number:
        b, total, at = k.b, k.sum(k.lanes), k.b.variable(start)
        with b.when(stop - at > WINDOW), b.repeat() as leave_if:
            for offset in range(0, WINDOW, k.lanes):
                total.add((products + at + offset).load(k.lanes))
            at += WINDOW
            leave_if(stop - at <= WINDOW)
        index = np.int32 if k.algebra.dtype.char in "fF" else np.int64
        left = (stop - at).to(index).splat(k.lanes)
        for offset in range(0, WINDOW, k.lanes):
            is_own = left > left.like(range(offset, offset + k.lanes))
            added = k.algebra.add(total.value, (products + at + offset).load(k.lanes))
            total.set(choose(is_own, added, total.value))
        return k.reduce(total.value)


def _operands(
    k: KernelContext, csr: CsrPointers, entry: Value, lanes: int
) -> tuple[Number, Number]:
    columns = k.streamed(csr.columns + entry, k.lanes)
    return k.values(ValueIndex(entry, lanes)), k.fetch(k.x, columns, lanes)


class CombineArrays(NamedTuple, Generic[T]):
    """Row `rows[i]` is the sum of `scratch[starts[i]:starts[i + 1]]`."""

    rows: T
    starts: T


@frozen
class CombineLoop(Loop[CombineArrays[Pointer]]):
    """Add up the pieces of each split row, always in the same order."""

    def emit(self, k: KernelContext, arrays: CombineArrays[Pointer]) -> None:
        starts = arrays.starts
        with k.units() as unit:
            total = k.sum(1)
            with k.b.loop(starts[unit], starts[unit + 1]) as piece:
                total.add(k.scratch[piece])
            k.finish(arrays.rows[unit], total.value)


class StageArrays(NamedTuple, Generic[T]):
    """Element j of the copy is `x[sources[j]]`."""

    sources: T | None


@frozen
class StageLoop(Loop[StageArrays[Pointer]]):
    """Copy `x` to scratch: `reordered` by `sources`, `scaled` by each column's one value."""

    reordered: bool
    scaled: bool

    @property
    def has_indices(self) -> bool:
        return self.reordered

    def emit(self, k: KernelContext, arrays: StageArrays[Pointer]) -> None:
        rest = k.last - (k.last - k.first) % k.lanes
        for start, stop, lanes in ((k.first, rest, k.lanes), (rest, k.last, 1)):
            with k.b.loop(start, stop, lanes) as j:
                if arrays.sources is not None:
                    x = k.fetch(k.x, arrays.sources + j, lanes)
                else:
                    x = (k.x + j).load(lanes)
                scaled = k.algebra.multiply(k.values(ValueIndex(j, lanes)), x) if self.scaled else x
                (k.scratch + j).store(scaled)
