"""A Lanczos basis that is orthonormal in the inner product `xᴴ B y`, for a semidefinite B.

That product does not see the null space of B, where rounding errors can therefore grow. So rows in
which B is zero are kept zero, and each start is mapped into the span of the eigenvectors.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from specspmv.program.compiler import Lowered
from specspmv.program.language import Namespace, Program, array, basis, scalar, vector
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.solvers.driver import REMEMBERED_PROGRAMS
from specspmv.solvers.spectral.lanczos import KEPT_LENGTH, MOST_SWEEPS, Apply, LanczosBasis

NULL = 16  # epsilons of the sum of `B[i, i] |x[i]|²`: a smaller `xᴴ B x` is only rounding


class Weight(NamedTuple):
    """The product with B, its name for messages, its norm, and its diagonal if that is known.

    If B may be singular, `purify(B x, y)` gives a y that is a combination of eigenvectors.
    """

    multiply: Apply
    name: str
    norm: float
    diagonal: Array | None
    purify: Apply | None = None


class Exhausted(Exception):
    """The rank of B, which is the argument, leaves fewer vectors than are wanted."""


def real_dot(x: Array, y: Array) -> float:
    """The real part of `xᴴ y`, by a sum that wakes none of BLAS's threads."""
    parts = x.real.dtype
    return float(np.einsum("i,i", x.view(parts), y.view(parts), dtype=np.float64))


@functools.lru_cache(REMEMBERED_PROGRAMS)
def _sweeping(dtype: str, rows: int, most: int) -> Lowered:
    """A program that takes from `w` its parts along `V[:size]`, and gives that along the last."""

    def listing(v: Namespace) -> None:
        v.c = array(dtype, most)
        v.c[0] = 0
        v.V.project(v.size, (v.image, v.c))
        v.last[0] = v.c[v.size - 1].real
        with v.range(0, v.size) as i:
            v.c[i] = -v.c[i]
        v.V.combine(v.size, v.c, into=v.w)

    program = Program(
        listing,
        V=basis(dtype, rows, mode="inout"),
        w=vector(dtype, rows, "inout"),
        image=vector(dtype, rows),
        last=array("d", mode="out"),
        size=scalar(),
    )
    return Lowered(program)


class WeightedBasis(LanczosBasis):
    """It stays orthogonal to the rows of `outside` too. `rank` is a bound on that of B.

    The operator is applied to `B x`, which is at hand, and `own` times x is added to the result.
    If `own` is None, it is applied to x itself.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        context: Context,
        rng: np.random.Generator,
        wanted: int,
        weight: Weight,
        own: float | None,
        outside: Array,
        rank: int,
    ) -> None:
        self._weight, self._own, self._outside = weight, own, outside
        super().__init__(shape, outside.dtype, context, rng, spare=wanted)
        self.dimension = rank - len(outside)
        self._image = aligned_empty(self.rows, outside.dtype)  # B times the newest vector
        self._alpha = 0.0  # what `grow` has already taken along the newest vector
        self._unseen: Any = [] if weight.diagonal is None else np.flatnonzero(weight.diagonal == 0)

    def begin(self, start: Array | None = None, noise: float = 0.0) -> None:
        super().begin(start, noise)
        if start is not None:
            self._purify()

    def grow(self, apply: Apply) -> tuple[float, float]:
        def step(x: Array, w: Array) -> None:
            apply(x if self._own is None else self._image, w)
            if self._own:
                w += self._own * x
            self._alpha = real_dot(self._image, w)
            w -= self._alpha * x

        return super().grow(step)

    def _program(self, dtype: str, room: int) -> Lowered:
        return _sweeping(dtype, self.rows, max(room + 1, len(self._outside)))

    def _append_random(self) -> None:
        self._w[:] = self._rng.uniform(-1, 1, self.rows)
        if not (self._append(0.0)[1] and self._purify()):
            self.dimension = self.locked + self.size
            if self.dimension < self._spare or not self.size:
                raise Exhausted(self.dimension + len(self._outside))

    def _purify(self) -> bool:
        """Replace the newest vector. Returns whether anything is left of it."""
        if self._weight.purify is None:
            return True
        self._weight.purify(self._image, self._w)
        return self._append(0.0)[1] != 0

    def _append(self, beta: float) -> list[float]:
        w, count, alpha, self._alpha = self._w, self.locked + self.size, self._alpha, 0.0
        if beta:
            w -= float(beta) * self.V[count - 2]
        w[self._unseen] = 0
        if not 0 < (unit := float(abs(w).max())) < math.inf:
            return [alpha, unit]
        w /= unit  # so that no square overflows
        length = self._length()
        for _ in range(MOST_SWEEPS):
            self._sweep(self._outside, len(self._outside))
            alpha += unit * self._sweep(self.V, count)
            before, length = length, self._length()
            if not length <= KEPT_LENGTH * before:
                np.divide(w, length, out=self.V[count])
                self._image /= length
                return [alpha, unit * length]
        return [alpha, 0.0]

    def _sweep(self, vectors: Array, count: int) -> float:
        if not count:
            return 0.0
        self._run.run_checked(vectors, self._w, self._image, self._outcome, count)
        return float(self._outcome[0])

    def _length(self) -> float:
        """That of `w`, whose image is stored."""
        w, weight, eps = self._w, self._weight, float(np.finfo(self._w.dtype).eps)
        w[self._unseen] = 0
        weight.multiply(w, self._image)
        square = real_dot(w, self._image)
        if square < 0 and square < -(eps**0.5) * weight.norm * real_dot(w, w):
            raise ValueError(f"{weight.name} must be positive semidefinite, and is not")
        noise = 0 if weight.diagonal is None else NULL * eps * real_dot(w, weight.diagonal * w)
        return 0.0 if square <= noise else math.sqrt(square)
