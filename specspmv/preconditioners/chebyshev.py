"""A Chebyshev polynomial in the Jacobi-scaled matrix: nothing but multiplies, so it uses all cores.

    z = D⁻¹ x / θ
    for each degree:
        z, previous = z + a (z - previous) + b D⁻¹ (x - A z), z

Each step's vector work is fused with its multiply.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry
from specspmv.backends.product import Product
from specspmv.frozen import frozen
from specspmv.matrix.validate import nonzero_diagonal
from specspmv.multigrid.cycle import stored
from specspmv.multigrid.spectrum import extreme_eigenvalues
from specspmv.operator.inside import transposes_of, tuned_of
from specspmv.operator.operator import Operator
from specspmv.preconditioners import inputs
from specspmv.preconditioners.base import Preconditioner
from specspmv.program.language import Namespace
from specspmv.program.row_factors import RowFactors
from specspmv.program.symbols import Symbol, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.counts import check_count
from specspmv.spmm import product as spmm
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuned.orientation import ADJOINT
from specspmv.tuning.tuner import Tuner

MARGIN = 1.1  # times the estimated largest eigenvalue: a larger one would make M indefinite
# The ratio of the interval's ends is at most this times (degree + 1)². Wider would damp nothing.
WIDTH = 2.0
ROUNDING = 1000  # machine epsilons, by which a Ritz value of a singular matrix may be negative


@frozen(eq=False)
class JacobiPolynomial:
    """`p(D⁻¹ A) D⁻¹`, where `1 - t p(t)` is least for t within `bounds`."""

    matrix: sp.csr_array
    product: Product
    reciprocals: RowFactors
    bounds: tuple[float, float]
    degree: int

    @property
    def context(self) -> Context:
        return self.product.context

    def apply(self, x: Symbol) -> Symbol:
        A = spmm.in_listing(self.product, self.matrix, x.columns(self.matrix.shape[0]))
        x = x.astype(promoted(x.dtype, self.matrix.dtype.char))
        x, scaling = stored(x), self.reciprocals.like(x)
        v = Namespace(x.trace)
        low, high = self.bounds
        centre, radius = (high + low) / 2, (high - low) / 2
        v.even, ratio = (1 / centre) * scaling * x, radius / centre
        # An iterate overwrites the one before last, since other threads still multiply the last.
        last, other = "even", "odd"
        for step in range(self.degree):
            before, ratio = ratio, 1 / (2 * centre / radius - ratio)
            z = getattr(v, last)
            correction = (2 * ratio / radius) * scaling * (x - A @ z)
            change = z - getattr(v, other) if step else z
            setattr(v, other, z + (ratio * before) * change + correction)
            last, other = other, last
        return getattr(v, last)

    def arrays(self) -> Iterator[Array]:
        yield from (self.matrix.data, self.matrix.indices, self.matrix.indptr)
        yield from (*self.reciprocals.arrays(), *self.product.arrays())


class ChebyshevPreconditioner(Preconditioner):
    """What `chebyshev` returns."""

    _inverse: JacobiPolynomial

    def __init__(self, A: Any, degree: int, threads: int | None, cache: inputs.CacheChoice) -> None:
        self._context, self._degree = inputs.context_for(A, threads, cache), degree
        self._remake = partial(chebyshev, degree=degree, threads=threads, cache=cache)
        self._own: TunedMatrix | None = None
        polynomial = self._polynomial(A, inputs.entries(A, "chebyshev"))
        super().__init__(polynomial, polynomial.matrix.dtype, polynomial.matrix.shape[0])

    def update(self, A: Any) -> None:
        self._use(self._polynomial(A, inputs.entries(A, "chebyshev", self.shape)))
        self.dtype = self._inverse.matrix.dtype

    def __repr__(self) -> str:
        (low, high), rows = self._inverse.bounds, self.shape[0]
        interval = f"degree {self._degree} on [{low:.3g}, {high:.3g}]"
        return f"<{rows}x{rows} chebyshev preconditioner of {self.dtype}, {interval}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (self._inverse.matrix,)

    def _polynomial(self, A: Any, matrix: sp.csr_array) -> JacobiPolynomial:
        diagonal = nonzero_diagonal(matrix, "chebyshev")
        is_hermitian = symmetry(Problem(matrix, self._context), diagonal).is_hermitian
        if is_hermitian and len(rows := np.flatnonzero((diagonal > 0) != (diagonal[:1] > 0))):
            raise _indefinite(f"its diagonal has opposite signs in rows 0 and {rows[0]}")
        shared = isinstance(A, Operator) and transposes_of(A).given.context == self._context
        tuned = tuned_of(A) if shared else self._tuned(matrix)
        least, greatest = 1.0, 1.0
        if len(diagonal):
            least, greatest = extreme_eigenvalues(tuned, diagonal, is_hermitian, self._context)
        if least < -ROUNDING * np.finfo(matrix.dtype).eps * greatest:
            raise _indefinite(f"scaled by its diagonal, it has an eigenvalue below {least:.3g}")
        self._own, high = None if shared else tuned, MARGIN * greatest
        bounds = max(least, high / (WIDTH * (self._degree + 1) ** 2)), high
        matrix, reciprocals = tuned.problem.matrix, RowFactors(1 / diagonal)
        return JacobiPolynomial(matrix, tuned.product, reciprocals, bounds, self._degree)

    def _tuned(self, matrix: sp.csr_array) -> TunedMatrix:
        if self._own and inputs.is_like(matrix, self._own.problem.matrix):
            return self._own.with_values(matrix.data)
        return TunedMatrix.replanned(Problem(matrix, self._context), Tuner(effort="predict"))

    def _make_adjoint(self) -> JacobiPolynomial:
        matrix = ADJOINT.of(self._inverse.matrix)
        product, reciprocals = self._tuned(matrix).product, RowFactors(1 / matrix.diagonal())
        return replace(self._inverse, matrix=matrix, product=product, reciprocals=reciprocals)


def _indefinite(reason: str) -> ValueError:
    return ValueError(f"chebyshev needs a definite matrix, and this one is indefinite: {reason}")


def chebyshev(
    A: Any, degree: int = 3, *, threads: int | None = None, cache: inputs.CacheChoice = True
) -> Preconditioner:
    """A polynomial in the Jacobi-scaled matrix, which approximates the inverse of A.

    A: a matrix or a tuned operator, whose kernels are then shared.
    degree: of the polynomial, and so the multiplies in each application.
    threads, cache: as for `specspmv.tune`.

    It is Hermitian and definite if A is. The bounds of the spectrum are estimated.

    >>> A = specspmv.gallery.poisson(8, 8)
    >>> M = specspmv.preconditioners.chebyshev(A, degree=2)
    >>> scipy.sparse.linalg.cg(A, np.ones(64), M=M, maxiter=8)[1]
    0
    """
    degree = check_count("degree", degree, 1, allow_bool=False)
    return ChebyshevPreconditioner(A, degree, threads, cache)
