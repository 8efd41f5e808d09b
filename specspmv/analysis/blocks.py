"""The matrix as blocks on an aligned grid, and rows that have the same columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem, fact
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, compiled, parallel

SAMPLED_ENTRIES = 8000  # enough to know a fill ratio to a few percent
# The share of the entries that must have one in the next column, for blocks to have a chance: in
# the training records they have next to no wins below it. It is judged from so many, a prime.
ADJACENT_SHARE, PROBES = 0.35, 509
_NO_COLUMN = 1 << 62


class Blocks(NamedTuple):
    """The index arrays of BCSR: CSR over the non-empty blocks.

    `columns` has the first column of each, and bit `i * width + j` of its mask says that (i, j)
    is stored. `entries` lists the matrix's entries block by block, in the order of those bits.
    """

    indptr: Array
    columns: Array
    masks: Array
    entries: Array


def blocks(problem: Problem, height: int, width: int, every: int = 1) -> Blocks:
    """The `height` × `width` blocks of every `every`-th block row."""
    A = problem.matrix
    indptr = np.zeros(-(-problem.rows // (height * every)) + 1, A.indptr.dtype)
    tops = np.arange(0, problem.rows, height * every)
    size = int((A.indptr[np.minimum(tops + height, problem.rows)] - A.indptr[tops]).sum())
    columns, entries = np.empty(size, A.indices.dtype), np.empty(size, A.indices.dtype)
    found = Blocks(indptr, columns, np.empty(size, np.uint16), entries)
    count = _merge(problem.context, A.indptr, A.indices, problem.rows, height, width, every, *found)
    return Blocks(indptr, columns[:count], found.masks[:count], entries)


@fact
def may_have_blocks(problem: Problem) -> bool:
    """Whether enough of a few entries are followed by one in the next column."""
    columns, step = problem.matrix.indices, problem.nnz // PROBES + 1
    turns = np.arange((problem.nnz - 1) // step)
    entries = turns * step + turns**2 % PROBES % step  # not in step with the rows
    adjacent = int(np.count_nonzero(columns[entries + 1] - columns[entries] == 1))
    return adjacent >= ADJACENT_SHARE * len(entries)


@fact
def sampled_masks(problem: Problem, height: int, width: int) -> Array:
    """The occupancy masks of an even sample of the blocks."""
    return blocks(problem, height, width, every=problem.nnz // SAMPLED_ENTRIES | 1).masks


@fact
def fill(problem: Problem, height: int, width: int) -> float:
    """The estimated share of the blocks' places that hold an entry."""
    masks = sampled_masks(problem, height, width)
    return int(np.bitwise_count(masks).sum()) / (height * width * len(masks)) if len(masks) else 1.0


@compiled
def _merge(
    b: Builder,
    indptr: Pointer,
    indices: Pointer,
    rows: Value,
    height: Value,
    width: Value,
    every: Value,
    block_indptr: Pointer,
    columns: Pointer,
    masks: Pointer,
    entries: Pointer,
) -> Value:
    """Merge each block row's sorted rows, with a cursor in each."""
    cursors, count, listed = b.buffer(np.int64, 16), b.variable(0), b.variable(0)
    with b.loop(0, rows, height * every) as top:
        present = height.minimum(rows - top)
        with b.loop(0, present) as i:
            cursors[i] = indptr[top + i]
        with b.repeat() as leave_if:
            least, mask = b.variable(_NO_COLUMN), b.variable(0)
            with b.loop(0, present) as i, b.when(cursors[i] < indptr[top + i + 1]):
                least.set(least.minimum(indices[cursors[i]]))
            leave_if(least == _NO_COLUMN)
            left = least - least % width
            with b.loop(0, present) as i, b.repeat() as next_row_if:
                entry = cursors[i]
                next_row_if(entry == indptr[top + i + 1])
                next_row_if(indices[entry] >= left + width)
                mask.set(mask | b.integer(1) << i * width + indices[entry] - left)
                entries[listed], cursors[i] = entry, entry + 1
                listed += 1
            columns[count], masks[count] = left, mask
            count += 1
        block_indptr[top // (height * every) + 1] = count
    return count


@fact
def repeats_previous(problem: Problem) -> Array:
    """For each row, whether it has entries, in the same columns as the row before."""
    same = np.zeros(problem.rows, np.bool_)
    A, work = problem.matrix, chunks(problem.context, max(problem.rows - 1, 0), problem.nnz)
    _compare_neighbours(problem.context, work, A.indptr, A.indices, same)
    return same


@fact
def repeated_entries(problem: Problem) -> int:
    return int(problem.lengths[repeats_previous(problem)].sum())


@parallel
def _compare_neighbours(
    b: Builder, above: Value, indptr: Pointer, indices: Pointer, same: Pointer
) -> None:
    start, stop = indptr[above + 1], indptr[above + 2]
    length, entry = stop - start, b.variable(start)
    with b.when((length > 0) & (length == start - indptr[above])):
        with b.repeat() as leave_if:
            leave_if(indices[entry] != indices[entry - length])
            entry += 1
            leave_if(entry == stop)
        same[above + 1] = entry == stop
