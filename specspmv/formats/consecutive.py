"""Packing slices of consecutive rows, which load `x` by whole vectors: runs, windows, stencils."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from specspmv.analysis.distinct import distinct
from specspmv.analysis.load_patterns import (
    BROADCAST,
    RUN,
    LoadPattern,
    Survey,
    group_entries,
    sample,
    trace,
)
from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.arrays import Record
from specspmv.formats.bands import banded
from specspmv.formats.costs import WORTHWHILE
from specspmv.formats.layout import Part, Tiles, common_width, longest_first
from specspmv.formats.sell import Slices, sliced_part
from specspmv.formats.slice_loops import (
    Access,
    BaseArrays,
    Broadcast,
    Run,
    SellLoop,
    Stencil,
    StencilArrays,
    Window,
    WindowArrays,
)
from specspmv.runtime.arrays import Array

USUAL_STEPS = 14  # of a stencil whose code takes about as long to compile as any loop's
_NO_ENTRIES = np.empty((0, 0), np.int64)


def chains_for(steps: Array) -> int:
    """How many independent sums hide the latency of additions. Short slices overlap anyway."""
    return 4 if steps.mean() >= 24 else 2 if steps.mean() >= 10 else 1


def pattern_part(
    problem: Problem, load: LoadPattern, groups: Array, steps: Array, tiles: Tiles
) -> Part:
    """The part for groups with one load pattern. Each step reads its first column from an array.

    Sorting the groups makes loop counts predictable. But in row order, diagonals read `x` and
    write `y` as streams that the processor fetches ahead, which is worth more beyond the caches.
    """
    tile = tiles.of(groups * problem.lanes)
    if not (load == RUN and costs.beyond_caches(problem)):
        by_length = longest_first(tile, steps)
        groups, steps = groups[by_length], steps[by_length]
    bases, order, offsets = trace(problem, load, groups, steps)
    bases = common_width(bases, problem.cols)
    arrays: Record = BaseArrays(bases)
    access: Access[Any]
    if load == RUN:
        label, access = "diagonal runs", Run()
    elif load == BROADCAST:
        label, access = "broadcast columns", Broadcast()
    else:
        label, access, arrays = "windows", Window(load.span), WindowArrays(bases, offsets)
    loop = SellLoop[Any](access, "consecutive", False, chains=chains_for(steps))
    cycles = costs.pattern_step(load, problem.lanes)
    slices = _slices(problem, groups, steps, tile)
    return sliced_part(problem, label, loop, slices, tiles, arrays, order, cycles)


def run_parts(
    problem: Problem, groups: Array, found: Survey, tiles: Tiles, budget: int
) -> Iterator[Part]:
    """Parts for groups on diagonals. Common stencils are unrolled, up to `budget` steps."""
    left = np.ones(len(groups), np.bool_)
    is_full = group_entries(problem)[groups] == found.steps * problem.lanes
    if budget and (shapes := distinct(problem.context, found.digests + is_full, len(groups))):
        lengths = found.steps[shapes.firsts]
        work = np.bincount(shapes.codes, minlength=len(lengths)) * (lengths + 1) * problem.lanes
        common = np.flatnonzero(_earns_code(problem, work, lengths))
        for shape in common[np.argsort(-work[common], kind="stable")]:
            if lengths[shape] <= budget:
                budget -= lengths[shape]
                chosen = (shapes.codes == shape) & (found.steps == lengths[shape])
                if part := _stencil_part(problem, groups[chosen], found.steps[chosen], tiles):
                    left &= ~chosen
                    yield part
    if left.any():
        yield pattern_part(problem, RUN, groups[left], found.steps[left], tiles)


def stencil_steps(problem: Problem, found: Survey, budget: int) -> int:
    """About how much of its budget `run_parts` will use, from the sampled groups that it takes."""
    _, firsts, counts = np.unique(found.digests, return_index=True, return_counts=True)
    lengths, rows_each = found.steps[firsts], problem.rows / max(1, len(sample(problem)))
    is_common = _earns_code(problem, counts * (lengths + 1) * rows_each, lengths)
    return min(budget, int(lengths[is_common & (lengths <= budget)].sum()))


def _earns_code(problem: Problem, work: Array, steps: Array) -> Array:
    """Whether each stencil has enough of the work to be unrolled. A long one is slow to compile."""
    return work > WORTHWHILE * np.maximum(steps / USUAL_STEPS, 1) * (problem.nnz + problem.rows)


def _stencil_part(problem: Problem, groups: Array, steps: Array, tiles: Tiles) -> Part | None:
    """The unrolled part for groups with one stencil; None if only their digests agree."""
    bases, order, _ = trace(problem, RUN, groups, steps)
    tops = (groups * problem.lanes).astype(bases.dtype)
    offsets = bases.reshape(len(groups), steps[0]) - tops[:, None]
    if not (offsets == offsets[0]).all():
        return None
    form, starts = banded(offsets[0])
    loop = SellLoop(Stencil(form), "consecutive", False, int(steps[0]), chains=chains_for(steps))
    slices = _slices(problem, groups, steps, tiles.of(tops))
    cycles = costs.pattern_step(RUN, problem.lanes)
    return sliced_part(
        problem, "stencils", loop, slices, tiles, StencilArrays(starts), order, cycles
    )


def _slices(problem: Problem, groups: Array, steps: Array, tile: Array) -> Slices:
    return Slices("consecutive", tile, groups * problem.lanes, _NO_ENTRIES, _NO_ENTRIES, steps)


def rows_outside(problem: Problem, groups: Array, height: int | None = None) -> Array:
    """A mask of the rows in none of `groups`. A group has `height` rows, or one for each lane."""
    outside, height = np.ones(problem.rows, np.bool_), height or problem.lanes
    outside[: problem.rows - problem.rows % height].reshape(-1, height)[groups] = 0
    return outside
