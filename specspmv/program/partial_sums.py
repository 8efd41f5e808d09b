"""The table of partial sums, a row for each tile, and the kernel that adds it up.

Tiles are added in order, so a result does not depend on which thread computed which. The operands
of every kernel that uses it are the table, a GEOMETRY record followed by the tiles' bounds, and
then the steps' variables.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.values import Index, Number, Value
from specspmv.program.steps import TRUTH, Project, Reduce, Variable, VectorStep
from specspmv.runtime.arrays import record
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import KernelFunction

GEOMETRY = record("pitch tiles")
CELL = np.dtype(np.complex128)  # of the table, and of a scalar variable


class ReductionKernel(KernelFunction):
    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self.geometry = self.operand(1, GEOMETRY)

    def place(self, variable: Variable) -> Pointer:
        return self.operand(2 + variable.number, "d" if variable.dtype == TRUTH else variable.dtype)

    def cell(self, tile: Value, column: Index, dtype: str) -> Pointer:
        return (self.operand(0, CELL) + (tile * self.geometry["pitch"] + column)).cast(dtype)

    def integer(self, variable: Variable) -> Value:
        return self.place(variable)[0].to(np.int64)


def columns(steps: Sequence[VectorStep]) -> tuple[list[Reduce], list[Project]]:
    """The steps that fill the table's columns: the reductions, and then the projections."""
    return [s for s in steps if isinstance(s, Reduce)], [s for s in steps if isinstance(s, Project)]


@frozen
class Totals:
    """The kernel that adds up the table, into each reduction's and projection's target."""

    reductions: tuple[tuple[str, Variable], ...]
    projections: tuple[Variable, ...]
    size: Variable | None
    name: str = "totals"

    def emit(self, module: Module, target: Target) -> None:
        function = ReductionKernel(module, self.name)
        for column, (name, result) in enumerate(self.reductions):
            total = _norm(function, column) if name == "norm" else _sum(function, column, result)
            function.place(result)[0] = total
        if self.size is not None:
            with function.b.loop(0, function.integer(self.size)) as i:
                first = i * len(self.projections) + len(self.reductions)
                for j, result in enumerate(self.projections):
                    function.place(result)[i] = _sum(function, first + j, result)
        function.b.ret()


def _sum(function: ReductionKernel, column: Index, result: Variable) -> Number:
    total = Sum(function.b, Algebra(np.dtype(result.dtype)))
    with function.b.loop(0, function.geometry["tiles"]) as tile:
        total.add(function.cell(tile, column, result.dtype)[0])
    return total.value


def _norm(function: ReductionKernel, column: int) -> Value:
    """The 2-norm of the tiles' own norms, scaled so that it cannot overflow."""
    b, tiles = function.b, function.geometry["tiles"]
    largest, squares = b.variable(b.constant(0, "d")), b.variable(b.constant(0, "d"))
    with b.loop(0, tiles) as tile:
        largest.set(largest.maximum(function.cell(tile, column, "d")[0]))
    with b.loop(0, tiles) as tile:
        share = function.cell(tile, column, "d")[0] / largest
        squares += share * share
    return ((largest > 0) & (largest < math.inf)).select(largest * squares.sqrt(), largest.get())
