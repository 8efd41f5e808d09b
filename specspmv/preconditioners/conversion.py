"""Moving other libraries' preconditioners onto our kernels, when asked or when that pays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, SuperLU

from specspmv.operator import batches
from specspmv.operator.inside import tuned_of
from specspmv.operator.operator import Operator
from specspmv.plan import NotApplicable
from specspmv.preconditioners import inputs
from specspmv.preconditioners.base import Preconditioner
from specspmv.preconditioners.pyamg_hierarchy import converted_hierarchy, hierarchy_in
from specspmv.preconditioners.superlu import ConvertedSuperLU
from specspmv.runtime.context import Context
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Prices, Size, note_code
from specspmv.tuning.tuner import Tuner

# A solve is expected to gain so many digits, in at most so many applications of its factors.
USUAL_DIGITS, MOST_APPLICATIONS = 8, 100
USUAL_CYCLES = 12  # and in so many of multigrid


def convert(
    M: Any, *, threads: int | None = None, cache: inputs.CacheChoice = True
) -> Preconditioner:
    """Move a preconditioner of another library onto generated code.

    M: the result of scipy's `spilu` or `splu`, whose `solve` it then equals within rounding; or a
        pyamg multilevel solver or its `aspreconditioner()`. NotApplicable is raised for one whose
        cycle, smoothers or coarse solver only pyamg can run.
    threads, cache: as for `specspmv.tune`.

    >>> A = scipy.sparse.csc_array([[1.0, 2], [3, 4]])
    >>> specspmv.preconditioners.convert(scipy.sparse.linalg.splu(A)) @ [3, 7]
    array([1., 1.])
    """
    context = Context.of(threads, cache)
    if isinstance(M, Preconditioner):
        return M
    if isinstance(M, SuperLU):
        return ConvertedSuperLU(M, context, Tuner())
    if found := hierarchy_in(M):
        return converted_hierarchy(found[0], context, found[1])
    raise TypeError(
        f"convert takes the result of spilu or splu, or a pyamg solver, not {type(M).__name__}"
    )


def hierarchy_for_solve(M: Any, A: Any, most_calls: int) -> Any:
    """M converted, if it applies a pyamg solver that we can run, and one solve repays that.

    Nothing is remembered, since pyamg's solvers can be changed in place.
    """
    ml, cycle = hierarchy_in(M) or (None, "")
    if ml is None:
        return M
    context = inputs.context_for(A, None, cache=True)
    if not _repays("pyamg", Prices.of(ml.levels[0].A, context), min(most_calls, USUAL_CYCLES)):
        return M
    try:
        converted = converted_hierarchy(ml, context, cycle)
    except NotApplicable:
        return M
    note_code(context, ml.levels[0].A.dtype.char, "from pyamg")
    return converted


def _repays(library: str, prices: Prices, applications: float) -> bool:
    saving = (1 - prices.share(f"from {library}")) * prices.operation(library)
    return repays(prices.setup(f"from {library}"), future=applications * saving)


class SuperLUSolve(LinearOperator):
    """Factors that are applied by their own `solve`."""

    def __init__(self, factors: SuperLU) -> None:
        solved = factors.solve(np.zeros(factors.shape[0], np.float32))  # which shows their type
        super().__init__(solved.dtype, factors.shape)
        self.factors = factors

    def _matvec(self, x: Any) -> Any:
        return batches.in_turn(self, self.factors.solve, x)

    def for_solve(self, A: Any, most_calls: int) -> LinearOperator:
        """Converted, if one solve with A is likely to repay that.

        A SuperLU cannot be weakly referenced. So a tuned operator keeps only the last that it was
        solved with, together with what became of it.
        """
        context, factors = inputs.context_for(A, None, cache=True), self.factors
        size = Size(self.shape[0], factors.nnz, self.dtype.itemsize, context.threads)
        prices = Prices.sized(size, context, self.dtype.char)
        if not _repays("superlu", prices, min(most_calls, MOST_APPLICATIONS)):
            return self
        last: list[Any] = tuned_of(A).remembered("SuperLU", list) if isinstance(A, Operator) else []
        known, chosen = last[:] or (None, self)
        if known is not factors:
            chosen = self
            if _repays("superlu", prices, self._expected_applications(A)):
                chosen = ConvertedSuperLU(factors, context, Tuner(effort="predict"))
                note_code(context, self.dtype.char, "from superlu")
            last[:] = factors, chosen
        return chosen

    def _expected_applications(self, A: Any) -> float:
        """From what one of them leaves of a residual: next to nothing, if they are complete."""
        b = np.random.default_rng(0).random(self.shape[0]).astype(self.dtype)
        left = math.sqrt(np.sum(abs(b - A @ self.factors.solve(b)) ** 2) / np.sum(abs(b) ** 2))
        if not math.isfinite(left) or left == 0:
            return 1
        return USUAL_DIGITS / max(-math.log10(left), USUAL_DIGITS / MOST_APPLICATIONS)
