"""Backward errors, iterative refinement, and the proof that a matrix is singular.

The backward error of x is the largest `|b - A x|[i] / (‖A[i]‖₁ ‖x‖∞ + |b[i]|)`. It is at least the
usual one in the maximum norm, and scaling the rows does not change it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.direct.factors import Factors
from specspmv.direct.numbers import converted, magnitude
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.builder import Builder
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, parallel

GOAL = 32  # epsilons; half of it for complex numbers, whose sizes are taken as sums of parts
USUAL_ROW = 256  # entries. A longer row's own sum may err by more, as the root of its length.
MOST_STEPS = 10
FLOOR = 256  # times the least normal number
NULL = 2  # epsilons: a matrix that takes a vector so near to zero is singular
NULL_STEPS = 6


class Refined(NamedTuple):
    """`is_accurate` if every column of x met the goal, or had a `b` that is not finite."""

    x: Array
    steps: int
    is_accurate: bool


def refined(factors: Factors, matrix: sp.csr_array, b: Array, transposed: bool) -> Refined:
    """Solve for the columns of `b`. If `transposed`, the matrix is so too, but not the factors."""
    goal = GOAL * float(np.finfo(factors.dtype).eps) / (2 if b.dtype.kind == "c" else 1)
    x = factors.solve(b, transposed)
    r, errors = residuals(factors.context, matrix, b, x)
    if errors.max() <= goal:
        return Refined(x, 0, True)
    errors[~np.isfinite(b).all(axis=0)], steps = 0, 0
    with np.errstate(all="ignore"):
        while steps < MOST_STEPS and errors.max() > goal:
            trial = x + factors.solve(r, transposed)
            r, following = residuals(factors.context, matrix, b, trial)
            has_gained, is_better = (errors > goal) & (following <= errors / 2), following < errors
            x[:, is_better], errors[is_better] = trial[:, is_better], following[is_better]
            if not has_gained.any():
                break
            steps += 1
    allowance = max(1, np.diff(matrix.indptr).max() / USUAL_ROW) ** 0.5
    return Refined(x, steps, bool(errors.max() <= goal * allowance))


def residuals(context: Context, matrix: sp.csr_array, b: Array, x: Array) -> tuple[Array, Array]:
    """`b - A x`, and each column's backward error, which is infinite in place of NaN."""
    bounds, r = chunks(context, len(b), matrix.nnz * b.shape[1] // 4), np.empty_like(b)
    sizes, errors = np.empty((2, len(bounds) - 1, b.shape[1]))
    _size_columns(context, len(sizes), bounds, x, sizes, columns=b.shape[1])
    arrays = bounds, matrix.indptr, matrix.indices, matrix.data, b, x, sizes.max(axis=0), r, errors
    _subtract(context, len(sizes), *arrays, columns=b.shape[1])
    return r, errors.max(axis=0)


def meets_every_row(matrix: sp.csr_array, b: Array, x: Array) -> bool:
    """Whether each equation holds to a third of the digits of its own terms, in any units.

    Under poor scales, a few large elements of x can hide from the backward error that replaced
    pivots have ruined the others.
    """
    with np.errstate(all="ignore"):
        terms = abs(matrix) @ abs(x) + abs(b)
        return not (abs(b - matrix @ x) > np.finfo(x.dtype).eps ** (1 / 3) * terms).any()


def random_column(scales: Array, dtype: np.dtype[Any]) -> Array:
    """A `b` that has a like share in every row, once the rows have these scales."""
    b = np.random.default_rng(0).standard_normal(len(scales)) / scales
    most = np.finfo(dtype).maxexp - 8 - np.frexp(abs(b).max())[1]
    with np.errstate(all="ignore"):
        return np.ldexp(b, min(_roomy_exponent(scales), most)).astype(dtype)[:, None]


def in_range(b: Array, scales: Array) -> tuple[Array, Array]:
    """`b` with each column shifted to where a solve has room, and the exponents of those shifts."""
    sizes = np.maximum(abs(b.real), abs(b.imag))
    exponents = np.frexp(sizes)[1] + np.frexp(scales)[1][:, None]
    shifts = _roomy_exponent(scales) - exponents.max(0, where=sizes > 0, initial=exponents.min())
    return shifted(b, shifts), shifts


def shifted(x: Array, exponents: Array) -> Array:
    """Each column times two to its exponent."""
    parts = x.view(np.finfo(x.dtype).dtype).reshape(*x.shape, -1)
    with np.errstate(all="ignore"):
        return np.ldexp(parts, exponents[:, None]).view(x.dtype).reshape(x.shape)


def _roomy_exponent(scales: Array) -> int:
    """That of a scaled `b` which leaves `b`, `x` and `A x` all far from the ends of the range."""
    return int(np.log2(scales.min()) + np.log2(scales.max())) // 8


def null_vector(factors: Factors, matrix: sp.csr_array, x: Array) -> Array | None:
    """One that x, a solution for a random b, leads to, if any. Then the matrix is singular.

    Refining a solution of `A z = 0` takes away all of it but what the factors cannot see.
    """
    scales, zero = factors.scales.columns, np.zeros_like(x)
    with np.errstate(all="ignore"):
        for _ in range(NULL_STEPS):
            x = (x / abs(x[:, 0] / scales).max()).astype(x.dtype)
            if is_null(factors, matrix, x, scales):
                return x
            x = x + factors.solve(residuals(factors.context, matrix, zero, x)[0], False)
            if not abs(x[:, 0] / scales).max() > 1e-3:
                break
    return None


def is_null(factors: Factors, matrix: sp.csr_array, x: Array, scales: Array) -> bool:
    """With these scales of the columns, so that a mere choice of units does not count."""
    noise = len(x) ** 0.5 if factors.perturbed else 1  # the growth after a replaced pivot
    with np.errstate(all="ignore"):
        limit = NULL * noise * np.finfo(factors.dtype).eps * abs(x[:, 0] / scales).max()
        image, _ = residuals(factors.context, matrix, np.zeros_like(x), x)
        return bool((abs(image[:, 0]) <= limit * (abs(matrix) @ scales)).all())


@parallel
def _size_columns(b: Builder, chunk: Value, *arrays: Any, columns: int) -> None:
    bounds, x, sizes = arrays
    largest = b.variable(b.constant(0, "d", columns))
    with b.loop(bounds[chunk], bounds[chunk + 1]) as row:
        size = magnitude(converted((x + row * columns).load(columns), "d"))
        largest.set((size > largest).select(size, largest))
    (sizes + chunk * columns).store(largest)


@parallel
def _subtract(b: Builder, chunk: Value, *arrays: Any, columns: int) -> None:
    """In double precision. Sizes have a floor, below which numbers lose digits by underflow."""
    bounds, indptr, indices, data, given, x, sizes, r, errors = arrays
    algebra, limits = Algebra(np.promote_types(x.dtype, float)), np.finfo(x.dtype)
    floor, worst = FLOOR * float(limits.tiny), b.variable(b.constant(0, "d", columns))
    with b.loop(bounds[chunk], bounds[chunk + 1]) as row:
        total, norm = Sum(b, algebra, columns), b.variable(b.constant(0, "d"))
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            value = converted(data[entry], "d")
            total.add_product(value, converted((x + indices[entry] * columns).load(columns), "d"))
            norm += magnitude(value)
        right = converted((given + row * columns).load(columns), "d")
        (r + row * columns).store(left := right - total.value)
        error = magnitude(left) / ((sizes.load(columns) + floor) * norm + magnitude(right) + floor)
        worst.set((error <= worst).select(worst, (error == error).select(error, np.inf)))
    (errors + chunk * columns).store(worst)
