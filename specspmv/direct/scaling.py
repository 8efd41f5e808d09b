"""What is settled before the ordering, from the values: scales, and where pivots are to be found.

Rows and columns are divided by the roots of the diagonal. If an entry is then large, the lesser of
its two diagonal entries is *weak*. A weak row gets a partner to follow, whose elimination gives it
a pivot. Where that will not do, large entries are matched onto the diagonal.

Scales are powers of two, so they round nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.direct.graph import INDEX
from specspmv.direct.matching import matching
from specspmv.direct.numbers import converted, magnitude
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, compiled, parallel

LARGE = 10.0
_MOST_SCALE = 2.0**1000
_EXPONENT = 0x7FF << 52


class Scales(NamedTuple):
    rows: Array
    columns: Array


class Pivoting(NamedTuple):
    """The matrix is "hermitian", "symmetric" or "general". Column j has its pivot in `rows[j]`."""

    symmetry: str
    rows: Array | None = None
    partners: Array | None = None

    @property
    def sides(self) -> int:
        return 2 if self.symmetry == "general" else 1


def symmetric_scales(
    context: Context, matrix: sp.csr_array, diagonal: Array
) -> tuple[Scales, Array]:
    """Scales under which no entry is LARGE, and which rows are weak."""
    roots, arrays = (
        np.sqrt(abs(diagonal), dtype=float),
        (matrix.indptr, matrix.indices, matrix.data),
    )
    weak, work = roots == 0, chunks(context, len(roots), matrix.nnz)
    _mark_weak(context, work, *arrays, roots, weak)
    if weak.any():
        _size_weak(context, work, *arrays, weak, roots)
    scales = _inverse_powers(roots)
    return Scales(scales, scales), weak


def with_partners(
    context: Context, matrix: sp.csr_array, symmetry: str, scales: Scales, weak: Array
) -> Pivoting | None:
    """None for an unsymmetric matrix that would need a 2 x 2 pivot, or leaves a weak row alone."""
    if not weak.any():
        return Pivoting(symmetry)
    partners, taken = np.full(len(weak), -1, INDEX), np.zeros(len(weak), bool)
    arrays = matrix.indptr, matrix.indices, matrix.data, scales.columns, weak, taken, partners
    _choose_partners(context, len(weak), *arrays)
    if symmetry == "general" and ((partners[weak] < 0) | weak[partners[weak]]).any():
        return None
    return Pivoting(symmetry, partners=partners)


def matched(context: Context, matrix: sp.csr_array) -> tuple[Pivoting, Scales]:
    rows, exponents = matching(context, matrix)
    is_natural = np.array_equal(rows, np.arange(len(rows)))
    columns = np.ldexp(1.0, (exponents - (exponents.max() + exponents.min()) // 2).clip(-900, 900))
    return Pivoting("general", None if is_natural else rows), row_scales(context, matrix, columns)


def row_scales(context: Context, matrix: sp.csr_array, columns: Array) -> Scales:
    """With these scales of the columns, those that bring each row's largest entry to about 1."""
    sizes, arrays = np.empty(len(columns)), (matrix.indptr, matrix.indices, matrix.data)
    _size_rows(context, chunks(context, len(columns), matrix.nnz // 4), *arrays, columns, sizes)
    return Scales(_inverse_powers(sizes), columns)


def refuse_zero_rows(matrix: sp.csr_array, scales: Scales) -> None:
    """They are among the rows that have the largest scale there is."""
    suspects = np.flatnonzero(scales.rows == _MOST_SCALE)
    if len(suspects) and len(zero := suspects[(matrix[suspects] != 0).sum(axis=1) == 0]):
        raise np.linalg.LinAlgError(f"the matrix is singular: row {zero[0]} is zero")


def _inverse_powers(sizes: Array) -> Array:
    """In place, the inverse of the power of two below each. That of zero is large, and finite."""
    bits = sizes.clip(1 / _MOST_SCALE, _MOST_SCALE, out=sizes).view(np.int64)
    bits &= _EXPONENT
    return np.divide(1, sizes, out=sizes)


def _size(data: Pointer, entry: Value) -> Value:
    return magnitude(converted(data[entry], "d"))


@parallel
def _mark_weak(b: Builder, row: Value, *arrays: Pointer) -> None:
    indptr, indices, data, roots, weak = arrays
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        own, other = roots[row], roots[column := indices[entry]]
        with b.when(_size(data, entry) > own * other * LARGE):
            with b.when(own <= other):
                weak[row] = 1
            with b.when(other <= own):
                weak[column] = 1


@parallel
def _size_weak(b: Builder, row: Value, *arrays: Pointer) -> None:
    """Replace a weak row's root by the least that makes none of its entries more than 1."""
    indptr, indices, data, weak, roots = arrays
    with b.when(weak[row] != 0), b.loop(indptr[row], indptr[row + 1]) as entry:
        size, column = _size(data, entry), indices[entry]
        least = (weak[column] != 0).select(size.sqrt(), size / roots[column])
        roots[row] = roots[row].maximum(least)


@parallel
def _size_rows(b: Builder, row: Value, *arrays: Pointer) -> None:
    indptr, indices, data, scales, sizes = arrays
    largest = b.variable(b.constant(0, "d"))
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        size = _size(data, entry) * scales[indices[entry]]
        largest.set((size > largest).select(size, largest))
    sizes[row] = largest


@compiled
def _choose_partners(b: Builder, rows: Value, *arrays: Pointer) -> None:
    """Each weak row takes its largest entry's column that is still free. Two weak ones pair off."""
    indptr, indices, data, scales, weak, taken, partners = arrays
    with b.loop(0, rows) as row, b.when((weak[row] != 0) & (taken[row] == 0)):
        largest, partner = b.variable(b.constant(0, "d")), b.variable(-1)
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            column = indices[entry]
            size = _size(data, entry) * scales[column]
            is_better = (size > largest) & (taken[column] == 0) & (column != row)
            partner.set(is_better.select(column, partner))
            largest.set(is_better.select(size, largest))
        with b.when(partner >= 0):
            taken[row] = taken[partner] = 1
            partners[row] = partner
            with b.when(weak[partner] != 0):
                partners[partner] = row
