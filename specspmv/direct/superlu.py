"""The last resort: SuperLU, which may take a pivot from any row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from specspmv.direct.factors import Factors
from specspmv.direct.scaling import Scales
from specspmv.runtime.arrays import Array
from specspmv.runtime.interrupts import interruptible


class HandedOver(Factors):
    """In double precision, whatever the matrix's."""

    kind = "superlu"

    @property
    def nnz(self) -> int:
        return int(self.lu.nnz)

    def compute(self, matrix: sp.csr_array, scales: Scales) -> float:
        scaled = (sp.diags_array(scales.rows) @ matrix @ sp.diags_array(scales.columns)).tocsc()
        try:
            self.lu, self.scales = interruptible(lambda: splu(scaled), matrix.nnz), scales
        except RuntimeError:
            raise np.linalg.LinAlgError("the matrix is singular: a pivot is zero") from None
        self._pivots: Array = self.lu.U.diagonal()
        return float(abs(self._pivots).min())

    def solve(self, b: Array, transposed: bool) -> Array:
        before, after = (scale[:, None] for scale in self.scales[:: -1 if transposed else 1])
        with np.errstate(all="ignore"):
            scaled = before * b
            x = self.lu.solve(scaled.view(self._pivots.dtype), "T" if transposed else "N")
            return (after * np.ascontiguousarray(x).view(scaled.dtype)).astype(b.dtype)

    def determinant(self) -> tuple[Array, list[Array]]:
        return self._pivots, [self.lu.perm_r, self.lu.perm_c]

    def arrays(self) -> Iterator[Array]:
        """SuperLU's own are stood in for by one that takes no memory."""
        yield from self.scales
        yield np.broadcast_to(np.zeros(1, np.uint8), self.nnz * (self._pivots.itemsize + 4))

    def describe(self) -> str:
        return "SuperLU's, with partial pivoting"
