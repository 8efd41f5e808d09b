"""Whether a matrix equals its transpose or its conjugate transpose: within rounding, or exactly.

Within rounding, `a[i, j]` is compared with `a[j, i]` relative to the larger of their own size and
`sqrt(|a[i, i] a[j, j]|)`. A row passes if these differences add up to at most `tolerance` times its
1-norm in the same units, and fails at a few times that. So scaling rows and columns alike changes
nothing, and a huge row hides no other.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import norm

from specspmv.analysis.distinct import mix
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.values import sampled_entries
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, parallel

_WEIGHT_BITS = 40  # differences are summed in fixed point, so the threads' order does not matter
_PROBE_MARGIN = 4  # for the luck of two random vectors, so that what `symmetry` accepts passes
_NEAR_ULPS, _NEARLY_ALL = 64, 0.95  # cancellation leaves a few sums of an assembly further apart


class Symmetry(NamedTuple):
    """For a real matrix the two agree. `row` is the first that is not its column's conjugate."""

    is_symmetric: bool
    is_hermitian: bool
    row: int | None


# By the `id` of a live matrix, which scipy makes unhashable: the worst rows' differences from the
# transpose and from its conjugate, and the first row that fails the usual tolerance.
_tested: dict[int, tuple[list[float], int | None]] = {}


def tolerance(dtype: DTypeLike) -> float:
    """The relative asymmetry that counts as rounding: 1e-5 in double precision, 3.5e-4 in single.

    That is half the digits, but always enough for values that were assembled in single precision.
    """
    return max(1e-5, float(np.finfo(np.dtype(dtype).char).eps) ** 0.5)


def symmetry(problem: Problem, diagonal: Array | None = None, within: float = 0.0) -> Symmetry:
    """Test a square matrix within rounding, in one pass. With NaN or infinity it fails.

    The answer is kept with the matrix, whose values must not change. A `diagonal` saves a pass.
    `within` is a tighter tolerance, of at least 1e-11.
    """
    A = problem.matrix
    if id(A) not in _tested:
        _tested[id(A)] = _differences(problem, diagonal)
        weakref.finalize(A, _tested.pop, id(A), None)
    (worst, row), limit = _tested[id(A)], within or tolerance(A.dtype)
    return Symmetry(worst[0] <= limit, worst[-1] <= limit, row)


def _differences(problem: Problem, diagonal: Array | None) -> tuple[list[float], int | None]:
    A = problem.matrix
    roots = np.sqrt(abs(A.diagonal() if diagonal is None else diagonal), dtype=np.float64)
    with np.errstate(all="ignore"):
        if len(zeros := np.flatnonzero(roots == 0)):  # these take their units from their neighbours
            roots[zeros] = abs(A[zeros]) @ np.where(roots > 0, 1 / roots, 0)
    own, shared = np.zeros((2, problem.rows, 2 if A.dtype.kind == "c" else 1), np.int64)
    bounds, norms = chunks(problem.context, problem.rows, problem.nnz), np.empty((problem.rows, 1))
    arrays = bounds, A.indptr, A.indices, A.data, roots, own, shared, norms
    _sum_differences(problem.context, len(bounds) - 1, *arrays)
    own += shared
    shares = np.abs(own, out=own) / (norms * 2**_WEIGHT_BITS)
    worst, limit = [float(column.max(initial=0)) for column in shares.T], tolerance(A.dtype)
    return worst, None if worst[-1] <= limit else int((shares[:, -1] <= limit).argmin())


@parallel
def _sum_differences(b: Builder, chunk: Value, bounds: Pointer, *arrays: Pointer) -> None:
    """Add each entry above the diagonal to its row's sum, and take each below from its column's.

    Mirror images get the same random weights, and so cancel. A complex matrix has a second sum, in
    which those below are conjugated. The sums of another chunk's rows go to `shared`, atomically.
    """
    indptr, indices, data, roots, own, shared, norms = arrays
    first, zero, count = bounds[chunk], b.constant(0.0, np.float64), data.parts
    with b.loop(first, bounds[chunk + 1]) as row:
        root, total = roots[row], b.variable(zero)
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            column, parts = indices[entry], [part.to(np.float64) for part in data[entry].parts]
            low, unit = row.minimum(column), root * roots[column]
            size = unit = (unit > 0.0).select(unit, np.finfo(float).smallest_subnormal.item())
            for part in parts:
                size = (abs(part) > size).select(abs(part), size)
            real, *imaginary = parts = [part / size for part in parts]
            total += sum(map(abs, parts), zero)
            # What the division hides is kept as a logarithm, which a float's bits approximate.
            excess = (size.as_integer() - unit.as_integer()).to(np.float64) * 2.0**-53
            digest = mix(mix(row + column, low << 32), low)
            weights = [_weight(digest << shift) for shift in (0, 20, 40)]
            side = (column > row).to(np.float64) - (column < row).to(np.float64)
            terms = [side * (real * weights[0] + excess * weights[1])]
            for part in imaginary:
                terms = [terms[0] + side * part * weights[2], terms[0] + part * weights[2]]
            with b.either(low >= first) as (inside, outside):
                with inside:
                    for k, term in enumerate(terms):
                        own[low * count + k] += term.to(np.int64)
                with outside:
                    for k, term in enumerate(terms):
                        (shared + (low * count + k)).update("add", term.to(np.int64))
        norms[row] = total.maximum(1.0)


def _weight(digest: Value) -> Value:
    """From a half to one in fixed point, by the highest bits."""
    return (digest >> 64 - _WEIGHT_BITS | 1 << _WEIGHT_BITS - 1).to(np.float64)


def acts_hermitian(multiply: Callable[[Array], Array], rows: int, dtype: DTypeLike) -> bool:
    """The test for an operator without entries, relative to its Frobenius norm. NaN passes."""
    x, y = np.random.default_rng(0).standard_normal((2, rows)).astype(dtype)
    Ax, Ay = (np.array(multiply(z.copy()), np.complex128) for z in (x, y))
    size = norm(Ax, check_finite=False) + norm(Ay, check_finite=False)
    return not abs(np.vdot(y, Ax) - np.vdot(Ay, x)) > _PROBE_MARGIN * tolerance(dtype) * size


@fact
def seems_symmetric(problem: Problem) -> bool:
    """The tuner's guess, from a sample, that nearly all entries could be stored once for two."""
    if problem.rows != problem.cols or not problem.nnz:
        return problem.rows == problem.cols
    rows, columns, values = sampled_entries(problem)
    rounding = _NEAR_ULPS * np.finfo(values.dtype).eps
    with np.errstate(all="ignore"):
        is_near = np.isclose(problem.matrix[columns, rows], values, rtol=rounding, atol=0)
    return bool(is_near.mean() > _NEARLY_ALL)


@fact
def is_symmetric(problem: Problem, conjugate: bool = False) -> bool:
    """Whether the matrix equals its (conjugate) transpose exactly, in pattern and in values.

    The two triangles are compared by 64-bit fingerprints, which takes no scattered reads.
    """
    A = problem.matrix
    if problem.rows != problem.cols:
        return False
    rows, columns, values = sampled_entries(problem)
    if len(rows) and not np.array_equal(A[columns, rows].real, values.real, equal_nan=True):
        return False
    bounds = chunks(problem.context, problem.rows, problem.nnz)
    gaps, conjugate = np.empty(len(bounds) - 1, np.int64), conjugate and A.dtype.kind == "c"
    arrays = bounds, A.indptr, A.indices, A.data, gaps
    _compare_triangles(problem.context, len(gaps), *arrays, conjugate=conjugate)
    return not gaps.sum()


@parallel
def _compare_triangles(b: Builder, chunk: Value, *arrays: Pointer, conjugate: bool) -> None:
    """Add up hashes of the entries above the diagonal, less those of the mirrored ones below."""
    bounds, indptr, indices, data, gaps = arrays
    gap = b.variable(0)
    with b.loop(bounds[chunk], bounds[chunk + 1]) as row:
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            column, parts = indices[entry], data[entry].parts
            is_below, counts = column < row, column != row
            if conjugate:  # adding zero makes a zero positive
                real, imaginary = parts
                parts = real + 0.0, is_below.select(-imaginary, imaginary) + 0.0
                counts |= imaginary != 0.0
            digest = mix(row.minimum(column) << 32, row.maximum(column))
            words = [part.as_integer().to(np.int64) for part in parts]
            for word in *words, row + column, gap.like(0):  # the last two only stir the bits
                digest = mix(digest, word)
            gap += counts.select(is_below.select(-digest, digest), 0)
    gaps[chunk] = gap
