"""`factorize`: complete factors, as an operator that applies the inverse."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.direct.determinant import slogdet
from specspmv.direct.explain import explain
from specspmv.direct.factors import Factors, OwnFactors
from specspmv.direct.solver import DirectSolver
from specspmv.direct.superlu import HandedOver
from specspmv.frozen import frozen
from specspmv.ir.semiring import PLUS_TIMES
from specspmv.operator import batches, operands
from specspmv.operator.saved import PICKLE_VERSION, restored, saved_matrix
from specspmv.plan import Plan
from specspmv.preconditioners import inputs
from specspmv.preconditioners.base import Preconditioner
from specspmv.preconditioners.inputs import CacheChoice
from specspmv.preconditioners.superlu import converted
from specspmv.program.row_factors import RowFactors
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.spmm.packed_matrix import PackedMatrix, prepared
from specspmv.tuned.new_values import new_values
from specspmv.tuned.orientation import ADJOINT, AS_GIVEN, TRANSPOSE, Orientation, with_data
from specspmv.tuning.tuner import Tuner

BLOCK_COLUMNS = 8  # that are solved in one sweep. Fewer are padded to a power of two.


def padded(b: Array, dtype: np.dtype[Any]) -> Array:
    """Columns as the factors take them: in C order, and a power of two of them."""
    if padding := (1 << (b.shape[1] - 1).bit_length()) - b.shape[1]:
        b = np.pad(b, ((0, 0), (0, padding)))
    return operands.contiguous(b, dtype, "C")


def factorize(A: Any, *, threads: int | None = None, cache: CacheChoice = True) -> Factorization:
    """Factor a square matrix, and return a LinearOperator that applies its inverse.

    A: in any form that `tune` takes, or a tuned operator. Cholesky, LDLᵀ or LU is chosen for it.
    threads: an upper bound; by default SPECSPMV_NUM_THREADS, OMP_NUM_THREADS or the usable cores.
    cache: True for the user's cache folder (or SPECSPMV_CACHE_DIR), False, or a folder.

    A singular matrix raises numpy.linalg.LinAlgError, and factors that cannot fit MemoryError.

    >>> F = specspmv.factorize(scipy.sparse.csr_array([[4.0, 2], [2, 5]]))
    >>> F.solve([6, 7])
    array([1., 1.])
    >>> F.kind
    'cholesky'
    """
    context = inputs.context_for(A, threads, cache)
    settings = SavedArguments(None if threads is None else context.threads, cache is True)
    solver = DirectSolver(context, inputs.entries(A, "factorize")).factored()
    return Factorization(solver, AS_GIVEN, settings)


class SavedArguments(NamedTuple):
    """What a pickle keeps of the arguments."""

    threads: int | None = None
    default_cache: bool = True


class LogDeterminant(NamedTuple):
    sign: Any
    logabsdet: Any


class Factorization(Preconditioner):
    """The inverse of a matrix, by its factors. It owns a copy of it, and threads may share it."""

    def __init__(
        self, solver: DirectSolver, orientation: Orientation, settings: SavedArguments
    ) -> None:
        self._solver, self._orientation, self._settings = solver, orientation, settings
        super(Preconditioner, self).__init__(solver.matrix.dtype, solver.matrix.shape)
        self._programs = {}

    def solve(self, b: Any, out: Array | None = None) -> Array:
        """The `x` for which `A x = b`, where `b` is one vector or has one in each column.

        The backward error is checked, and refined to at most 32 epsilons. `out` may be `b`.

        >>> specspmv.factorize([[0, 2], [4, 0]]).solve([[2, 4], [4, 8]])
        array([[1., 2.],
               [1., 2.]])
        """
        b = operands.right_hand_sides(b, self.shape)
        dtype = np.result_type(self.dtype, b.dtype)
        if out is not None:
            operands.output(out, b.shape, dtype, "out", "solution")
        columns = b if b.ndim == 2 else b[:, None]
        if columns.shape[1] == 1 and len(b) and out is None:
            return self._solve_block(columns, dtype).reshape(b.shape)
        x = np.empty(columns.shape, dtype)
        for first in range(0, columns.shape[1] if len(b) else 0, BLOCK_COLUMNS):
            block = np.s_[:, first : first + BLOCK_COLUMNS]
            x[block] = self._solve_block(columns[block], dtype)
        if out is None:
            return x.reshape(b.shape)
        out[...] = x.reshape(b.shape)
        return out

    def update(self, A: Any) -> None:
        """Factor a new matrix of the same shape. Within the old pattern, the analysis is kept.

        On an error, such as a singular matrix, the earlier matrix is kept.

        >>> F = specspmv.factorize([[2, 0], [1, 4]])
        >>> F.update([[1, 0], [1, 1]])
        >>> F.solve([2, 9])
        array([2., 7.])
        """
        solver, old = self._solver, self._solver.matrix
        if self._orientation == AS_GIVEN and sp.issparse(A) and A.shape == old.shape:
            given = A
        else:
            given = self._orientation.of(inputs.entries(A, "factorize", old.shape))
        if not np.can_cast(given.dtype, old.dtype, "same_kind"):
            raise TypeError(f"cannot update factors of {old.dtype} from a matrix of {given.dtype}")
        matrix = None
        with suppress(ValueError):  # it has other entries, or a fault that `entries` will name
            matrix = with_data(old, new_values(solver.context, given, old, PLUS_TIMES))
        if matrix is None:
            solver.update(inputs.entries(given, "factorize", dtype=old.dtype), is_alike=False)
        else:
            solver.update(inputs.finite(matrix, "factorize"), is_alike=True)

    @property
    def kind(self) -> str:
        """Which factors these are: "cholesky", "ldl" or "lu", or "superlu" if it had to hand over.

        >>> specspmv.factorize([[0, 1], [1, 0]]).kind
        'ldl'
        """
        return self._solver.factors.kind

    @property
    def nnz(self) -> int:
        """The entries of the factors with the diagonal: of one triangle, if they are symmetric.

        >>> specspmv.factorize([[2, 1], [1, 2]]).nnz
        3
        """
        return self._solver.factors.nnz

    def slogdet(self) -> LogDeterminant:
        """The sign of A's determinant and the logarithm of its size, as numpy gives them.

        If `explain` says that pivots were replaced, this first factors the matrix with others.

        >>> sign, logarithm = specspmv.factorize([[0, 2], [4, 0]]).slogdet()
        >>> round(float(sign * np.exp(logarithm)), 9)
        -8.0
        """
        sign, logarithm = slogdet(self._solver.unperturbed())
        return LogDeterminant(sign.conj() if self._orientation.conjugated else sign, logarithm)

    def explain(self) -> str:
        """A text on the ordering, the work, and where the time went.

        >>> print(specspmv.factorize([[2, 1], [1, 2]]).explain().splitlines()[0])
        2 × 2, 4 nonzeros, float64: Cholesky
        """
        return explain(self._solver, self.nbytes)

    def __repr__(self) -> str:
        rows = self.shape[0]
        return f"<specspmv {rows}x{rows} {self.kind} factors of {self.dtype}, {self.nnz} nonzeros>"

    def __reduce__(self) -> tuple[Any, ...]:
        matrix = self._solver.matrix
        saved = {
            "version": PICKLE_VERSION,
            "csr": (matrix.data, matrix.indices, matrix.indptr),
            "orientation": tuple(self._orientation),
            "mark": self._solver.mark,
        }
        return unpickle_factorization, (saved | self._settings._asdict(),)

    def __copy__(self) -> Factorization:
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Factorization:
        """Those that are copied together still follow each other's updates."""
        if id(solver := self._solver) not in memo:
            memo[id(solver)] = DirectSolver(solver.context, solver.matrix)
        return Factorization(memo[id(solver)], self._orientation, self._settings)

    @property
    def _inverse(self) -> Solves:  # type: ignore[override]
        """It is the same after an update, unless there is refinement, so programs are kept."""
        solver, known = self._solver, vars(self).get("_solves")
        wanted = solver.factors, solver.steps, solver.matrix if solver.steps else None
        if (
            known is None
            or wanted[:2] != (known.factors, known.steps)
            or wanted[2] is not known.matrix
        ):
            self._solves = known = Solves(*wanted, self._orientation)
        return known

    def _solve_block(self, b: Array, dtype: np.dtype[Any]) -> Array:
        (transposed, conjugated), count = self._orientation, b.shape[1]
        x = self._solver.solve(padded(b.conj() if conjugated else b, dtype), transposed)[:, :count]
        return x.conj() if conjugated else x

    def _arrays(self) -> Iterator[Array]:
        return self._solver.arrays()

    def _make_adjoint(self) -> Solves:
        return self._adjoint()._inverse

    # What scipy builds its other methods and its operator arithmetic on.

    def _transpose(self) -> Factorization:
        return Factorization(self._solver, self._orientation.then(TRANSPOSE), self._settings)

    def _adjoint(self) -> Factorization:
        turn = ADJOINT if self.dtype.kind == "c" else TRANSPOSE
        return Factorization(self._solver, self._orientation.then(turn), self._settings)

    def _matvec(self, x: Any) -> Array:
        return batches.in_turn(self, self.solve, x)

    def _rmatvec(self, x: Any) -> Array:
        return self._adjoint()._matvec(x)

    def _matmat(self, X: Any) -> Array:
        return batches.at_once(self.solve, X, -2)

    def _rmatmat(self, X: Any) -> Array:
        return self._adjoint()._matmat(X)


@frozen(eq=False)
class Solves:
    """The factors as steps of a solver's program, with so many `steps` of refinement."""

    factors: Factors
    steps: int
    matrix: sp.csr_array | None
    orientation: Orientation

    @property
    def context(self) -> Context:
        return self.factors.context

    def apply(self, x: Symbol) -> Symbol:
        b = x.conj() if self.orientation.conjugated else x
        y = self._solve(b)
        for _ in range(self.steps):
            y = y + self._solve(b - self._matrix.apply(y))
        return y.conj() if self.orientation.conjugated else y

    def arrays(self) -> Iterator[Array]:
        return self.factors.arrays()

    def _solve(self, b: Symbol) -> Symbol:
        factors, transposed = self.factors, self.orientation.transposed
        if isinstance(factors, OwnFactors):
            return factors.apply(b, transposed)
        before, after = (RowFactors(s).like(b) for s in factors.scales[:: -1 if transposed else 1])
        if transposed:
            return after * self._superlu.apply((before * b).conj()).conj()
        return after * self._superlu.apply(before * b)

    @cached_property
    def _matrix(self) -> PackedMatrix:
        oriented = Orientation(self.orientation.transposed, False).of(self.matrix)
        return prepared(self.context, oriented, Plan("csr"))

    @cached_property
    def _superlu(self) -> Any:
        assert isinstance(self.factors, HandedOver)
        inverse = converted(self.factors.lu, self.context, Tuner("predict"))
        return inverse.adjoint() if self.orientation.transposed else inverse


def unpickle_factorization(saved: dict[str, Any]) -> Factorization:
    """Factor a saved matrix again, for this processor."""

    def build(saved: dict[str, Any]) -> DirectSolver:
        matrix, context = saved_matrix(saved, (len(saved["csr"][2]) - 1,) * 2)
        return DirectSolver(context, matrix)

    solver, orientation = restored(saved, "factorization", build)
    return Factorization(
        solver, orientation, SavedArguments(saved["threads"], saved["default_cache"])
    )


# The names that pickles store, which stay when this file moves.
factorize.__module__ = unpickle_factorization.__module__ = "specspmv"
