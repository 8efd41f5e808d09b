"""Starting each solve from the best combination of earlier solutions (Fischer's projection).

The basis holds each solve's correction to its own guess. Those are nearly orthogonal as they are,
so their small Gram matrix takes the place of Gram-Schmidt, and a guess costs two sweeps. It has the
least error in the energy norm if A is definite, and otherwise the least residual.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy.linalg import get_lapack_funcs, norm

from specspmv.operator.operator import Operator
from specspmv.program.compiler import recalled
from specspmv.program.executable import Executable
from specspmv.program.language import Namespace, Program, array, basis, scalar, vector
from specspmv.program.steps import ANY_LENGTH
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.solvers.driver import REMEMBERED_PROGRAMS

# The most solutions, how many outlive a full basis or an update, and the bytes for all.
BASIS, BASIS_KEPT, BASIS_UPDATED, BASIS_BYTES = 20, 10, 4, 1 << 30
# A guess has missed if its error is over the share MISS of its length. After MISSES misses in a
# row, the next REST solves go without a guess.
MISS, MISSES, REST = 0.3, 3, 16
DEPENDENT = 1e-10  # a direction with so small a pivot in the Gram matrix is left out


class EarlierSolutions:
    """For vectors like `b`. Call `guess` before each solve, and `add` after one that succeeds.

    `_tests` has what the residual is made orthogonal to. Only the first `_known` vectors have
    theirs, and their part of the Gram matrix: the others wait until a guess needs them.
    """

    def __init__(self, b: Array, context: Context, is_definite: bool) -> None:
        self.dtype, self.is_definite, self._context = b.dtype, is_definite, context
        room = BASIS_BYTES // (b.nbytes * (1 if is_definite else 2))
        capacity = max(2, min(BASIS, room))
        self._vectors = np.empty((capacity, len(b)), b.dtype)  # untouched pages cost nothing
        self._tests = self._vectors if is_definite else np.empty_like(self._vectors)
        self._gram = np.zeros((capacity, capacity), np.promote_types(b.dtype, np.float64))
        self._solutions: list[Array] = []  # the coordinates of each, latest last
        self._coordinates = np.zeros(capacity, self._gram.dtype)  # of the last guess
        self._size = self._known = self._misses = self._resting = 0

    def guess(self, A: Operator, b: Array, x0: Array | None) -> Array | None:
        """`x0`, or zero if that is None, plus the best combination."""
        self._coordinates = np.zeros_like(self._coordinates)
        if not self._size:
            return x0
        with np.errstate(all="ignore"):
            r = b if x0 is None else b - A @ x0
            projections = self._projections(A, r)
            if self._size == len(self._vectors):
                kept = min(BASIS_KEPT, self._size // 2)
                projections = self._shrink(kept, not self.is_definite).conj().T @ projections
            gram = self._gram[: self._size, : self._size]
            if not (np.isfinite(gram).all() and np.isfinite(projections).all()):
                self._clear()
                return x0
            coordinates = _solved(gram, projections)
            x = np.zeros_like(b) if x0 is None else x0.copy()
            self._combine(self._vectors, coordinates, x)
        self._coordinates[: len(coordinates)] = coordinates
        return x

    def add(self, x: Array, guess: Array | None) -> None:
        if self._resting:
            self._resting -= 1
            return
        correction = self._vectors[self._size]
        np.subtract(x, 0 if guess is None else guess, out=correction)
        if np.finfo(x.dtype).tiny < (length := norm(correction, check_finite=False)) < math.inf:
            is_miss = self._size and length > MISS * norm(self._coordinates)
            self._misses = self._misses + 1 if is_miss else 0
            correction *= 1 / length
            self._coordinates[self._size] = length
            self._solutions = [*self._solutions[-BASIS:], self._coordinates]
            self._size += 1
        if self._misses >= MISSES:
            self._clear()
            self._resting = REST

    def follow_update(self) -> None:
        """Keep the last few, whose products with the new matrix are made when they are needed."""
        if self._size > BASIS_UPDATED:
            self._shrink(BASIS_UPDATED, with_tests=False)
        self._known = 0

    def _clear(self) -> None:
        self._size = self._known = self._misses = 0
        self._solutions = []

    def _projections(self, A: Operator, r: Array) -> Array:
        """Of `r` on the tests, in the sweep that completes the Gram matrix."""
        found = np.zeros((2, BASIS), self._gram.dtype)
        project = _programs(self._context, r.dtype.char, len(r))[0]
        if self._known == self._size:
            project(self._tests, self._size, r, r, *found)
        for row in range(self._known, self._size):
            image = A @ self._vectors[row]
            if not self.is_definite:
                self._tests[row] = image
            project(self._tests, row + 1, r, image, *found)
            self._gram[: row + 1, row] = found[1, : row + 1]
            self._gram[row, :row] = found[1, :row].conj()
        self._known = self._size
        return found[0, : self._size]

    def _shrink(self, kept: int, with_tests: bool) -> Array:
        """Span only the last solutions, and give the new vectors' coordinates in the old."""
        size = self._size
        latest = np.array(self._solutions[-kept:]).T[:size]
        mixing, triangle = np.linalg.qr(latest[:, ::-1])
        kept = mixing.shape[1]
        for vectors in (self._vectors, self._tests) if with_tests else (self._vectors,):
            mixed = np.zeros_like(vectors[:kept])
            for coordinates, into in zip(mixing.T, mixed, strict=True):
                self._combine(vectors, coordinates, into)
            vectors[:kept] = mixed
        self._gram[:kept, :kept] = mixing.conj().T @ self._gram[:size, :size] @ mixing
        self._solutions = list(np.pad(triangle, ((0, len(self._vectors) - kept), (0, 0))).T[::-1])
        self._size = self._known = kept
        return mixing

    def _combine(self, vectors: Array, coordinates: Array, into: Array) -> None:
        padded = np.zeros(BASIS, self._gram.dtype)
        padded[: len(coordinates)] = coordinates
        combine = _programs(self._context, into.dtype.char, len(into))[1]
        combine(vectors, len(coordinates), padded, into)


def _solved(gram: Array, right: Array) -> Array:
    """On the independent directions, by Cholesky with pivoting. A may be negative definite."""
    diagonal, found = gram.diagonal().real, np.zeros_like(right)
    sign, scales = math.copysign(1, diagonal[0]), abs(np.where(diagonal, diagonal, 1)) ** -0.5
    pstrf, potrs = get_lapack_funcs(("pstrf", "potrs"), dtype=gram.dtype)
    factor, order, rank, _ = pstrf(sign * scales[:, None] * gram * scales, DEPENDENT)
    if len(kept := order[:rank] - 1):
        found[kept] = potrs(factor[:rank, :rank], (scales * right)[kept])[0]
    return sign * scales * found


@functools.lru_cache(REMEMBERED_PROGRAMS)
def _programs(context: Context, dtype: str, rows: int) -> tuple[Executable, Executable]:
    """On our own threads: those of BLAS would go on spinning through the next solve."""

    def project(v: Namespace) -> None:
        v.first, v.second = (array(dtype, BASIS) for _ in range(2))
        v.V.project(v.size, (v.x, v.first), (v.y, v.second))
        with v.range(0, v.size) as i:
            v.of_x[i], v.of_y[i] = v.first[i], v.second[i]

    def combine(v: Namespace) -> None:
        v.V.combine(v.size, v.coordinates, into=v.x)

    common = {"V": basis(dtype, ANY_LENGTH), "size": scalar()}
    x, found = vector(dtype, ANY_LENGTH), array(dtype, mode="out")
    projection = Program(project, **common, x=x, y=x, of_x=found, of_y=found)
    combination = Program(combine, **common, coordinates=array(dtype), x=x._replace(mode="inout"))

    def linked(name: str, program: Program) -> Executable:
        lowered = recalled((__name__, name, dtype), program)
        return Executable(lowered.of_length(rows), context)

    return linked("project", projection), linked("combine", combination)
