"""A triangle packed by a plan: its layout and values, and the program that solves with them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from specspmv.formats.arrays import Record, flattened, mapped
from specspmv.frozen import frozen
from specspmv.plan import Plan
from specspmv.program.executable import Executable
from specspmv.program.language import Program, multiply, vector
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import TILE_ROWS, Phase, Pipeline, Task
from specspmv.trisolve.kernel import SolveKernel, SolveLoop
from specspmv.trisolve.triangle import Triangle


class SolveLayout(NamedTuple):
    """A triangle's pattern as a method packs it. It holds no values, and so serves any.

    Group g of the schedule is the work units from `bounds[g]` to `bounds[g + 1]`, and takes
    `cycles[phase, owner]`. Each of the `orders` says which of the triangle's values make up one of
    the loop's arrays of values; None is all of them as they are. If there is a `finish`, that loop
    runs last, with rows as its units. A row of the operands has `vectors` elements.
    """

    loop: SolveLoop
    arrays: Record
    orders: tuple[Array | None, ...]
    bounds: Array
    cycles: Array
    scratch: int = 0
    finish: SolveLoop | None = None
    vectors: int = 1


@frozen(eq=False)
class PackedTriangle:
    """A layout with its values. It never changes, so a solve in flight is never disturbed."""

    triangle: Triangle
    plan: Plan
    layout: SolveLayout
    values: tuple[Array, ...]

    def arrays(self) -> Iterator[Array]:
        """All the packed arrays, in the order of the kernel's operands."""
        return flattened((self.layout.arrays, self.values))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays())

    def kernels(self, dtype: str) -> list[SolveKernel]:
        """The descriptions of the code for vectors of this type, which key it in the cache."""
        triangle, layout, settings = self.triangle, self.layout, self.plan.parameters
        records = mapped(lambda array: array.dtype.str, (layout.arrays, self.values))
        access = settings.get("gather", False), settings.get("prefetch", 0)
        return [
            SolveKernel(loop, records, dtype, triangle.lower, triangle.divides, *access)
            for loop in (layout.loop, layout.finish)
            if loop
        ]

    def pipeline(self, dtype: str) -> Pipeline:
        """The kernels for vectors of this type, for a program to run."""
        layout, rows, arrays = self.layout, self.triangle.rows, list(self.arrays())
        solve, *finish = (jit.load(kernel, self.triangle.context) for kernel in self.kernels(dtype))
        phases, threads, tiles = [], layout.cycles.shape[1], None
        for phase, cycles in enumerate(layout.cycles):
            bounds = layout.bounds[phase * threads : (phase + 1) * threads + 1]
            # Equal costs make the pool give each owner's rows to the same thread in every phase.
            costs = np.full(threads, cycles.mean() + 1)
            shares = threads if np.count_nonzero(cycles) > 1 else 1
            phases.append(Phase([Task(solve, arrays, bounds)], costs, shares))
        if finish:
            count = threads * max(1, -(-rows // (threads * TILE_ROWS)))
            tiles = np.arange(count + 1) * rows // count
            phases.append(Phase([Task(finish[0], arrays, tiles)], np.diff(tiles) + 1.0, threads))
        length = rows * layout.vectors
        return Pipeline(phases, (length, length), dtype, scratch=layout.scratch, rows=tiles)

    def executable(self, dtype: str, in_place: bool = False) -> Executable:
        """`run(b, x)`, or `run(x)` in place, as a program of one step."""
        kernels = self.pipeline(dtype)
        b, x = vector(dtype, kernels.shape[0]), vector(dtype, kernels.shape[0], "inout")
        if in_place:
            program = Program(lambda v: multiply(kernels, v.x, v.x), x=x)
        else:
            program = Program(lambda v: multiply(kernels, v.b, v.x), b=b, x=x)
        return Executable(program, self.triangle.context)
