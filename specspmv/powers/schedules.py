"""Orders in which to do several steps on every tile, so that a tile is reused while in cache.

A job is one step on one tile. A picture has the tiles from left to right and the steps from
the bottom up, and shows the phase in which a job runs:

        0 0 1 1 1 1 0 0 0 0 0 1 1 1 1 0 0
        0 0 0 1 1 0 0 0 0 0 0 0 1 1 0 0 0
        0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0

These are *diamonds*: each thread moves a front of its own, and then the seams are done. They hardly
synchronise.

A front is at least a plane of a 3-D grid, and a few planes outgrow a core's cache. *Strips* are
diamonds in which a thread sweeps through all its planes for one narrow strip of them after
another. Each step's strip lies a little behind the last one's, as here across one plane:

        0 0 1 1 1 1 2 2 2 2 3 3 3 3 3 3
        0 0 0 1 1 1 1 2 2 2 2 3 3 3 3 3
        0 0 0 0 1 1 1 1 2 2 2 2 3 3 3 3
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from specspmv.formats.layout import offsets
from specspmv.frozen import frozen
from specspmv.powers.grid import TiledGrid
from specspmv.powers.levels import Levels
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Jobs, balanced


@frozen
class Schedule:
    """For each job, in the order of running: its step and tile, and where it runs.

    Phases run in turn. The chunks of a phase may run at once, each on one thread.
    """

    step: Array
    tile: Array
    phase: Array
    chunk: Array

    @classmethod
    def sorted(cls, order: Array, phase: Array, chunk: Array, turn: Array) -> Schedule:
        """Sort the jobs by phase, chunk and turn, each given by step and by place in `order`."""
        step, place = np.indices(phase.shape).reshape(2, -1)
        jobs = np.lexsort((step, turn.ravel(), chunk.ravel(), phase.ravel()))
        return cls(step[jobs], order[place[jobs]], phase.ravel()[jobs], chunk.ravel()[jobs])


def diamonds(levels: Levels, costs: Array, threads: int, depth: int) -> Schedule:
    """A diamond-tiled schedule.

    The tiles are cut into ranges, and a job that depends on k ranges runs in phase k - 1. What it
    needs depends on fewer ranges, or on the same ones and so is in the same chunk. One thread takes
    half a range at each end, which leaves a seam for every thread.
    """
    cuts, front = _seams(costs[levels.order], threads), _repeated(levels.ahead, depth)
    first = np.searchsorted(cuts, _repeated(levels.behind, depth), "right")
    last = np.searchsorted(cuts, front, "right")
    return Schedule.sorted(levels.order, last - first, first % threads, front)


def strips(grid: TiledGrid, costs: Array, threads: int, depth: int, count: int) -> Schedule:
    """Diamonds, each in `count` strips. A job joins the last strip and plane that it depends on."""
    tiles = np.arange(len(costs))
    ranges = np.searchsorted(_seams(costs, threads), tiles, "right")
    first, last = (grid.spread(extreme, ranges, depth) for extreme in (np.minimum, np.maximum))
    # The last strip grows on both sides, as a plane's end adjoins the next one's start. So that
    # is an extra one, which begins as thin as can be.
    across = grid.across + grid.skew if count > 1 else grid.across
    strip = grid.spread(np.maximum, (across * count).astype(np.int64), depth)
    turn = strip * grid.planes + grid.spread(np.maximum, grid.plane, depth)
    return Schedule.sorted(tiles, last - first, first % threads, turn)


def reordered(steps: list[Jobs], schedule: Schedule) -> list[Jobs]:
    """The steps' jobs in the schedule's phases. The tiles of those are the schedule's chunks."""
    new_chunk = np.r_[True, (np.diff(schedule.phase) != 0) | (np.diff(schedule.chunk) != 0)]
    continues = np.r_[False, (np.diff(schedule.step) == 0) & (np.diff(schedule.tile) == 1)]
    run = np.cumsum(new_chunk | ~continues)
    jobs, runs = _joined(steps, schedule, run)
    chunks = np.flatnonzero(new_chunk)
    starts = np.append(np.searchsorted(runs, run[chunks]), len(jobs))
    cycles = np.add.reduceat(steps[-1].costs[schedule.tile], chunks)
    phases = np.unique(schedule.phase[chunks], return_index=True)[1].tolist()
    return [
        Jobs(jobs, starts[first : last + 1], cycles[first:last], steps[-1].threads)
        for first, last in pairwise([*phases, len(cycles)])
    ]


def _joined(steps: list[Jobs], schedule: Schedule, run: Array) -> tuple[Array, Array]:
    """One job for each task in each run of consecutive tiles of a step, and the run of each job."""
    jobs = np.concatenate([step.jobs for step in steps])
    counts = np.array([np.diff(step.starts) for step in steps])
    firsts = offsets(counts.ravel())[:-1].reshape(counts.shape)[schedule.step, schedule.tile]
    counts = counts[schedule.step, schedule.tile]
    within = np.arange(len(jobs)) - np.repeat(offsets(counts)[:-1], counts)
    jobs, runs = jobs[np.repeat(firsts, counts) + within], np.repeat(run, counts)
    tasks = np.concatenate([step.tasks for step in steps])  # whose order a run must keep
    by_address = np.argsort(tasks)
    task = by_address[np.searchsorted(tasks, jobs["operands"], sorter=by_address)]
    order = np.lexsort((task, runs))
    jobs, runs, task = jobs[order], runs[order], task[order]
    is_head = (np.diff(runs, prepend=-1) != 0) | (np.diff(task, prepend=-1) != 0)
    joined = jobs[is_head]
    joined["last"] = jobs["last"][np.roll(is_head, -1)]
    return joined, runs[is_head]


def _seams(costs: Array, threads: int) -> Array:
    return balanced(costs, 2 * threads)[1::2] if threads > 1 else np.empty(0)


def _repeated(reach: Array, depth: int) -> Array:
    """For each step and place, the farthest place that it depends on in the first step."""
    rows = [np.arange(len(reach))]
    while len(rows) < depth:
        rows.append(reach[rows[-1]])
    return np.array(rows)
