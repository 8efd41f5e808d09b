"""The numerical work of IC(0), ILU(0) and SSOR, in place on the values of a matrix's triangles.

Each row of a triangle holds its diagonal: last in the lower one, and first in the upper one. The
row being eliminated is spread over a dense work vector, so the inner loops have no branches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Complex, Value
from specspmv.multigrid.block_rows import conjugate
from specspmv.preconditioners.ordering import EliminationOrder
from specspmv.preconditioners.triangles import Subpattern
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, parallel
from specspmv.trisolve.triangle import magnitude, quotient

PIVOT_FLOOR = 64  # a pivot fails below this many machine epsilons of its row's diagonal entry
# An earlier row that is this many times longer than the one in hand is searched, and not scanned.
# Otherwise one dense row and column would take quadratic time.
SEARCH_RATIO = 32


@frozen
class FactorValues:
    """The values of L and U. `shift` is what failed pivots have added to the scaled diagonal.

    If there are `scales`, both factors have unit diagonals, and the vector is multiplied by the
    first before the solves and by the second after them.
    """

    lower: Array
    upper: Array
    shift: float = 0.0
    scales: tuple[Array | None, Array] | None = None


def cholesky(context: Context, order: EliminationOrder, lower: Subpattern, values: Array) -> bool:
    """Turn the lower triangle into the L of `L Lᴴ`. False if a pivot fails."""
    work = np.zeros(len(order.rows), values.dtype)  # subdomains share no column of L
    return _eliminate(_cholesky, context, order, lower.indptr, lower.indices, values, work)


def lu(
    context: Context,
    order: EliminationOrder,
    lower: Subpattern,
    lower_values: Array,
    upper: Subpattern,
    upper_values: Array,
) -> bool:
    """Turn the triangles into L, with ones on its diagonal, and U. False if a pivot fails."""
    rows = len(order.rows)
    work = np.zeros(order.subdomains * rows, lower_values.dtype)
    L, U = (lower.indptr, lower.indices, lower_values), (upper.indptr, upper.indices, upper_values)
    return _eliminate(_lu, context, order, *L, *U, work, rows)


def scale(
    context: Context, pattern: Subpattern, values: Array, factors: Array, out: Array, by_rows: bool
) -> None:
    """Multiply each row, or each column, by its factor. `out` may be narrower, or be `values`."""
    rows = chunks(context, len(factors), len(values))
    _scale(context, rows, pattern.indptr, pattern.indices, values, factors, out, by_rows)


def _eliminate(
    kernel: Callable[..., None], context: Context, order: EliminationOrder, *arguments: Array | int
) -> bool:
    """Eliminate the subdomains in parallel, and then the separators. False if a pivot fails."""
    for bounds in order.bounds, np.array([order.bounds[-1], len(order.rows)]):
        failed = np.zeros(len(bounds) - 1, np.int64)
        kernel(context, len(failed), bounds, failed, *arguments)
        if failed.any():
            return False
    return True


@parallel
def _cholesky(
    b: Builder,
    chunk: Value,
    bounds: Pointer,
    failed: Pointer,
    indptr: Pointer,
    indices: Pointer,
    values: Pointer,
    work: Pointer,
) -> None:
    """`l[i, j] = (a[i, j] - Σ l[i, k] conj(l[j, k])) / l[j, j]`. Between rows, `work` is zero."""
    algebra = Algebra(values.dtype)
    floor = PIVOT_FLOOR * float(np.finfo(values.dtype.char).eps)
    with b.loop(bounds[chunk], bounds[chunk + 1]) as row, b.when(failed[chunk] == 0):
        first, diagonal = indptr[row], indptr[row + 1] - 1
        given = values[diagonal].parts[0]
        pivot = b.variable(given)
        with b.loop(first, diagonal) as entry:
            column, total = indices[entry], Sum(b, algebra)
            start, stop = indptr[column], indptr[column + 1] - 1
            reciprocal = given.like(1.0) / values[stop].parts[0]

            def add(shared: Value, other: Value) -> None:
                total.add_product(conjugate(values[other]), work[shared])

            _for_shared_columns(b, indices, start, stop, [(indices, first, entry)], add)
            rest = algebra.add(values[entry], total.value.map(Value.__neg__))
            values[entry] = work[column] = found = rest.map(reciprocal.__mul__)
            for part in found.parts:
                pivot.set(pivot - part * part)
        with b.loop(first, diagonal) as entry:
            work[indices[entry]] = algebra.zero(b)
        root = pivot.sqrt()
        values[diagonal] = Complex(root, root.like(0.0)) if values.parts == 2 else root
        with b.when(~(pivot > given * floor)):
            failed[chunk] = 1


@parallel
def _lu(
    b: Builder,
    chunk: Value,
    bounds: Pointer,
    failed: Pointer,
    lower_indptr: Pointer,
    lower_indices: Pointer,
    lower: Pointer,
    upper_indptr: Pointer,
    upper_indices: Pointer,
    upper: Pointer,
    works: Pointer,
    rows: Value,
) -> None:
    """Gaussian elimination by rows. Fill lands in `work`, where nothing reads it."""
    algebra, work = Algebra(lower.dtype), works + chunk * rows
    floor = PIVOT_FLOOR * float(np.finfo(lower.dtype.char).eps)
    with b.loop(bounds[chunk], bounds[chunk + 1]) as row, b.when(failed[chunk] == 0):
        first, diagonal = lower_indptr[row], lower_indptr[row + 1] - 1
        start, stop = upper_indptr[row], upper_indptr[row + 1]
        given = magnitude(upper[start])
        everything = b.variable(given)  # finite only if the whole row is
        with b.loop(first, diagonal) as entry:
            work[lower_indices[entry]] = lower[entry]
        with b.loop(start, stop) as entry:
            work[upper_indices[entry]] = upper[entry]
        with b.loop(first, diagonal) as entry:
            column = lower_indices[entry]
            pivot, end = upper_indptr[column], upper_indptr[column + 1]
            lower[entry] = multiplier = quotient(work[column], upper[pivot])
            everything += magnitude(multiplier)
            negated = multiplier.map(Value.__neg__)

            def subtract(shared: Value, other: Value) -> None:
                work[shared] = algebra.multiply_add(negated, upper[other], work[shared])

            own = [(lower_indices, entry + 1, diagonal), (upper_indices, start, stop)]
            _for_shared_columns(b, upper_indices, pivot + 1, end, own, subtract)
        lower[diagonal] = algebra.literal(b, 1 + 0j if lower.parts == 2 else 1.0)
        with b.loop(start, stop) as entry:
            upper[entry] = found = work[upper_indices[entry]]
            everything += magnitude(found)
        with b.when(~((magnitude(upper[start]) > given * floor) & (everything < float("inf")))):
            failed[chunk] = 1


def _for_shared_columns(
    b: Builder,
    indices: Pointer,
    start: Value,
    stop: Value,
    own: list[tuple[Pointer, Value, Value]],
    visit: Callable[[Value, Value], None],
) -> None:
    """Visit the entries from `start` to `stop`, or at least those with a column among `own`."""
    length = sum((last - first for _, first, last in own), b.integer(1))
    with b.either(stop - start <= length * SEARCH_RATIO) as (scan, search):
        with scan, b.loop(start, stop) as entry:
            visit(indices[entry], entry)
        with search:
            for columns, first, last in own:
                with b.loop(first, last) as place:
                    entry = _bisected(b, indices, start, stop, column := columns[place])
                    with b.when(indices[entry] == column):
                        visit(column, entry)


def _bisected(b: Builder, indices: Pointer, start: Value, stop: Value, column: Value) -> Value:
    """Binary search of a non-empty row for a column. The caller checks whether it was found."""
    low, high = b.variable(start), b.variable(stop)
    with b.repeat() as leave_if:
        leave_if(high - low <= 1)
        middle = (low + high) >> 1
        is_beyond = indices[middle] > column
        low.set(is_beyond.select(low, middle))
        high.set(is_beyond.select(middle, high))
    return low.get()


@parallel
def _scale(b: Builder, row: Value, *arguments: Any) -> None:
    indptr, indices, values, factors, out, by_rows = arguments
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        factor = factors[(by_rows != 0).select(row, indices[entry])]
        out[entry] = Algebra(values.dtype).multiply(factor, values[entry])
