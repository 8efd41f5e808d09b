"""A `Solver` seen from the other side: solves with transposes, and the inverse as an operator."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.scaling import Scaling
from specspmv.preconditioners import inputs
from specspmv.preconditioners.base import CyclePreconditioner
from specspmv.preconditioners.saddle import SaddlePreconditioner
from specspmv.runtime.arrays import Array
from specspmv.tuned.orientation import ADJOINT, AS_GIVEN, TRANSPOSE, Orientation


class OrientedSolver:
    """A `Solver` for a transpose of another's matrix. They follow each other's updates.

    `for_adjoint()` is a context that gives the `Solver` of the conjugate transpose as it is now.
    """

    def __init__(
        self, solver: Any, for_adjoint: Callable[[], Any], orientation: Orientation
    ) -> None:
        self._solver, self._for_adjoint, self._orientation = solver, for_adjoint, orientation
        self.shape = solver.shape

    def solve(self, b: Any, x0: Any = None, *, callback: Any = None, **goal: float | None) -> Any:
        """As `Solver.solve`."""
        with self._own() as solver:
            if self._orientation.transposed == self._orientation.conjugated:
                return solver.solve(b, x0, callback=callback, **goal)
            watch = (lambda x: callback(x.conj())) if callable(callback) else callback
            result = solver.solve(_conjugate(b), _conjugate(x0), callback=watch, **goal)
        return replace(result, x=result.x.conj())

    def update(self, A: Any) -> None:
        """Take a new matrix, as this solver sees it."""
        matrix = inputs.entries(A, "Solver", self.shape)
        if (unrounded := inputs.unrounded(A, matrix)) is not matrix:
            matrix = inputs.entries(unrounded, "Solver")
        self._solver.update(self._orientation.of(matrix))

    def explain(self) -> str:
        with self._own() as solver:
            return str(solver.explain())

    def aslinearoperator(self) -> LinearOperator:
        return inverse_operator(self)

    @property
    def dtype(self) -> Any:
        return self._solver.dtype

    @property
    def T(self) -> Any:
        return self._turned(TRANSPOSE)

    @property
    def H(self) -> Any:
        return self._turned(ADJOINT)

    def _own(self) -> Any:
        return self._for_adjoint() if self._orientation.transposed else nullcontext(self._solver)

    def _turned(self, turn: Orientation) -> Any:
        if (orientation := self._orientation.then(turn)) == AS_GIVEN:
            return self._solver
        return OrientedSolver(self._solver, self._for_adjoint, orientation)


def inverse_operator(solver: Any) -> LinearOperator:
    def solve(b: Array) -> Array:
        return solver.solve(b).x

    def solve_adjoint(b: Array) -> Array:
        return solver.H.solve(b).x

    return LinearOperator(solver.shape, solve, solve_adjoint, solve, solver.dtype, solve_adjoint)


def shared_preconditioner(
    runner: Iteration | DirectSolve | None, is_hermitian: bool, scaling: Scaling
) -> Any:
    """The adjoint of a stage's factors or preconditioner in the user's units, if it has one."""
    M = runner.M if isinstance(runner, Iteration) else runner and runner.exact_inverse()
    if not isinstance(M, LinearOperator):
        return None
    if isinstance(runner, DirectSolve) or not is_hermitian:
        if isinstance(M, CyclePreconditioner | SaddlePreconditioner) or not (
            isinstance(runner, DirectSolve) or _has_adjoint(M)
        ):
            return None
        M = M.H
    if not scaling.is_applied:
        return M
    left, right = (aslinearoperator(sp.diags_array(d)) for d in (scaling.rows, scaling.columns))
    return left @ M @ right


def _has_adjoint(M: LinearOperator) -> bool:
    """The user's may have only a `matvec`, which scipy reports in either of these ways."""
    try:
        M.H @ np.zeros(M.shape[0], M.dtype)
    except (NotImplementedError, TypeError):
        return False
    return True


def _conjugate(given: Any) -> Any:
    """What is not complex is left for the solver to check."""
    return np.conj(given) if np.iscomplexobj(given) else given
