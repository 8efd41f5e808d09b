"""Blocks of `height` consecutive rows across the lanes, with their diagonal blocks inverted.

    for block in blocks:
        sums = pivots * b[block] + the steps left of the diagonal block
        x[block] = inverse @ sums + carried @ x[the last `carry` rows]

The carried columns are multiplied by the inverse beforehand, and find `x` in a register. So the
chain from block to block is a permute and a multiply-add, and no load waits for a recent store.

An inverse is less accurate than substitution in a row whose elements are much smaller than its
neighbours'. Every block is tested for that as it is solved, and solved again if it fails.

It wins on banded matrices and grids, where each row reads the one before it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import ClassVar

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.values import Number, Value
from specspmv.methods.method import Parameters, Settings
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.arrays import Array
from specspmv.trisolve.block_packer import block_layout
from specspmv.trisolve.diagonal_blocks import GROWTH, OWN, PIVOT, block_values, table_cycles
from specspmv.trisolve.kernel import SolveContext
from specspmv.trisolve.methods.method import SHARED, SolveMethod
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.profile import profile
from specspmv.trisolve.row_blocks import RowBlock, RowBlockLoop
from specspmv.trisolve.schedule import RowSchedule
from specspmv.trisolve.triangle import Triangle, magnitude

# How far the terms that reach a row through the inverse may exceed that row's own `|T| |x|`.
# Their rounding errors must fit the promised bound, and a lower limit fails more blocks.
MOST_GROWTH = 64


@frozen
class InverseDiagonal:
    height: int
    carry: int

    def table(self, lower: bool, width: int) -> list[tuple[int, int]]:
        rows = self._rows(lower)
        cells = [(row, column) for column in (PIVOT, GROWTH) for row in rows]
        for column, at in self._terms(lower, width):
            # The inverse's diagonal of ones is left out, for the zero to the right of the first.
            own = rows[at : at + width]
            cells += [(0, OWN + 1) if row == column else (row, OWN + column) for row in own]
        return cells

    def emit(self, k: SolveContext, block: RowBlock) -> Value:
        height, width, rows = self.height, block.sums[0].lanes, self._rows(k.lower)
        previous = [piece.value for piece in block.previous]
        terms: list[list[tuple[Number, Number]]] = [[] for _ in block.sums]
        for index, (column, at) in enumerate(self._terms(k.lower, width)):
            piece, lane = divmod(rows.index(column % height), width)
            source = (block.sums if column >= 0 else previous)[piece].lane(lane).splat(width)
            value = k.value(block.dense + 2 * height + index * width, width)
            terms[at // width].append((value, source))
        carried = {rows.index(column % height) // width for column in range(-self.carry, 0)}
        largest = _largest([*block.sums, *(previous[piece] for piece in sorted(carried))])
        tests = []
        for piece, at in enumerate(range(0, height, width)):
            x = _summed(k, block.sums[piece], terms[piece])
            (block.x + at).store(x)
            block.previous[piece].set(x)
            growth = k.value(block.dense + height + at, width).parts[0]
            # Each of these is at most the row's |T| |x|. NaN in x comes last, and fails the test.
            own = reduce(_larger, map(magnitude, (block.scaled[piece], block.sums[piece], x)))
            tests.append(growth * largest <= own)
        return reduce(Value.__and__, tests).as_bits() == (1 << width) - 1

    def _rows(self, lower: bool) -> list[int]:
        """Each lane's position in the block."""
        return list(range(self.height))[:: 1 if lower else -1]

    def _terms(self, lower: bool, width: int) -> list[tuple[int, int]]:
        """Each column with the first lane of each vector that it reaches, the latest known last."""
        rows, columns = self._rows(lower), [*range(self.height), *range(-self.carry, 0)]
        firsts = range(0, self.height, width)
        return [(j, at) for j in columns for at in firsts if j < max(rows[at : at + width])]


def _summed(k: SolveContext, first: Number, terms: list[tuple[Number, Number]]) -> Number:
    """`first` plus the products of `terms`, in two chains that are joined before the last."""
    chains, (*earlier, last) = [first], terms
    for turn, term in enumerate(earlier):
        if turn == 1 and len(earlier) > 2:
            chains.append(k.algebra.multiply(*term))
        else:
            chains[turn % len(chains)] = k.algebra.multiply_add(*term, chains[turn % len(chains)])
    return k.algebra.multiply_add(*last, reduce(k.algebra.add, chains))


def _larger(first: Value, second: Value) -> Value:
    """The larger value, or the second if either is NaN, which takes one instruction."""
    return (first > second).select(first, second)


def _largest(vectors: list[Number]) -> Value:
    """The largest magnitude over MOST_GROWTH, in every lane."""
    most = reduce(_larger, map(magnitude, vectors))
    for bit in range(most.lanes.bit_length() - 1):
        most = _larger(most, most.shuffle([lane ^ 1 << bit for lane in range(most.lanes)]))
    return most * (1 / MOST_GROWTH)


class InvertedBlocks(SolveMethod):
    name = "blocks"
    parameters: ClassVar[Parameters] = {
        "height": (8, 4),
        "carry": (1, 0, 4, 8),
        "shared": (0, 1, 2, 3, 4),
        "runs": (False, True),
        **SHARED,
    }

    def candidates(self, triangle: Triangle) -> Iterator[tuple[Settings, float]]:
        found, rows, entries = profile(triangle), triangle.rows, triangle.entries
        is_grid = found.diagonal > max(0.5, found.shared)
        covered = found.diagonal**2 if is_grid else found.shared**2
        for height in (8, 4):
            shared = 0 if is_grid or found.shared < 0.4 else height // 4 + 1
            carry = 1 if entries < 4 * rows or is_grid else 4
            padding = 1 + (found.padding - 1) * height / 8
            cycles = (0.5 * covered + 0.95 * (1 - covered) * padding) * entries
            cycles += (4.5 + 40 * min(1, 2 * found.ragged) / (height + 8)) * rows
            cycles += found.graded * (entries + 5 * rows)  # for the blocks that are solved again
            cycles += table_cycles(triangle, height)
            yield {"height": height, "carry": carry, "shared": shared, "runs": is_grid}, cycles

    def variations(self, triangle: Triangle, plan: Plan) -> Iterator[Settings]:
        for change in self.others(plan, "shared", "carry", "runs", "height"):
            if change.get("carry", 0) <= plan["height"]:
                yield change

    def pack(self, triangle: Triangle, plan: Plan, schedule: RowSchedule) -> SolveLayout:
        diagonal = InverseDiagonal(plan["height"], min(plan["carry"], plan["height"]))
        return block_layout(triangle, plan, schedule, diagonal)

    def values(self, triangle: Triangle, layout: SolveLayout) -> tuple[Array, ...]:
        _, dense, _ = values = block_values(triangle, layout, inverts=True)
        assert isinstance(layout.loop, RowBlockLoop)
        diagonal, height = layout.loop.diagonal, layout.loop.diagonal.height
        size = len(diagonal.table(triangle.lower, min(height, triangle.lanes)))
        is_stable = dense.reshape(-1, size)[:, height : 2 * height].real <= MOST_GROWTH
        if not triangle.changing and np.count_nonzero(~is_stable) * height * 2 > is_stable.size:
            raise NotApplicable("the inverses of the diagonal blocks would be too inaccurate")
        return values


METHOD = InvertedBlocks()
