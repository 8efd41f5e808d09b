"""Supernodal panels: `height` consecutive rows as a dense panel over the columns that they share.

    for panel in panels:
        sums = pivots * b[panel]
        for column in panel's columns:
            sums += values[column] * x[column]       # a vector of values, and one index
        x[panel] = dense substitution on sums

A column that fewer than `shared` rows have is left to indexed steps. Nothing is inverted, so any
values serve. It wins on the factors of direct solvers, whose supernodes are such panels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from specspmv.frozen import frozen
from specspmv.ir.values import Number, Value
from specspmv.methods.method import Parameters, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.trisolve.block_packer import block_layout
from specspmv.trisolve.diagonal_blocks import OWN, PIVOT, block_values, table_cycles
from specspmv.trisolve.kernel import SolveContext
from specspmv.trisolve.methods.method import SHARED, SolveMethod
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.profile import profile
from specspmv.trisolve.row_blocks import RowBlock
from specspmv.trisolve.schedule import RowSchedule
from specspmv.trisolve.triangle import Triangle, magnitude


@frozen
class DenseDiagonal:
    height: int
    carry: int = 0

    def table(self, lower: bool, width: int) -> list[tuple[int, int]]:
        pivots = [(row, PIVOT) for row in range(self.height)][:: 1 if lower else -1]
        return pivots + [(i, OWN + j) for i in range(self.height) for j in range(i)]

    def emit(self, k: SolveContext, block: RowBlock) -> Value:
        width, values = block.sums[0].lanes, block.dense + self.height
        solved: list[Number] = []
        for i in range(self.height):
            lane = i if k.lower else self.height - 1 - i
            total = block.sums[lane // width].lane(lane % width)
            for j, x in enumerate(solved):
                total = k.algebra.multiply_add(k.value(values + i * (i - 1) // 2 + j), x, total)
            block.x[lane] = total
            solved.append(total)
        return magnitude(solved[-1]) >= 0  # NaN in any row has reached the last


class SupernodalPanels(SolveMethod):
    name = "panels"
    parameters: ClassVar[Parameters] = {
        "height": (8, 4, 16),
        "shared": (2, 1, 3, 4),
        "runs": (False, True),
        **SHARED,
    }

    def candidates(self, triangle: Triangle) -> Iterator[tuple[Settings, float]]:
        found = profile(triangle)
        for height in (8, 4):
            # Each row brings the panel those of its columns that the row before it lacks.
            filled = min(1 + (height - 1) * (1 - found.shared), 3 * found.padding)
            cycles = (0.2 + 0.8 / height) * filled * triangle.entries
            cycles += table_cycles(triangle, height)
            yield {"height": height}, cycles + (6 + height / 4 + 24 / height) * triangle.rows

    def variations(self, triangle: Triangle, plan: Plan) -> Iterator[Settings]:
        return self.others(plan, "shared", "height", "runs")

    def pack(self, triangle: Triangle, plan: Plan, schedule: RowSchedule) -> SolveLayout:
        return block_layout(triangle, plan, schedule, DenseDiagonal(plan["height"]))

    def values(self, triangle: Triangle, layout: SolveLayout) -> tuple[Array, ...]:
        return block_values(triangle, layout, inverts=False)


METHOD = SupernodalPanels()
