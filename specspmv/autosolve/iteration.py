"""A Krylov method with its preconditioner, run on one vector or on a block of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve import mixed
from specspmv.autosolve.mixed import SinglePrecision
from specspmv.autosolve.stages import BLOCK_COLUMNS, PRODUCTS
from specspmv.preconditioners.base import Preconditioner
from specspmv.runtime.arrays import Array
from specspmv.solvers import arguments
from specspmv.solvers.bicgstab import listing as bicgstab
from specspmv.solvers.cg import listing as cg
from specspmv.solvers.cocg import listing as cocg
from specspmv.solvers.driver import Answer, Column, Driver, Review
from specspmv.solvers.gmres import Gmres
from specspmv.solvers.minres import listing as minres
from specspmv.solvers.restarts import NOT_FINITE, Listing
from specspmv.spmm.many_vectors import ManyVectors
from specspmv.spmm.packed_matrix import PackedMatrix

RESTART = 30
LISTINGS: dict[str, Listing] = {
    "cg": cg,
    "cocg": cocg,
    "minres": minres,
    "bicgstab": bicgstab,
    "gmres": Gmres(RESTART, reports_x=True, limits_iterations=True),
}


class Iteration:
    """`M` is None, a diagonal, a LinearOperator or a function. `single` is for cg with Jacobi."""

    def __init__(
        self, A: SystemMatrix, method: str, M: Any, single: SinglePrecision | None = None
    ) -> None:
        self.A, self.method, self.M, self._single = A, method, M, single
        self.takes_blocks = isinstance(M, np.ndarray | Preconditioner | None)
        self.has_taken_blocks = False

    def run(
        self, column: Column, x0: Array | None, maxiter: int, review: Review | None = None
    ) -> Answer:
        """It restarts if a review makes a copy of A in single precision, or if that one fails."""
        done, is_stopped = 0, False

        def reviewed(iterations: int, distance: float, is_definite: bool, x: Array) -> int | None:
            nonlocal is_stopped
            following = review and review(done + iterations, distance, is_definite, x)
            is_stopped = following is None
            is_same = self._rounded(column) is rounded
            return following - done if following is not None and is_same else None

        while True:
            rounded, is_stopped = self._rounded(column), False
            answer = self._run(column, x0, maxiter - done, review and reviewed, rounded)
            done += answer.iterations
            is_open = answer.info != 0 and not is_stopped and done < maxiter
            if is_open and rounded and self._single:
                self._single.give_up()
            if not is_open or self._rounded(column) is rounded:
                return answer._replace(iterations=done)
            x0 = answer.x

    def announce_blocks(self, dtype: np.dtype[Any], iterations: float) -> None:
        """Give A a layout for blocks if so many iterations on them repay it."""
        if not (self._single and self._single.copy):  # which does nearly all their products
            tuned, products = self.A.tuned, PRODUCTS[self.method] * iterations
            tuned.state(ManyVectors).announce(tuned, dtype, BLOCK_COLUMNS, products)

    def run_block(self, B: Array, X0: Array | None, maxiter: int) -> Answer:
        """Reduce the Frobenius norm of `B - A X` to one, with no reviews.

        This is the global form of the method: the rows of X, end to end, are its one vector, so
        A and M are read once for all the columns. If that does not converge, it is not tried again.
        """
        answer = self.run(Column(B.ravel(), 0.0, 1.0), None if X0 is None else X0.ravel(), maxiter)
        self.takes_blocks, self.has_taken_blocks = answer.info in (0, NOT_FINITE), True
        return answer._replace(x=answer.x.reshape(B.shape))

    def _rounded(self, column: Column) -> PackedMatrix | None:
        return self._single.copy if self._single and mixed.takes(column) else None

    def _run(
        self,
        column: Column,
        x0: Array | None,
        maxiter: int,
        review: Review | None,
        rounded: PackedMatrix | None,
    ) -> Answer:
        A, M, (b, rtol, atol, _) = self.A, self.M, column
        if callable(M) and not isinstance(M, LinearOperator):  # it takes the solve's type
            M = arguments.built(M, A.operator, b.dtype, 0)
        listing = mixed.listing if rounded else LISTINGS[self.method]
        driver = Driver(listing, A.tuned, M, lambda: A.tuned, single=rounded)
        # A recurrence would run on below this, without a look at the true residual.
        least = float(np.finfo(b.dtype).eps)
        answer = driver.run(column._replace(rtol=max(rtol, least)), x0, maxiter, review)
        if rtol < least and not answer.info and answer.residual > max(rtol, atol / norm(b)):
            return answer._replace(info=max(answer.iterations, 1))
        return answer
