"""The tuned matrix as a scipy LinearOperator."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from specspmv.ir.semiring import OPERATIONS, PLUS_TIMES, Semiring
from specspmv.kernels.frame import Finish
from specspmv.operator import operands
from specspmv.operator.explain import describe, explain
from specspmv.operator.family import ADJOINT, AS_GIVEN, TRANSPOSE, Family, Orientation, with_data
from specspmv.operator.new_values import new_values
from specspmv.operator.side import Side
from specspmv.plan import Plan
from specspmv.runtime import jit
from specspmv.runtime.program import Array, Run
from specspmv.runtime.store import using
from specspmv.tuning import Tuning

Reducer = Callable[[Side, Orientation], tuple[Any, ...]]
_ONE, _ZERO = 1, 0
_empty = np.empty


def _declines(*arguments: object) -> bool:
    return False


class Operator(LinearOperator):
    """What `specspmv.tune` returns. It owns a copy of the matrix, and threads may share it."""

    def __init__(
        self,
        family: Family,
        reducer: Reducer,
        orientation: Orientation = AS_GIVEN,
        relatives: weakref.WeakValueDictionary[Orientation, Operator] | None = None,
    ) -> None:
        matrix = family.given.problem.matrix
        shape = matrix.shape[::-1] if orientation.transposed else matrix.shape
        super().__init__(matrix.dtype, shape)
        self._family, self._reducer, self._orientation = family, reducer, orientation
        self._relatives = weakref.WeakValueDictionary() if relatives is None else relatives
        self._relatives[orientation] = self
        self._rows = shape[0]
        self._forget_shortcuts()

    def apply(
        self, x: Any, out: Array | None = None, alpha: Any = _ONE, beta: Any = _ZERO
    ) -> Array:
        """`out = alpha * A @ x + beta * out`, returned. With `beta=0`, `out` is not read."""
        if alpha is _ONE and beta is _ZERO and self._store(x, out):
            return out  # type: ignore[return-value]
        return self._apply(x, out, alpha, beta)

    def __matmul__(self, x: Any) -> Any:
        y = _empty(self._rows, self.dtype)
        if self._store(x, y):
            return y
        return super().dot(x) if isinstance(x, LinearOperator) else self._multiply(x, None, "store")

    def __rmatmul__(self, x: Any) -> Any:
        if isinstance(x, LinearOperator) or sp.issparse(x):
            return self.T @ x if sp.issparse(x) else super().__rmatmul__(x)
        x = np.asanyarray(x)
        if x.ndim not in (1, 2) or x.shape[-1] != self._rows:
            raise ValueError(f"cannot multiply x of shape {x.shape} by a matrix of {self.shape}")
        return (self.T @ x.T).T

    def dot(self, x: Any) -> Any:
        return super().dot(x) if np.isscalar(x) else self @ x

    def matvec(self, x: Any) -> Array:
        y = _empty(self._rows, self.dtype)
        return y if self._store(x, y) else super().matvec(operands.vectors(x, self.shape))

    def accumulate(self, x: Any, y: Array) -> Array:
        """`y = (A ⊗ x) ⊕ y` in the operator's semiring, in place, for one vector or many."""
        if y is None:
            raise TypeError("y must be a numpy array, not None")
        return self._multiply(x, y, "accumulate")

    def closure(self, x: Any, maxiter: int | None = None) -> Array:
        """The fixed point of `x = (A ⊗ x) ⊕ x`, starting from `x`.

        Raises ValueError if `maxiter` multiplies do not find it. The default, one more than the
        rows, is enough whenever no cycle keeps improving the result.
        """
        if not OPERATIONS[self.semiring.add].idempotent:
            raise ValueError(f"closure needs an idempotent add, which {self.semiring} has not")
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"closure needs a square matrix, not one of shape {self.shape}")
        start = operands.vectors(x, self.shape)
        x = start.astype(np.result_type(self.dtype, start.dtype), order="C")
        y, limit = x.copy(), self._rows + 1 if maxiter is None else maxiter
        for _ in range(limit):
            if np.array_equal(self.accumulate(x, y), x, equal_nan=True):
                sources = (start, self._family.given.problem.matrix.data)
                runaway = (
                    -self.semiring.zero
                )  # reached by overflow, it only looks like a fixed point
                if np.isinf(runaway) and runaway in x and not any(runaway in s for s in sources):
                    break
                return x
            np.copyto(x, y)
        raise ValueError(
            f"no fixed point within {limit} multiplies: "
            "is there a cycle that keeps improving the result, such as a negative one?"
        )

    def update(self, B: Any) -> None:
        """Take new values: a matrix within the pattern, or an array like `tocsr().data`.

        The transposes follow. It must not run while another thread multiplies.
        """
        given, orientation = self._family.given, self._orientation
        matrix = orientation.of(given.problem.matrix)
        with using(given.planner.store):
            data = orientation.of(with_data(matrix, new_values(B, matrix, self.semiring))).data
        try:
            self._family.update(with_data(given.problem.matrix, data))
        finally:
            for relative in list(self._relatives.values()):
                relative._forget_shortcuts()

    @property
    def plan(self) -> Plan:
        return self._side.product.plan

    @property
    def tuning(self) -> Tuning:
        return self._side.tuning

    @property
    def semiring(self) -> Semiring:
        return self._family.given.problem.semiring

    @property
    def nnz(self) -> int:
        return self._family.given.problem.nnz

    @property
    def nbytes(self) -> int:
        """The arrays that the operator and its transposes hold."""
        return self._family.nbytes

    def tocsr(self) -> sp.csr_array:
        """A copy of the matrix in canonical form."""
        return self._orientation.of(self._family.given.problem.matrix).copy()

    def diagonal(self, k: int = 0) -> Array:
        transposed, conjugated = self._orientation
        found = self._family.given.problem.matrix.diagonal(-k if transposed else k)
        return found.conj() if conjugated else found

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def explain(self) -> str:
        """What was found, tried and chosen, and when tuning will have paid for itself."""
        return explain(self._side)

    def source(self, language: str = "llvm") -> str:
        """The generated code for `op @ x`, as "llvm" or "asm": one function for each loop."""
        if language not in ("llvm", "asm"):
            raise ValueError(f'language must be "llvm" or "asm", not {language!r}')
        product, comment = self._side.product, ";" if language == "llvm" else "#"
        return "\n".join(
            f"{comment} {part.label}\n"
            + jit.source(product.kernel(part, self.dtype), product.target, language)
            for group in product.phases
            for part in group
        )

    def __repr__(self) -> str:
        rows, cols = self.shape
        plan = "" if self._orientation != AS_GIVEN else f": {describe(self.plan)}"
        return f"<{rows}x{cols} specspmv.Operator of {self.dtype}, {self.nnz} nonzeros{plan}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reducer(self._family.given, self._orientation)

    @property
    def _side(self) -> Side:
        return self._family.side(self._orientation)

    def _forget_shortcuts(self) -> None:
        self._store: Run = _declines
        self._shortcuts: dict[Finish, Run] = {}

    def _apply(self, x: Any, out: Array | None, alpha: Any, beta: Any) -> Array:
        if type(alpha) is not float or type(beta) is not float:
            alpha, beta = operands.scalar(alpha, "alpha"), operands.scalar(beta, "beta")
        finish: Finish = "update" if beta else "scale" if alpha != 1 else "store"
        real = type(alpha) is float and type(beta) is float
        if real and self._shortcuts.get(finish, _declines)(x, out, alpha, beta):
            return out  # type: ignore[return-value]
        if finish != "store" and self.semiring != PLUS_TIMES:
            raise ValueError(f"alpha and beta need plus_times, not {self.semiring}")
        if finish == "update" and out is None:
            raise ValueError("beta scales `out`, which is missing")
        return self._multiply(x, out, finish, alpha, beta)

    def _multiply(self, x: Any, out: Array | None, finish: Finish, *scalars: complex) -> Array:
        """The path for any operands: it checks and converts them, and builds what they need."""
        x = operands.vectors(x, self.shape)
        dtype = np.result_type(self.dtype, x.dtype, *scalars)
        if dtype.kind == "c" and self.semiring != PLUS_TIMES:
            raise TypeError(f"x is complex, and {self.semiring} is for real numbers")
        shape, count = (self._rows, *x.shape[1:]), 1 if x.ndim == 1 else x.shape[1]
        if out is None:
            out = _empty(shape, dtype)
        operands.check_output(out, shape, dtype, "y" if finish == "accumulate" else "out")
        if count == 0:
            return out
        source, target = operands.flat(x, dtype), operands.flat(out, dtype)
        run = self._side.run(dtype, finish, count)
        if not run(source, target, *scalars) and not run(source.copy(), target, *scalars):
            raise RuntimeError("the operands changed during the call")  # all else was overlap
        if not np.may_share_memory(target, out):
            out[...] = target.reshape(shape)
        if count == 1 and dtype == self.dtype:
            self._shortcuts[finish] = run
            self._store = self._shortcuts.get("store", _declines)
        return out

    def _relative(self, change: Orientation) -> Operator:
        orientation = self._orientation.then(change)
        known = self._relatives.get(orientation)
        if known is not None:
            return known
        return Operator(self._family, self._reducer, orientation, self._relatives)

    def _transpose(self) -> Operator:
        return self._relative(TRANSPOSE)

    def _adjoint(self) -> Operator:
        return self._relative(ADJOINT if self.dtype.kind == "c" else TRANSPOSE)

    def _matvec(self, x: Any) -> Array:
        return self @ x

    def _rmatvec(self, x: Any) -> Array:
        return self._adjoint() @ x

    _matmat, _rmatmat = _matvec, _rmatvec
