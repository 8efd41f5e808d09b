"""Many vectors on plain CSR: nothing to analyse or pack, and one kernel for all matrices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.backends.product import Product, build
from specspmv.formats import costs
from specspmv.formats.csr import row_layout
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Tiles
from specspmv.formats.row_loops import CsrPointers
from specspmv.frozen import frozen
from specspmv.ir.values import Index, Value
from specspmv.plan import Plan
from specspmv.spmm.rows_of_x import prefetch_row

MOST_SUMS = 64  # real ones that a strip keeps in registers, or 16 vectors if those are narrow
# Rows of X from this size are fetched so many entries ahead: the processor no longer sees that far.
WIDE_BYTES, AHEAD = 256, 16
SHARE_CYCLES = 8000  # of work, to be worth another thread


@frozen
class SpMM(Loop[CsrPointers]):
    """CSR times a dense X of `count` columns, in C order."""

    count: int

    def emit(self, k: KernelContext, csr: CsrPointers) -> None:
        is_wide = self.count * k.x.dtype.itemsize >= WIDE_BYTES
        last = csr.indptr[k.last] - 1 if is_wide else None
        with k.units() as row:
            for first, lanes in strips(k, self.count, min(MOST_SUMS, 16 * k.lanes) // k.x.parts):
                self.strip(k, csr, row, first, lanes, last)

    def strip(
        self,
        k: KernelContext,
        csr: CsrPointers,
        row: Value,
        first: Index,
        lanes: int,
        last: Value | None = None,
    ) -> None:
        """Finish some columns of a row. Given the `last` entry that may be read, it prefetches."""
        sums = [(start, width, k.sum(width)) for start, width in pieces(lanes)]
        with k.b.loop(csr.indptr[row], csr.indptr[row + 1]) as entry:
            if last is not None:
                ahead = csr.columns[(entry + AHEAD).minimum(last)]
                prefetch_row(k.x + ahead * self.count + first, lanes, level=1)
            x, value = k.x + csr.columns[entry] * self.count + first, k.values(ValueIndex(entry, 1))
            for start, width, total in sums:
                total.add_product(value, (x + start).load(width))
        for start, _, total in sums:
            k.finish(row * self.count + first + start, total.value)


def pieces(lanes: int) -> list[tuple[int, int]]:
    """Starts and widths in powers of two: LLVM's code for a vector of 28 is twice as slow."""
    widths = [1 << bit for bit in reversed(range(lanes.bit_length())) if lanes >> bit & 1]
    return [(sum(widths[:i]), width) for i, width in enumerate(widths)]


def strips(k: KernelContext, count: int, width: int) -> Iterator[tuple[Index, int]]:
    """The first column and the width of each strip of X. Several whole ones share a loop."""
    whole, rest = divmod(count, width)
    if whole > 1:
        with k.b.loop(0, count - rest, width) as first:
            yield first, width
    elif whole:
        yield 0, width
    if rest:
        yield count - rest, rest


def many_vectors(problem: Problem, count: int) -> Product:
    """The product with `count` vectors in C order. It sees X and Y each as one long vector."""
    problem, work = replace(problem), -(-count // problem.lanes)
    threads = int(general_cycles(problem, count) / SHARE_CYCLES)
    plan = Plan("csr", max(1, min(problem.threads, threads)))
    layout = row_layout(problem, SpMM(count), problem.matrix.indices, plan.threads, work)
    shape = problem.rows * count, problem.cols * count
    tiles = layout.tiles and Tiles(layout.tiles.bounds * count)
    return replace(build(problem, plan, layout), shape=shape, tiles=tiles)


def in_listing(product: Product, matrix: sp.csr_array, count: int) -> cpu.Matrix:
    """The matrix as a program's listing applies it: `product` for one vector, CSR for more."""
    if count > 1:
        product = many_vectors(Problem(matrix, product.context, product.semiring), count)
    return cpu.Matrix(product, matrix.dtype)


def general_cycles(problem: Problem, count: int) -> float:
    """The estimated cycles of `many_vectors`, on one thread."""
    one = costs.SCALAR_ENTRY * problem.nnz + costs.SCALAR_ROW * problem.rows
    return one * -(-count // problem.lanes)
