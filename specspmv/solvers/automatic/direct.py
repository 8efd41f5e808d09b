"""The last stage: SuperLU's factors, in double precision, with iterative refinement."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm
from scipy.sparse.linalg import splu

from specspmv.operator.operator import Operator
from specspmv.runtime.arrays import Array
from specspmv.runtime.system import SYSTEM
from specspmv.solvers.automatic import policy
from specspmv.solvers.automatic.iteration import Answer, Column
from specspmv.solvers.maps import adapted
from specspmv.solvers.restarts import NOT_FINITE, STAGNATION

REFINEMENTS = 10


def price(matrix: sp.csr_array) -> float:
    """Estimated seconds to factor it, or infinity if the factors might not fit in memory.

    They are taken to fill the envelope of the reverse Cuthill-McKee order. SuperLU's own order
    usually fills less.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # which is slow to import

    rows = matrix.shape[0]
    pattern = sp.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)
    graph = pattern + pattern.T + sp.eye_array(rows, dtype=bool, format="csr")
    ranks = np.empty(rows, np.int64)
    ranks[reverse_cuthill_mckee(graph, symmetric_mode=True)] = np.arange(rows)
    firsts = np.minimum.reduceat(ranks[graph.indices], graph.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=rows)) - np.arange(rows, dtype=float)
    entries, entry_bytes = 2 * heights.sum(), np.promote_types(matrix.dtype, "d").itemsize + 4
    room = policy.DIRECT_MEMORY * SYSTEM.memory_bytes()
    if entries * entry_bytes > room or matrix.nnz >= 2**31:
        return math.inf
    work = policy.DIRECT_ENTRY_SECONDS * entries + policy.DIRECT_FLOP_SECONDS * (heights**2).sum()
    return float(policy.DIRECT_SECONDS + work)


class DirectSolve:
    """Raises ValueError if the matrix is singular."""

    def __init__(self, matrix: sp.csr_array) -> None:
        columns = np.bincount(matrix.indices, minlength=matrix.shape[1])
        for name, lengths in (("row", np.diff(matrix.indptr)), ("column", columns)):
            if not lengths.all():
                raise ValueError(f"the matrix is singular: {name} {lengths.argmin()} is empty")
        self._dtype = np.promote_types(matrix.dtype, np.float64)
        try:
            self._factors = splu(matrix.astype(self._dtype).tocsc())
        except RuntimeError as error:
            raise ValueError(f"the matrix is singular: SuperLU says {str(error)!r}") from None

    def __repr__(self) -> str:
        return f"<SuperLU factors of {self._dtype}, {self._factors.nnz} nonzeros>"

    def solve(self, b: Array) -> Array:
        """With the factors alone, for one vector or for all columns in one sweep."""
        with np.errstate(all="ignore"):
            solve = adapted(self._factors.solve, self._dtype, b.dtype, rounds=False)
            return np.asarray(solve(b), b.dtype)

    def run(self, A: Operator, column: Column, x0: Array | None, maxiter: int) -> Answer:
        """Each solve with the factors counts as an iteration. `x0` is used if it beats zero."""
        b, size = column.b, norm(column.b)
        goal, x, r, residual = max(column.atol, column.rtol * size), np.zeros_like(b), b, size
        if x0 is not None and (left := norm(rest := b - A @ x0, check_finite=False)) < size:
            x, r, residual = x0.copy(), rest, left
        if residual <= goal:
            return Answer(x, 0, 0, residual / size)
        for iterations in range(1, min(maxiter, REFINEMENTS) + 1):
            with np.errstate(all="ignore"):
                trial = x + self.solve(r)
                r = b - A @ trial
            if not math.isfinite(left := norm(r, check_finite=False)):
                return Answer(x, iterations, NOT_FINITE, residual / size)
            is_falling = left <= STAGNATION * residual
            if left < residual:
                x, residual = trial, left
            if column.callback:
                column.callback(x.copy())
            if residual <= goal or not is_falling:
                break
        return Answer(x, iterations, 0 if residual <= goal else iterations, residual / size)
