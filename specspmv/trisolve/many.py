"""Substitution for many vectors at once. Each row of X fills the lanes, so plain CSR suffices."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from specspmv.formats.arrays import T
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Value
from specspmv.plan import Plan
from specspmv.trisolve.kernel import SolveContext
from specspmv.trisolve.packed import PackedTriangle, SolveLayout
from specspmv.trisolve.schedule import schedule, worthwhile
from specspmv.trisolve.triangle import Triangle

REGISTERS = 4  # of sums in one pass over a row, which hide the latency of each other's additions


class StrictArrays(NamedTuple, Generic[T]):
    """A triangle's own pattern. `size` holds its number of rows."""

    starts: T
    columns: T
    size: T


def strict_arrays(triangle: Triangle) -> StrictArrays[np.ndarray]:
    return StrictArrays(triangle.starts, triangle.columns, np.array([triangle.rows]))


def substitute(
    k: SolveContext,
    arrays: StrictArrays[Pointer],
    values: Pointer,
    position: Value,
    widths: tuple[int, ...] = (1,),
    first: Index = 0,
    vectors: int = 1,
) -> None:
    """Solve one row from the triangle's own arrays, for `sum(widths)` of the vectors."""
    size, rhs, x = arrays.size[0], k.rhs + first, k.x + first
    row, pivot = k.row_at(position, size) * vectors, values + (arrays.starts[size] + position)
    pieces = [(sum(widths[:i]), width) for i, width in enumerate(widths)]
    totals = [k.sum_from(k.begin((rhs + row + at).load(width), pivot)) for at, width in pieces]
    with k.b.loop(arrays.starts[position], arrays.starts[position + 1]) as entry:
        value, source = k.value(values + entry), x + k.row_at(arrays.columns[entry], size) * vectors
        for total, (at, width) in zip(totals, pieces, strict=True):
            total.add_product(value, (source + at).load(width))
    for total, (at, _) in zip(totals, pieces, strict=True):
        (x + row + at).store(k.end(total.value, pivot))


@frozen
class ManySolvesLoop:
    vectors: int

    def emit(
        self, k: SolveContext, arrays: tuple[StrictArrays[Pointer], Pointer], values: tuple[Pointer]
    ) -> None:
        (strict, positions), stride = arrays, REGISTERS * k.lanes
        rest = self.vectors % stride
        widths = (k.lanes,) * (rest // k.lanes)
        widths += tuple(width for width in (4, 2, 1) if rest % k.lanes & width)
        with k.b.loop(k.first, k.last) as i:
            row = k, strict, values[0], positions[i]
            if self.vectors >= stride:
                with k.b.loop(0, self.vectors - rest, stride) as first:
                    substitute(*row, (k.lanes,) * REGISTERS, first, self.vectors)
            if rest:
                substitute(*row, widths, self.vectors - rest, self.vectors)


def for_many_vectors(triangle: Triangle, vectors: int) -> PackedTriangle:
    """The triangle packed to solve for all `vectors` columns of a C-ordered array at once."""
    work = -(-vectors // triangle.lanes)
    threads = triangle.context.threads if worthwhile(triangle, work) > 1 else 1
    rows = schedule(triangle, threads)
    arrays = strict_arrays(triangle), rows.positions
    layout = SolveLayout(
        ManySolvesLoop(vectors), arrays, (None,), rows.bounds, work * rows.cycles, vectors=vectors
    )
    return PackedTriangle(triangle, Plan("substitution", threads), layout, (triangle.values,))
