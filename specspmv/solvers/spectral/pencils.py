"""`A x = λ M x`, and eigenvalues near a shift, as an operator that Lanczos can search.

With `S = A - sigma M`, the operator is self-adjoint in the inner product of a matrix B:

    mode        operator                its eigenvalues                B
    no sigma    M⁻¹ A                   λ                              M
    normal      S⁻¹ M                   1 / (λ - sigma)                M
    buckling    S⁻¹ A                   λ / (λ - sigma)                A
    cayley      1 + 2 sigma S⁻¹ M       (λ + sigma) / (λ - sigma)      M
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from scipy.linalg import norm

from specspmv.operator.operator import Operator
from specspmv.runtime.arrays import Array
from specspmv.solvers.spectral import inverses
from specspmv.solvers.spectral.eigenvalues import ROUNDING
from specspmv.solvers.spectral.lanczos import Apply
from specspmv.solvers.spectral.products import product_with
from specspmv.solvers.spectral.weighted import Weight, real_dot

MODES = "normal", "buckling", "cayley"
NORM_STEPS = 3  # of the power method, since a bound on rounding needs only a rough norm
# Pairs may err so many times as much as an inverse that is not our own, but no more than this.
INHERITED, MOST_INHERITED = 100, 1e-2

_length = partial(norm, check_finite=False)


class Pencil:
    """For checked arguments. `inverse` is the caller's `OPinv` or `Minv`, if there is one.

    `calls` is about how often the operator will be applied. A shift that is an eigenvalue is moved
    a little if it `may_move`, and else raises LinAlgError.
    """

    def __init__(
        self,
        A: Any,
        M: Any,
        sigma: float | None,
        mode: str,
        inverse: Any,
        dtype: np.dtype[Any],
        calls: int,
        may_move: bool,
    ) -> None:
        self.rows, self.dtype, self.sigma = int(A.shape[0]), dtype, sigma
        self._mode, self._eps = mode, float(np.finfo(dtype).eps)
        only_checks = sigma is not None and mode != "buckling"
        self.context, self._A, _ = product_with(A, dtype, 1 if only_checks else calls)
        self._M: Apply = product_with(M, dtype, calls)[1] if M is not None else _copy
        self._A_norm, self._M_norm = self._norm(self._A, "A"), self._norm(self._M, "M")
        self._shifts: Iterator[tuple[inverses.Inversion, float]] | None = None
        self._solves: inverses.Inversion = self._inverse(A, M, inverse, may_move)
        self._inherited = 0.0 if self._solves.is_exact else self._inverse_error()
        self.weight = self._weight(A, M)
        self._may_be_singular = sigma is not None and (M is not None or mode == "buckling")
        # The operator is `apply(B x) + own x`; or `apply(x)`, if this is None.
        self.own = None if sigma is None else float(mode == "cayley")

    @property
    def purify(self) -> Apply | None:
        """If B may be singular, what takes `B x` to a combination of eigenvectors."""
        return self._solves.one if self._may_be_singular else None

    def apply(self, x: Array, y: Array) -> None:
        self._solves.one(self._times(self._A, x) if self.sigma is None else x, y)
        if self.sigma is not None and self._mode == "cayley":
            y *= 2 * self.sigma

    def move_shift(self) -> bool:
        """Go on to the next shift that can be factored. False if no shift is factored here."""
        if self._shifts:
            self._solves, self.sigma = next(self._shifts)
        return self._shifts is not None

    def nearness(self, images: Any) -> Array:
        """For eigenvalues of the operator, a multiple of `1 / |λ - sigma|`."""
        return np.abs(images - (self._mode != "normal"))

    def polished(self, vectors: Array, settled: Array) -> Array:
        """The rows, improved by inverse iteration, orthonormal in turn and to those `settled`.

        A step restores what B does not see, and damps the errors that A would magnify. But it
        magnifies those along pairs nearer the shift, so it is kept only where it helps.
        """
        if self.sigma is None or not len(vectors):
            return vectors
        trials, residuals = vectors, [self._measured(x)[1] / _length(x) for x in vectors]
        for multiply in (self._A, self._M)[self._mode != "buckling" :]:
            trials = self._solves.many(np.array([self._times(multiply, x) for x in trials]))
            trials /= abs(trials).max(axis=1, keepdims=True)
            for i, x in enumerate(trials):
                if (residual := self._measured(x)[1] / _length(x)) < residuals[i]:
                    vectors[i], residuals[i] = x, residual
        vectors, B = np.concatenate([settled, vectors]), self.weight.multiply
        for i in range(len(settled), len(vectors)):
            x, earlier = vectors[i], vectors[:i]
            for _ in range(2):
                parts = np.einsum("ij,j", earlier, self._times(B, x).conj()).conj()
                x -= np.einsum("i,ij", parts, earlier)
            x /= abs(real_dot(x, self._times(B, x))) ** 0.5
        return vectors[len(settled) :]

    def checked(
        self, vectors: Array, tolerance: float, restarts: int, largest: float
    ) -> tuple[Array, Array]:
        """The Rayleigh quotients, and whether each pair's true residual is small enough.

        `largest` is the norm of the operator, which bounds the accuracy if there is no shift.
        """
        values, passes = np.empty(len(vectors)), np.empty(len(vectors), bool)
        rounding = ROUNDING * self._eps * (1 + restarts) ** 0.5
        for i, x in enumerate(vectors):
            values[i], residual, Mx_length = self._measured(x)
            size = abs(values[i]) + abs(self.sigma or 0)
            scale = self._A_norm + (largest if self.sigma is None else size) * self._M_norm
            allowed = (tolerance + self._inherited) * size * Mx_length
            passes[i] = residual <= allowed + rounding * scale * _length(x) < np.inf
        return values, passes

    def _measured(self, x: Array) -> tuple[float, float, float]:
        """The Rayleigh quotient, and the lengths of its residual and of `M x`."""
        Ax, Mx = self._times(self._A, x), self._times(self._M, x)
        value = float(np.divide(real_dot(x, Ax), real_dot(x, Mx)))
        return value, _length(Ax - value * Mx), _length(Mx)

    def _inverse(self, A: Any, M: Any, given: Any, may_move: bool) -> inverses.Inversion:
        if given is not None:
            return inverses.by_operator(given, self.dtype)
        M = sp.eye_array(self.rows, dtype="f", format="csr") if M is None else M
        needed = [inverses.entries(X) for X in ([M] if self.sigma is None else [A, M])]
        if any(X is None for X in needed):
            return inverses.by_minres(self._inverted, self.rows, self.dtype)
        real = self.dtype.char.lower()
        *others, M = (X.astype(np.promote_types(X.dtype, real), copy=False) for X in needed)
        if self.sigma is not None:
            self._shifts = inverses.by_shifted_factors(
                others[0], M, self.sigma, may_move, self.dtype, self.context
            )
            self.move_shift()
            return self._solves
        try:
            return inverses.by_factors(M, self.dtype, self.context)
        except LinAlgError as error:
            raise LinAlgError("M is singular, which it may be only with a sigma") from error

    def _inverted(self, x: Array) -> Array:
        """The product with the matrix whose inverse is needed."""
        x = np.ascontiguousarray(x, self.dtype)
        Mx = self._times(self._M, x)
        return Mx if self.sigma is None else self._times(self._A, x) - self.sigma * Mx

    def _inverse_error(self) -> float:
        """What an inexact inverse, such as an iterative solve, adds to the tolerance."""
        b = self._random()
        x, M_norm = self._times(self._solves.one, b), self._M_norm
        scale = M_norm if self.sigma is None else self._A_norm + abs(self.sigma) * M_norm
        error = _length(b - self._inverted(x)) - self._eps * scale * _length(x)
        return float(np.clip(INHERITED * error / _length(b), 0, MOST_INHERITED))

    def _weight(self, A: Any, M: Any) -> Weight:
        B, multiply, name, size = M, self._M, "M", self._M_norm
        if self.sigma is not None and self._mode == "buckling":
            B, multiply, name, size = A, self._A, "for buckling, A", self._A_norm
        diagonal = B.diagonal().real if isinstance(B, Operator | sp.csr_array) else None
        if diagonal is not None:
            diagonal = diagonal.astype(self.dtype.char.lower())
            if diagonal.min() < -self._eps * size:
                raise ValueError(f"{name} must be positive semidefinite, and is not")
        return Weight(multiply, name, size, diagonal)

    def _norm(self, multiply: Apply, name: str) -> float:
        x = self._random()
        for _ in range(NORM_STEPS):
            x = self._times(multiply, x / (_length(x) or 1))
            if not np.isfinite(x).all():
                raise ValueError(f"{name} gives NaN or infinity")
        return float(_length(x))

    def _random(self) -> Array:
        return np.random.default_rng(0).uniform(-1, 1, self.rows).astype(self.dtype)

    def _times(self, multiply: Apply, x: Array) -> Array:
        multiply(x, y := np.empty(self.rows, self.dtype))
        return y


def _copy(x: Array, y: Array) -> None:
    y[:] = x
