"""Cutting a grid's rows into planes of small tiles, for cache blocking by strips.

A product's own tiles are too large for that: a core's cache holds only a few. But a loop does any
range of its units, so where those are in the order of their rows, the tiles can be cut finer.
No value is copied and no sum changes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.backends.product import Packed, Product
from specspmv.formats.layout import Tiles, offsets
from specspmv.frozen import frozen
from specspmv.powers.levels import tile_graph
from specspmv.runtime.arrays import Array

TILE_BYTES = 4096  # that a step moves for a tile: straight edges of strips against a quick set-up
MIN_PLANE_TILES = 8  # a job is at most one plane, and a shorter one would not repay its call
MIN_CLEAN = 0.75  # the share of the cuts that must fall between units, or strips get ragged
MAX_PREFETCH = 32  # steps; a strip is narrow, and what is fetched past its edge is wasted
SAMPLED_ROWS = 1024


@frozen
class TiledGrid:
    """Small tiles of rows, with their places in a 3-D grid.

    Tile t lies in `plane[t]`, at the fraction `across[t]` of it. `graph` has its neighbours. A
    tile's neighbours reach about `skew` further across than it does. None of this need be exact:
    schedules follow the graph, and a wrong geometry only makes them slower.
    """

    tiles: Tiles
    graph: sp.csr_array
    plane: Array
    across: Array
    skew: float

    @classmethod
    def of(cls, problem: Problem, product: Product, step_bytes: int) -> TiledGrid | None:
        """Cut the product's tiles finer; None if its loops do not take the rows in order."""
        assert product.tiles is not None
        rows = problem.lanes * max(1, TILE_BYTES * problem.rows // (step_bytes * problem.lanes))
        cuts = np.arange(0, problem.rows, rows)
        # Slices are counted from the top of their tile, which need not be a multiple of the lanes.
        cuts += product.tiles.bounds[product.tiles.of(cuts)] % problem.lanes
        cuts = cuts[cuts < problem.rows]
        is_clean = np.ones(len(cuts), bool)
        for part in product.parts:
            is_clean &= np.equal(*_units_above(product, part, cuts))
        if is_clean.mean() < MIN_CLEAN:
            return None
        return cls.on_tiles(problem, np.union1d(product.tiles.bounds, cuts[is_clean]))

    @classmethod
    def on_tiles(cls, problem: Problem, bounds: Array) -> TiledGrid | None:
        """The grid of tiles with these `bounds`; None if they read from all over `x`."""
        if (graph := tile_graph(problem.context, problem.matrix, bounds)) is None:
            return None
        period = max(_plane_rows(problem.matrix), MIN_PLANE_TILES * int(np.median(np.diff(bounds))))
        plane, place = np.divmod(bounds[:-1], period)
        farthest = np.maximum.reduceat(place[graph.indices], graph.indptr[:-1])
        skew = float(np.median(farthest - place)) / period
        return cls(Tiles(bounds), graph, plane, place / period, skew)

    @property
    def planes(self) -> int:
        return int(self.plane[-1]) + 1

    def spread(self, extreme: np.ufunc, first: Array, depth: int) -> Array:
        """For each step and tile, the extreme of `first` over the tiles that it depends on."""
        rows = [first]
        while len(rows) < depth:
            rows.append(extreme.reduceat(rows[-1][self.graph.indices], self.graph.indptr[:-1]))
        return np.array(rows)

    def retiled(self, product: Product) -> Product:
        """The product with the same arrays and loops, divided into this grid's tiles."""
        parts, plan = [], product.plan
        for part in product.parts:
            bounds, counts = _units_above(product, part, self.tiles.bounds)[0], np.diff(part.bounds)
            cycles = offsets(np.repeat(part.costs / np.maximum(counts, 1), counts), np.float64)
            parts.append(replace(part, bounds=bounds, costs=np.diff(cycles[bounds])))
        if plan.parameters.get("prefetch", 0) > MAX_PREFETCH:
            plan = plan.replace(prefetch=MAX_PREFETCH)
        return replace(product, plan=plan, parts=parts, tiles=self.tiles)


def _units_above(product: Product, part: Packed, cuts: Array) -> tuple[Array, Array]:
    """How many leading units lie wholly above each cut, and how many it takes to do all above it.

    Where the two agree, the cut falls cleanly between units.
    """
    assert product.tiles is not None
    if (ranges := part.loop.row_ranges(part.arrays, product.target.simd.lanes)) is None:
        rows, counts = product.tiles.bounds, np.diff(part.bounds)
        ranges = np.repeat(rows[:-1], counts), np.repeat(rows[1:] - 1, counts)
    first, last = np.minimum.accumulate(ranges[0][::-1])[::-1], np.maximum.accumulate(ranges[1])
    return np.searchsorted(last, cuts), np.searchsorted(first, cuts)


def _plane_rows(matrix: sp.csr_array) -> int:
    """The distance between planes: the middle one of a typical row's far diagonals."""
    rows = np.arange(0, matrix.shape[0], matrix.shape[0] // SAMPLED_ROWS | 1)
    sample = matrix[rows].tocoo()
    distance, reach = abs(sample.col - rows[sample.row]), np.zeros(len(rows), np.int64)
    np.maximum.at(reach, sample.row, distance)
    usual = np.median(reach)
    far = np.sort(distance[(2 * distance > usual) & (distance <= usual)])
    return int(far[len(far) // 2]) if len(far) else 1
