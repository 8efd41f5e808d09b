"""`A v = λ M v`, and eigenvalues near a shift: by scipy's ARPACK, until it has missed no copy.

ARPACK may find a repeated eigenvalue only once. So the problem is posed again, with the values that
were found moved to the least wanted of them. Any better value that it then has was missed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh, splu

from specspmv.frozen import frozen
from specspmv.runtime.arrays import Array
from specspmv.solvers.spectral.eigenvalues import ORDERS, ROUNDING

SWEEPS = 10  # scipy's `maxiter` over the rows, which a later run gets at least
# For each `mode` with a shift, the eigenvalues of ARPACK's operator, to which `which` applies.
TRANSFORMS: dict[str, Callable[[Array, float], Array]] = {
    "normal": lambda values, sigma: 1 / (values - sigma),
    "buckling": lambda values, sigma: values / (values - sigma),
    "cayley": lambda values, sigma: (values + sigma) / (values - sigma),
}


@frozen
class Pencil:
    """The arguments of scipy's `eigsh` that pose the problem."""

    A: Any
    M: Any
    sigma: float | None
    which: str
    Minv: Any
    OPinv: Any
    mode: str

    def solve(self, k: int, tol: float, **options: Any) -> tuple[Array, Array]:
        """`k` eigenpairs, the most wanted first. `options` are for scipy's first run."""
        pencil, rng = self._factored(), np.random.default_rng(options.get("rng", 0))
        values, vectors = self._best(k, *eigsh(k=k, tol=tol, **vars(pencil), **options))
        ends = 2 if self.which == "BE" else 1
        same = max(tol, ROUNDING * float(np.finfo(vectors.dtype).eps))
        cycles = max(options["maxiter"] or 0, SWEEPS * len(vectors))
        again = {"k": ends, "tol": tol, "ncv": options["ncv"], "maxiter": cycles}
        for _ in range(k - ends):
            # Under "BE" the two ends take turns, and each has its own least wanted value.
            edges = np.roll(values[-ends:], k % ends)[np.arange(k) % ends]
            start = rng.standard_normal(len(vectors)).astype(vectors.dtype)
            more, others = eigsh(v0=start, **again, **vars(pencil._moved(vectors, edges)))
            images = self._transformed(more)[:, None], self._transformed(edges)
            is_new = ~np.isclose(*images, rtol=2 * same, atol=0).any(axis=1)
            is_new &= _lies_outside(vectors, others)
            before = values
            values, vectors = self._best(
                k, np.r_[values, more[is_new]], np.c_[vectors, others[:, is_new]]
            )
            if np.array_equal(values, before):
                break
        return values, vectors

    def _transformed(self, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            return values if self.sigma is None else TRANSFORMS[self.mode](values, self.sigma)

    def _best(self, k: int, values: Array, vectors: Array) -> tuple[Array, Array]:
        rising = np.argsort(images := self._transformed(values), kind="stable")
        kept = rising[ORDERS[self.which](images[rising])][:k]
        return values[kept], vectors[:, kept]

    def _factored(self) -> Pencil:
        """With the factors that scipy would make, so that all runs share them."""
        A, M = self.A, self.M
        if isinstance(M, LinearOperator) or self.Minv is not None or self.OPinv is not None:
            return self
        if self.sigma is None:
            return self if M is None else replace(self, Minv=_inverse(M, A.dtype))
        if isinstance(A, LinearOperator):
            return self
        mass = sp.eye_array(A.shape[0], dtype=A.dtype) if M is None else sp.csr_array(M)
        return replace(self, OPinv=_inverse(A - self.sigma * mass, A.dtype))

    def _moved(self, vectors: Array, values: Array) -> Pencil:
        """The same problem, but that these eigenvectors have these values."""
        images = vectors if self.M is None else aslinearoperator(self.M) @ vectors
        duals = np.linalg.solve(vectors.conj().T @ images, images.conj().T).conj().T
        A = _replaced(self.A, vectors, duals, images * values)
        if self.OPinv is None or self.sigma is None:
            return replace(self, A=A)
        own = np.linalg.solve(vectors.conj().T @ images, vectors.conj().T).conj().T
        inverse = _replaced(self.OPinv, images, own, vectors / (values - self.sigma))
        return replace(self, A=A, OPinv=inverse)


def _replaced(operator: Any, basis: Array, duals: Array, images: Array) -> LinearOperator:
    """The Hermitian operator, but that it takes `basis` to `images`. `dualsᴴ basis` is one.

    The basis is projected out before and after, since a shift near its values magnifies any rest.
    """
    inner, basis_h, duals_h = aslinearoperator(operator), basis.conj().T, duals.conj().T

    def apply(x: Array) -> Array:
        coordinates = duals_h @ x.ravel()
        y = inner @ (x.ravel() - basis @ coordinates)
        return y - duals @ (basis_h @ y) + images @ coordinates

    return LinearOperator(inner.shape, apply, dtype=basis.dtype)


def _lies_outside(found: Array, others: Array) -> Array:
    """Whether each of the others is more than a combination of the vectors that were found."""
    rest = others - found @ np.linalg.lstsq(found, others)[0]
    return np.linalg.norm(rest, axis=0) > 0.1 * np.linalg.norm(others, axis=0)


def _inverse(matrix: Any, dtype: np.dtype[Any]) -> LinearOperator:
    columns = sp.csc_array(matrix, dtype=np.result_type(matrix.dtype, dtype))
    return LinearOperator(columns.shape, splu(columns).solve, dtype=columns.dtype)
