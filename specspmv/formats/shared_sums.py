"""The loop that adds up lists of terms, and its packer. A work unit is a whole tile.

A tile has its own stretch of scratch, so threads exchange nothing:

    [zeros | products | sums, level by level]

Lists are sorted by length, and stored in slices as in SELL-C-σ. They are padded with a zero.
"""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.analysis.scales import RankOne
from specspmv.formats import costs
from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles, common_width, narrowest, offsets
from specspmv.formats.pairing import Products
from specspmv.formats.term_lists import LONGEST, TermLists
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.passes import chunks, parallel
from specspmv.runtime.tasks import TILE_ROWS

COPIED_COLUMNS = 4  # that take as long to multiply in whole vectors as one does by its index
MOST_GAPS = 1.3  # times the products, for the sake of whole vectors. More would crowd the cache.


class SumArrays(NamedTuple, Generic[T]):
    """Tile t has its scratch from `origins[t]`, and its products from `products[t]`.

    `columns` has that of each product, or only each tile's first. A tile's slices of sums start at
    `slices[2 t]`, and those of rows at `slices[2 t + 1]`. Slice s has the steps from `starts[s]` to
    `starts[s + 1]`, with a place in the tile's scratch for each lane in `terms`.
    """

    origins: T
    products: T
    columns: T
    slices: T
    starts: T
    terms: T
    rows: T


@frozen
class SharedSums(Loop[SumArrays[Pointer]]):
    """The products are of `consecutive` columns, or of listed ones, and their values are the first
    stream. If it is `scaled`, a second has a factor for each row."""

    consecutive: bool
    scaled: bool

    @property
    def has_indices(self) -> bool:
        return True

    def emit(self, k: KernelContext, arrays: SumArrays[Pointer]) -> None:
        b, lanes = k.b, k.lanes
        with k.units() as tile:
            own = k.scratch + arrays.origins[tile]
            own.store(k.algebra.zero(b, lanes))
            self._multiply(k, arrays, tile, own + lanes)
            sums, rows, end = (arrays.slices[2 * tile + i] for i in range(3))
            with b.loop(sums, rows) as index:
                place = k.scratch + arrays.origins[tile + 1] + (index - rows) * lanes
                place.store(self._total(k, arrays, own, index))
            with b.loop(rows, end) as index:
                total = self._total(k, arrays, own, index)
                if self.scaled:
                    total = k.algebra.multiply(k.values(ValueIndex(index * lanes, lanes), 1), total)
                k.scatter(arrays.rows + index * lanes, [total])

    def _multiply(
        self, k: KernelContext, arrays: SumArrays[Pointer], tile: Value, products: Pointer
    ) -> None:
        first = arrays.products[tile]
        count = arrays.products[tile + 1] - first
        x, rest = k.x + arrays.columns[tile] if self.consecutive else k.x, count & -k.lanes
        for start, stop, lanes in ((0, rest, k.lanes), (rest, count, 1)):
            with k.b.loop(start, stop, lanes) as i:
                if self.consecutive:
                    operands = (x + i).load(lanes)
                else:
                    operands = k.fetch(x, arrays.columns + first + i, lanes)
                (products + i).store(
                    k.algebra.multiply(k.values(ValueIndex(first + i, lanes)), operands)
                )

    def _total(
        self, k: KernelContext, arrays: SumArrays[Pointer], own: Pointer, index: Value
    ) -> Number:
        # Two loads fill a pair, and joining the pairs would take more shuffles than it saves sums.
        total = Sum(k.b, k.algebra, k.lanes, None if k.kernel.gather else 2)
        with k.b.loop(arrays.starts[index], arrays.starts[index + 1]) as step:
            total.add(k.fetch(own, k.streamed(arrays.terms + step * k.lanes, k.lanes), k.lanes))
        return total.value


class Loads(NamedTuple):
    """Those of one multiply, padding included: for products, for shared sums and for rows."""

    products: int
    sums: int
    rows: int

    @classmethod
    def of(cls, arrays: SumArrays[Array]) -> Loads:
        lanes = len(arrays.rows) // max(arrays.slices[-1], 1)
        terms = np.diff(arrays.starts[arrays.slices]) * lanes
        return cls(int(arrays.products[-1]), int(terms[::2].sum()), int(terms[1::2].sum()))


def _in_order_of_columns(
    problem: Problem, products: Products
) -> tuple[Products, Array, Array] | None:
    """A product for every column in each tile's range, if nearly all have one already.

    With them come the place of each of the given products, and each tile's first column.
    """
    (counts, entries), columns = products, problem.matrix.indices[products.entries]
    if not counts.all():
        return None
    firsts = np.minimum.reduceat(columns, offsets(counts)[:-1]).astype(np.int64)
    ranges = np.maximum.reduceat(columns, offsets(counts)[:-1]) - firsts + 1
    if ranges.sum() > MOST_GAPS * len(columns):
        return None
    places, every = columns - np.repeat(firsts, counts), np.full(ranges.sum(), entries[0])
    every[np.repeat(offsets(ranges)[:-1], counts) + places] = entries
    return Products(ranges, every), places, firsts


def shared_layout(
    problem: Problem,
    tiles: Tiles,
    products: Products,
    found: TermLists,
    by_column: bool,
    scales: RankOne | None,
) -> Layout:
    """If `by_column`, no column has two products in a tile."""
    given, firsts = offsets(products.counts), None
    if by_column and (ordered := _in_order_of_columns(problem, products)):
        products, positions, firsts = ordered
    else:
        positions = np.arange(given[-1]) - np.repeat(given[:-1], products.counts)
    A, lanes = problem.matrix, problem.lanes
    dealt, tile, is_row = _dealt(found, lanes)
    slices = np.searchsorted(2 * tile + is_row, np.arange(2 * len(tiles) + 1))
    vectors = 1 - (-products.counts // lanes)
    sizes = (vectors + slices[1::2] - slices[:-1:2]) * lanes
    places, shifts = np.empty(len(found.lists), np.int64), (vectors - slices[:-1:2]) * lanes
    places[dealt] = np.arange(dealt.size).reshape(-1, lanes) + shifts[tile, None]
    starts = offsets(found.lists["length"][dealt[:, 0]])
    terms = aligned_empty(starts[-1] * lanes, narrowest(starts[:0], sizes.max()).dtype)
    placed = given, np.append(positions + lanes, 0), places
    work = chunks(problem.context, len(dealt), len(terms))
    _write_steps(problem.context, work, dealt, tile, starts, *found, *placed, terms, lanes)
    rows = (found.lists["row"][dealt] + tiles.bounds[tile, None]).clip(0).ravel()
    columns, limit = A.indices[products.entries], max(A.shape)
    streams: tuple[Stream, ...] = (Stream(products.entries),)
    if scales is not None:
        streams = (
            Stream(None, values=scales.columns[columns]),
            Stream(None, values=scales.rows[rows]),
        )
    arrays = SumArrays(
        offsets(sizes),
        offsets(products.counts),
        narrowest(columns, limit) if firsts is None else firsts,
        slices,
        common_width(starts, starts[-1] + 1),
        terms,
        narrowest(rows, limit),
    )
    loop = SharedSums(firsts is not None, scales is not None)
    steps = vectors / (COPIED_COLUMNS if loop.consecutive else 1) + np.diff(starts[slices[::2]])
    ends = np.diff(slices[::2]) * (costs.SLICE + costs.SCATTER * lanes)
    cycles = steps * costs.indexed_step(lanes, 0) + ends
    part = Part("shared sums", loop, arrays, streams, np.arange(len(tiles) + 1), cycles)
    return Layout([part], tiles, scratch=int(sizes.sum()))


def _dealt(found: TermLists, lanes: int) -> tuple[Array, Array, Array]:
    """The list in each lane of each slice, each slice's tile, and whether it has rows.

    A level, or a window of rows, fills its last slice by repeating its shortest list.
    """
    tile = np.repeat(np.arange(len(found.counts)), found.counts)
    used = np.arange(len(tile)) + (found.starts[:-1] - offsets(found.counts)[:-1])[tile]
    lengths, levels, rows = (found.lists[name][used] for name in ("length", "level", "row"))
    groups = np.where(rows < 0, levels, levels.max(initial=0) + 1 + rows // TILE_ROWS)
    groups = groups + tile * (groups.max(initial=0) + 1)
    keys = (
        (LONGEST - lengths).astype(np.uint8),
        groups.astype(np.min_scalar_type(groups.max(initial=0))),
    )
    order, counts = np.lexsort(keys), np.bincount(groups)
    repeats = np.ones(len(order), np.intp)
    repeats[np.cumsum(counts)[counts > 0] - 1] += -counts[counts > 0] % lanes
    order = np.repeat(order, repeats).reshape(-1, lanes)
    return used[order], tile[order[:, 0]], rows[order[:, 0]] >= 0


@parallel
def _write_steps(b: Builder, index: Value, *arguments: Any) -> None:
    dealt, tiles, starts, lists, first_lists, _, listed, origins, *rest = arguments
    first_products, product_places, sum_places, terms, lanes = rest
    tile, start = tiles[index], starts[index]
    with b.loop(0, lanes) as lane:
        own, written = lists + dealt[index * lanes + lane], terms + start * lanes + lane
        with b.loop(0, own["length"]) as step:
            term = listed[origins[tile] + own["start"] + step]
            of_sum = sum_places[first_lists[tile] + (~term).maximum(0)]
            of_product = product_places[first_products[tile] + (term - 1).maximum(0)]
            written[step * lanes] = (term < 0).select(of_sum, of_product)
        with b.loop(own["length"], starts[index + 1] - start) as step:
            written[step * lanes] = 0
