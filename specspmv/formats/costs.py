"""Estimated cycles, which choose between encodings and balance the threads.

The figures for AVX-512 and AVX2 are a least-squares fit to the times of some 2,400 plans on Zen 4,
which they match to 8%. The search makes up for other cores by timing several values of `weight`,
the cycles that it takes to bring in a cache line of matrix values: none when they compress away,
most when they come from memory. `tuning/refit.py cycles` fits the figures on another processor.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.load_patterns import BROADCAST, RUN, LoadPattern
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.values import kind, mostly_repeated
from specspmv.ir.simd import WARP
from specspmv.runtime.arrays import Array
from specspmv.runtime.target import LINE_BYTES, cache_bytes

WEIGHTS = (1, 0, 2, 4, 12)
USUAL_WEIGHT = WEIGHTS[0]
_BY_LEVEL = (1, 2, 4, 12)  # from the second cache, the third, partly memory, and memory
# Of a cycle in the methods' estimates, which the model corrects, and in the choice of threads,
# which must not vary between runs. The price list measures its own.
SECONDS = 0.3e-9
# Padding may make a packed matrix only this much larger than CSR, which the operator also keeps.
MAX_GROWTH = 1.2
# A special case earns a loop of its own if it holds this share of the matrix's work.
WORTHWHILE = 0.04


class StepCycles(NamedTuple):
    """The cycles of one step for each way to find `x`, and what a mask adds to them.

    `lines` is the share of `weight` that a vector of values takes.
    """

    indexed: float
    run: float
    broadcast: float
    window: float
    mask: float
    lines: float


# By lanes. A GPU is bound by memory, so a warp's "cycles" are about the bytes that a lane moves.
STEPS = {
    8: StepCycles(indexed=6.3, run=1.9, broadcast=1.0, window=2.3, mask=0.3, lines=1),
    4: StepCycles(indexed=3.4, run=1.0, broadcast=0.8, window=2.7, mask=0.8, lines=0.5),
    2: StepCycles(indexed=1.8, run=0.8, broadcast=0.8, window=1.8, mask=1.2, lines=0.25),
    WARP: StepCycles(indexed=6.0, run=1.8, broadcast=1.3, window=6.0, mask=0.1, lines=8 / 12),
}
SECOND_REGISTER = 1.2  # of a window that spans two
INDEX_WEIGHT = 0.15  # what a step's indices weigh beside its values, less what their loads hide
STACKED_ROW = 0.5  # a further row that shares a step's lanes of x
SCATTER = 0.5  # one lane of y by its index
SLICE = 2.5  # entering and leaving a slice
RAGGED = 0.75  # more, for each lane, if its number of steps is read and not known
REDUCE = 4.0  # summing the lanes of a row
CALL = 40.0  # of one loop on one tile
MISS = 12.0  # of a read of x that goes past the second cache, with others in flight
SAMPLED_PLACES = 5  # of a matrix, for its `far_share`
SCATTERED = 1 / 3  # a `far_share` from which that is worth avoiding
SCALAR_ENTRY, SCALAR_ROW = 1.8, 5.0


def beyond_caches(problem: Problem) -> bool:
    """Whether the matrix will mostly come from memory. The last cache is seldom ours alone."""
    return problem.nbytes > cache_bytes(3) // 2


@fact
def far_share(problem: Problem) -> float:
    """`far_share_of` the matrix's own columns: the mean at a few places, since its parts differ."""
    columns = problem.matrix.indices
    starts = (len(columns) * place // SAMPLED_PLACES for place in range(SAMPLED_PLACES))
    return sum(far_share_of(problem, columns[start:]) for start in starts) / SAMPLED_PLACES


def far_share_of(problem: Problem, columns: Array) -> float:
    """The share of the reads of `x`, at these columns in turn, that miss the second cache.

    It is that of the first reads, as many as the cache has lines, that meet a line first.
    """
    itemsize, capacity = problem.matrix.dtype.itemsize, cache_bytes(2) // LINE_BYTES
    if problem.cols * itemsize <= 2 * cache_bytes(2):
        return 0
    lines = columns[:capacity] // (LINE_BYTES // itemsize)
    return len(np.unique(lines)) / max(len(lines), 1)


def waits_for_memory(problem: Problem, columns: Array) -> bool:
    """Whether reads of `x` at these columns are scattered, and often miss the last cache too.

    `x` can keep only a part of that cache, since the matrix streams through it.
    """
    is_large = problem.cols * problem.matrix.dtype.itemsize > cache_bytes(3) // 8
    return is_large and far_share_of(problem, columns[len(columns) // 2 :]) > SCATTERED


@fact
def weight(problem: Problem) -> int:
    """The weight that this matrix's values are likely to have."""
    values = kind(problem)
    if values.distinct == 1 or values.by_row or values.factors:
        return 0
    if not problem.changing and (values.itemsize == 1 or mostly_repeated(problem)):
        return 1
    return line_cycles(problem)


def line_cycles(problem: Problem) -> int:
    """The weight of its values if they are not compressed."""
    limits = problem.threads * cache_bytes(2), cache_bytes(3) // 2, 1.5 * cache_bytes(3)
    level = sum(problem.nbytes > limit for limit in limits) + (problem.matrix.dtype.itemsize > 8)
    return _BY_LEVEL[-1 if problem.lanes == WARP else min(level, len(limits))]


def indexed_step(lanes: int, weight: float = USUAL_WEIGHT, height: Any = 1) -> Any:
    """One SELL-C-σ step, whose lanes each stand for `height` rows."""
    step = STEPS[lanes]
    return step.indexed + STACKED_ROW * (height - 1) + step.lines * weight * (height + INDEX_WEIGHT)


def pattern_step(
    load: LoadPattern, lanes: int, weight: float = USUAL_WEIGHT, masked: Any = True
) -> Any:
    """One step of a slice of consecutive rows that loads `x` by a pattern."""
    step = STEPS[lanes]
    window = step.window + SECOND_REGISTER * (load.span > lanes)
    access = {RUN: step.run, BROADCAST: step.broadcast}.get(load, window)
    return access + step.mask * masked + step.lines * weight


def pattern_slice(load: LoadPattern, lanes: int) -> float:
    """The overhead of such a slice. Half of the runs are taken to be unrolled stencils."""
    return SLICE + RAGGED * lanes * (0.5 if load == RUN else 1)


def listed(lengths: Any, lanes: int, weight: float = USUAL_WEIGHT, height: Any = 1) -> Any:
    """The cycles of rows in SELL-C-σ, with half of the slices taken to be unrolled."""
    step = indexed_step(lanes, weight, height) / (lanes * height)
    return lengths * step + (SCATTER + SLICE / lanes + RAGGED / 2)


def padding(problem: Problem, longest: float) -> float:
    """The cycles lost to padding in the slice of the `longest` row, which sorting cannot avoid."""
    excess = max(0, longest - problem.nnz / max(problem.rows, 1))
    return float(0.7 * excess * indexed_step(problem.lanes, weight(problem)))


@fact
def all_listed(problem: Problem) -> float:
    """The cycles of the whole matrix in SELL-C-σ, which is the baseline for any matrix."""
    mean = problem.nnz / max(problem.rows, 1)
    return float(problem.rows * listed(mean, problem.lanes, weight(problem)))
