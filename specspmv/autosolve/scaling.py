"""The units of a matrix's rows and columns, where they differ so much that some would hide others.

    even        nothing is done
    uneven      the residual is also measured in units that make the matrix even: see `refinement`
    extreme     the solver also works on the matrix in those units

A Hermitian definite matrix is made even by its diagonal, and any other by Sinkhorn's iteration.
All factors are powers of two, so they round nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.autosolve.survey import MatrixSurvey
from specspmv.direct.matching import matching
from specspmv.direct.numbers import converted
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.passes import chunks, parallel
from specspmv.tuned.orientation import with_data

EVEN = 30.0  # rows whose sizes are within this factor cannot hide much of each other's residual
EXTREME = 1e4  # between rows or columns, or between a row and its diagonal, from which it is scaled
# The same along a definite matrix's diagonal, which its methods bear well. Multigrid needs a
# problem of high contrast in its own units.
EXTREME_DIAGONAL = 1e12
SWEEPS, BALANCED = 300, 1.2  # of Sinkhorn's iteration, which ends once all sums are this near to 1
MAXIMUM_SWEEPS = 8  # of Ruiz's, each of which halves the decades that are left


@frozen(eq=False)
class Scaling:
    """`diag(rows) A diag(columns)` is even. The solver works on that if the scaling `is_applied`.

    Units that change slowly along a matrix cannot be told from its physics. They could make a part
    of the solution look smaller than the rest by up to the factor `doubt`.
    """

    rows: Array
    columns: Array
    is_applied: bool = False
    doubt: float = 1.0

    @cached_property
    def spread(self) -> float:
        """A bound on how much more one row can weigh than another, in any of the units."""
        return _spread(self.rows) * _spread(self.columns)

    def of(self, context: Context, matrix: sp.csr_array) -> sp.csr_array:
        data, work = np.empty_like(matrix.data), chunks(context, matrix.shape[0], matrix.nnz // 4)
        _scale(
            context, work, matrix.indptr, matrix.indices, matrix.data, self.rows, self.columns, data
        )
        return with_data(matrix, data)

    def has_units_of(self, other: Scaling) -> bool:
        """Whether the solver's vectors mean the same under both."""
        is_alike = self.is_applied == other.is_applied
        return is_alike and (self.rows is other.rows or not self.is_applied)

    def right_side(self, b: Array, dtype: np.dtype[Any]) -> Array:
        """The user's vectors b as the solver has them."""
        return _times(b, self.rows, dtype) if self.is_applied else b

    def unknowns(self, x: Array) -> Array:
        """The user's vectors x as the solver has them."""
        dtype = np.promote_types(x.dtype, np.float64)
        return _times(x, 1 / self.columns, dtype) if self.is_applied else x

    def solution(self, y: Array) -> Array:
        """The solver's vectors as the user's x."""
        return _times(y, self.columns, y.dtype) if self.is_applied else y


@parallel
def _scale(b: Builder, row: Value, *arrays: Pointer) -> None:
    indptr, indices, data, rows, columns, scaled = arrays
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        factor = rows[row].to("d") * columns[indices[entry]].to("d")
        scaled[entry] = converted(data[entry], "d") * factor


UNSCALED = Scaling(np.ones(1), np.ones(1))  # that of an even matrix


def scaling_for(
    context: Context, matrix: sp.csr_array, found: MatrixSurvey, may_apply: bool, last: Scaling
) -> Scaling:
    """The `last` matrix's factors are kept for as long as they serve."""
    if found.spread <= EVEN:
        return UNSCALED
    if found.kind == "definite":
        diagonal = 1 / abs(found.reciprocals).astype(float)
        roots = _power_of_two(diagonal**-0.5)
        if not (may_apply and _is_extreme_definite(matrix, diagonal, found)):
            return Scaling(roots, roots)
        if last.is_applied and np.array_equal(last.rows, last.columns):
            roots = last.rows if _spread(roots / last.rows) <= EVEN else roots
        return Scaling(roots, roots, True)
    sizes = with_data(matrix, abs(matrix.data).astype(float, copy=False))
    is_hermitian = found.kind != "general"  # in its sizes
    by_rows, by_columns = _maxima(sizes, is_hermitian)
    if max(_spread(by_rows), _spread(by_columns)) <= EXTREME:
        # Units that cancel on the diagonal show only where a row differs from its column.
        if (mismatch := _spread(by_rows * _inverse(by_columns))) > EXTREME:
            return Scaling(_inverse(by_rows), np.ones(len(by_rows)), doubt=mismatch)
        is_even = _spread(by_rows) <= EVEN
        return UNSCALED if is_even else Scaling(_inverse(by_rows), np.ones(len(by_rows)))
    if last is not UNSCALED and _serves(context, last, sizes, is_hermitian):
        return Scaling(last.rows, last.columns, may_apply, _doubt(sizes))
    return Scaling(*_equilibrated(context, sizes, is_hermitian), may_apply, _doubt(sizes))


def is_in_range(scaled: sp.csr_array, matrix: sp.csr_array) -> bool:
    """Whether scaling lost no entry to the ends of single precision's range."""
    if scaled is matrix or matrix.dtype.char in "dD":
        return True
    sizes, limits = abs(scaled.data), np.finfo(matrix.dtype)
    is_normal = (limits.tiny <= sizes) & (sizes <= limits.max)
    return bool(np.count_nonzero(is_normal) == np.count_nonzero(matrix.data))


def _is_extreme_definite(matrix: sp.csr_array, diagonal: Array, found: MatrixSurvey) -> bool:
    """Rows that are all diagonal, as where a penalty sets a boundary value, do not count."""
    if found.spread <= EXTREME:
        return False
    weights = abs(matrix) @ np.ones(len(diagonal)) / diagonal
    coupled = diagonal[weights > 1 + 1 / EXTREME]
    return bool(weights.max() > EXTREME or _spread(coupled) > EXTREME_DIAGONAL)


def _serves(context: Context, last: Scaling, sizes: sp.csr_array, is_hermitian: bool) -> bool:
    if is_hermitian and not np.array_equal(last.rows, last.columns):
        return False
    return max(map(_spread, _maxima(last.of(context, sizes)))) <= EXTREME


def _equilibrated(context: Context, sizes: sp.csr_array, is_hermitian: bool) -> tuple[Array, Array]:
    """By rows first, so that columns which are even already keep their units."""
    rows = columns = np.ones(sizes.shape[0])
    # Sums that no scaling can make equal would drive the factors apart without end.
    has_rank = sizes.diagonal().all() or _has_matching(context, sizes)
    for _ in range(0 if has_rank and not is_hermitian else MAXIMUM_SWEEPS):
        by_rows, by_columns = _maxima(Scaling(rows, columns).of(context, sizes))
        rows, columns = rows * _inverse(by_rows**0.5), columns * _inverse(by_columns**0.5)
    for _ in range(SWEEPS if has_rank else 0):
        if is_hermitian:
            sums = rows * (sizes @ rows)
            rows = columns = rows / np.sqrt(sums)
        else:
            rows = 1 / (sizes @ columns)
            sums = columns * (rows @ sizes)
            columns = columns / sums
        if max(sums.max(), 1 / sums.min()) <= BALANCED:
            break
    return _power_of_two(rows), _power_of_two(rows if is_hermitian else columns)


def _has_matching(context: Context, sizes: sp.csr_array) -> bool:
    try:
        matching(context, sizes)
    except np.linalg.LinAlgError:
        return False
    return True


def _doubt(sizes: sp.csr_array) -> float:
    """The spread of the entries off the diagonal: a penalty on it says nothing of units."""
    is_coupling = sizes.indices != np.repeat(np.arange(sizes.shape[0]), np.diff(sizes.indptr))
    by_rows, by_columns = _maxima(with_data(sizes, sizes.data * is_coupling))
    return _spread(by_rows) * _spread(by_columns)


def _times(vectors: Array, factors: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):  # a solve reports what is not finite
        return (vectors.T * factors).T.astype(dtype, copy=False)


def _maxima(sizes: sp.csr_array, is_symmetric: bool = False) -> tuple[Array, Array]:
    """Of each row, and of each column."""
    found = np.zeros((2, sizes.shape[0]))
    is_filled = np.diff(sizes.indptr) > 0
    found[0, is_filled] = np.maximum.reduceat(sizes.data, sizes.indptr[:-1][is_filled])
    if is_symmetric:
        return found[0], found[0]
    np.maximum.at(found[1], sizes.indices, sizes.data)
    return found[0], found[1]


def _spread(sizes: Array) -> float:
    """The largest over the least that is not zero."""
    return max(float(sizes.max(initial=0)) / float(sizes.min(initial=np.inf, where=sizes > 0)), 1)


def _inverse(sizes: Array) -> Array:
    return _power_of_two(1 / np.where(sizes > 0, sizes, sizes.max() or 1.0))


def _power_of_two(factors: Array) -> Array:
    return np.exp2(np.log2(factors).round())
