"""The kernels for one call, which knows about how many multiplies it will take."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.analysis.values import sampled_entries
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.operator import repeated
from specspmv.operator.inside import tuned_of
from specspmv.operator.operator import Operator
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, parallel
from specspmv.runtime.target import cache_bytes
from specspmv.solvers.maps import adapted
from specspmv.solvers.spectral.filters import Filter
from specspmv.solvers.spectral.hermitian import with_values
from specspmv.solvers.spectral.lanczos import Apply
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.general import plain_plan
from specspmv.tuning.products import repays_tuning
from specspmv.tuning.tuner import Tuner

LEAST_FILTERED_ROWS = 1000  # with fewer, orthogonalising costs less than a filter's own overhead


def tuned_for(problem: Problem, calls: float) -> TunedMatrix:
    """Tuned as far as so many multiplies repay."""
    if repays_tuning(problem, calls):
        tuner = Tuner(calls=int(min(calls, 1e9)), progress=False)
        return TunedMatrix.chosen(problem, tuner, perf_counter())
    return TunedMatrix.unchecked(problem, plain_plan(problem))


def product_with(
    A: Any, dtype: np.dtype[Any], calls: int
) -> tuple[Context, Apply, Callable[[Filter], Apply] | None]:
    """The context of the vector work, the product with A, and that with a filter if it pays."""
    context = Context.of(None, cache=True)
    if not isinstance(A, Operator | sp.csr_array):
        function = adapted(A.matvec, np.dtype(A.dtype), dtype, rounds=False)
        return context, lambda x, y: np.copyto(y, function(x.copy())), None
    tuned = tuned_of(A) if isinstance(A, Operator) else tuned_for(Problem(A, context), calls)

    def filtered(filter: Filter) -> Apply:
        weights, bounds = filter.coefficients, filter.bounds
        return lambda x, y: repeated.chebyshev(tuned, weights, x, bounds, y)

    return tuned.context, tuned.run(dtype), filtered if A.shape[0] >= LEAST_FILTERED_ROWS else None


class Split(NamedTuple):
    """A matrix as the sum of a tuned one and, if that is not all, a real diagonal.

    The diagonal is in double precision, since vectors may be more precise than the matrix.
    """

    rest: TunedMatrix
    diagonal: Array | None = None


def split_for(problem: Problem, calls: float) -> Split:
    """As `tuned_for`. But where the multiplies are few, one value off the diagonal is not read.

    That is so for most lattice Hamiltonians and Laplacians. The pattern then serves as it is, with
    this value in every entry, and the diagonal makes up the difference.
    """
    A, (rows, columns, values) = problem.matrix, sampled_entries(problem)
    couplings = np.unique(values[rows != columns])
    is_brief = problem.nbytes > cache_bytes(2) and not repays_tuning(problem, calls)
    if is_brief and len(couplings) == 1 and A.dtype.kind == "f":
        diagonal, is_mixed = np.zeros(problem.rows), np.zeros(1, np.int64)
        work = chunks(problem.context, problem.rows, problem.nnz)
        _excess(problem.context, work, A.indptr, A.indices, A.data, couplings, diagonal, is_mixed)
        if not is_mixed[0]:
            uniform = with_values(problem, np.broadcast_to(couplings, problem.nnz))
            plan = Plan("unroll", plain_plan(problem).threads, values="fast")
            return Split(TunedMatrix.unchecked(uniform, plan), diagonal)
    return Split(tuned_for(problem, calls))


@parallel
def _excess(b: Builder, row: Value, *arrays: Pointer) -> None:
    indptr, indices, data, coupling, diagonal, is_mixed = arrays
    with b.loop(indptr[row], indptr[row + 1]) as entry, b.when(data[entry] != coupling[0]):
        diagonal[row] = data[entry].to("d") - coupling[0].to("d")
        with b.when(indices[entry] != row):
            is_mixed.release(1)
