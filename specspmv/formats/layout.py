"""The result of packing: parts, each a loop with its index arrays and the order of its values.

The rows are cut into tiles. Threads share out whole tiles, and all parts visit one tile before
the next, so that its stretch of `x` and `y` is fetched once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.arrays import Record
from specspmv.formats.kernel import Loop
from specspmv.formats.row_loops import CombineArrays
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import chunks, parallel
from specspmv.runtime.tasks import CHUNK_CYCLES, MAX_GRAIN, TILE_ROWS, balanced

MIN_TILE_ROWS = 256  # fewer, and sorting a tile by length no longer fills its slices

Arrays = TypeVar("Arrays", bound=Record)


@frozen
class Stream:
    """The values that a loop reads: entry `order[i]` at position i, or all entries if None.

    The other fields say which encodings can serve the loop. If `aligned`, it reads whole vectors.
    `period` is the number of vectors in each work unit, or 0 if that varies. `rows` has the row
    of each lane of each unit, or is None if a lane reads from several rows.
    """

    order: Array | None
    aligned: bool = False
    period: int = 0
    rows: Array | None = None
    values: Array | None = None  # if they have been gathered already; `order` is then None


@frozen
class Part(Generic[Arrays]):
    """One loop with its arrays, which multiplies some of the rows.

    Tile t holds work units `bounds[t]` to `bounds[t + 1]`, which take `costs[t]` cycles.
    """

    label: str
    loop: Loop
    arrays: Arrays
    streams: tuple[Stream, ...]
    bounds: Array
    costs: Array

    def slots(self, nnz: int) -> int:
        """The values that it reads from a matrix with `nnz` entries, padding included."""
        return sum(nnz if stream.order is None else len(stream.order) for stream in self.streams)


@frozen
class Layout:
    """A packed matrix. Each row is written once: by a part, or by `combine` if it was split.

    `tiles` says which rows each tile finishes; it is None if tiles are not ranges of rows.
    `combine` is a single tile, which runs after all others. If there are `sources`, the parts'
    column j is `x[sources[j]]`. They keep `scratch` elements of their own there.
    """

    parts: Sequence[Part]
    tiles: Tiles | None
    combine: Part[CombineArrays[Array]] | None = None
    sources: Array | None = None
    scratch: int = 0

    def orders(self) -> Iterator[Array]:
        """The arrays that say where the entries went, which only an update reads."""
        for stream in (stream for part in self.parts for stream in part.streams):
            yield from (array for array in (stream.order, stream.rows) if array is not None)


@frozen
class Tiles:
    """A partition of the rows for threads: tile t is rows `bounds[t]` to `bounds[t + 1]`."""

    bounds: Array

    @classmethod
    def cut(
        cls, cycles: Array, threads: int, rows: int = TILE_ROWS, align: int = 1, extra: float = 0
    ) -> Tiles:
        """Tiles of equal cost and about `rows` rows, the same number for each thread.

        `cycles` has each row's cost, and `extra` that of work which is spread over all tiles.
        """
        return cls.even(cycles, tile_count(cycles.sum() + extra, len(cycles), threads, rows), align)

    @classmethod
    def even(cls, cycles: Array, count: int, align: int = 1) -> Tiles:
        """Cut the rows into `count` tiles of equal cost, which start on multiples of `align`."""
        bounds = balanced(cycles, count)
        bounds[1:-1] = np.minimum((bounds[1:-1] + align // 2) // align, len(cycles) // align)
        bounds[1:-1] *= align
        return cls(bounds)

    @classmethod
    def by_length(cls, problem: Problem, threads: int, **options: Any) -> Tiles:
        return cls.cut(costs.listed(problem.lengths, problem.lanes), threads, **options)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def of(self, rows: Array) -> Array:
        """The tile of each of some ascending rows."""
        counts = np.diff(np.searchsorted(rows, self.bounds))
        return np.repeat(np.arange(len(self), dtype=np.min_scalar_type(len(self))), counts)

    def totals(self, cycles: Array) -> Array:
        """The cycles of each tile, from those of each row."""
        return run_sums(cycles, self.bounds)

    def share_out(self, tile: Array, cycles: Array) -> tuple[Array, Array]:
        """A part's `bounds` and `costs`, from the ascending tile and the cost of each unit."""
        bounds = np.searchsorted(tile, np.arange(len(self) + 1))
        return bounds, run_sums(cycles, bounds)


def tile_count(cycles: float, rows: int, threads: int, height: int = TILE_ROWS) -> int:
    """The tiles for such work: of about `height` rows, and as many for each thread."""
    chunks = min(cycles / CHUNK_CYCLES / 2, threads * MAX_GRAIN)
    wanted = max(rows / height, min(chunks, rows / MIN_TILE_ROWS))
    return threads * max(1, round(wanted / threads))


def longest_first(tile: Array, lengths: Array) -> Array:
    """The order that sorts each tile's items by length, so that loop counts become predictable."""
    keys = np.minimum(lengths, 0xFFFF).astype(np.uint16)
    by_length = np.argsort(np.invert(keys, out=keys), kind="stable")
    if not len(tile) or tile[0] == tile[-1]:
        return by_length
    return by_length[np.argsort(tile[by_length], kind="stable")]  # on 16 bits, both are radix sorts


def offsets(counts: Array, dtype: DTypeLike = np.int64) -> Array:
    """The prefix sums of `counts`, from 0 to their total, like CSR's `indptr`."""
    starts = np.zeros(len(counts) + 1, dtype)
    np.cumsum(counts, dtype=dtype, out=starts[1:])
    return starts


def run_sums(costs: Array, bounds: Array) -> Array:
    """The sum of `costs` between each two consecutive bounds."""
    sums, is_used = np.zeros(len(bounds) - 1), bounds[:-1] < bounds[1:]
    sums[is_used] = np.add.reduceat(costs[: bounds[-1]], bounds[:-1][is_used], dtype=np.float64)
    return sums


def narrowest(indices: Array, limit: int) -> Array:
    """The indices in the narrowest of 16, 32 and 64 bits that holds any below `limit`."""
    fits = (dtype for dtype in (np.uint16, np.int32, np.int64) if limit - 1 <= np.iinfo(dtype).max)
    return np.ascontiguousarray(indices, next(fits))


def common_width(indices: Array, limit: int) -> Array:
    """As `narrowest`, but never in 16 bits. For one index of a step or a slice, those would save
    little, and halve the chance that the loop's code is known."""
    return narrowest(indices, max(limit, 1 << 17))


def mask_padding(context: Context, order: Array, lanes: int) -> Array | None:
    """Masks for the padding (-1) in `order`, one per vector; None if there is no padding.

    Padding is then pointed at a real entry nearby, so it adds no value of its own to compress.
    """
    if len(order) == 0 or order.min() >= 0:
        return None
    masks = np.empty(len(order) // lanes, np.min_scalar_type((1 << lanes) - 1))
    work = chunks(context, len(masks), len(order))
    _mask_padding(context, work, order, max(order.max(), 0), masks, lanes=lanes)
    return masks


@parallel
def _mask_padding(
    b: Builder, index: Value, order: Pointer, anywhere: Value, masks: Pointer, *, lanes: int
) -> None:
    entries = (order + index * lanes).load(lanes)
    real, nearby = entries >= 0, entries
    while half := nearby.lanes // 2:
        nearby = nearby.shuffle(range(half)).maximum(nearby.shuffle(range(half, 2 * half)))
    nearby = (nearby >= 0).select(nearby, anywhere.to(order.dtype))
    masks[index] = real.as_bits()
    (order + index * lanes).store(real.select(entries, nearby))
