"""The factors of scipy's `spilu` and `splu`, moved onto our triangular solves."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import SuperLU

from specspmv.matrix.canonical import canonical
from specspmv.preconditioners.base import Preconditioner
from specspmv.preconditioners.factors import FactoredInverse
from specspmv.preconditioners.permutation import ScaledPermutation
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.trisolve.tuned import TunedTriangle
from specspmv.tuning.tuner import Tuner


class ConvertedSuperLU(Preconditioner):
    """What `convert` returns for SuperLU's factors. It copies them in their own precision."""

    _inverse: FactoredInverse

    def __init__(self, factors: SuperLU, context: Context, tuner: Tuner) -> None:
        inverse = converted(factors, context, tuner)
        super().__init__(inverse, inverse.dtype, factors.shape[0])

    def update(self, A: Any) -> None:
        if not isinstance(A, SuperLU):
            raise TypeError(
                "converted factors do not know the options that made them: "
                "pass update the new result of spilu or splu"
            )
        if A.shape != self.shape:
            raise ValueError(f"cannot update factors of shape {self.shape} from some of {A.shape}")
        self._use(converted(A, self._inverse.context, self._inverse.L.tuner))
        self.dtype = self._inverse.dtype

    def __repr__(self) -> str:
        rows, nnz = self.shape[0], self._inverse.nnz
        return f"<{rows}x{rows} converted SuperLU factors of {self.dtype}, {nnz} nonzeros>"

    def _make_adjoint(self) -> FactoredInverse:
        return self._inverse.adjoint()


def converted(given: SuperLU, context: Context, tuner: Tuner) -> FactoredInverse:
    """Row i of the matrix is row `perm_r[i]` of `L U`, and column j is its column `perm_c[j]`."""
    L = TunedTriangle.of(canonical(given.L), context, tuner, lower=True, unit_diagonal=True)
    U = TunedTriangle.of(canonical(given.U), context, tuner, lower=False)
    before = ScaledPermutation(context, _unless_natural(inverted(given.perm_r)))
    after = ScaledPermutation(context, _unless_natural(given.perm_c.copy()))
    return FactoredInverse(before, L, U, after, U.triangle.matrix.dtype)


def _unless_natural(order: Array) -> Array | None:
    return None if np.array_equal(order, np.arange(len(order))) else order
