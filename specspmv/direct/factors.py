"""What all numerical factors have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.direct.graph import INDEX
from specspmv.direct.scaling import Pivoting, Scales
from specspmv.direct.symbolic import Symbolic
from specspmv.program.executable import Executable
from specspmv.program.language import Namespace, Program, multiply, vector
from specspmv.program.symbols import Symbol, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.system import SYSTEM
from specspmv.runtime.tasks import Pipeline

MEMORY = 0.8  # the share of the machine's that factors may take


class Factors(ABC):
    """Those of a scaled matrix. `compute` overwrites them, for any values in the same pattern."""

    scales: Scales
    perturbed = 0  # pivots

    def __init__(self, context: Context, pivoting: Pivoting, dtype: np.dtype[Any]) -> None:
        self.context, self.pivoting, self.dtype = context, pivoting, dtype

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def nnz(self) -> int: ...

    @abstractmethod
    def compute(self, matrix: sp.csr_array, scales: Scales) -> float:
        """Factor it, and return the size of the least pivot: NaN if these pivots will not do."""

    @abstractmethod
    def solve(self, b: Array, transposed: bool) -> Array:
        """For contiguous `b` of a type that holds the factors' own, with a column for each."""

    @abstractmethod
    def determinant(self) -> tuple[Array, list[Array]]:
        """Numbers and permutations, whose product and signs give that of the scaled matrix."""

    @abstractmethod
    def arrays(self) -> Iterator[Array]: ...

    @abstractmethod
    def describe(self) -> str: ...


class OwnFactors(Factors):
    """`L D Lᵀ`, `L D Lᴴ` or `L D U` in the order of a symbolic analysis, solved by a program.

    Side 0 is `L`, with the matrix's rows, and side 1 is `Uᵀ`, with its columns.
    """

    def __init__(
        self, context: Context, pivoting: Pivoting, dtype: np.dtype[Any], symbolic: Symbolic
    ) -> None:
        super().__init__(context, pivoting, dtype)
        self.symbolic, order = symbolic, symbolic.panels.order
        self.rows, self.sides = len(order), pivoting.sides
        self.orders = [order if pivoting.rows is None else pivoting.rows[order], order]
        self.ordered_scales = list(np.empty((self.sides, self.rows)))
        self._programs: dict[tuple[str, int, bool], Executable] = {}

    @property
    def kind(self) -> str:
        if self.sides == 2:
            return "lu"
        is_definite = (
            self.pivoting.symmetry == "hermitian" and (self.determinant()[0].real > 0).all()
        )
        return "cholesky" if is_definite else "ldl"

    @property
    def nnz(self) -> int:
        return self.sides * (self.symbolic.panels.entries - self.rows) + self.rows

    @abstractmethod
    def pipeline(self, dtype: str, columns: int, forward: int, backward: int) -> Pipeline:
        """The kernels that solve with one side and then with the other."""

    def keep_scales(self, scales: Scales) -> None:
        self.scales = scales
        for kept, given, order in zip(self.ordered_scales, scales, self.orders, strict=False):
            given.take(order, out=kept, mode="clip")

    def apply(self, b: Symbol, transposed: bool = False) -> Symbol:
        dtype, sides = promoted(b.dtype, self.dtype.char), (0, self.sides - 1)
        pipeline = self.pipeline(dtype, b.columns(self.rows), *sides[:: -1 if transposed else 1])
        if transposed and self.is_conjugated:
            return multiply(pipeline, b.conj()).conj()
        return multiply(pipeline, b)

    @property
    def is_conjugated(self) -> bool:
        return self.pivoting.symmetry == "hermitian" and self.dtype.kind == "c"

    def solve(self, b: Array, transposed: bool) -> Array:
        key, x = (b.dtype.char, b.size, transposed), np.empty(b.shape, b.dtype)
        if key not in self._programs:

            def listing(v: Namespace) -> None:
                v.x = self.apply(v.b, transposed)

            program = Program(listing, b=vector(*key[:2]), x=vector(*key[:2], "out"))
            self._programs[key] = Executable(program, self.context)
        self._programs[key].run_checked(b.ravel(), x.ravel())
        return x

    def arrays(self) -> Iterator[Array]:
        yield from (*self.symbolic.panels, *self.orders, *self.ordered_scales, *self.scales)
        yield from (
            array for program in self._programs.copy().values() for array in program.arrays()
        )

    def permutations(self) -> list[Array]:
        return [] if self.pivoting.rows is None else [self.pivoting.rows]


def require_memory(size: int) -> None:
    if size > (room := MEMORY * SYSTEM.memory_bytes()):
        raise MemoryError(
            f"the factors would take {size / 1e9:,.1f} GB, and this machine has room for "
            f"{room / 1e9:,.1f} GB: try an iterative method, as specspmv.Solver does"
        )


def require_indices(matrix: sp.csr_array) -> None:
    """The graph of `A + Aᵀ`, and the lists of its ordering, are counted in 32 bits."""
    if matrix.nnz + matrix.shape[0] > (most := np.iinfo(INDEX).max // 8):
        raise MemoryError(f"factorize takes at most {most:,} entries and rows together")
