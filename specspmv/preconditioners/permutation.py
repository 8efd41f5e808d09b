"""Reordering and scaling a vector in one pass, as a step of a program."""

from __future__ import annotations

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra
from specspmv.ir.module import Module
from specspmv.program.language import multiply
from specspmv.program.row_factors import RowFactors
from specspmv.program.symbols import Symbol
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import CHUNK_CYCLES, TILE_ROWS, KernelFunction, Phase, Pipeline, Task

ELEMENT_CYCLES = 2.0
# Positions among the kernel's operands. A task's own arrays follow those that every multiply has.
X, Y, SOURCES, SCALES = 0, 1, 5, 6


@frozen
class GatherKernel:
    """`y[i] = scales[i] * x[sources[i]]`, for arrays of these types. There may be no scales.

    A row of `x` or `y` has so many `columns`.
    """

    columns: int
    dtype: str
    index_dtype: str
    scale_dtype: str | None = None
    name: str = "gather"

    def emit(self, module: Module, target: Target) -> None:
        function, algebra = KernelFunction(module, self.name), Algebra(np.dtype(self.dtype))
        x, y = function.operand(X, self.dtype), function.operand(Y, self.dtype)
        sources = function.operand(SOURCES, self.index_dtype)
        scales = function.operand(SCALES, self.scale_dtype) if self.scale_dtype else None
        with function.b.loop(function.first, function.last) as i:
            found = (x + sources[i] * self.columns).load(self.columns)
            if scales is not None:
                found = algebra.multiply(algebra.widen(scales[i]), found)
            (y + i * self.columns).store(found)
        function.b.ret()


@frozen(eq=False)
class ScaledPermutation:
    """`scales * x[sources]`. None stands for the natural order, or for ones."""

    context: Context
    sources: Array | None = None
    scales: Array | None = None

    def apply(self, x: Symbol) -> Symbol:
        if self.sources is None:
            return x if self.scales is None else RowFactors(self.scales).like(x) * x
        rows, arrays = len(self.sources), self.arrays()
        columns, bounds = x.columns(rows), np.append(np.arange(0, rows, TILE_ROWS), rows)
        kernel = GatherKernel(columns, x.dtype, *(array.dtype.str for array in arrays))
        length, costs = rows * columns, np.diff(bounds) * (columns * ELEMENT_CYCLES)
        threads = max(1, min(self.context.threads, int(costs.sum() / CHUNK_CYCLES)))
        phase = Phase([Task(jit.load(kernel, self.context), arrays, bounds)], costs, threads)
        return multiply(Pipeline([phase], (length, length), x.dtype, rows=bounds * columns), x)

    def adjoint(self) -> ScaledPermutation:
        sources = None if self.sources is None else inverted(self.sources)
        scales = None if self.scales is None else self.scales.conj()
        if sources is not None and scales is not None:
            scales = scales[sources]
        return ScaledPermutation(self.context, sources, scales)

    def arrays(self) -> list[Array]:
        return [array for array in (self.sources, self.scales) if array is not None]
