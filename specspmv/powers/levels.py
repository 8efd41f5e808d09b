"""Ordering the tiles of rows so that each depends only on those near it in the order.

Two tiles are neighbours if either reads a row of the other. That covers both hazards of a step:
its input must have been written, and the vector that it overwrites must have been read.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

MAX_NEIGHBOURS = 256  # for the average tile; with more, one level already outgrows any cache


@frozen
class Levels:
    """An order of tiles: place p has tile `order[p]`, with neighbours `behind[p]` to `ahead[p]`.

    Both bounds are inclusive, and neither ever decreases, so applying one k times bounds what
    k steps depend on.
    """

    order: Array
    ahead: Array

    @classmethod
    def of(cls, context: Context, matrix: sp.csr_array, bounds: Array) -> Levels:
        """The tiles as they come, or breadth first where that is narrower, as on a torus."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee  # too slow to load for everyone

        natural = np.arange(len(bounds) - 1)
        graph = tile_graph(context, matrix, bounds)
        if graph is None:
            return cls(natural, np.full_like(natural, natural[-1]))
        searched = reverse_cuthill_mckee(graph, symmetric_mode=True).astype(natural.dtype)
        given, other = cls._in_order(graph, natural), cls._in_order(graph, searched)
        # Prefetching runs on into the next tile, so the given order wins unless it is far wider.
        return other if 1.5 * other.width < given.width else given

    @classmethod
    def _in_order(cls, graph: sp.csr_array, order: Array) -> Levels:
        farthest = np.maximum.reduceat(np.argsort(order)[graph.indices], graph.indptr[:-1])
        return cls(order, np.maximum.accumulate(farthest[order]))

    def __len__(self) -> int:
        return len(self.order)

    @property
    def behind(self) -> Array:
        return np.searchsorted(self.ahead, np.arange(len(self)))

    @property
    def width(self) -> float:
        """The tiles by which each step trails the one before it, on average."""
        return float(np.mean(self.ahead - np.arange(len(self))))


def tile_graph(context: Context, matrix: sp.csr_array, bounds: Array) -> sp.csr_array | None:
    """Each tile's neighbours, itself among them; None if there are too many."""
    tiles = len(bounds) - 1
    tile_of = np.repeat(np.arange(tiles, dtype=np.min_scalar_type(tiles)), np.diff(bounds))
    entries = matrix.indptr[bounds].astype(np.int64)
    limit, reader = MAX_NEIGHBOURS * tiles, np.full(tiles, -1, np.int64)
    # With room for one more tile's inputs, since the limit is tested only between tiles.
    starts, found = np.zeros(tiles + 1, np.int64), np.empty(limit + tiles, np.int64)
    count = _list_inputs(
        context, entries, matrix.indices, tile_of, tiles, limit, reader, starts, found
    )
    if count > limit:
        return None
    reads = sp.csr_array((np.ones(count), found[:count], starts), shape=(tiles, tiles))
    return sp.csr_array(reads + reads.T + sp.eye_array(tiles), dtype=bool)


@compiled
def _list_inputs(
    b: Builder,
    entries: Pointer,
    columns: Pointer,
    tile_of: Pointer,
    tiles: Value,
    limit: Value,
    reader: Pointer,
    starts: Pointer,
    found: Pointer,
) -> Value:
    """List the tiles that each tile reads, in CSR form. `reader` has the last to read each."""
    count = b.variable(0)
    with b.loop(0, tiles) as tile, b.when(count <= limit):
        with b.loop(entries[tile], entries[tile + 1]) as entry:
            source = tile_of[columns[entry]]
            with b.when(reader[source] != tile):
                reader[source], found[count] = tile, source
                count += 1
        starts[tile + 1] = count
    return count
