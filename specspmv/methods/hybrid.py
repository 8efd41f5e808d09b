"""hybrid: each region of the matrix gets its cheapest loop.

    rows of `split` entries or more       cut into panels that threads share, then summed
    groups of consecutive rows            stencils, diagonal runs, broadcasts or windows of x,
                                          if one of them beats the loops below
    rows with the same columns            stacked, to share their loads of x
    rows of `long` entries or more        along the row: by runs if dense, else by indices
    the rest                              SELL-C-σ

It wins on most matrices.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.load_patterns import (
    BROADCAST,
    RUN,
    LoadPattern,
    Survey,
    group_entries,
    sample,
    sampled_survey,
    survey,
)
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.rows import histogram
from specspmv.analysis.values import kind
from specspmv.formats import costs, shared_columns
from specspmv.formats.consecutive import pattern_part, rows_outside, run_parts, stencil_steps
from specspmv.formats.costs import WORTHWHILE
from specspmv.formats.general import LONG_ROW, general_parts
from specspmv.formats.layout import Layout, Part, Tiles
from specspmv.formats.long_rows import PANEL_COLUMNS, along_parts, as_runs, split_rows
from specspmv.formats.sell import indexed_parts, listed, unrolled_steps
from specspmv.ir.simd import WARP
from specspmv.methods.method import GATHER, INDICES, STREAMING, VALUES, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array

STENCIL_STEPS = 128  # a bound on straight-line code, as `unrolled` is for sorted rows
UNROLLING_GAIN = 0.002  # for each step: what the rows that it serves save on entering their loop
NEVER = 0  # as a row length


class Assignment(NamedTuple):
    """For each group: the index of its load pattern (-1 for none), its survey, and its cost."""

    choice: Array
    found: Survey
    cycles: Array


def _assign(
    problem: Problem, groups: Array, cycles: Array, loads: list[LoadPattern], weight: int
) -> Assignment:
    """Give each group its cheapest load pattern, if any beats its present `cycles`."""
    choice, cycles = np.full(len(groups), -1, np.int8), cycles.copy()
    best = Survey(np.zeros(len(groups), np.int64), np.zeros(len(groups), np.int64))
    fewest = -(-group_entries(problem)[groups] // problem.lanes)
    for index, load in enumerate(loads):
        step = costs.pattern_step(load, problem.lanes, weight)
        overhead = costs.pattern_slice(load, problem.lanes)
        limits = np.floor((cycles - overhead - 1e-6) / step)
        hopeful = np.flatnonzero(limits >= fewest)
        found = survey(problem, load, groups[hopeful], limits[hopeful])
        fits = found.steps >= 0
        won = hopeful[fits]
        choice[won], cycles[won] = index, found.steps[fits] * step + overhead
        best.steps[won], best.digests[won] = found.steps[fits], found.digests[fits]
    return Assignment(choice, best, cycles)


def _row_cycles(problem: Problem, rows: Array | slice, weight: int, stacked: bool) -> Array:
    """What rows cost if no load pattern takes them."""
    heights, lengths = shared_columns.heights(problem) if stacked else None, problem.lengths[rows]
    cycles = costs.listed(lengths, problem.lanes, weight, 1 if heights is None else heights[rows])
    if (long := lengths >= LONG_ROW).any():
        starts = problem.matrix.indptr[:-1][rows][long]
        cycles[long] = np.minimum(cycles[long], as_runs(problem, starts, lengths[long], weight))
    return cycles


class PatternEstimate(NamedTuple):
    """The load patterns that are worth a loop, and their effect, as estimated from a sample."""

    loads: list[LoadPattern]
    saving: float = 1  # the cost with them over that without
    share: float = 0  # of the groups, which they take
    stencil_steps: int = 0
    slots: float = 1  # stored values for each entry, padding included

    def differs_from(self, other: PatternEstimate) -> bool:
        return self.loads != other.loads or abs(self.share - other.share) > WORTHWHILE


@fact
def _sampled_cycles(problem: Problem, weight: int, stacked: bool) -> Array:
    """What each sampled group costs if no load pattern takes it."""
    rows = sample(problem)[:, None] * problem.lanes + np.arange(problem.lanes)
    return _row_cycles(problem, rows, weight, stacked).sum(axis=1)


def _pattern_cycles(problem: Problem, load: LoadPattern, weight: int, masked: Any = True) -> Array:
    """What each sampled group costs with a load pattern; infinity where that cannot serve it."""
    steps, lanes = sampled_survey(problem, load).steps, problem.lanes
    cycles = steps * costs.pattern_step(load, lanes, weight, masked)
    return np.where(steps < 0, np.inf, cycles + costs.pattern_slice(load, lanes))


@fact
def _pattern_estimate(problem: Problem, kinds: str, weight: int, stacked: bool) -> PatternEstimate:
    """The choice of `_assign` on the sample. Option 0 is no load pattern."""
    loads = [] if kinds == "none" else [RUN, BROADCAST]
    if kinds == "all":
        loads += [LoadPattern(0, span) for span in problem.target.simd.permutes]
    before = _sampled_cycles(problem, weight, stacked)
    options = np.array([before, *(_pattern_cycles(problem, load, weight) for load in loads)])
    taken = np.bincount(options.argmin(axis=0), before, len(options))[1:]
    kept = np.flatnonzero(taken > WORTHWHILE * options.min(axis=0).sum())
    if not (loads := [loads[index] for index in kept]):
        return PatternEstimate([])
    choice = options[[0, *(kept + 1)]].argmin(axis=0)
    # Whatever weight has made the choice, the likeliest one says what it costs.
    likely, entries = costs.weight(problem), group_entries(problem)[sample(problem)]
    indexed = _sampled_cycles(problem, likely, stacked)
    total, padding, code = indexed[choice == 0].sum(), 0, 0
    for option, load in enumerate(loads, 1):
        (steps, digests), mine = sampled_survey(problem, load), choice == option
        empty = steps * problem.lanes - entries
        total += _pattern_cycles(problem, load, likely, empty > 0)[mine].sum()
        padding += empty[mine].sum()
        if load == RUN:
            code = stencil_steps(problem, Survey(steps[mine], digests[mine]), STENCIL_STEPS)
    share, slots = np.count_nonzero(choice) / len(choice), 1 + padding / max(entries.sum(), 1)
    return PatternEstimate(loads, total / indexed.sum(), share, code, slots)


def _first_weight(problem: Problem) -> int:
    """The `weight` to try first: the likely one, or a heavier one if padding takes too much."""
    weights = sorted(weight for weight in costs.WEIGHTS if weight >= costs.weight(problem))
    return next((w for w in weights if _has_room(problem, w)), weights[-1])


def _has_room(problem: Problem, weight: int) -> bool:
    room = costs.MAX_GROWTH * problem.nbytes / max(problem.nnz, 1) / (kind(problem).itemsize + 1)
    return _pattern_estimate(problem, "all", weight, True).slots < room


@fact
def _indexed_cycles(problem: Problem, stacked: bool) -> float:
    """Rows that are neither stacked nor long cost the same for each entry, and need no pass."""
    stacks = stacked and shared_columns.heights(problem) is not None
    if stacks or histogram(problem).longest() >= LONG_ROW:
        return float(_row_cycles(problem, slice(None), costs.weight(problem), stacked).sum())
    return costs.all_listed(problem)


def _load_patterns(problem: Problem, plan: Plan) -> list[LoadPattern]:
    return _pattern_estimate(problem, plan["sweeps"], plan["weight"], plan["stacked"]).loads


class Hybrid(Method):
    name = "hybrid"
    parameters = {
        "sweeps": ("all", "unpermuted", "none"),
        "weight": costs.WEIGHTS,
        "stacked": (True, False),
        "unrolled": (48, 16, 0),
        "short": (False, True),
        "long": (LONG_ROW, 32, 512, NEVER),
        "split": (NEVER, 512, 4096),
        **INDICES,
        **VALUES,
        **GATHER,
        **STREAMING,
    }

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        longest, weight = histogram(problem).longest(), _first_weight(problem)
        unbalanced = problem.threads > 1 and longest > problem.nnz / (8 * problem.threads)
        unbalanced |= problem.lanes == WARP and longest >= 4096  # one warp would hold up the grid
        start: Settings = {"weight": weight, "short": True, "split": 4096 if unbalanced else NEVER}
        yield start
        sampled = _pattern_estimate(problem, "all", weight, True)
        if sampled.loads and sampled.saving > 0.7:
            yield start | {"sweeps": "none"}
        if unrolled_steps(problem, 48, 1 - sampled.share, short=True):
            yield start | {"unrolled": 0}  # a little slower, with fewer loops to load or compile

    def variations(self, problem: Problem, plan: Plan) -> Iterator[Settings]:
        def matters(low: float, high: float = np.inf) -> bool:
            return histogram(problem).entries(low, high) > 0.1 * problem.nnz

        # A lighter weight is more tolerant of padding, and so gives more rows to the loads.
        current = _pattern_estimate(problem, "all", plan["weight"], plan["stacked"])
        for weight in (0, 2, 4, 12):
            sampled = _pattern_estimate(problem, "all", weight, plan["stacked"])
            if sampled.differs_from(current) and _has_room(problem, weight):
                yield {"sweeps": "all", "weight": weight}
        steps = [unrolled_steps(problem, 48, 1 - current.share, short) for short in (False, True)]
        if steps[0] != steps[1]:
            yield {"short": False, "unrolled": 48}
        if shared_columns.heights(problem) is not None:
            yield {"stacked": False}
        if problem.cols > 2 * PANEL_COLUMNS:
            yield from ({"split": split} for split in (4096, 512) if matters(split))
        for long in (32, 512, NEVER):
            if matters(*sorted((long or np.inf, LONG_ROW))):
                yield {"long": long}
        if any(load.span > 1 for load in _load_patterns(problem, plan)):
            yield {"sweeps": "unpermuted"}

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        sampled = _pattern_estimate(problem, plan["sweeps"], plan["weight"], plan["stacked"])
        loads, saving, share, code, _ = sampled
        cycles = _indexed_cycles(problem, plan["stacked"])
        if plan["split"]:  # no load pattern takes the rows that are split
            split = histogram(problem).entries(plan["split"]) / max(problem.nnz, 1)
            saving += (1 - saving) * split
        longest = histogram(problem).longest(below=plan["long"] or np.inf)
        cycles = saving * cycles + (1 - share) * costs.padding(problem, longest)
        steps = unrolled_steps(problem, plan["unrolled"], 1 - share, plan["short"])
        cycles *= 1 - UNROLLING_GAIN * steps
        return Estimate.of(problem, cycles, 4 + len(loads), steps, code)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        narrow, weight = plan["indices"] == "narrow", plan["weight"]
        cycles = _row_cycles(problem, slice(None), weight, plan["stacked"])
        split = np.flatnonzero(problem.lengths >= (plan["split"] or problem.cols + 1))
        spread, cycles[split] = cycles[split].sum(), 0
        tiles, parts, free = self._pattern_parts(problem, plan, cycles, split, spread)
        del cycles  # before packing needs the room
        free[split] = False
        if plan["stacked"] and shared_columns.heights(problem) is not None:
            for height, tops in shared_columns.stacks(problem, free, tiles):
                slices = listed(problem.context, problem.matrix.indptr, tops, tiles, height)
                parts += indexed_parts(problem, slices, tiles, narrow)
        long = plan["long"] or problem.cols + 1
        unrolling = {name: plan[name] for name in ("unrolled", "short")}
        parts += general_parts(problem, free, tiles, narrow, long=long, weight=weight, **unrolling)
        if not len(split):
            return Layout(parts, tiles)
        pieces, combine = split_rows(problem, split, tiles)
        parts += along_parts(problem, pieces, tiles, narrow, weight)
        return Layout(parts, None, combine)

    def _pattern_parts(
        self, problem: Problem, plan: Plan, cycles: Array, split: Array, spread: float
    ) -> tuple[Tiles, list[Part], Array]:
        """The tiles, the parts for groups that a load pattern takes, and the rows that are left."""
        lanes, loads = problem.lanes, _load_patterns(problem, plan)
        count = problem.rows // lanes if loads else 0
        by_group = cycles[: count * lanes].reshape(count, lanes)
        groups = np.delete(np.arange(count), split[split < count * lanes] // lanes)
        before = by_group.sum(axis=1)[groups]
        choice, found, after = _assign(problem, groups, before, loads, plan["weight"])
        by_group[groups[choice >= 0]] = after[choice >= 0, None] / lanes
        tiles = Tiles.cut(cycles, plan.threads, align=lanes if loads else 1, extra=spread)
        parts: list[Part] = []
        for index, load in enumerate(loads):
            mine = choice == index
            if load == RUN:
                shapes = Survey(found.steps[mine], found.digests[mine])
                parts += run_parts(problem, groups[mine], shapes, tiles, STENCIL_STEPS)
            elif mine.any():
                parts.append(pattern_part(problem, load, groups[mine], found.steps[mine], tiles))
        return tiles, parts, rows_outside(problem, groups[choice >= 0])


METHOD = Hybrid()
