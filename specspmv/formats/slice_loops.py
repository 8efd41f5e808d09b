"""The SELL-C-σ loop, which most methods use: a slice has a row in each lane, and is read in steps.

    for each slice:
        sum = 0
        for each step:
            sum += values[step] * access(x, step)    in the lanes of masks[step]
        place sum

An access says how a step loads `x`, and a placement where the sums go. SELL-C-σ proper is the
`Indexed` access with the "listed" placement; the other accesses need fewer column indices or none.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from specspmv.formats.arrays import T
from specspmv.formats.bands import Form, diagonals
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Number, Value, number
from specspmv.runtime.arrays import Array

# The lanes hold: consecutive rows; any rows; one row; one piece of a row, bound for scratch.
Placement = Literal["consecutive", "listed", "along", "piece"]
LoadStep = Callable[[Value, int], list[Number]]
A = TypeVar("A")  # the record of an access's arrays


class SellArrays(NamedTuple, Generic[A, T]):
    """The index arrays of the SELL-C-σ loop.

    `rows` has the first row of each slice, or the row of each lane if they are "listed". Slice s
    has the steps from `starts[s]` to `starts[s + 1]`, unless the loop knows their number. `masks`
    has a bit for each value that is not padding, unless there is none.
    """

    access: A
    rows: T
    starts: T | None
    masks: T | None


class IndexedArrays(NamedTuple, Generic[T]):
    """A column for each lane of each step, counted from the slice's origin if there are any."""

    columns: T
    origins: T | None = None


class BaseArrays(NamedTuple, Generic[T]):
    """The first column of each step."""

    bases: T


class WindowArrays(NamedTuple, Generic[T]):
    """The first column of each step, and each lane's distance from it."""

    bases: T
    offsets: T


class StencilArrays(NamedTuple, Generic[T]):
    """The offset from the diagonal at which each band starts."""

    starts: T


class Access(ABC, Generic[A]):
    """How a step loads its vectors of `x`."""

    def hoisted(self, k: KernelContext, arrays: A) -> Any:
        """What `enter` gets in place of the access's arrays. It is emitted before the loop."""
        return arrays

    @abstractmethod
    def enter(self, k: KernelContext, arrays: SellArrays[A, Pointer], unit: Value) -> LoadStep:
        """Begin a slice. The result maps a step and its turn in the slice to vectors of `x`."""


@frozen
class Indexed(Access[IndexedArrays[Pointer]]):
    """A column index for each lane, counted from the slice's origin if `based`.

    In BCSR the index is that of a block, and the step loads `width` consecutive columns.

    A plan that prefetches does so for `x` too, `lookahead` steps early. The columns then run on
    for so many steps past the last slice.
    """

    based: bool
    width: int = 1
    lookahead: int = 0

    def enter(
        self, k: KernelContext, arrays: SellArrays[IndexedArrays[Pointer], Pointer], unit: Value
    ) -> LoadStep:
        origins = arrays.access.origins
        x = k.x if origins is None else k.x + origins[unit]

        def step(index: Value, turn: int) -> list[Number]:
            columns = k.streamed(arrays.access.columns + index * k.lanes, k.lanes)
            if self.lookahead and k.kernel.prefetch:
                for column in k.simd.positions(columns + self.lookahead * k.lanes, k.lanes):
                    (x + column).prefetch(0)
            return [k.fetch(x + j, columns, k.lanes) for j in range(self.width)]

        return step


@frozen
class Run(Access[BaseArrays[Pointer]]):
    """Consecutive elements from a base: a diagonal across rows, or a stretch along one."""

    def enter(
        self, k: KernelContext, arrays: SellArrays[BaseArrays[Pointer], Pointer], unit: Value
    ) -> LoadStep:
        return lambda index, turn: [k.load(k.x + arrays.access.bases[index], k.lanes)]


@frozen
class Broadcast(Access[BaseArrays[Pointer]]):
    """One column for all lanes."""

    def enter(
        self, k: KernelContext, arrays: SellArrays[BaseArrays[Pointer], Pointer], unit: Value
    ) -> LoadStep:
        return lambda index, turn: [k.splat(k.x[arrays.access.bases[index]], k.lanes)]


@frozen
class Window(Access[WindowArrays[Pointer]]):
    """Any of `span` consecutive elements, permuted into the lanes."""

    span: int

    def enter(
        self, k: KernelContext, arrays: SellArrays[WindowArrays[Pointer], Pointer], unit: Value
    ) -> LoadStep:
        def step(index: Value, turn: int) -> list[Number]:
            window = k.simd.table(k.x + arrays.access.bases[index], self.span)
            return [window(k.streamed(arrays.access.offsets + index * k.lanes, k.lanes))]

        return step


@frozen
class Stencil(Access[Any]):
    """The same diagonals in every slice, so that no indices are read.

    A vector as wide as a cache line nearly always straddles two. There, a diagonal between two
    others that are at most a vector apart is not loaded, but shuffled together from theirs.
    """

    form: Form

    def hoisted(self, k: KernelContext, arrays: StencilArrays[Pointer]) -> list[Pointer]:
        return [k.x + arrays.starts[band] for band in range(len(self.form))]

    def enter(
        self, k: KernelContext, arrays: SellArrays[list[Pointer], Pointer], unit: Value
    ) -> LoadStep:
        row, places = arrays.rows[unit], diagonals(self.form)
        xs = [x + row for x in arrays.access]
        if xs:
            k.streamed(xs[-1] + self.form[-1][-1], k.lanes)  # the others follow in its wake
        load = functools.cache(lambda band, offset: k.load(xs[band] + offset, k.lanes))
        loaded = [_loaded(band, k.lanes if k.simd.name == "avx512" else 0) for band in self.form]

        def step(index: Value, turn: int) -> list[Number]:
            band, offset = places[turn]
            if offset in loaded[band]:
                return [load(band, offset)]
            after = bisect(loaded[band], offset)
            low, high = loaded[band][after - 1 : after + 1]
            wanted = range(offset - low, offset - low + k.lanes)
            picks = [i if i < k.lanes else i + k.lanes - (high - low) for i in wanted]
            pairs = zip(load(band, low).parts, load(band, high).parts, strict=True)
            return [number([left.shuffle(picks, right) for left, right in pairs])]

        return step


def _loaded(offsets: tuple[int, ...], reach: int) -> list[int]:
    """The fewest offsets such that every other lies between two that are within `reach`."""
    kept = list(offsets[:1])
    for offset, following in pairwise((*offsets[1:], math.inf)):
        if following - kept[-1] > reach:
            kept.append(int(offset))
    return kept


@frozen
class SellLoop(Loop[SellArrays[A, Pointer]]):
    """A loop over slices. It is unrolled if all have the same number of `steps`; else that is None.

    A lane stands for `height` consecutive rows with the same columns, which share each load of
    `x`. Steps are dealt to `chains` independent sums, to hide the latency of an addition.
    """

    access: Access[A]
    placement: Placement
    masked: bool
    steps: int | None = None
    height: int = 1
    chains: int = 1

    @property
    def has_indices(self) -> bool:
        return isinstance(self.access, Indexed)

    @property
    def permutes(self) -> bool:
        return isinstance(self.access, Window)

    def row_ranges(self, arrays: SellArrays[Any, Array], lanes: int) -> tuple[Array, Array] | None:
        rows = arrays.rows.astype(int)
        if self.placement == "listed":
            rows = rows.reshape(-1, lanes)
            return rows.min(axis=1), rows.max(axis=1) + self.height - 1
        return (rows, rows + lanes - 1) if self.placement == "consecutive" else None

    def emit(self, k: KernelContext, arrays: SellArrays[A, Pointer]) -> None:
        arrays = arrays._replace(access=self.access.hoisted(k, arrays.access))
        with k.units() as unit:
            fetch = self.access.enter(k, arrays, unit)
            sums = [k.sum(k.lanes, self.has_indices) for _ in range(self.chains * self.height)]
            chains = [sums[chain :: self.chains] for chain in range(self.chains)]

            def step(index: Value, turn: int, masks: Pointer | None = arrays.masks) -> None:
                sums = chains[turn % self.chains]
                self._step(k, masks, unit, index, turn, fetch(index, turn), sums)

            if self.steps is not None:
                for turn in range(self.steps):
                    step(unit * self.steps + turn, turn)
            else:
                assert arrays.starts is not None
                start, stop = arrays.starts[unit], arrays.starts[unit + 1]
                if self.has_indices and self.placement in ("along", "piece") and self.masked:
                    unrolled(k, start, stop - 1, self.chains, functools.partial(step, masks=None))
                    step(stop - 1, 0)  # only the end of a row is padded
                else:
                    unrolled(k, start, stop, self.chains, step)
            columns = zip(*chains, strict=True)
            totals = [reduce(k.algebra.add, (s.value for s in c)) for c in columns]
            self._place(k, arrays.rows, unit, totals)

    def _step(
        self,
        k: KernelContext,
        masks: Pointer | None,
        unit: Value,
        index: Value,
        turn: int,
        xs: list[Number],
        sums: list[Sum],
    ) -> None:
        block = [(total, x) for total in sums for x in xs]
        for place, (total, x) in enumerate(block):
            vector = index * len(block) + place
            mask = None if masks is None else k.simd.mask(masks + vector, k.algebra.dtype, k.lanes)
            at = ValueIndex(vector * k.lanes, k.lanes, vector, unit, turn * len(block) + place)
            total.add_product(k.values(at), x, mask)

    def _place(self, k: KernelContext, rows: Pointer, unit: Value, totals: list[Number]) -> None:
        match self.placement:
            case "consecutive":
                k.finish(rows[unit], totals[0])
            case "listed":
                k.scatter(rows + unit * k.lanes, totals)
            case "along":
                row, total = rows[unit], k.reduce(totals[0])
                with k.once():
                    k.finish(row, total)
            case "piece":
                total = k.reduce(totals[0])
                with k.once():
                    k.scratch[rows[unit]] = total


def unrolled(
    k: KernelContext, start: Value, stop: Value, factor: int, step: Callable[[Value, int], None]
) -> None:
    """`step(index, turn)` over a range: `factor` turns at a time, then the rest one by one."""
    rest = stop - (stop - start) % factor if factor > 1 else start
    if factor > 1:
        with k.b.loop(start, rest, factor) as index:
            for turn in range(factor):
                step(index + turn, turn)
    with k.b.loop(rest, stop) as index:
        step(index, 0)
