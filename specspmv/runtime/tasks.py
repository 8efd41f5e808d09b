"""Compiled kernels with the work that they are to do, cut into tiles for threads to share.

Every kernel is `void kernel(operands, frame, first, last)`. It does the work units from `first` to
`last`, knows nothing of threads, and finds its operand i at the address `frame[operands[i]]`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.values import Value
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array, address, record

Run = Callable[..., Any]  # true if it ran

TILE_ROWS = 4096  # whose stretches of several vectors stay in a core's own cache
CHUNK_CYCLES = 40_000  # claiming a chunk of tiles takes an atomic, which less work would not repay
MAX_GRAIN = 32  # chunks for each thread


JOB = record("function operands first last")


class KernelFunction:
    """A kernel's LLVM function under construction, with access to its operands."""

    def __init__(self, module: Module, name: str) -> None:
        self.b = Builder(module, name, [np.int64, np.intp, int, int])
        self._operands, self._frame, self.first, self.last = self.b.arguments

    def operand(self, index: int, dtype: DTypeLike) -> Pointer:
        return self._frame.follow(self._operands[index], dtype)

    def word(self, index: int) -> Value:
        """An operand that is an integer, and not an address."""
        return self._frame[self._operands[index]]


@frozen
class Task:
    """A kernel on its arrays. Tile t holds its units `bounds[t]` to `bounds[t + 1]`."""

    code: jit.Code
    arrays: Sequence[Array]
    bounds: Array


@frozen
class Phase:
    """Tasks whose tiles may run in any order and at once. `costs` has cycles for each tile.

    One that `alternates` takes its tiles in reverse every other time.
    """

    tasks: Sequence[Task]
    costs: Array
    threads: int
    alternates: bool = False


@frozen(eq=False)
class Pipeline:
    """Phases that take `x` to `y`, on vectors whose type has the numpy character `dtype`.

    They share `scratch` elements. If `staged`, the first has scratch of its own instead, which is
    as long as `x` and stands in for it afterwards. If the last one's tile t finishes exactly the
    elements of `y` from `rows[t]` to `rows[t + 1]`, other work can follow it through each tile.
    """

    phases: Sequence[Phase]
    shape: tuple[int, int]
    dtype: str
    reads_y: bool = False
    scratch: int = 0
    staged: bool = False
    rows: Array | None = None

    @property
    def cycles(self) -> float:
        return float(sum(phase.costs.sum() for phase in self.phases))

    @property
    def alternates(self) -> bool:
        return any(phase.alternates for phase in self.phases)


class Jobs(NamedTuple):
    """A phase with its operands: tile t is the JOB records from `starts[t]` to `starts[t + 1]`."""

    jobs: Array
    starts: Array
    costs: Array
    threads: int
    alternates: bool = False
    tasks: tuple[int, ...] = ()  # the `operands` that tell their jobs apart, in order


def jobs_by_tile(phase: Phase, operands: Sequence[Array]) -> Jobs:
    """A job for each task that has units in each tile. `operands` has each task's slots."""
    jobs = np.empty((len(phase.costs), len(phase.tasks), 4), np.int64)
    for column, task, slots in zip(jobs.transpose(1, 2, 0), phase.tasks, operands, strict=True):
        column[0], column[1] = task.code.address, address(slots)
        column[2], column[3] = task.bounds[:-1], task.bounds[1:]
    occupied = jobs[..., 2] < jobs[..., 3]
    starts = np.concatenate([[0], np.cumsum(occupied.sum(axis=1))])
    records, tasks = jobs[occupied].view(JOB)[:, 0], tuple(jobs[:1, :, 1].ravel().tolist())
    return Jobs(records, starts, phase.costs, phase.threads, phase.alternates, tasks)


def balanced(costs: Array, pieces: int) -> Array:
    """Bounds that cut a sequence into `pieces` runs of nearly equal cost."""
    if pieces == 1:
        return np.array([0, len(costs)])
    ends = np.cumsum(costs, dtype=np.float64)
    goals = np.arange(1, pieces) * (ends[-1] / pieces if len(ends) else 0)
    cuts = np.searchsorted(ends, goals)
    if len(costs):  # an item goes to the run that has its middle
        cuts += ends[cuts] - costs[cuts] / 2 < goals
    return np.concatenate([[0], cuts, [len(costs)]])
