"""From groups of steps to the tables that the worker pool runs.

The tables hold no address of data. A job names its operands by their slots in a frame, and each
workspace has a frame of its own. So any number of runs can share them, and so can new values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from specspmv.program.compiler import Lowered
from specspmv.program.fusion import Group, are_powers
from specspmv.program.partial_sums import CELL, Totals, columns
from specspmv.program.steps import Multiply, Unbound, numbered
from specspmv.program.tiling import Tiling, pass_cycles, tiling
from specspmv.program.vectors import VectorPass
from specspmv.runtime import jit, pool
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.target import LINE_BYTES
from specspmv.runtime.tasks import Jobs, Phase, Pipeline, Task, jobs_by_tile

# Gives other phases for those of a segment, in which no job runs before what it needs.
Reorder = Callable[[list[Jobs]], list[Jobs]]
# Each named matrix's kernels, for a type of vector.
Matrices = Mapping[str, Callable[[str], Pipeline]]


class Blocking(NamedTuple):
    """Cache blocking for matrix powers: a new order of jobs, and matrices tiled to suit it."""

    reorder: Reorder
    matrices: Matrices


class Scratch(NamedTuple):
    """Memory whose contents last for one group only. A group may use one of each `role`."""

    role: str


class Linker:
    """Turns a lowered program's groups into jobs for the pool.

    `slots` numbers the frame: it has variables, scratch, and the ids of `constants`.
    """

    def __init__(self, lowered: Lowered, context: Context, matrices: Matrices) -> None:
        self.context, self._capacities, self._matrices = context, lowered.capacities, matrices
        self.slots: dict[object, int] = {v: i for i, v in enumerate(lowered.variables)}
        given = lowered.constants.items()
        self.constants = {self.slots[v]: array for v, array in given if v in self.slots}
        self.scratch_bytes: dict[Scratch, int] = {}
        self.keeps: list[object] = []
        self.threads = 1  # the most that a phase has
        groups = [group for segment in lowered.segments for group in segment]
        self._passes: dict[int, list[float]] = {}
        self._tilings = {
            length: self._tiling(length, [group for group in groups if group.length == length])
            for length in {group.length for group in groups if group.steps}
        }

    def segment(self, groups: Sequence[Group], blocking: Blocking | None) -> tuple[int, int, int]:
        """Link a segment's groups, and return its `pool.SEGMENT` record."""
        if blocking and are_powers(groups):
            phases = blocking.reorder([self._power(group, blocking.matrices) for group in groups])
        else:
            phases = [p for group in groups for p in self._phases(group, self._tiles_for(group))]
        return pool.segment(phases, self.keeps)

    def _power(self, group: Group, matrices: Matrices) -> Jobs:
        """One step of matrix powers, on the multiply's own tiles: no sum depends on them."""
        assert group.multiply
        pipeline = self._pipeline(group.multiply, matrices)
        assert pipeline.rows is not None
        costs, threads = pipeline.phases[-1].costs + 1.0, pipeline.phases[-1].threads
        bound = group._replace(multiply=replace(group.multiply, pipeline=pipeline))
        (phase,) = self._phases(bound, Tiling(pipeline.rows, costs / costs.sum(), threads))
        return phase

    def _tiling(self, length: int, groups: list[Group]) -> Tiling:
        self._passes[length] = passes = [pass_cycles(g, self._capacities) for g in groups]
        pipelines = [self._pipeline(group.multiply) for group in groups if group.multiply]
        return tiling(length, passes, pipelines, self.context.threads)

    def _tiles_for(self, group: Group) -> Tiling | None:
        """The tiles shared by all passes of this length, or its multiply's, if it can then fuse."""
        shared = self._tilings.get(group.length)
        if shared and group.multiply and group.steps:
            pipeline = self._pipeline(group.multiply)
            if pipeline.rows is not None and not shared.is_that_of(pipeline):
                own = tiling(group.length, self._passes[group.length], [pipeline], shared.threads)
                return own if own.is_that_of(pipeline) and own.threads == shared.threads else shared
        return shared

    def _pipeline(self, step: Multiply, matrices: Matrices | None = None) -> Pipeline:
        found, matrices = step.pipeline, matrices or self._matrices
        return matrices[found.name](found.dtype) if isinstance(found, Unbound) else found

    def _phases(self, group: Group, tiles: Tiling | None) -> Iterator[Jobs]:
        last = None
        if multiply := group.multiply:
            phases = list(self._multiply(multiply, tiles))
            if group.steps and tiles and tiles.is_that_of(self._pipeline(multiply)):
                last = phases.pop()
            yield from (self._jobs(*phase) for phase in phases)
        if group.steps and tiles:
            yield from self._pass(group, tiles, last)

    def _multiply(
        self, step: Multiply, tiles: Tiling | None
    ) -> Iterator[tuple[Phase, list[list[object]]]]:
        """Each phase of the kernels, with the operands of each of its tasks."""
        pipeline, itemsize = self._pipeline(step), np.dtype(step.pipeline.dtype).itemsize
        x: object = step.source
        scratch = self._scratch("pieces", pipeline.scratch * itemsize)
        scalars = (*step.scalars, step.source, step.source)[:2]  # kernels read only those they have
        for index, phase in enumerate(pipeline.phases):
            if tiles and tiles.is_that_of(pipeline):
                phase = replace(phase, threads=min(phase.threads, tiles.threads))
            stages = pipeline.staged and index == 0
            own = self._scratch("staged", pipeline.shape[1] * itemsize) if stages else scratch
            yield phase, [[x, step.target, own, *scalars] for _ in phase.tasks]
            x = own if stages else x

    def _pass(
        self, group: Group, tiles: Tiling, multiply: tuple[Phase, list[list[object]]] | None
    ) -> Iterator[Jobs]:
        """The jobs for a group's steps, fused with any multiply, and then for their sums."""
        count, (reductions, projections) = len(tiles.weights), columns(group.steps)
        span = projections[0].span if projections else None
        capacity = min((step.target.length for step in projections), default=0)
        per_line = LINE_BYTES // CELL.itemsize  # whole lines, so that threads share none
        pitch = -(-(len(reductions) + capacity * len(projections)) // per_line) * per_line
        partial_sums = self._scratch("partial_sums", count * pitch * CELL.itemsize)
        shared = [partial_sums, np.concatenate([[pitch, count], tiles.bounds], dtype=np.int64)]
        steps, variables = group.numbered
        task = Task(jit.load(VectorPass(steps), self.context), (), np.arange(count + 1))
        costs = tiles.weights * pass_cycles(group, self._capacities)
        phase = Phase([task], costs, tiles.threads, tiles.alternates)
        operands = [shared + variables]
        if multiply:
            before = multiply[0]
            phase = replace(before, tasks=[*before.tasks, task], costs=before.costs + costs)
            operands = multiply[1] + operands
        yield self._jobs(phase, operands)
        if reductions or projections:
            named = tuple((step.name, step.target) for step in reductions)
            targets = tuple(step.target for step in projections)
            fields, variables = numbered((named, targets, span and span.size))
            task = Task(jit.load(Totals(*fields), self.context), (), np.arange(2))
            yield self._jobs(Phase([task], np.zeros(1), 1), [shared + variables])

    def _jobs(self, phase: Phase, operands: list[list[object]]) -> Jobs:
        tables = [
            np.array([self._slot(operand) for operand in (*leading, *task.arrays)], np.int64)
            for task, leading in zip(phase.tasks, operands, strict=True)
        ]
        self.keeps += [*tables, *(task.code for task in phase.tasks)]
        self.threads = max(self.threads, phase.threads)
        return jobs_by_tile(phase, tables)

    def _scratch(self, role: str, size: int) -> Scratch:
        scratch = Scratch(role)
        self.scratch_bytes[scratch] = max(size, self.scratch_bytes.get(scratch, 0))
        self._slot(scratch)
        return scratch

    def _slot(self, operand: object) -> int:
        if not isinstance(operand, np.ndarray):
            return self.slots.setdefault(operand, len(self.slots))
        constant: Array = operand
        slot = self.slots.setdefault(id(constant), len(self.slots))
        self.constants[slot] = constant
        return slot
