"""csb: compressed sparse blocks, which keep both `x` and `y` in cache on a large scattered matrix.

    for each tile of rows, whose stretch of y fits the second-level cache:
        y[tile] = 0
        for each block of 65,536 columns, and each of its entries in the order of the columns:
            y[top + rows[e]] += values[e] * x[left + columns[e]]        16 bits each

Each tile reads `x` once from end to end, as a stream that is fetched ahead, and only `y` is used
at random. It wins on graphs whose `x` is several times larger than that cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Generic, NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles, offsets
from specspmv.formats.slice_loops import unrolled
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import STREAMING, VALUES, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import aligned_empty
from specspmv.runtime.passes import parallel
from specspmv.runtime.target import LINE_BYTES, cache_bytes

BITS = 16  # of a row or a column within its block
SIDE = 1 << BITS
UNROLLED = 8
# Entries are sorted by buckets of columns, with about this many in each. More would put several
# from one hub row side by side, where each must wait for the sum before it.
BUCKET_ENTRIES = 8
X_AHEAD_BYTES = 2048
ENTRY_CYCLES, LINE_CYCLES = 3.0, 3.0  # for an entry; for a cache line of x in each tile


class CsbArrays(NamedTuple, Generic[T]):
    """The index arrays of CSB.

    Tile t has the rows from `tops[t]`, and its block j the entries from `starts[t * n + j]`.
    `blocks` holds n. An entry's place has its row in the upper half and its column in the lower.
    """

    tops: T
    blocks: T
    starts: T
    places: T


@frozen
class CsbLoop(Loop[CsbArrays[Pointer]]):
    """The loop over compressed sparse blocks. A work unit is a tile."""

    def emit(self, k: KernelContext, arrays: CsbArrays[Pointer]) -> None:
        count = arrays.blocks[0]
        with k.units() as tile:
            top, starts = arrays.tops[tile], arrays.starts + tile * count
            with k.b.loop(top, arrays.tops[tile + 1]) as row:
                k.finish(row, k.algebra.zero(k.b))
            with k.b.loop(0, count) as block:
                x, y = k.x + block * SIDE, k.y + top

                def step(entry: Value, turn: int) -> None:
                    place = arrays.places[entry]
                    source = x + (place & SIDE - 1)
                    if turn == 1:  # once in each pass of the unrolled loop
                        k.streamed(arrays.places + entry, UNROLLED)
                        source.prefetch(X_AHEAD_BYTES)
                    value = k.values(ValueIndex(entry, 1, streamed=turn == 1))
                    k.add_to(y + (place >> BITS), (value, source[0]))

                unrolled(k, starts[block], starts[block + 1], UNROLLED, step)


def _height(problem: Problem) -> int:
    """The rows of a tile, whose `y` leaves half of the cache to the streams."""
    return min(SIDE, cache_bytes(2) // 2 // problem.matrix.dtype.itemsize)


def _tiles(problem: Problem, threads: int) -> Tiles:
    """Tiles of equal work, and as few as their height allows, since each reads all of `x`."""
    count = threads * max(1, -(-problem.rows // (threads * _height(problem))))
    tops = Tiles.even(problem.lengths + 1, count).bounds
    cuts = [np.arange(top, max(end, top + 1), SIDE) for top, end in pairwise(tops)]
    return Tiles(np.concatenate([*cuts, tops[-1:]]))


@parallel
def _count(
    b: Builder,
    tile: Value,
    indptr: Pointer,
    indices: Pointer,
    tops: Pointer,
    shift: Value,
    buckets: Value,
    counts: Pointer,
) -> None:
    with b.loop(indptr[tops[tile]], indptr[tops[tile + 1]]) as entry:
        count = counts + tile * buckets + (indices[entry] >> shift)
        count[0] = count[0] + 1


@parallel
def _deal(
    b: Builder,
    tile: Value,
    indptr: Pointer,
    indices: Pointer,
    tops: Pointer,
    shift: Value,
    buckets: Value,
    cursors: Pointer,
    places: Pointer,
    order: Pointer,
) -> None:
    top = tops[tile]
    with b.loop(top, tops[tile + 1]) as row, b.loop(indptr[row], indptr[row + 1]) as entry:
        column = indices[entry]
        cursor = cursors + tile * buckets + (column >> shift)
        position = cursor[0]
        cursor[0] = position + 1
        places[position], order[position] = (row - top) << BITS | column & SIDE - 1, entry


class Csb(Method):
    name = "csb"
    parameters = {**VALUES, **STREAMING}
    runs_on_gpu = False

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        if costs.far_share(problem) > costs.SCATTERED:
            yield {}

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        lines = problem.cols * problem.matrix.dtype.itemsize / LINE_BYTES
        tiles = max(plan.threads, problem.rows / _height(problem))
        entry = ENTRY_CYCLES + costs.weight(problem) / 8
        cycles = entry * problem.nnz + LINE_CYCLES * min(lines * tiles, 4 * problem.nnz)
        # The other methods' estimates leave out the misses that this one avoids.
        misses = costs.MISS * costs.far_share(problem) * problem.nnz
        avoided = 1 + misses / max(costs.all_listed(problem), 1)
        return Estimate.of(problem, (cycles + problem.rows) / avoided, loops=1)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        A, tiles = problem.matrix, _tiles(problem, plan.threads)
        blocks, width = -(-problem.cols // SIDE), problem.cols * len(tiles) * BUCKET_ENTRIES
        shift = min(BITS, (width // max(problem.nnz, 1)).bit_length())
        buckets = blocks << BITS - shift
        counts = np.zeros(len(tiles) * buckets, A.indptr.dtype)
        geometry = A.indptr, A.indices, tiles.bounds, shift, buckets
        _count(problem.context, len(tiles), *geometry, counts)
        cursors = offsets(counts, counts.dtype)
        starts = cursors[:: 1 << BITS - shift].astype(np.int64)
        places, order = (aligned_empty(problem.nnz, dtype) for dtype in (np.uint32, counts.dtype))
        _deal(problem.context, len(tiles), *geometry, cursors, places, order)
        arrays = CsbArrays(tiles.bounds, np.array([blocks]), starts, places)
        cycles = ENTRY_CYCLES * np.diff(A.indptr[tiles.bounds]) + np.diff(tiles.bounds)
        units = np.arange(len(tiles) + 1)
        part = Part("sparse blocks", CsbLoop(), arrays, (Stream(order),), units, cycles)
        return Layout([part], tiles)


METHOD = Csb()
