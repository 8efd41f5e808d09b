"""Estimated cycles, which choose between encodings and balance the threads.

Only their ratios matter. They describe a core that does two vector loads a cycle; the search
makes up for other cores by timing several values of `weight`, the cycles that it takes to bring
in one vector of matrix values: none when they compress away, most when they come from memory.

A GPU is bound by memory, so a warp's "cycles" are about the bytes that each of its lanes moves.
"""

from __future__ import annotations

from typing import Any

from specspmv.analysis.problem import Problem
from specspmv.analysis.sweeps import BROADCAST, RUN, Sweep
from specspmv.analysis.values import kind, mostly_repeated
from specspmv.ir.simd import WARP
from specspmv.runtime.target import cache_bytes

WEIGHTS = (2, 0, 1, 3, 8)
USUAL_WEIGHT = WEIGHTS[0]
SECONDS = 0.3e-9  # of a cycle

SCALAR_LOAD = 0.6  # one lane of x by its index
SCATTER = 0.8  # one lane of y by its index
STACKED_ROW = 1.5  # a further row that shares a step's lanes of x
SLICE = 3.0  # entering and leaving a slice
REDUCE = 8.0  # summing the lanes of a row
SCALAR_ENTRY, SCALAR_ROW = 1.8, 5.0
WARP_GATHER = 6.0  # a lane's index, and its share of the sectors of x that the warp touches


def beyond_caches(problem: Problem) -> bool:
    """Whether the matrix will mostly come from memory. The last cache is seldom ours alone."""
    return problem.nbytes > cache_bytes(3) // 2


def weight(problem: Problem) -> int:
    """The weight that this matrix's values are likely to have."""
    values = kind(problem)
    if values.distinct == 1 or values.by_row:
        return 0
    if not problem.changing and (values.itemsize == 1 or mostly_repeated(problem)):
        return 1
    if beyond_caches(problem) or problem.lanes == WARP:
        return 8
    return 2 if problem.nbytes < problem.threads * cache_bytes(2) else 3


def indexed_step(lanes: int, weight: float = USUAL_WEIGHT, height: Any = 1) -> Any:
    """Scalar loads are slow enough to hide part of the time that values take to arrive."""
    if lanes == WARP:
        return WARP_GATHER + weight * height
    return SCALAR_LOAD * lanes + 0.5 + STACKED_ROW * (height - 1) + weight * (height - 0.4)


def swept_step(sweep: Sweep, lanes: int, weight: float = USUAL_WEIGHT) -> float:
    if sweep == BROADCAST:
        return 1.3 + weight
    return (1.8 if sweep == RUN else 2.4 if sweep.span == lanes else 3.6) + weight


def listed(lengths: Any, lanes: int, weight: float = USUAL_WEIGHT, height: Any = 1) -> Any:
    """Rows that go to slices sorted by length."""
    step = indexed_step(lanes, weight, height) / (lanes * height)
    return lengths * step + (SCATTER + SLICE / lanes)


def all_listed(problem: Problem) -> float:
    """The whole matrix in sorted slices: what any matrix can have."""
    mean = problem.nnz / max(problem.rows, 1)
    return float(problem.rows * listed(mean, problem.lanes, weight(problem)))
