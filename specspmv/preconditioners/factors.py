"""An inverse that is two triangular solves, between two reorderings of the vector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.preconditioners.permutation import ScaledPermutation
from specspmv.program.symbols import Symbol, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.trisolve.tuned import TunedTriangle
from specspmv.tuned.orientation import ADJOINT


@frozen(eq=False)
class FactoredInverse:
    """`after U⁻¹ L⁻¹ before`, worked out in `dtype` at least. Both factors store a diagonal."""

    before: ScaledPermutation
    L: TunedTriangle
    U: TunedTriangle
    after: ScaledPermutation
    dtype: np.dtype[Any]

    @property
    def context(self) -> Context:
        return self.L.context

    @property
    def nnz(self) -> int:
        """The entries of both factors, with the diagonal counted once."""
        return self.L.triangle.entries + self.U.triangle.entries + self.L.triangle.rows

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.L.triangle.matrix.dtype)

    def apply(self, x: Symbol) -> Symbol:
        x = x.astype(promoted(x.dtype, self.dtype.char))
        return self.after.apply(self.U.apply(self.L.apply(self.before.apply(x))))

    def adjoint(self) -> FactoredInverse:
        L, U = _adjoint(self.U), _adjoint(self.L)
        return FactoredInverse(self.after.adjoint(), L, U, self.before.adjoint(), self.dtype)

    def arrays(self) -> Iterator[Array]:
        return (a for step in (self.before, self.L, self.U, self.after) for a in step.arrays())


def _adjoint(factor: TunedTriangle) -> TunedTriangle:
    given = factor.triangle
    matrix, lower, unit = ADJOINT.of(given.matrix), not given.lower, given.unit_diagonal
    return TunedTriangle.of(matrix, factor.context, factor.tuner, lower=lower, unit_diagonal=unit)
