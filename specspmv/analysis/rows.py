"""How the entries are spread over the rows, and the entries of a few of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem, fact
from specspmv.runtime.arrays import Array

SAMPLED_ROWS = 512
LEARNT_ROWS = 10_000  # of uneven length, whose ends a branch predictor learns by heart


class Histogram(NamedTuple):
    """The row `lengths` that occur, in rising order, and how many `rows` have each."""

    lengths: Array
    rows: Array

    def entries(self, low: float, high: float = math.inf) -> int:
        """Those in rows with at least `low` entries, and fewer than `high`."""
        first, last = self.lengths.searchsorted([low, high])
        return int(self.lengths[first:last] @ self.rows[first:last])

    def longest(self, below: float = math.inf) -> int:
        count = self.lengths.searchsorted(below)
        return int(self.lengths[count - 1]) if count else 0


@fact
def histogram(problem: Problem) -> Histogram:
    """With it, no estimate needs a pass over the rows."""
    counts = np.bincount(problem.lengths)
    return Histogram(lengths := np.flatnonzero(counts), counts[lengths])


def uneven_share(indptr: Array) -> float:
    """The share of a sample of the rows that differ in length from the next."""
    rows = len(indptr) - 1
    first, second, third = (indptr[i : rows - 1 + i : rows // SAMPLED_ROWS | 1] for i in range(3))
    return int(np.count_nonzero(second - first != third - second)) / len(first) if rows > 1 else 0.0


def first_columns(problem: Problem, rows: Array, most: int) -> tuple[Array, Array]:
    """CSR's `indptr` and `indices` for some rows, each cut off after `most` entries."""
    lengths, bounds = np.minimum(problem.lengths[rows], most), np.zeros(len(rows) + 1, np.int64)
    lengths.cumsum(out=bounds[1:])
    entries = (problem.matrix.indptr[rows] - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1])
    return bounds, problem.matrix.indices[entries].astype(np.int64)
