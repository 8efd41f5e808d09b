"""symmetric: BCSR that stores half of a symmetric matrix, and uses each block twice.

    for each block row i, and each of its blocks B, in block column j:
        sum += B x[j]
        y[j] += Bᵀ x[i]           if j < i, in the same tile; then block (j, i) is not stored
    y[i] = sum

A block stands alone if its mirror image is in another tile, so no thread writes to the rows of
another, and tiles are as large as the bandwidth needs. It also does if the mirror image differs by
more than rounding, so any matrix is multiplied rightly. Rows that are not made of dense blocks go
to the general loops. It wins on meshes with several unknowns at each node that exceed the caches.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.symmetry import seems_symmetric
from specspmv.analysis.values import sampled_entries
from specspmv.formats import costs
from specspmv.formats.general import general_parts
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles
from specspmv.formats.mirrors import PairArrays, dense_rows, paired
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value
from specspmv.methods.method import STREAMING, Estimate, Method, Settings
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.target import LINE_BYTES
from specspmv.runtime.tasks import TILE_ROWS

SIDES = (3, 2, 4, 6)  # single entries gain too few bytes for the work of updating y
SAMPLED_ROWS = 256
MOSTLY_DENSE = 0.7
REACHES = 16  # in a tile's height, so that few blocks have their mirror image outside it
BLOCK_CYCLES, VALUE_CYCLES, ROW_CYCLES = 3.0, 0.6, 15.0


@frozen
class PairLoop(Loop[PairArrays[Pointer]]):
    """The loop over pairs of blocks, and single ones. A vector is one row of a block."""

    side: int

    def emit(self, k: KernelContext, arrays: PairArrays[Pointer]) -> None:
        side = self.side
        with k.units() as unit:
            top, starts = arrays.rows[unit], arrays.starts + 2 * unit
            sums = [k.sum(side) for _ in range(side)]
            own = [k.x[top + i].splat(side) for i in range(side)]
            for is_pair, first in ((True, 0), (False, 1)):
                with k.b.loop(starts[first], starts[first + 1]) as block:
                    column, position = arrays.columns[block], block * side**2
                    rows = [self._row(k, position, i) for i in range(side)]
                    x = (k.x + column).load(side)
                    for total, row in zip(sums, rows, strict=True):
                        total.add_product(self._trimmed(k, row), x)
                    if is_pair:
                        if (ulps := arrays.ulps) is not None:
                            k.streamed(ulps + position, side**2)
                            rows = [
                                _moved(row, ulps + position + i * side)
                                for i, row in enumerate(rows)
                            ]
                        mirrored = (self._trimmed(k, row) for row in rows)
                        k.add_to(k.y + column, *zip(mirrored, own, strict=True))
            for i, total in enumerate(sums):
                lanes: list[Number] = [total.value.lane(j) for j in range(side)]
                k.finish(top + i, reduce(k.algebra.add, lanes))

    def _row(self, k: KernelContext, position: Value, i: int) -> Number:
        """Row i of a block as a whole register, which runs on into the next row."""
        side = self.side
        is_in_new_line = i % -(-LINE_BYTES // (8 * side)) == 0
        lanes = 1 << (side - 1).bit_length()
        return k.stored(ValueIndex(position + i * side, lanes, streamed=is_in_new_line))

    def _trimmed(self, k: KernelContext, row: Number) -> Number:
        return k.algebra.widen(row).map(lambda part: part.shuffle(range(self.side)))


def _moved(row: Number, ulps: Pointer) -> Value:
    assert isinstance(row, Value)
    distances = ulps.load(row.lanes).to(np.int64 if row.is_double else np.int32)
    return (row.as_integer() + distances).bitcast(row.type)


class Sample(NamedTuple):
    """The share of block rows that are dense, and the mean distance from the diagonal."""

    dense: float
    reach: float


@fact
def _sample(problem: Problem, side: int) -> Sample:
    is_dense = dense_rows(problem, side, problem.rows // side // SAMPLED_ROWS | 1)
    rows, columns, _ = sampled_entries(problem)
    return Sample(
        is_dense.sum() / max(len(is_dense), 1), abs(rows - columns).sum() / max(len(rows), 1)
    )


def _height(problem: Problem, side: int) -> int:
    return max(TILE_ROWS, int(REACHES * _sample(problem, side).reach))


class Symmetric(Method):
    name = "symmetric"
    parameters = {"side": SIDES, **STREAMING}
    layout_follows_values = True
    runs_on_gpu = False

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        if not problem.changing and costs.weight(problem) > 1:
            sides = [side for side in SIDES if _sample(problem, side).dense > MOSTLY_DENSE]
            if sides and seems_symmetric(problem):
                yield {"side": max(sides)}

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        side, (dense, reach) = plan["side"], _sample(problem, plan["side"])
        height = min(_height(problem, side), problem.rows / plan.threads + 1)
        stored = (problem.nnz * (1 + min(1, reach / height)) + side * problem.rows) / 2
        value = BLOCK_CYCLES / side**2 + VALUE_CYCLES + costs.weight(problem) / 8
        cycles = stored * value + ROW_CYCLES * problem.rows / side
        return Estimate.of(problem, dense * cycles + (1 - dense) * costs.all_listed(problem), 2)

    def fits(self, plan: Plan, new: Problem) -> bool:
        return seems_symmetric(new)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        if problem.changing:
            raise NotApplicable("which blocks make a pair depends on values that are to change")
        side = plan["side"]
        count = plan.threads * max(1, problem.rows // (plan.threads * _height(problem, side)))
        tiles = Tiles.even(problem.lengths + 1, count, side)
        is_dense, rest = dense_rows(problem, side), np.ones(problem.rows, np.bool_)
        is_dense[problem.cols // side :] = False  # a block row loads the x of its own rows
        rest[: len(is_dense) * side] = ~is_dense.repeat(side)
        parts = general_parts(problem, rest, tiles, narrow=True) if rest.any() else []
        if is_dense.any():
            arrays, order = paired(problem, is_dense, side, tiles)
            units = np.searchsorted(arrays.rows, tiles.bounds)
            blocks = np.diff(arrays.starts[2 * units])
            cycles = blocks * (BLOCK_CYCLES + side**2) + ROW_CYCLES * np.diff(units)
            loop, streams = PairLoop(side), (Stream(order),)
            parts.append(Part("pairs of blocks", loop, arrays, streams, units, cycles))
        return Layout(parts, tiles)


METHOD = Symmetric()
