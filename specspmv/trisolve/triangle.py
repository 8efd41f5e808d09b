"""A triangular matrix as the solves see it: checked, in the order of solving, with scaled rows.

A row's *position* is its place in that order, which runs backwards for an upper triangle. By
positions every triangle is a lower one, so the analysis and the packers know only that case.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Complex, Number, Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.passes import compiled
from specspmv.tuned.orientation import with_data

T = TypeVar("T")
Positions = TypeVar("Positions", Array, int)


@frozen(eq=False)
class Triangle:
    """A checked triangle. `starts` and `columns` are its off-diagonal CSR, by positions.

    `values` has those entries negated, then each row's pivot, then one zero for padding. Rows are
    scaled, and a pivot is the diagonal's reciprocal, so `x[i] = pivot * b[i] + Σ value * x[j]`.
    If that would leave the range of the type, the triangle `divides` by its diagonal instead.
    """

    matrix: sp.csr_array
    context: Context
    lower: bool
    unit_diagonal: bool
    changing: bool
    starts: Array
    columns: Array
    values: Array
    divides: bool = False
    _facts: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        matrix: sp.csr_array,
        context: Context,
        lower: bool,
        unit_diagonal: bool = False,
        changing: bool = False,
    ) -> Triangle:
        """Check canonical CSR. Raises ValueError, naming the row, unless it can be solved with."""
        rows, indptr, indices = matrix.shape[0], matrix.indptr, matrix.indices
        if rows != matrix.shape[1]:
            raise ValueError(f"a triangular matrix must be square, not of shape {matrix.shape}")
        starts, columns = np.zeros_like(indptr), np.empty_like(indices)
        row = _split(context, indptr, indices, rows, unit_diagonal, starts, columns, lower=lower)
        if row >= 0:
            raise ValueError(_fault(row, indices[indptr[row] : indptr[row + 1]], lower))
        pattern = starts, columns[: starts[-1]]
        blank = cls(matrix, context, lower, unit_diagonal, changing, *pattern, matrix.data)
        return blank.with_values(matrix.data)

    def with_values(self, data: Array) -> Triangle:
        """The same pattern with `data` in place of `matrix.data`. A zero pivot is a ValueError."""
        values = np.empty(self.zero + 1, data.dtype)
        values[-1] = 0
        arguments = self.context, self.matrix.indptr, data, self.starts, self.rows, values
        form = {"lower": self.lower, "unit": self.unit_diagonal}
        outcome = _scale(*arguments, **form, divides=False)
        if divides := outcome == _OUT_OF_RANGE:
            outcome = _scale(*arguments, **form, divides=True)
        if outcome >= 0:
            raise ValueError(f"the matrix is singular: the pivot of row {outcome} is zero")
        return replace(self, matrix=with_data(self.matrix, data), values=values, divides=divides)

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    @property
    def entries(self) -> int:
        """The number of off-diagonal entries. The pivot of position p is `values[entries + p]`."""
        return len(self.columns)

    @property
    def zero(self) -> int:
        """Where `values` has its zero."""
        return self.entries + self.rows

    @property
    def index(self) -> np.dtype[Any]:
        """A type that holds any place in `values`, or in a padded copy of them."""
        return np.dtype(np.int32 if self.zero < 1 << 26 else np.int64)

    @property
    def lanes(self) -> int:
        return self.context.target.simd.lanes

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def earliest(self) -> Array:
        """The first position that each row reads, or its own if it reads none."""
        own = np.arange(self.rows, dtype=self.columns.dtype)
        if not self.entries:
            return own
        return np.where(self.lengths > 0, self.columns.take(self.starts[:-1], mode="clip"), own)

    @cached_property
    def bandwidth(self) -> int:
        return int((np.arange(self.rows) - self.earliest).max(initial=0))

    def row_at(self, positions: Positions) -> Positions:
        return positions if self.lower else self.rows - 1 - positions

    def remembered(self, key: object, find: Callable[[], T]) -> T:
        """What `find` works out about the pattern, computed once for each key."""
        if key not in self._facts:
            self._facts[key] = find()
        return self._facts[key]

    def forget(self) -> None:
        """Free what has been worked out about the pattern."""
        self._facts.clear()
        for name in ("lengths", "earliest"):
            vars(self).pop(name, None)


def _fault(row: int, columns: Array, lower: bool) -> str:
    stray = columns[columns > row] if lower else columns[columns < row]
    if not len(stray):
        return f"the matrix is singular: the pivot of row {row} is missing"
    side, kind, cut = ("above", "lower", "tril") if lower else ("below", "upper", "triu")
    return (
        f"the matrix is not {kind} triangular: row {row} has an entry {side} the diagonal, in "
        f"column {stray[0]}. Pass lower={not lower}, or take scipy.sparse.{cut} of it"
    )


@compiled
def _split(
    b: Builder,
    indptr: Pointer,
    indices: Pointer,
    rows: Value,
    unit: Value,
    starts: Pointer,
    columns: Pointer,
    *,
    lower: bool,
) -> int:
    """Fill in the pattern by positions. Gives a row with a stray entry or no pivot, or -1."""
    count = b.variable(0)
    with b.loop(0, rows) as position:
        row = position if lower else rows - 1 - position
        start, stop = indptr[row], indptr[row + 1]
        nearest = b.variable(-1)
        with b.when(start < stop):
            nearest.set(indices[stop - 1] if lower else rows - 1 - indices[start])
        with b.when((nearest > position) | ((nearest < position) & (unit == 0))):
            b.ret(row)
        length, first = stop - start - (nearest == position).to(np.int64), count.get()
        with b.loop(0, length) as i:
            columns[first + i] = indices[start + i] if lower else rows - 1 - indices[stop - 1 - i]
        count += length
        starts[position + 1] = count
    return -1


_OUT_OF_RANGE = -2


@compiled
def _scale(
    b: Builder,
    indptr: Pointer,
    data: Pointer,
    starts: Pointer,
    rows: Value,
    values: Pointer,
    *,
    lower: bool,
    unit: bool,
    divides: bool,
) -> Value:
    """Fill in `values`. Gives a row whose pivot is zero, else _OUT_OF_RANGE, else -1."""
    algebra, limits = Algebra(data.dtype), np.finfo(data.dtype.char)
    tiny, huge = float(limits.tiny), float(limits.max)
    one = algebra.literal(b, 1 + 0j if data.parts == 2 else 1.0)
    pivots, is_lost = values + starts[rows], b.variable(rows < 0)
    with b.loop(0, rows) as position:
        row = position if lower else rows - 1 - position
        start, stop, first = indptr[row], indptr[row + 1], starts[position]
        pivot = one if unit else data[stop - 1 if lower else start]
        with b.when(magnitude(pivot) == 0):
            b.ret(row)
        if scales := not (unit or divides):
            pivot = quotient(one, pivot)
            is_lost.set(is_lost | ~((magnitude(pivot) >= tiny) & (magnitude(pivot) <= huge)))
        pivots[position] = pivot
        with b.loop(0, starts[position + 1] - first) as i:
            value = data[start + i if lower else stop - 1 - i]
            if scales:
                mattered = magnitude(value) >= tiny / float(limits.eps)
                value = algebra.multiply(pivot, value)
                size = magnitude(value)
                is_lost.set(is_lost | ~(size <= huge) | (mattered & (size < tiny)))
            values[first + i] = value.map(lambda part: -part)
    return is_lost.select(_OUT_OF_RANGE, -1)


def magnitude(value: Number) -> Value:
    """The absolute value, or up to √2 times that for a complex number."""
    return abs(value.real) + abs(value.imag) if isinstance(value, Complex) else abs(value)


def quotient(top: Number, bottom: Number) -> Number:
    """`top / bottom`. A complex divisor is scaled first, so that its square stays in range."""
    if not isinstance(bottom, Complex):
        return top.map(lambda part: part / bottom)
    assert isinstance(top, Complex)
    scale = abs(bottom.real).maximum(abs(bottom.imag))
    real, imag = bottom.real / scale, bottom.imag / scale
    turned = Complex(top.real * real + top.imag * imag, top.imag * real - top.real * imag)
    return turned.map(lambda part: part / (real * real + imag * imag) / scale)
