"""How much a few sampled rows have in common with the other rows of their tile.

One pass compares every row with all the samples at once, a sample in each lane of a vector of
bytes. Two entries match if they have the same column and the same code for their value.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.ir.builder import Builder
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, parallel

SAMPLES, SAMPLED_TILES = 32, 2  # rows of each tile, chosen in proportion to their lengths
STRETCH = 48  # the most consecutive entries of a sample that are compared
NEAREST = 6  # rows whose overlaps with each sample are kept


def overlaps(problem: Problem, bounds: Array, codes: Array | None) -> tuple[Array, Array]:
    """The entries that each sample shares with its nearest rows, most first, and its own number.

    The tiles have the rows between these `bounds`. Without `codes`, all values count as equal.
    """
    A, count = problem.matrix, min(len(bounds) - 1, SAMPLED_TILES)
    tiles = (2 * np.arange(count) + 1) * (len(bounds) - 1) // (2 * count)
    tops, bottoms = bounds[tiles], bounds[tiles + 1]
    places = np.linspace(A.indptr[tops], A.indptr[bottoms], 2 * SAMPLES + 1, dtype=np.int64)[1::2].T
    rows = np.searchsorted(A.indptr[:-1], places, side="right") - 1
    lengths = np.minimum(problem.lengths[rows], STRETCH)
    starts = np.clip(places - STRETCH // 2, A.indptr[rows], A.indptr[rows + 1] - lengths)
    slots = np.zeros((count, problem.cols), np.uint16)
    found = np.empty((count, NEAREST + 1, SAMPLES), np.int8)
    tables = np.zeros((count, SAMPLES * STRETCH + 1, SAMPLES), np.int8)
    samples = np.stack([starts, starts + lengths], axis=2).ravel()
    coded = (np.zeros(1, np.uint8), False) if codes is None else (codes, True)
    given = A.indptr, A.indices, *coded
    work = chunks(problem.context, count, problem.nnz)
    _compare(
        problem.context, work, *given, tops, bottoms, samples, slots, problem.cols, tables, found
    )
    return np.concatenate(found[:, 1:], axis=1).T, lengths.ravel()  # the nearest is the sample


@parallel
def _compare(b: Builder, tile: Value, *arguments: Any) -> None:
    """A sampled column has a slot in the table, with each sample's code for it, or zero."""
    indptr, indices, codes, has_codes, tops, bottoms, samples, slots, cols, tables, found = (
        arguments
    )
    slots, table = slots + tile * cols, tables + tile * (SAMPLES * (SAMPLES * STRETCH + 1))
    used, zero = b.variable(0), b.constant(0, np.int8, SAMPLES)

    def code(entry: Value) -> Value:
        return codes[entry * has_codes] | 128

    with b.loop(0, SAMPLES) as lane:
        sample = samples + 2 * (tile * SAMPLES + lane)
        with b.loop(sample[0], sample[1]) as entry:
            with b.when((slot := slots + indices[entry])[0] == 0):
                used += 1
                slot[0] = used
            table[slot[0] * SAMPLES + lane] = code(entry)
    nearest = [b.variable(zero) for _ in range(NEAREST + 1)]
    with b.loop(tops[tile], bottoms[tile]) as row:
        shared = b.variable(zero)
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            theirs = (table + slots[indices[entry]] * SAMPLES).load(SAMPLES)
            shared += (theirs == code(entry).to(np.int8)).to(np.int8)
        rest = shared.get()
        for kept in nearest:
            higher, rest = kept.maximum(rest), kept.minimum(rest)
            kept.set(higher)
    for rank, kept in enumerate(nearest):
        (found + (tile * (NEAREST + 1) + rank) * SAMPLES).store(kept.get())
