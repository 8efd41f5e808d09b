"""Very sparse factors, as of circuits: the pivots are fixed, and so is the list of operations.

    for each column k, whose entries below the diagonal are in rows i and j, with i >= j:
        values[next place in the list] -= L[i, k] * D[k] * U[k, j]

An entry of `L` is stored beside its mirror image in `U`, so one place in the list serves both. A
column starts with the inverse of its pivot.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.direct.factors import OwnFactors, require_memory
from specspmv.direct.graph import INDEX
from specspmv.direct.numbers import converted, magnitude, mirrored, real_if_hermitian, reciprocal
from specspmv.direct.pivots import negligible
from specspmv.direct.scaling import Pivoting, Scales
from specspmv.direct.substitution import FactorSolve, SolveVectors
from specspmv.direct.symbolic import Symbolic
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled
from specspmv.runtime.tasks import KernelFunction, Phase, Pipeline, Task

GROWTH = 0.25  # entries may grow by the epsilon to the power of minus this: 8,000 in double
ENTRY_CYCLES = 4.0  # of a solve


class Replayed(OwnFactors):
    def __init__(
        self, context: Context, pivoting: Pivoting, dtype: np.dtype[Any], symbolic: Symbolic
    ) -> None:
        super().__init__(context, pivoting, dtype, symbolic)
        panels, entries = symbolic.panels, symbolic.entries
        require_memory(int(self.sides * entries * dtype.itemsize + 4 * symbolic.products))
        self._starts, self._rows = np.empty(self.rows + 1, INDEX), np.empty(entries, INDEX)
        _list_columns(context, panels.number, panels.table, panels.rows, self._starts, self._rows)
        below = np.diff(self._starts).astype(np.int64) - 1
        self._places = np.empty((below * (below + 1)).sum() // 2, INDEX)
        _list_operations(context, self.rows, self._starts, self._rows, self._places)
        self._values = np.empty(self.sides * (entries + 1), dtype)
        self._entries: Array | None = None
        self._sign = np.array([-1 if self.is_conjugated else 1], np.finfo(dtype).dtype)

    def compute(self, matrix: sp.csr_array, scales: Scales) -> float:
        self.keep_scales(scales)
        context, pattern, sides = self.context, (matrix.indptr, matrix.indices), self.sides
        columns, extremes = (self._starts, self._rows), np.empty(2, self._sign.dtype)
        if self._entries is None:
            entries, ranks = np.empty(matrix.nnz, INDEX), map(inverted, self.orders)
            _place_entries(context, self.rows, sides, *pattern, *ranks, *columns, entries)
            self._entries = entries
        self._values.fill(0)
        given = *pattern, matrix.data, *scales, self._entries
        own = self._starts, self._places, self._values, self._sign, extremes
        _replay(context, self.rows, *given, *own, sides=sides)
        least, largest = extremes.tolist()
        is_safe = least >= negligible(self.dtype) and largest < np.finfo(self.dtype).eps ** -GROWTH
        return float(least) if is_safe else math.nan

    def pipeline(self, dtype: str, columns: int, forward: int, backward: int) -> Pipeline:
        kernel = ByColumns(self.dtype.char, dtype, columns, self.is_conjugated)
        sides = [
            (self._values[s:], self.orders[s], self.ordered_scales[s]) for s in (forward, backward)
        ]
        arrays = np.array([self.rows, self.sides]), self._starts, self._rows, *sides[0], *sides[1]
        task, length = (
            Task(jit.load(kernel, self.context), arrays, np.arange(2)),
            self.rows * columns,
        )
        phase = Phase([task], np.array([ENTRY_CYCLES * len(self._rows) * columns]), 1)
        return Pipeline([phase], (length, length), dtype, scratch=length)

    def determinant(self) -> tuple[Array, list[Array]]:
        inverses = self._values[self.sides * self._starts[:-1]]
        return 1 / inverses.astype(np.promote_types(self.dtype, float)), self.permutations()

    def arrays(self) -> Iterator[Array]:
        yield from (*super().arrays(), self._starts, self._rows, self._places, self._values)
        yield from [] if self._entries is None else [self._entries]

    def describe(self) -> str:
        return f"a fixed list of {len(self._places):,} operations"


@compiled
def _list_columns(b: Builder, count: Value, table: Pointer, *arrays: Pointer) -> None:
    """The rows of each column of the panels, from its diagonal on."""
    shared_rows, starts, rows = arrays
    listed, starts[0] = b.variable(0), 0
    with b.loop(0, count) as index:
        panel = table + index
        with b.loop(0, panel["width"]) as j:
            with b.loop(j, panel["height"]) as row:
                rows[listed] = shared_rows[panel["rows"] + row]
                listed += 1
            starts[panel["first"] + j + 1] = listed


def _seek(b: Builder, rows: Pointer, place: Any, row: Value) -> None:
    """Move on to a row that the column is known to have."""
    with b.repeat() as leave_if:
        leave_if(rows[place] == row)
        place += 1


@compiled
def _list_operations(
    b: Builder, count: Value, starts: Pointer, rows: Pointer, places: Pointer
) -> None:
    listed = b.variable(0)
    with b.loop(0, count) as k, b.loop(starts[k] + 1, starts[k + 1]) as j:
        place = b.variable(starts[rows[j]])
        with b.loop(j, starts[k + 1]) as i:
            _seek(b, rows, place, rows[i])
            places[listed] = place
            listed += 1


@compiled
def _place_entries(b: Builder, count: Value, sides: Value, *arrays: Pointer) -> None:
    """Where each entry of the matrix goes. A symmetric one's upper triangle goes past the end."""
    indptr, indices, row_ranks, column_ranks, starts, rows, entries = arrays
    with b.loop(0, count) as row, b.loop(indptr[row], indptr[row + 1]) as entry:
        i, j = row_ranks[row], column_ranks[indices[entry]]
        place = b.variable(starts[i.minimum(j)])
        _seek(b, rows, place, i.maximum(j))
        above = (sides == 2).select(2 * place + 1, starts[count])
        entries[entry] = (i < j).select(above, sides * place)


@compiled
def _replay(b: Builder, count: Value, *arrays: Pointer, sides: int) -> None:
    """`extremes` gets the least pivot, and the largest entry that elimination has met."""
    indptr, indices, data, row_scales, column_scales, entries, *own = arrays
    starts, places, values, signs, extremes = own
    with b.loop(0, count) as row, b.loop(indptr[row], indptr[row + 1]) as entry:
        scaled = converted(data[entry], "d") * row_scales[row] * column_scales[indices[entry]]
        values[entries[entry]] = scaled
    least, largest = (b.variable(b.constant(start, data.dtype)) for start in (math.inf, 0))
    listed, sign = b.variable(0), signs[0]
    with b.loop(0, count) as k:
        start, stop = starts[k], starts[k + 1]
        pivot = real_if_hermitian(values[sides * start], sign)
        size, inverse = magnitude(pivot), reciprocal(pivot)
        least.set((size < least).select(size, least))
        (values + sides * start).store(inverse.splat(sides))
        with b.loop(start + 1, stop) as j:  # later entries are still multiplied by the pivot
            found = (values + sides * j).load(sides)
            divided = found * inverse
            across = mirrored(divided.map(lambda part: part.shuffle(range(sides)[::-1])), sign)
            with b.loop(j, stop) as i:
                place = values + sides * places[listed + i - j]
                place.store(place.load(sides) - (values + sides * i).load(sides) * across)
            listed += stop - j
            (values + sides * j).store(divided)
            for size in map(magnitude(found).lane, range(sides)):
                largest.set((size > largest).select(size, largest))
    extremes[0], extremes[1] = least, largest


@frozen
class ByColumns(FactorSolve):
    def emit_units(self, vectors: SolveVectors, function: KernelFunction) -> None:
        b, v, work = function.b, vectors, vectors.work
        sizes, starts, rows = v.take(np.int64, INDEX, INDEX)
        count, sides = sizes[0], sizes[1]
        values, order, scales = v.take(self.factor_dtype, INDEX, "d")
        with b.loop(0, count) as k:
            v.put(work, k, v.scaled(v.row(v.given, order[k]), scales[k]))
        with b.loop(0, count) as k:
            solved = v.row(work, k)
            with b.loop(starts[k] + 1, starts[k + 1]) as entry:
                row, product = rows[entry], solved * v.factor(values + sides * entry)
                v.put(work, row, v.row(work, row) - product)
            v.put(work, k, solved * v.factor(values + sides * starts[k]))
        values, order, scales = v.take(self.factor_dtype, INDEX, "d")
        with b.loop(0, count) as step:
            k, total = count - 1 - step, Sum(b, v.algebra, self.columns)
            with b.loop(starts[k] + 1, starts[k + 1]) as entry:
                factor = v.factor(values + sides * entry, is_back=True)
                total.add_product(factor, v.row(work, rows[entry]))
            v.put(work, k, solved := v.row(work, k) - total.value)
            v.put(v.result, order[k], v.scaled(solved, scales[k]))
