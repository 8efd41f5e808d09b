"""genoski: pattern-based blocks, with one loop for each common occupancy mask and no fill.

    for each panel of rows:
        sums = 0
        for each block with the mask  x . x
                                      . x x :
            sums[top:] += (v[0], -) * x[left] + (-, v[1]) * x[left + 1] + (v[2], v[3]) * x[left + 2]
        ... the other masks, then the entries of rare blocks one by one
        y[panel] = sums

Blocks are `side` × `side`, and their rows lie across the lanes.
It wins when a few masks cover a small matrix.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from specspmv.analysis.blocks import blocks, may_have_blocks, sampled_masks
from specspmv.analysis.problem import Problem, fact
from specspmv.formats import costs
from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles, offsets
from specspmv.formats.sell import index_type
from specspmv.frozen import frozen
from specspmv.ir.algebra import choose
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import INDICES, STREAMING, VALUES, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array

PANEL = 256  # rows whose sums stay on the stack; a place among them takes one byte
MAX_MASKS = 24
BLOCK_CYCLES, ENTRY_CYCLES, SINGLE_CYCLES = 4.0, 0.6, 3.0


class PatternArrays(NamedTuple, Generic[T]):
    """The index arrays. Blocks `starts[g]` to `starts[g + 1]` have one mask and one panel."""

    rows: T  # one element: how many the matrix has
    starts: T
    positions: T  # of each panel's first value
    tops: T  # each block's first row within its panel
    lefts: T  # each block's first column


@frozen
class Patterns(Loop[PatternArrays[Pointer]]):
    """For each panel, a loop over the blocks of each of `masks`, and one over single entries."""

    side: int
    masks: tuple[int, ...]

    def emit(self, k: KernelContext, arrays: PatternArrays[Pointer]) -> None:
        b, sums = k.b, k.b.buffer(k.algebra.dtype, PANEL)
        starts, rows = arrays.starts, arrays.rows[0]
        with k.units() as panel:
            with b.loop(0, PANEL, k.lanes) as i:
                (sums + i).store(k.algebra.zero(b, k.lanes))
            position = b.variable(arrays.positions[panel])
            for index, mask in enumerate((*self.masks, 1)):
                group = panel * (len(self.masks) + 1) + index
                with b.loop(starts[group], starts[group + 1]) as item:
                    side = self.side if index < len(self.masks) else 1
                    _block(k, arrays, sums, item, position.get(), mask, side)
                    position += mask.bit_count()
            top = panel * PANEL
            k.finish_range(top, (rows - top).minimum(PANEL), sums)


def _block(
    k: KernelContext,
    arrays: PatternArrays[Pointer],
    sums: Pointer,
    item: Value,
    position: Value,
    mask: int,
    side: int,
) -> None:
    place, x = sums + arrays.tops[item], k.x + k.streamed(arrays.lefts + item, 1)[0]
    total = k.algebra.zero(k.b, side)
    for j in range(side):
        present = [mask >> i * side + j & 1 for i in range(side)]
        if count := sum(present):
            picks = [max(0, sum(present[: i + 1]) - 1) for i in range(side)]
            stored = k.values(ValueIndex(position, count))
            spread = stored.map(lambda v, picks=picks: v.splat(side).shuffle(picks))  # type: ignore[misc]
            occupied = None if count == side else k.b.integer(0).splat(side).like(present) != 0
            product = k.algebra.multiply_add(spread, x[j].splat(side), total)
            total, position = choose(occupied, product, total), position + count
    place.store(k.algebra.add(place.load(side), total))


def _common(masks: Array) -> tuple[Array, Array]:
    """The masks that hold the most entries, and their counts. A lone entry makes no block."""
    found, counts = np.unique(masks, return_counts=True)
    entries = counts * (np.bitwise_count(found) - 1.0)
    best = np.argsort(-entries, kind="stable")[:MAX_MASKS]
    best = best[entries[best] > 0.005 * entries.sum()]
    return found[best].astype(np.int64), counts[best]


@fact
def _cycles(problem: Problem, side: int) -> float:
    masks = sampled_masks(problem, side, side)
    (common, counts), entries = _common(masks), int(np.bitwise_count(masks).sum())
    blocked = np.bitwise_count(common) @ counts
    cycles = BLOCK_CYCLES * counts.sum() + ENTRY_CYCLES * blocked
    cycles += SINGLE_CYCLES * (entries - blocked)
    per_entry = cycles / max(1, entries) + costs.weight(problem) / 8
    return float(per_entry * problem.nnz + problem.rows)


class Genoski(Method):
    name = "genoski"
    parameters = {"side": (4, 2), **INDICES, **VALUES, **STREAMING}
    runs_on_gpu = False

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        yield {"side": min((4, 2), key=lambda side: _cycles(problem, side))}

    def has_own_loop(self, problem: Problem) -> bool:
        return may_have_blocks(problem)

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        return Estimate.of(problem, _cycles(problem, plan["side"]), loops=12)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        A, side, panels = problem.matrix, plan["side"], -(-problem.rows // PANEL)
        found = blocks(problem, side, side)
        common = _common(found.masks)[0]
        loop_of = np.full(1 << side * side, len(common), np.uint8)
        loop_of[common] = np.arange(len(common))
        block = np.repeat(np.arange(len(found.masks)), np.bitwise_count(found.masks))
        row = np.repeat(np.arange(problem.rows), problem.lengths)[found.entries]
        column, loop = A.indices[found.entries], loop_of[found.masks][block]
        group = row // PANEL * (len(common) + 1) + loop
        order = np.lexsort((block * side + column % side, group))  # column by column in a block
        row, column, block, single = row[order], column[order], block[order], loop[order]
        single = single == len(common)
        leads = single | (np.diff(block, prepend=-1) != 0)
        grid = np.where(single, 1, side)[leads]
        lefts = index_type(A.indices, problem.cols, plan["indices"] == "narrow")
        counts = np.bincount(group[order][leads], minlength=panels * (len(common) + 1))
        positions = A.indptr[np.minimum(np.arange(panels + 1) * PANEL, problem.rows)]
        arrays = PatternArrays(
            rows=np.array([problem.rows]),
            starts=offsets(counts),
            positions=positions,
            tops=(row[leads] // grid * grid % PANEL).astype(np.uint8),
            lefts=(column[leads] // grid * grid).astype(lefts),
        )
        cycles = np.diff(positions) * 2.0 + PANEL
        tiles = Tiles.cut(cycles, plan.threads, rows=4)
        shares = tiles.share_out(tiles.of(np.arange(panels)), cycles)
        patterns, stream = Patterns(side, tuple(common.tolist())), Stream(found.entries[order])
        part = Part("block patterns", patterns, arrays, (stream,), *shares)
        return Layout([part], Tiles(np.minimum(tiles.bounds * PANEL, problem.rows)))


METHOD = Genoski()
