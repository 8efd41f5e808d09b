"""One cycle of GMRES: a Krylov basis of M A, and the least-squares problem on it.

Modified Gram-Schmidt makes two passes for every basis vector. Its coefficients also solve

    lower_triangle(Uᴴ U) c = Uᴴ w

so one pass finds `Uᴴ w` with the newest row of `Uᴴ U`, and a second subtracts `U c`. That is as
stable as the modified process, at the price of the classical one (Świrydowicz, Langou, Ananthan,
Yang and Thomas call it the inverse compact WY form). To save a third pass, the vectors U are not
normalised: each is at most 1 long, and its length is kept beside it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs

from specspmv.solvers.steps import A, M, Scalar, Step, Vectors, dot
from specspmv.solvers.system import System, norm


def _precondition(v: Vectors) -> Any:
    v.w = M @ v.r
    return (dot(v.w, v.w),)


def _multiply(v: Vectors, length: Scalar) -> Any:
    v.r = A @ v.newest
    v.w = M @ v.r
    v.project(v.w, v.newest)
    return (dot(v.w, v.w),)


def _extend(v: Vectors, length: Scalar, scale: Scalar) -> Any:
    v.combine_into(v.w)
    v.newest = scale * v.w
    v.append(v.newest)
    return (dot(v.newest, v.newest),)


def _correct(v: Vectors, length: Scalar) -> None:
    v.combine_into(v.x)


def _measure_b(v: Vectors) -> Any:
    v.newest = M @ v.b
    return (dot(v.newest, v.newest),)


STEPS: tuple[Step, ...] = _precondition, _multiply, _extend, _correct, _measure_b


class Arnoldi:
    """`residual` is the norm that the preconditioned residual will have after `correct`."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._precondition, self._multiply, self._extend, self._correct = map(
            system.step, STEPS[:-1]
        )
        self._coefficients = system.workspace.coefficients
        self._projections = system.workspace.projections
        # Upper triangles, packed by columns as BLAS takes them.
        size = system.basis * (system.basis + 1) // 2
        self._gram, self._triangle = np.empty((2, size), self._coefficients.dtype)
        self._solve = get_blas_funcs("tpsv", dtype=self._coefficients.dtype)
        self._lengths = np.empty(system.basis)

    def preconditioned_b_norm(self) -> float:
        return norm(*self._system.step(_measure_b)())

    def restart(self) -> None:
        """Begin a basis with the residual in `r`. It is `exhausted` if it cannot grow."""
        self.residual = norm(*self._precondition())
        self.size, self.exhausted = 0, not 0 < self.residual < math.inf
        self._rotations: list[tuple[float, complex, complex]] = []
        self._goal: list[complex] = [self.residual]
        if not self.exhausted:
            self._lengths[0] = norm(*self._extend(0, 1 / self.residual))

    def grow(self) -> None:
        """Take one more dimension. `residual` is then not finite if anything was not."""
        size = self.size + 1
        before = norm(*self._multiply(size))
        if not before < math.inf:
            self.residual, self.exhausted = before, True
            return
        start, lengths = size * (size - 1) // 2, self._lengths
        self._gram[start : start + size] = self._projections[1 : 2 * size : 2]
        found = self._solve(size, self._gram, self._projections[: 2 * size : 2], trans=2)
        np.negative(found, out=self._coefficients[:size])
        left = norm(*self._extend(size, 1 / before)) if before else 0.0
        self.exhausted = left <= self._system.eps
        if size < len(lengths):
            lengths[size] = left
        own = float(lengths[size - 1])
        column = (found * (lengths[:size] / own)).tolist()
        self._rotate(column, 0.0 if self.exhausted else left * before / own)
        self._triangle[start : start + size] = column
        self.size = size

    def correct(self) -> None:
        """Add to `x` the combination of the basis that leaves the least residual."""
        size = self.size
        if size and self._triangle[size * (size + 1) // 2 - 1] == 0:
            size -= 1  # A is singular on the basis, and the last vector adds nothing
        if size:
            weights = self._solve(size, self._triangle, self._goal[:size])
            self._coefficients[:size] = weights / self._lengths[:size]
            self._correct(size)

    def _rotate(self, column: list[complex], below: float) -> None:
        """Turn a Hessenberg column, with `below` under its diagonal, into one of the triangle."""
        carried = column[0]
        for row, (cosine, sine, conjugate) in enumerate(self._rotations):
            following = column[row + 1]
            column[row] = cosine * carried + sine * following
            carried = cosine * following - conjugate * carried
        size = abs(carried)
        length, phase = math.hypot(size, below), carried / size if size else 1.0
        cosine, sine = (size / length, phase * below / length) if length else (1.0, 0.0)
        self._rotations.append((cosine, sine, sine.conjugate()))
        column[-1], last = phase * length, self._goal[-1]
        self._goal[-1:] = cosine * last, -sine.conjugate() * last
        self.residual = abs(self._goal[-1])
