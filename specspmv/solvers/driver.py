"""The one driver of the Krylov methods: it makes a program of a listing, A and M, and runs it.

A program is traced once for each `Form`, and linked once for each set of kernels. Unless M has
kernels of its own it serves every length, and so comes with the package. The functions with scipy's
signatures and `Solver` run the very same ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from specspmv.backends.cpu import Matrix
from specspmv.operator.operands import flat
from specspmv.operator.operator import Operator
from specspmv.powers import passes
from specspmv.powers.blocking import SINGLE
from specspmv.preconditioners.base import Inverse, Preconditioner, inverse_of
from specspmv.program.compiler import Lowered, recalled
from specspmv.program.executable import Executable
from specspmv.program.language import (
    NamedMatrix,
    Namespace,
    Program,
    PythonMap,
    array,
    scalar,
    vector,
)
from specspmv.program.steps import ANY_LENGTH
from specspmv.program.symbols import LinearMap
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.solvers import restarts
from specspmv.solvers.maps import Diagonal, Rounded, Shifted, adapted
from specspmv.spmm.many_vectors import ManyVectors
from specspmv.spmm.packed_matrix import PackedMatrix
from specspmv.spmm.product import in_listing
from specspmv.tuned.matrix import SMALL_WORKSPACE, TunedMatrix

# A tuned matrix keeps a workspace for the next solve up to this size, or to twice its own.
KEPT_BYTES = 8 << 20
REMEMBERED_PROGRAMS = 32  # of each kind that no operator keeps
ELEMENTWISE = "none", "diagonal"  # the kinds of preconditioner that join other passes

# Called in a pause with the iterations so far, the least residual since the last review over the
# goal, whether A and M still seem definite, and the iterate. It gives the iteration of the next
# review, or None to stop the run.
Review = Callable[[int, float, bool, Array], int | None]


class Column(NamedTuple):
    """A right-hand side, and what the caller asks of its solution."""

    b: Array
    rtol: float
    atol: float
    callback: Callable[[Any], object] | None = None


class Answer(NamedTuple):
    """`info` is as for the solvers, and `residual` is the true relative one.

    `by_row` has `b - A x` and `|A| |x| + |b|`, if the method has them to hand.
    """

    x: Array
    iterations: int
    info: int
    residual: float
    by_row: tuple[Array, Array] | None = None


class Form(NamedTuple):
    """All that a solve's program depends on but the kernels of A and M."""

    listing: restarts.Listing
    dtype: str
    rows: int
    preconditioner: str  # "none", "diagonal", "kernels" or "python"
    A_is_python: bool = False
    from_M: bool = False
    is_shifted: bool = False


class _Stopped(Exception):
    """Ends a program from within a review."""


_with_inverse: WeakKeyDictionary[Inverse, dict[Form, Lowered]] = WeakKeyDictionary()


@dataclass
class Driver:
    """A method's listing, for `A - shift I` and an M that is None, a diagonal or an operator.

    `latest` gives A's kernels in each pause, if they can change. `steps` is the length of the
    listing's matrix powers, and `single` is for a listing that names a rounded A.
    """

    listing: restarts.Listing
    A: TunedMatrix | LinearOperator
    M: Any
    latest: Callable[[], TunedMatrix] | None = None
    shift: float = 0.0
    steps: int = 1
    single: PackedMatrix | None = None
    _executable: Executable | None = field(default=None, init=False)

    def run(
        self, column: Column, x0: Array | str | None, maxiter: int, review: Review | None = None
    ) -> Answer:
        """Start from zero, from `x0`, or from `M @ b` if that is a string.

        A `b` that is several times too long is a block of columns in C order.
        """
        (b, rtol, atol, callback), x = column, np.empty_like(column.b)
        start = x0 if isinstance(x0, np.ndarray) else b
        kind, diagonal, functions = self._operands(b)
        if callback is not None or functions:
            # They may write to these: `b` is often the buffer that `A @ x` returned.
            own = b.copy()
            b, start, diagonal = (own if v is b else v.copy() for v in (b, start, diagonal))
        traits = "A" in functions, isinstance(x0, str), self.shift != 0
        form = Form(self.listing, b.dtype.char, len(b), kind, *traits)
        outcome, due = np.empty(3), np.array([1.0 if review else math.inf])
        functions["callback"] = callback
        if review:
            functions["review"] = functools.partial(_reviewed, review, x, due)
        settings = rtol, atol, maxiter, x0 is not None, callback is not None, self.shift
        successor = functools.partial(self._successor, form) if self.latest else None
        operands = b, start, x, diagonal, outcome, due, *settings
        try:
            self._link(form).run_checked(*operands, functions=functions, successor=successor)
        except _Stopped as stop:
            self.A.run(b.dtype)(x, image := np.empty_like(x))
            outcome[:] = *stop.args * 2, norm(b - image, check_finite=False) / norm(b)
        info, iterations, residual = outcome.tolist()
        return Answer(x, int(iterations), int(info), math.inf if math.isnan(residual) else residual)

    def trim(self) -> None:
        """After a run, free the vectors that are too large to keep for the next."""
        if self._executable:
            trim_workspaces(self._executable, self.A if isinstance(self.A, TunedMatrix) else None)

    def _operands(self, b: Array) -> tuple[str, Array, dict[str, Any]]:
        """The kind of M, its diagonal or any other vector, and A and M if Python applies them."""
        A, M, functions = self.A, self.M, {}
        if not isinstance(A, TunedMatrix):
            functions["A"] = adapted(A.matvec, np.dtype(A.dtype), b.dtype, rounds=False)
        if isinstance(M, np.ndarray):
            diagonal, columns = flat(M, b.dtype), len(b) // len(M)
            return "diagonal", diagonal if columns == 1 else np.repeat(diagonal, columns), functions
        if isinstance(M, Operator | Preconditioner | None):
            return "none" if M is None else "kernels", b, functions
        functions["M"] = adapted(M.matvec, np.dtype(M.dtype), b.dtype, rounds=True)
        return "python", b, functions

    def _successor(self, form: Form) -> Executable | None:
        if not self.latest or (latest := self.latest()) is self.A:
            return None
        self.A = latest
        return self._link(form)

    def _link(self, form: Form) -> Executable:
        M = inverse_of(self.M) if form.preconditioner == "kernels" else None
        if isinstance(self.A, TunedMatrix):
            self._executable = self._on_kernels(self.A, form, M)
        else:
            context = Context.of(None, cache=True)
            self._executable = (
                Executable(lowered(form, M), context) if M else _untuned(form, context)
            )
        return self._executable

    def _on_kernels(self, A: TunedMatrix, form: Form, M: Inverse | None) -> Executable:
        blocking = SINGLE
        if self.steps > 1 and form.preconditioner in ELEMENTWISE:
            blocking = passes.untimed(A, np.dtype(form.dtype), self.steps)

        dtype, columns = np.dtype(form.dtype), form.rows // A.problem.rows
        layout = A.state(ManyVectors).layout(A, dtype, columns) if columns > 1 else None

        def linked() -> Executable:
            kernels = (
                Matrix(layout, dtype)
                if layout
                else in_listing(A.product, A.problem.matrix, columns)
            )
            matrices = {"A": kernels.pipeline}
            matrices |= {"single": self.single.kernels(columns).pipeline} if self.single else {}
            order = passes.for_linking(A, blocking, "A")
            return Executable(lowered(form, M), A.context, order, matrices)

        # A kept program would go on with the layout's old values after an update.
        return linked() if layout else A.compiled((form, blocking), linked, M or self.single)


def trim_workspaces(executable: Executable, tuned: TunedMatrix | None) -> None:
    """Free a program's vectors if they are too large to keep, and those of the matrix's others."""
    if (size := executable.workspace_bytes) > SMALL_WORKSPACE:
        if size > (0 if tuned is None else max(KEPT_BYTES, 2 * tuned.problem.nbytes)):
            executable.release()
        if tuned is not None:
            tuned.keep_only_workspace_of(executable)


def lowered(form: Form, M: Inverse | None) -> Lowered:
    """The traced program, which is kept for as long as M lives."""
    if M is None:
        is_short = form.rows < getattr(form.listing, "restart", 0)  # which shortens the cycles
        general = form if is_short else form._replace(rows=ANY_LENGTH)
        return _remembered(general).of_length(form.rows)
    known = _with_inverse.setdefault(M, {})
    return known.get(form) or known.setdefault(form, Lowered(_program(form, M)))


def _reviewed(review: Review, x: Array, due: Array, *seen: float) -> None:
    iterations, distance, is_definite = seen
    if (following := review(int(iterations), float(distance), bool(is_definite), x)) is None:
        raise _Stopped(iterations)
    due[0] = following


@functools.lru_cache(REMEMBERED_PROGRAMS)
def _untuned(form: Form, context: Context) -> Executable:
    return Executable(lowered(form, None), context)


@functools.lru_cache(REMEMBERED_PROGRAMS)
def _remembered(form: Form) -> Lowered:
    listing = form.listing.__module__, getattr(form.listing, "__name__", form.listing)
    return recalled((listing, *form[1:]), _program(form, None))


def _program(form: Form, M: Inverse | None) -> Program:
    def listing(v: Namespace) -> None:
        preconditioner: LinearMap = PythonMap("M") if M is None else Rounded(M)
        if form.preconditioner in ELEMENTWISE:
            preconditioner = Diagonal(v.diagonal if form.preconditioner == "diagonal" else None)
        matrix: LinearMap = PythonMap("A") if form.A_is_python else NamedMatrix("A")
        matrix = Shifted(matrix, v.shift) if form.is_shifted else matrix
        restarts.solve(v, form.listing, matrix, preconditioner, form.from_M)

    return Program(
        listing,
        b=vector(form.dtype, form.rows),
        x0=vector(form.dtype, form.rows),
        x=vector(form.dtype, form.rows, "inout"),
        diagonal=vector(form.dtype, form.rows),
        outcome=array("d", mode="out"),  # info, the iterations, and the relative residual
        due=array("d", mode="inout"),
        **dict.fromkeys(("rtol", "atol", "maxiter", "guessed", "reports", "shift"), scalar()),
    )
