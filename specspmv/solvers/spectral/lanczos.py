"""A Lanczos basis that is kept orthonormal, and its thick restart (Wu and Simon).

The rows of `V` are any locked vectors and then the basis, which stays orthogonal to them. `T` is
the operator on the basis. After a restart its first vectors are Ritz vectors, so T is diagonal
there, with one full row and column, and tridiagonal beyond.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import norm as length

from specspmv.program.compiler import Lowered
from specspmv.program.executable import Executable
from specspmv.program.language import Namespace, Program, array, basis, scalar, vector
from specspmv.program.symbols import dot, maximum, norm
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.solvers.driver import REMEMBERED_PROGRAMS

# A vector that keeps less of its length is orthogonalised again (Daniel, Gragg, Kaufman, Stewart).
KEPT_LENGTH, MOST_SWEEPS = 0.7, 3
# Multiply-adds in one product of a rotation: it stays in cache, and BLAS starts no threads for it.
ROTATION_WORK = 1 << 18

Apply = Callable[[Array, Array], object]  # stores the product of its first argument in its second


@functools.lru_cache(REMEMBERED_PROGRAMS)
def _appending(dtype: str, rows: int, most: int) -> Lowered:
    """A program that orthonormalises `w` into `V[size]`. A dependent `w` has length zero."""

    def listing(v: Namespace) -> None:
        v.c, v.alpha = array(dtype, most + 1), 0
        v.newest = maximum(v.size - 1, 0)
        with v.when(v.size > 0):  # the three-term recurrence, so that one sweep usually suffices
            v.w -= v.beta * v.V[maximum(v.size - 2, 0)]
            v.alpha = dot(v.V[v.newest], v.w).real
        v.pending, v.length = v.alpha, 0
        with v.range(0, MOST_SWEEPS):
            with v.when(v.pending != 0):
                v.w -= v.pending * v.V[v.newest]
            v.c[0] = v.pending = 0
            v.V.project(v.size, (v.w, v.c))
            v.before = norm(v.w)
            v.alpha += v.c[v.newest].real
            with v.range(0, v.size) as i:
                v.c[i] = -v.c[i]
            v.V.combine(v.size, v.c, into=v.w)
            v.after = norm(v.w)
            with v.when(~(v.after <= KEPT_LENGTH * v.before)):
                v.length = v.after
                v.V[v.size] = v.w * (1 / v.length)
                v.break_if(True)
        v.outcome[0], v.outcome[1] = v.alpha, v.length

    program = Program(
        listing,
        V=basis(dtype, rows, mode="inout"),
        w=vector(dtype, rows, "inout"),
        outcome=array("d", mode="out"),
        size=scalar(),
        beta=scalar(),
    )
    return Lowered(program)


class LanczosBasis:
    """V holds `locked` vectors, then `size` that have been multiplied, then the next to multiply.

    `size` is at most `most`. A full basis still has room for `spare` locked vectors.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        context: Context,
        rng: np.random.Generator,
        spare: int = 0,
    ) -> None:
        most, self.rows = shape
        self.V, self.T = np.empty((0, self.rows), dtype), np.empty((0, 0))
        self.size = self.locked = 0
        self.dimension = self.rows  # of the space that the vectors can span
        self._w, self._outcome, self._rng = aligned_empty(self.rows, dtype), np.empty(2), rng
        self._context, self._spare = context, spare
        self.widen(most)

    def widen(self, most: int) -> None:
        """Make room for so many vectors, and keep those that there are."""
        old, room = self.V, most + self._spare
        self.V = aligned_empty((room + 1) * self.rows, old.dtype).reshape(room + 1, self.rows)
        self.V[: len(old)] = old
        self.T, self.most = np.pad(self.T, (0, most + 1 - len(self.T))), most
        self._run = Executable(self._program(old.dtype.char, room), self._context)

    def begin(self, start: Array | None = None, noise: float = 0.0) -> None:
        """Start a new basis from a random vector, or from `start` plus `noise` times one."""
        self.T[:], self.size = 0, 0
        if start is None:
            return self._append_random()
        self._w[:] = start
        if not 0 < self._append(0.0)[1] < np.inf:
            raise ValueError("v0 must be finite, and not zero")
        if noise:
            self._w[:] = self._rng.uniform(-1, 1, self.rows)
            self._w *= noise * length(self.V[self.locked]) / self.rows**0.5
            self._w += self.V[self.locked]
            self._append(0.0)

    def grow(self, apply: Apply) -> tuple[float, float]:
        """Multiply the next vector. Gives T's new entries, on the diagonal and beside it."""
        T, j = self.T, self.size
        apply(self.V[self.locked + j], self._w)
        self.size += 1
        alpha, beta = self._append(T[j, j - 1] if j else 0.0)
        if not np.isfinite(alpha + beta):
            raise ValueError("A gives NaN or infinity")
        T[j, j] = alpha
        if beta > np.finfo(self.V.dtype).eps * abs(T[j]).max():
            T[j + 1, j] = T[j, j + 1] = beta
        elif self.locked + self.size < self.dimension:  # an invariant subspace: go on outside it
            self._append_random()
        return alpha, T[j + 1, j]

    def recurrence(self, apply: Apply) -> Iterator[tuple[float, float]]:
        """The entries of T from a random start, without end. Only the last two vectors are kept."""
        self.begin()
        while True:
            yield (entries := self.grow(apply))
            if self.size == 2:
                self.V[self.locked] = self.V[self.locked + 1]
                self.V[self.locked + 1] = self.V[self.locked + 2]
                self.T[:3, :3], self.size = 0, 1
                self.T[1, 0] = entries[1]

    def ritz(self) -> tuple[Array, Array, Array]:
        """The Ritz values in rising order, their coordinates as columns, and their residuals."""
        values, coordinates = np.linalg.eigh(self.T[: self.size, : self.size])
        return values, coordinates, abs(self.T[self.size, : self.size] @ coordinates)

    def gather_residual(self, coordinates: Array, residuals: Array, tie: Array) -> None:
        """Recombine the Ritz vectors of one value so that only the last has a residual."""
        couplings = self.T[self.size, : self.size] @ coordinates[:, tie]
        turn, lengths = np.linalg.qr(couplings[::-1, None], "complete")
        coordinates[:, tie] = coordinates[:, tie] @ turn[::-1, ::-1]
        residuals[tie] = abs(lengths[::-1, 0])

    def restart(self, values: Array, coordinates: Array) -> None:
        """Keep only these Ritz pairs, and the next vector."""
        kept, couplings = len(values), self.T[self.size, : self.size] @ coordinates
        self.rotate(coordinates)
        self.V[self.locked + kept] = self.V[self.locked + self.size]
        self.T[:], self.size = 0, kept
        self.T[:kept, :kept] = np.diag(values)
        self.T[kept, :kept] = self.T[:kept, kept] = couplings

    def lock(self, coordinates: Array) -> None:
        """Keep only these combinations of the locked vectors and the basis."""
        self.locked = 0
        self.locked, self.size = len(self.rotate(coordinates)), 0

    def rotate(self, coordinates: Array) -> Array:
        """Overwrite the first vectors of the basis with these combinations, and give those."""
        parts = self.V.view(self.V.dtype.char.lower())[self.locked :]
        weights = np.ascontiguousarray(coordinates.T, parts.dtype)
        width = max(ROTATION_WORK // max(weights.size, 1), 256)
        for first in range(0, parts.shape[1], width):
            block = parts[: len(coordinates), first : first + width]
            block[: len(weights)] = weights @ block
        return self.V[self.locked :][: len(weights)]

    def _program(self, dtype: str, room: int) -> Lowered:
        return _appending(dtype, self.rows, room)

    def _append_random(self) -> None:
        self._w[:] = self._rng.uniform(-1, 1, self.rows)
        self._append(0.0)

    def _append(self, beta: float) -> list[float]:
        self._run.run_checked(self.V, self._w, self._outcome, self.locked + self.size, float(beta))
        return self._outcome.tolist()
