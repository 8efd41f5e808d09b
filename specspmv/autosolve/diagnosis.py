"""Two reasons for which no method can reach the goal: rounding, and a b outside the range of A.

Both show in the size of x. Working out a residual errs by about `eps |A| |x|`, so an
ill-conditioned system has a floor. And where there is no solution, x grows along a null vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from weakref import WeakMethod

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.survey import MatrixSurvey
from specspmv.direct.numbers import converted, magnitude
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, parallel
from specspmv.solvers.driver import Answer, Column

ROUNDING = "rounding allows no smaller residual"
OUT_OF_RANGE = "the matrix is singular or nearly so, and b is not in its range"

EPS = float(np.finfo(float).eps)
NULL = 16  # epsilons of the size of its terms, within which a product counts as zero
NULL_RTOL = 1e-13  # for a solve that finds a null vector
NEARLY_NULL = 1e-4  # the same share for the iterate of cg, of which only the energy vanishes
WORST_FLOOR = 0.1  # a residual that rounding keeps above this share of b solves nothing
HOPELESS = 0.06  # of that floor: no solve gets below this
ALONG = 1e-5  # a share of a residual along a computed null vector that is not that vector's error
LEAST_SQUARES = 0.05  # of the part of b outside the range: the goal for the rest of b
LOOK_SHARE = 0.1  # of the iterations on that so far, between looks at their true residual


def obstacle(
    A: SystemMatrix, survey: MatrixSurvey, column: Column, x: Array, distance: float
) -> str:
    """What an iterate shows to stand in the way, if anything. Its recurrence is at `distance`."""
    b, eps, size = column.b, float(np.finfo(x.dtype).eps), norm(column.b)
    goal = max(column.rtol, column.atol / size, eps)
    bound = eps * survey.largest * norm(x, check_finite=False) / size  # on the floor, and cheap
    if not goal < HOPELESS * bound < math.inf:
        return ""
    if survey.kind == "definite" and _is_null(A, x):
        return OUT_OF_RANGE if norm(_along(x, b)) / size > max(goal, eps**0.75) else ""
    floor = min(_floor(A, b, x), WORST_FLOOR)
    if not (goal < HOPELESS * floor and distance * goal < floor):
        return ""
    has_drifted = goal < distance * goal < HOPELESS * floor  # and will not restart by itself yet
    return ROUNDING if has_drifted or norm(b - A.operator @ x) / size <= floor else ""


class LeftNullVector:
    """Of a matrix that is not Hermitian, whose iterates say nothing of its range.

    It is sought only if the rows or the columns all sum to zero, as under Neumann conditions.
    `solve_adjoint(Aᴴ, b)` gives an x, to `NULL_RTOL`. It is a method of this object's owner.
    """

    def __init__(
        self, A: SystemMatrix, solve_adjoint: Callable[[sp.csr_array, Array], Array]
    ) -> None:
        self._A, self._solve_adjoint = A, WeakMethod(solve_adjoint)

    @cached_property
    def vector(self) -> Array | None:
        """What a solve with Aᴴ leaves of a random vector."""
        matrix, sizes, ones = self._A.matrix, self._A.magnitudes, np.ones(self._A.matrix.shape[0])
        sums = (matrix @ ones, sizes @ ones), (ones @ matrix, ones @ sizes)
        if not any((abs(total) <= NULL * EPS * terms).all() for total, terms in sums):
            return None
        adjoint = sp.csr_array(matrix.T.conj())
        start = np.random.default_rng(0).uniform(1, 2, len(ones))
        solve = self._solve_adjoint()
        assert solve is not None
        z = start - solve(adjoint, adjoint @ start)
        return z if norm(adjoint @ z) < 10 * NULL_RTOL * norm(abs(z) @ sizes) else None

    def excludes(self, column: Column, x: Array) -> bool:
        """Whether the residual misses the goal along the vector, where no x can change it."""
        if self.vector is None:
            return False
        b = column.b
        residual = min(b, b - self._A.operator @ x, key=partial(norm, check_finite=False))
        least = max(column.rtol * norm(b), column.atol, ALONG * norm(residual))
        return bool(norm(_along(self.vector, residual)) > least)


def least_squares(runner: Iteration, b: Array, null: Array, maxiter: int) -> Answer:
    """Solve for b less its part along a `null` vector of Aᴴ.

    Other null vectors would make x grow again, so the best iterate on the way is kept.
    """
    A, outside, best = runner.A, _along(null, b), Answer(np.zeros_like(b), 0, 1, 1.0)

    def keep(iterations: int, distance: float, is_definite: bool, x: Array) -> int:
        nonlocal best
        if (residual := norm(b - A.operator @ x, check_finite=False) / norm(b)) < best.residual:
            best = Answer(x.copy(), 0, 1, residual)
        return iterations + 1 + int(iterations * LOOK_SHARE)

    rest = Column(b - outside, 0.0, LEAST_SQUARES * norm(outside))
    last = runner.run(rest, None, maxiter, keep)
    keep(last.iterations, 0, True, last.x)
    x = best.x - _along(null, best.x) if _is_null(A, null) else best.x
    return Answer(x, last.iterations, 1, norm(b - A.operator @ x) / norm(b))


def residual_and_terms(A: SystemMatrix, b: Array, x: Array) -> tuple[Array, Array]:
    """`b - A x`, and `|A| |x| + |b|`, in one pass over plain CSR."""
    matrix, residual, terms = A.matrix, np.empty_like(b), np.empty(len(b))
    arrays = matrix.indptr, matrix.indices, matrix.data, b, x, residual, terms
    _subtract(A.context, chunks(A.context, len(b), matrix.nnz // 4), *arrays)
    return residual, terms


@parallel
def _subtract(b: Builder, row: Value, *arrays: Pointer) -> None:
    indptr, indices, data, given, x, residual, terms = arrays
    right = converted(given[row], "d")
    total, size = Sum(b, Algebra(np.promote_types(x.dtype, float))), b.variable(magnitude(right))
    with b.loop(indptr[row], indptr[row + 1]) as entry:
        total.add(term := converted(x[indices[entry]], "d") * converted(data[entry], "d"))
        size += magnitude(term)
    residual[row], terms[row] = right - total.value, size


def _floor(A: SystemMatrix, b: Array, x: Array) -> float:
    """The most that rounding adds to the relative residual. A fifth of it is usual."""
    terms = norm(residual_and_terms(A, b, x)[1], check_finite=False)
    return float(np.finfo(b.dtype).eps * terms / norm(b))


def is_rounding(A: SystemMatrix, b: Array, x: Array, residual: float) -> bool:
    """Whether this relative residual is at its floor, and not because x is a huge null vector."""
    return residual < WORST_FLOOR and residual <= _floor(A, b, x) and not _is_null(A, x)


def _is_null(A: SystemMatrix, x: Array) -> bool:
    """Whether `xᴴ A x` is rounding, and `A x` small. A semidefinite A then takes x to zero."""
    if not 0 < (length := norm(x, check_finite=False)) < np.inf:
        return False
    z = x.astype(np.promote_types(x.dtype, np.float64)) / length
    image, terms = A.matrix @ z, A.magnitudes @ abs(z)
    if not norm(image, check_finite=False) <= NEARLY_NULL * norm(terms, check_finite=False):
        return False
    return bool(abs((z.conj() * image).sum()) <= NULL * EPS * (abs(z) * terms).sum())


def _along(direction: Array, x: Array) -> Array:
    z = direction / norm(direction)
    part: Array = (z.conj() * x).sum() * z
    return part
