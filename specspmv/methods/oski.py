"""oski: BCSR with dense `height` × `width` blocks, in SELL-C-σ slices of a block row in each lane.

    for each slice of block rows, and each step:
        for i, j in the block:
            sum[i] += values[step, i, j] * x[columns[step] + j]

The places that a block fills in are masked. It wins with several unknowns at each node.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from specspmv.analysis.blocks import Blocks, blocks, fill, may_have_blocks
from specspmv.analysis.problem import Problem
from specspmv.analysis.rows import histogram
from specspmv.formats import costs
from specspmv.formats.general import general_parts
from specspmv.formats.layout import Layout, Tiles
from specspmv.formats.sell import index_type, listed, sliced_part, walk
from specspmv.formats.slice_loops import Indexed, IndexedArrays, SellLoop
from specspmv.methods.method import GATHER, INDICES, STREAMING, VALUES, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array

SIDES = (2, 1, 3, 4)
SHAPES = ((2, 2), (3, 3), (4, 4), (2, 1), (1, 2))


def _step_cycles(problem: Problem, height: int, width: int) -> float:
    """The cycles of one step. A block's columns share an index, which is a third of the work."""
    step = costs.indexed_step(problem.lanes, costs.weight(problem), height)
    return width * step - (width - 1) * costs.indexed_step(problem.lanes, weight=0) / 3


def _cycles(problem: Problem, height: int, width: int) -> float:
    share, lanes = fill(problem, height, width), problem.lanes
    masks = costs.STEPS[lanes].mask * height * width * (share < 1)
    steps = problem.nnz / (share * height * width * lanes)
    return steps * (_step_cycles(problem, height, width) + masks) + problem.rows * 1.2


def _places(found: Blocks, height: int, width: int, cols: int) -> Array:
    """Each block's entry at each place, or -1; and a last block with none, for padding.

    Blocks that overhang the last column are moved left, so that no load leaves `x`.
    """
    places = np.full((len(found.masks) + 1, height * width), -1, found.entries.dtype)
    stored = (found.masks[:, None] & 1 << np.arange(height * width, dtype=np.uint16)) > 0
    places[:-1][stored] = found.entries
    overhanging = np.flatnonzero(found.columns > cols - width)
    places[overhanging] = np.roll(places[overhanging], -cols % width, axis=1)
    found.columns[overhanging] = cols - width
    return places


class Bcsr(Method):
    name = "oski"
    parameters = {"height": SIDES, "width": SIDES, **INDICES, **VALUES, **GATHER, **STREAMING}

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        height, width = min(SHAPES, key=lambda shape: _cycles(problem, *shape))
        yield {"height": height, "width": width}

    def has_own_loop(self, problem: Problem) -> bool:
        return may_have_blocks(problem)

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        # An idle lane stands for `height` rows.
        padding = plan["height"] * costs.padding(problem, histogram(problem).longest())
        cycles = _cycles(problem, plan["height"], plan["width"]) + padding
        return Estimate.of(problem, cycles, loops=4)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        height, width = plan["height"], min(plan["width"], max(problem.cols, 1))
        lanes, narrow = problem.lanes, plan["indices"] == "narrow"
        tiles = Tiles.by_length(problem, plan.threads, align=height)
        whole = problem.rows // height
        parts = general_parts(problem, np.arange(problem.rows) >= whole * height, tiles, narrow)
        if whole:
            found = blocks(problem, height, width)
            places = _places(found, height, width, problem.cols)
            block_tiles = Tiles(tiles.bounds // height)
            slices = listed(problem.context, found.indptr, np.arange(whole), block_tiles)
            dtype = index_type(found.columns, problem.cols, narrow)
            columns, chosen = walk(problem.context, found.columns, slices, None, dtype)
            order = places[chosen].reshape(-1, lanes, height * width).transpose(0, 2, 1).ravel()
            slices = replace(slices, rows=slices.rows * height)
            loop = SellLoop(Indexed(False, width), "listed", False, height=height)
            arrays, cycles = IndexedArrays(columns), _step_cycles(problem, height, width)
            parts.append(sliced_part(problem, "blocks", loop, slices, tiles, arrays, order, cycles))
        return Layout(parts, tiles)


METHOD = Bcsr()
