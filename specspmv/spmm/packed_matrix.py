"""A matrix in a listing whose vectors may be blocks, on kernels that need no search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.backends.product import Product
from specspmv.frozen import frozen
from specspmv.plan import Plan
from specspmv.program.language import Namespace
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.spmm.product import in_listing
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuned.orientation import with_data
from specspmv.tuning.general import SELL_FROM, packed_plan, plain_plan


@frozen(eq=False)
class PackedMatrix:
    """`factor` times a matrix. One vector goes to its `product`, and a block to the CSR itself.

    A product that is `rounded_to` another type has the factor in its values.
    """

    product: Product
    matrix: sp.csr_array
    factor: float = 1.0
    rounded_to: np.dtype | None = None
    _kernels: dict[int, cpu.Matrix] = field(default_factory=dict, init=False)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.matrix.dtype if self.rounded_to is None else self.rounded_to)

    def rounded(self, dtype: DTypeLike) -> PackedMatrix | None:
        """A copy in another type on the same indices, if the product's values allow one."""
        if (product := self.product.rounded(dtype, self.factor)) is None:
            return None
        return PackedMatrix(product, self.matrix, self.factor, np.dtype(dtype))

    def kernels(self, columns: int) -> cpu.Matrix:
        if columns not in self._kernels:
            self._kernels[columns] = (
                cpu.Matrix(self.product, self.dtype)
                if columns == 1
                else in_listing(self.product, self._csr, columns)
            )
        return self._kernels[columns]

    def apply(self, x: Symbol) -> Symbol:
        y = self.kernels(x.columns(self.matrix.shape[1])).apply(x)
        if self.factor == 1 or self.rounded_to is not None:
            return y
        return Namespace(x.trace).given(self.factor) * y

    def arrays(self) -> Iterator[Array]:
        yield from (self.matrix.data, self.matrix.indices, self.matrix.indptr)
        yield from self.product.arrays()

    @property
    def _csr(self) -> sp.csr_array:
        """With the values of the product."""
        if self.rounded_to is None:
            return self.matrix
        data = aligned_empty(self.matrix.nnz, self.rounded_to)
        return with_data(self.matrix, np.multiply(self.matrix.data, self.factor, out=data))


def prepared(context: Context, matrix: sp.csr_array, plan: Plan | None = None) -> PackedMatrix:
    """Kernels for a matrix, with no search. Given a plan, its rows may be unsorted."""
    problem = Problem(matrix, context, generic=True)
    plain = plain_plan(problem)
    if problem.nnz < SELL_FROM:
        plan = plain.replace(flat=False, prefetch=0)  # so that all small levels share their loops
    else:
        plan = plan.replace(threads=plain.threads) if plan else packed_plan(problem, plain.threads)
    return PackedMatrix(TunedMatrix.unchecked(problem, plan).product, matrix)
