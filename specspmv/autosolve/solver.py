"""`Solver`: its arguments, its results and its adjoints."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import is_symmetric
from specspmv.autosolve.adjoint import OrientedSolver, inverse_operator, shared_preconditioner
from specspmv.autosolve.diagnosis import ROUNDING
from specspmv.autosolve.journal import Journal
from specspmv.autosolve.stages import DIRECT, NAMED_METHODS
from specspmv.autosolve.system import Options, System
from specspmv.ir.semiring import PLUS_TIMES
from specspmv.matrix.canonical import check_product
from specspmv.matrix.validate import nonzero_diagonal
from specspmv.preconditioners import inputs
from specspmv.preconditioners.amg import checked_modes
from specspmv.runtime.arrays import Array
from specspmv.runtime.counts import check_count
from specspmv.runtime.forks import watch_forks
from specspmv.solvers import arguments
from specspmv.solvers.driver import Answer
from specspmv.tuned.new_values import has_pattern, new_values
from specspmv.tuned.orientation import ADJOINT, TRANSPOSE, with_data
from specspmv.tuning.progress import is_shown, live_progress

SINGLE_RTOL = 1e-6  # a tighter goal takes double precision
REACHABLE = 3  # times a residual that is all rounding, since the next solve's may be larger
KINDS = {
    "definite": "Hermitian, with a diagonal of one sign",
    "Hermitian": "Hermitian, and not definite",
    "symmetric": "complex symmetric",
    "general": "not Hermitian",
}


@dataclass(frozen=True)
class SolveResult:
    """For many right-hand sides, all but `x` are those of the worst column."""

    x: Array
    info: int
    iterations: int
    residual: float

    @property
    def converged(self) -> bool:
        return self.info == 0


class Adjoint(NamedTuple):
    """The solver of the adjoint, and the set-up that it was made for."""

    solver: Solver | None = None
    runner: object = None


class Solver:
    """Solves `A x = b`, choosing its method and preconditioner as it goes.

    A: a square matrix, or a tuned operator. It is copied.
    method: "auto", or "cg", "minres", "bicgstab", "gmres" or "direct" to use no other.
    M: "auto", or any preconditioner that `specspmv.solvers` take, or None for none.
    rtol, atol: the goal is `norm(b - A @ x) <= max(rtol * norm(b), atol)`.
    maxiter: the most iterations for one right-hand side, of all methods together.
    near_nullspace: for multigrid, as in `specspmv.preconditioners.amg`.
    threads, cache, progress: as for `tune`.

    >>> solver = specspmv.Solver(specspmv.gallery.poisson(30, 30))
    >>> result = solver.solve(np.ones(900))
    >>> result.converged, result.residual < 1e-8
    (True, True)
    """

    def __init__(
        self,
        A: Any,
        *,
        method: str = "auto",
        M: Any = "auto",
        rtol: float = 1e-8,
        atol: float = 0.0,
        maxiter: int | None = None,
        near_nullspace: Any = None,
        threads: int | None = None,
        cache: inputs.CacheChoice = True,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(method, str) or method not in ("auto", *NAMED_METHODS):
            names = ", ".join(f'"{name}"' for name in NAMED_METHODS)
            raise ValueError(f'method must be "auto" or one of {names}, not {method!r}')
        if method == "direct" and not (M is None or (isinstance(M, str) and M == "auto")):
            raise ValueError('method="direct" takes no M')
        rtol, atol = arguments.tolerance(rtol, "rtol"), arguments.tolerance(atol, "atol")
        if maxiter is not None:
            maxiter = min(check_count("maxiter", maxiter, 0), arguments.NO_LIMIT)
        self._journal, self._lock = Journal(), threading.RLock()
        self._progress, self._adjoint, self._is_behind = progress, Adjoint(), False
        self._unshared: Options | None = None  # an adjoint's, for when the shared M fails
        watch_forks(self)
        with self._journal.timing("set-up"):
            context = inputs.context_for(A, threads, cache)
            A, matrix, self._unrounded = _taken(A, rtol)
            self._matrix, self._shape, rows = matrix, matrix.shape, matrix.shape[0]
            modes = None if near_nullspace is None else checked_modes(near_nullspace, rows)
            name, M = _preconditioner(M, matrix)
            self._options = Options(method, name, M, rtol, atol, maxiter, modes)
            self._system = System(A, matrix, context, self._options, self._journal)
            if rows and name != "auto":  # so that what the user asked for is refused now
                self._system.staged.setups[self._system.staged.ledger.allowed[0]]

    def solve(
        self,
        b: Any,
        x0: Any = None,
        *,
        callback: Callable[[Array], object] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> SolveResult:
        """Solve for one vector, or for each column of a 2-D array.

        x0: a first guess, shaped like `b`. Earlier solutions are used to improve on it.
        callback: called after each iteration, with the iterate of the column being solved.
        rtol, atol: the goal of this solve only.

        The result has `x`, `info` (as for `specspmv.solvers`), `converged`, `iterations`, and the
        true relative `residual`. A solve that misses its goal also gives a RuntimeWarning.

        >>> specspmv.Solver([[4, 1], [1, 3]]).solve([[5, 4], [4, 1]]).x.round(6) + 0
        array([[1., 1.],
               [1., 0.]])
        """
        arguments.check_callback(callback)
        b = _columns(b, "b", self._shape)
        x0 = None if x0 is None else _columns(x0, "x0", self._shape)
        if x0 is not None and x0.size != b.size:
            raise ValueError(f"x0 must have the shape of b, {b.shape}, not {x0.shape}")
        rtol = self._options.rtol if rtol is None else arguments.tolerance(rtol, "rtol")
        atol = self._options.atol if atol is None else arguments.tolerance(atol, "atol")
        bar = (
            live_progress(self._progress, self._status)
            if is_shown(self._progress)
            else nullcontext()
        )
        with self._lock, bar:
            dtype = arguments.element_type(self._caught_up().A.matrix, b, self._options.M, x0)
            if rtol < SINGLE_RTOL:
                dtype = np.promote_types(dtype, np.float64)
            if self._unrounded is not None and dtype.char in "dD":
                self.update(self._unrounded)
            # The caller's functions may write to them.
            if callback or self._options.name == "given":
                b, x0 = b.copy(), None if x0 is None else x0.copy()
            scaling = self._system.scaling
            watch = None if callback is None else lambda y: callback(scaling.solution(y))
            given = scaling.right_side(b, dtype), None if x0 is None else scaling.unknowns(x0)
            x, answers = self._system.solve(*given, dtype, (rtol, atol), watch)
            failure = self._journal.failure
            if (
                self._unshared
                and not failure.endswith(ROUNDING)
                and any(map(_has_stalled, answers))
            ):
                self._options, self._unshared, self._is_behind = self._unshared, None, True
                return self.solve(b, x0, callback=callback, rtol=rtol, atol=atol)
        infos = [answer.info for answer in answers if answer.info]
        result = SolveResult(
            scaling.solution(x),
            min(infos, default=0) if min(infos, default=0) < 0 else max(infos, default=0),
            max((answer.iterations for answer in answers), default=0),
            float(np.max([answer.residual for answer in answers], initial=0.0)),
        )
        if infos:
            which = (
                f" for {len(infos)} of {len(answers)} right-hand sides" if len(answers) > 1 else ""
            )
            message = f"Solver missed its goal{which}, with a relative residual of "
            message += f"{result.residual:.2g}: {failure}"
            if failure.endswith(ROUNDING) and result.residual < 1:
                message += f"; rtol={_rounded_up(REACHABLE * result.residual)} can be reached"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return result

    def update(self, A: Any) -> None:
        """Take a new matrix of the same shape, whose pattern may differ.

        A preconditioner that the solver made is kept for as long as that is cheaper than a new one.

        >>> solver = specspmv.Solver([[4, 1], [1, 3]])
        >>> solver.update([[2, 0], [0, 4]])
        >>> solver.solve([2, 2]).x.round(6)
        array([1. , 0.5])
        """
        with self._lock, self._journal.timing("updates"):
            if is_alike := has_pattern(A, last := self._matrix) and A.dtype == last.dtype:
                check_product(A)
                data = new_values(self._system.A.context, A.data, last, PLUS_TIMES)
                matrix, unrounded = inputs.finite(with_data(last, data), "Solver"), None
            else:
                A, matrix, unrounded = _taken(A, self._options.rtol, self._shape)
                is_alike = inputs.is_like(matrix, last)
            if self._options.name == "jacobi":
                nonzero_diagonal(matrix, 'M="jacobi"')
            system, self._is_behind = self._caught_up(), True
            self._matrix, self._unrounded, self._adjoint = matrix, unrounded, Adjoint()
            self._journal.updates += 1
            if self._shape[0]:
                system.follow(A, matrix, is_alike)
            self._is_behind = False

    @property
    def T(self) -> Solver:
        """A solver for the transpose. It shares this one's factors or preconditioner, and updates.

        >>> specspmv.Solver([[2, 0], [1, 4]]).T.solve([4, 8]).x.round(6)
        array([1., 2.])
        """
        return cast(Solver, OrientedSolver(self, self._for_adjoint, TRANSPOSE))

    @property
    def H(self) -> Solver:
        """The same for the conjugate transpose.

        >>> specspmv.Solver([[2, 0], [1j, 4]]).H.solve([2, 8]).x.round(6)
        array([1.+1.j, 2.+0.j])
        """
        return cast(Solver, OrientedSolver(self, self._for_adjoint, ADJOINT))

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix.

        >>> specspmv.Solver([[4, 1], [1, 3]]).shape
        (2, 2)
        """
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the matrix.

        >>> specspmv.Solver([[4, 1], [1, 3]]).dtype
        dtype('float64')
        """
        return self._matrix.dtype

    def aslinearoperator(self) -> LinearOperator:
        """The inverse, as an operator whose products are solves: for `OPinv`, or a nested solve.

        >>> (specspmv.Solver([[4, 1], [1, 3]]).aslinearoperator() @ [5, 4]).round(6)
        array([1., 1.])
        """
        return inverse_operator(self)

    def explain(self) -> str:
        """A text on what was chosen and why, and where the time went.

        >>> print(specspmv.Solver([[4, 1], [1, 3]]).explain())
        2 × 2, 4 nonzeros, float64: Hermitian, with a diagonal of one sign
        Using: cg with jacobi, on csr kernels
        ...
        """
        with self._lock:
            matrix, staged = self._caught_up().A.matrix, self._system.staged
            lines = [f"{matrix.shape[0]:,} × {matrix.shape[1]:,}, {matrix.nnz:,} nonzeros"]
            if self._shape[0]:
                lines[0] += f", {matrix.dtype}: {KINDS[staged.ledger.survey.kind]}"
                lines.append(
                    f"Using: {staged.stage}, on {self._system.A.operator.plan.method} kernels"
                )
                if self._system.scaling.is_applied:
                    lines.append("  with the rows and columns scaled to even sizes")
                if held := staged.setups.describe(staged.stage):
                    lines.append(f"  {held}")
            return "\n".join([*lines, *self._journal.lines()])

    def _caught_up(self) -> System:
        """The system is made anew if an update was cut short, which leaves it half changed."""
        if self._is_behind:
            matrix, context = self._matrix, self._system.A.context
            self._system = System(matrix, matrix, context, self._options, self._journal)
            self._is_behind = False
        return self._system

    @contextmanager
    def _for_adjoint(self) -> Iterator[Solver]:
        """No update can change the shared factors while it is in use."""
        with self._lock:
            yield self._adjoint_solver()

    def _adjoint_solver(self) -> Solver:
        system, options = self._caught_up(), self._options
        matrix = (
            self._matrix if self._unrounded is None else inputs.entries(self._unrounded, "Solver")
        )
        staged, context = system.staged, system.A.context
        if not matrix.nnz or is_symmetric(Problem(matrix, context), conjugate=True):
            return self
        if staged.stage == DIRECT:
            with suppress(ValueError, MemoryError):
                staged.setups[DIRECT]
        runner, known = staged.setups.held(staged.stage), self._adjoint
        if known.solver and known.runner is runner:
            return known.solver
        M = shared_preconditioner(runner, staged.ledger.survey.is_hermitian, system.scaling)
        method = "gmres" if M is not None and staged.stage == DIRECT else options.method
        may_unshare = M is not None and options.name != "given" and options.maxiter is None
        if M is None:
            M = {"none": None, "given": "auto"}.get(options.name, options.name)
        solver = Solver(
            ADJOINT.of(matrix),
            method=method,
            M=M,
            rtol=options.rtol,
            atol=options.atol,
            maxiter=options.maxiter,
            near_nullspace=options.modes,
            threads=context.threads,
            cache=context.store.folder if context.store else False,
            progress=self._progress,
        )
        solver._unshared = options if may_unshare else None
        self._adjoint = Adjoint(solver, runner)
        return solver

    def _status(self) -> tuple[str, float]:
        activity, residual, share = self._system.staged.ledger.status
        return f"{activity}: residual {residual:.1e}", share


def _has_stalled(answer: Answer) -> bool:
    """Whether it missed its goal, and not for a `b` or `x0` that is not finite."""
    return answer.info != 0 and not math.isnan(answer.residual)


def _taken(
    A: Any, rtol: float, shape: tuple[int, int] | None = None
) -> tuple[Any, sp.csr_array, Any]:
    """A and its entries; and, if they round duplicates, the A for double precision."""
    matrix = inputs.entries(A, "Solver", shape)
    if (unrounded := inputs.unrounded(A, matrix)) is matrix:
        return A, matrix, None
    return _taken(unrounded, rtol) if rtol < SINGLE_RTOL else (A, matrix, unrounded)


def _preconditioner(M: Any, matrix: sp.csr_array) -> tuple[str, Any]:
    """Its name in the stages, and itself, checked, if the user made it."""
    if isinstance(M, str) and M == "auto":
        return M, None
    checked = arguments.preconditioner(M, matrix, None)
    checked = checked.copy() if isinstance(checked, np.ndarray) else checked
    return (M, None) if isinstance(M, str) else ("none" if M is None else "given", checked)


def _columns(given: Any, name: str, shape: tuple[int, int]) -> Array:
    if np.ndim(given) != 2 or sp.issparse(given) or np.ma.is_masked(given):
        return arguments.vector(given, name, shape)
    array = np.asarray(given)
    if len(array) != shape[0]:
        raise ValueError(f"shapes of A {shape} and {name} {array.shape} are incompatible")
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {array.dtype}")
    return array


def _rounded_up(tolerance: float) -> str:
    """To one digit."""
    unit = 10.0 ** math.floor(math.log10(tolerance))
    return f"{math.ceil(tolerance / unit) * unit:.0e}"
