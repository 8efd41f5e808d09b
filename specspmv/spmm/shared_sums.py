"""Many vectors on the layout of `cse`: each place in scratch holds a strip of a row of X.

Its sums are not in the order of plain CSR's, so it is no candidate of a search. An operator whose
plan it suits has it from the first product on.
"""

from __future__ import annotations

from dataclasses import replace

from specspmv.analysis.problem import Problem
from specspmv.backends.product import Product
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Tiles
from specspmv.formats.shared_sums import Loads, SharedSums, SumArrays
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Number, Value
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.product import pieces, strips
from specspmv.spmm.rows_of_x import shuffled

MOST_LOADS = 0.55  # for each entry, with a product as two. Above that, the searched layouts win.


@frozen
class SharedRows(Loop[SumArrays[Pointer]]):
    """`single` is the loop for one vector. X has `count` columns, taken `width` at a time."""

    single: SharedSums
    count: int
    width: int

    def emit(self, k: KernelContext, arrays: SumArrays[Pointer]) -> None:
        b, lanes = k.b, k.lanes
        with k.units() as tile:
            own = k.scratch + arrays.origins[tile] * self.width
            sums, rows, end = (arrays.slices[2 * tile + i] for i in range(3))
            after = arrays.origins[tile + 1] - arrays.origins[tile]
            for first, columns in strips(k, self.count, self.width):
                pitch = 1 << (columns - 1).bit_length()
                own.store(k.algebra.zero(b, pitch))
                self._multiply(k, arrays, tile, own + lanes * pitch, first, columns, pitch)
                with b.loop(sums, rows) as index:
                    for lane, total in enumerate(self._totals(k, arrays, own, index, pitch)):
                        (own + (after + (index - rows) * lanes + lane) * pitch).store(total)
                with b.loop(rows, end) as index:
                    for lane, total in enumerate(self._totals(k, arrays, own, index, pitch)):
                        self._finish(k, arrays.rows, index * lanes, lane, total, first, columns)

    def _multiply(
        self,
        k: KernelContext,
        arrays: SumArrays[Pointer],
        tile: Value,
        products: Pointer,
        first: Index,
        columns: int,
        pitch: int,
    ) -> None:
        start = arrays.products[tile]
        with k.b.loop(0, arrays.products[tile + 1] - start) as i:
            column = (
                arrays.columns[tile] + i if self.single.consecutive else arrays.columns[start + i]
            )
            x, value = k.x + column * self.count + first, k.values(ValueIndex(start + i, 1))
            if columns < pitch:
                (products + i * pitch).store(k.algebra.zero(k.b, pitch))
            for at, width in pieces(columns):
                (products + i * pitch + at).store(k.algebra.multiply(value, (x + at).load(width)))

    def _totals(
        self, k: KernelContext, arrays: SumArrays[Pointer], own: Pointer, index: Value, pitch: int
    ) -> list[Number]:
        totals = [k.sum(pitch) for _ in range(k.lanes)]
        with k.b.loop(arrays.starts[index], arrays.starts[index + 1]) as step:
            terms = k.simd.positions(arrays.terms + step * k.lanes, k.lanes)
            for total, term in zip(totals, terms, strict=True):
                total.add((own + term * pitch).load(pitch))
        return [total.value for total in totals]

    def _finish(
        self,
        k: KernelContext,
        rows: Pointer,
        top: Value,
        lane: int,
        total: Number,
        first: Index,
        columns: int,
    ) -> None:
        """A row that only fills its slice is left out."""
        if self.single.scaled:
            total = k.algebra.multiply(k.values(ValueIndex(top + lane, 1), 1), total)
        row = rows[top + lane]
        with k.b.when(row != (rows[top + (lane - 1)] if lane else -1)):
            for at, width in pieces(columns):
                k.finish(row * self.count + first + at, shuffled(total, range(at, at + width)))


def shares_sums(problem: Problem, product: Product) -> bool:
    """Whether the product for one vector is that of `cse`, and leaves few enough loads."""
    if product.plan.method != "cse":
        return False
    loads = Loads.of(product.parts[0].arrays)
    return sum(loads) + loads.products < MOST_LOADS * problem.nnz


def on_shared_sums(problem: SpMMProblem, product: Product) -> Product:
    """The same arrays for the problem's vectors in C order."""
    (part,), count = product.parts, problem.vectors
    registers = 1 << (problem.sum_registers // problem.lanes).bit_length() - 1
    widest = max(1, min(registers, 2) * problem.register_bytes // problem.dtype.itemsize)
    width = min(widest, 1 << (count - 1).bit_length())
    assert isinstance(part.loop, SharedSums) and product.tiles
    work = -(-count // problem.lanes)
    return replace(
        product,
        shape=(problem.rows * count, problem.cols * count),
        parts=[replace(part, loop=SharedRows(part.loop, count, width), costs=part.costs * work)],
        tiles=Tiles(product.tiles.bounds * count),
        scratch=product.scratch * width,
    )
