"""Groups of rows of similar length, with their entries interleaved: the loop and its packer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from specspmv.analysis.values import all_equal, kind
from specspmv.formats.arrays import T
from specspmv.formats.kernel import KernelContext, ValueIndex
from specspmv.formats.layout import Part, Stream, Tiles, narrowest, offsets
from specspmv.formats.source import selected
from specspmv.frozen import frozen
from specspmv.ir.algebra import Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import NONTEMPORAL_BYTES, Pointer
from specspmv.ir.values import Index, Number, Value, concatenate, number
from specspmv.methods.method import Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import compiled
from specspmv.runtime.target import cache_bytes
from specspmv.spmm.problem import LATENCY, SpMMProblem
from specspmv.spmm.product import strips
from specspmv.spmm.rows_of_x import MOST_AHEAD, RowsLoop, prefetch_row, rows_of_x, shuffled


class GroupArrays(NamedTuple, Generic[T]):
    """Group g has the entries from `starts[g]`, and `steps[g]` of them in its shortest row.

    `rows` and `lengths` have each group's rows, the longest first. A short group is filled up by
    repeating its last row, with no entries.
    """

    starts: T
    steps: T
    rows: T
    lengths: T
    columns: T


@frozen
class GroupLoop(RowsLoop[GroupArrays[Pointer]]):
    """`height` rows at once, so that each one's multiply-adds run while the others' wait.

    Where X is narrow, `across` rows share a register. If `carried`, the rows are only pieces of
    the matrix's, and each adds to its row's sum in scratch. If `nontemporal`, a Y that is only
    written, and is aligned, goes past the caches.
    """

    across: int
    carried: bool
    nontemporal: bool = False

    def emit(self, k: KernelContext, groups: GroupArrays[Pointer]) -> None:
        count, height = self.X.count, self.height
        with k.units() as group:
            rows = groups.rows + group * height
            for first, lanes in strips(k, count, self.X.width):
                sums = [k.sum(lanes) for _ in range(height)]
                for i, total in enumerate(sums):
                    if self.carried:
                        total.set((k.scratch + first + rows[i] * count).load(lanes))
                    elif ahead := self.X.prefetch.units * height:
                        prefetch_row(k.y + first + rows[ahead + i] * count, lanes, level=1)
                start = groups.starts[group]
                stop = start + groups.steps[group] * height
                self._common_steps(k, groups.columns, start, stop, sums, first, lanes)
                if height > 1:
                    with k.b.when(stop != groups.starts[group + 1]):
                        self._longer_rows(k, groups, group, stop, sums, first, lanes)
                self._finish(k, [rows[i] * count + first for i in range(height)], sums)
        if self.nontemporal:
            k.b.fence()

    def _common_steps(
        self,
        k: KernelContext,
        columns: Pointer,
        start: Value,
        stop: Value,
        sums: list[Sum],
        first: Index,
        lanes: int,
    ) -> None:
        height, across = self.height, self.across
        shared = {top: k.sum(lanes * across) for top in range(0, height, across)}
        for top, total in shared.items():
            total.set(_joined([one.value for one in sums[top : top + across]]))
        with k.b.loop(start, stop, height) as entry:
            for i in range(height):
                self.X.fetch_ahead(k, columns + entry + i, first, lanes)
            x = [
                self.X.load(k, at, first, lanes) for at in k.simd.positions(columns + entry, height)
            ]
            for top, total in shared.items():
                if across == 1:
                    values = k.values(ValueIndex(entry + top, 1))
                else:
                    picks = [top + lane // lanes for lane in range(lanes * across)]
                    values = shuffled(k.values(ValueIndex(entry, height)), picks)
                total.add_product(values, _joined(x[top : top + across]))
        for i, total in enumerate(sums):
            top, left = i - i % across, i % across * lanes
            total.set(shuffled(shared[top].value, range(left, left + lanes)))

    def _longer_rows(
        self,
        k: KernelContext,
        groups: GroupArrays[Pointer],
        group: Value,
        start: Value,
        sums: list[Sum],
        first: Index,
        lanes: int,
    ) -> None:
        lengths = groups.lengths + group * self.height
        for live in range(self.height - 1, 0, -1):
            stop = start + (lengths[live - 1] - lengths[live]) * live
            with k.b.loop(start, stop, live) as entry:
                for i in range(live):
                    self.X.fetch_ahead(k, groups.columns + entry + i, first, lanes)
                    x = self.X.load(k, groups.columns[entry + i], first, lanes)
                    sums[i].add_product(k.values(ValueIndex(entry + i, 1)), x)
            start = stop

    def _finish(self, k: KernelContext, places: list[Value], sums: list[Sum]) -> None:
        """Backwards, so that a row overwrites its repeats; if Y is read, they must be left out."""
        for i in reversed(range(self.height)):
            if self.carried:
                (k.scratch + places[i]).store(sums[i].value)
            elif i and k.kernel.epilogue in ("update", "accumulate"):
                with k.b.when(places[i] != places[i - 1]):
                    k.finish(places[i], sums[i].value)
            elif self.nontemporal and k.kernel.epilogue == "store":
                with k.b.either(k.y.address % NONTEMPORAL_BYTES == 0) as (aligned, unaligned):
                    with aligned:
                        (k.y + places[i]).store_nontemporal(sums[i].value)
                    with unaligned:
                        k.finish(places[i], sums[i].value)
            else:
                k.finish(places[i], sums[i].value)


def _joined(vectors: list[Number]) -> Number:
    if len(vectors) == 1:
        return vectors[0]
    return number([concatenate(parts) for parts in zip(*(v.parts for v in vectors), strict=True)])


class RowPieces(NamedTuple):
    """Runs of entries, each within one row. Only those of one window may share a group."""

    rows: Array
    begin: Array
    lengths: Array
    windows: Array


def group_settings(problem: SpMMProblem) -> Settings:
    """As many rows as leave a third of the registers free."""
    room = problem.sum_registers * 2 // 3
    height = next((h for h in (4, 2) if h * problem.row_registers <= room), 1)
    if not problem.changing and all_equal(problem):  # no values to load, so none to share
        return {"height": height, "across": 1, "values": "fast"}
    return {"height": height, "across": rows_in_register(problem, height), "values": "plain"}


def group_variations(problem: SpMMProblem, plan: Plan) -> Iterator[Settings]:
    is_streamed = problem.nbytes > problem.likely_threads * cache_bytes(2)
    if is_streamed and kind(problem).itemsize < problem.matrix.dtype.itemsize:
        yield {"values": "fast"}
    if (across := rows_in_register(problem, plan["height"])) > 1:
        yield {"height": plan["height"], "across": 1 if plan["across"] > 1 else across}
    if plan["height"] > 1:
        yield {"height": plan["height"] // 2, "across": 1}


def rows_in_register(problem: SpMMProblem, height: int) -> int:
    if problem.vectors.bit_count() > 1 or problem.dtype.kind == "c":
        return 1
    return min(height, max(1, problem.register_bytes // problem.row_bytes))


def row_cycles(problem: SpMMProblem) -> Array:
    lengths = problem.lengths
    cycles, longest = (lengths + 2) * problem.entry_cycles, lengths.argmax()
    cycles[longest] = max(cycles[longest], lengths[longest] * LATENCY)
    return cycles


def group_part(
    problem: SpMMProblem, plan: Plan, pieces: RowPieces, tiles: Tiles, cycles: Array, carried: bool
) -> Part[GroupArrays[Array]]:
    """The pieces, packed in groups. `cycles` has the cost of each row."""
    A, index, height = problem.matrix, problem.matrix.indptr.dtype, plan["height"]
    chosen = _longest_first(pieces, height)
    rows, begin, lengths = (array[chosen].astype(index) for array in pieces[:3])
    lengths[1:][chosen[1:] == chosen[:-1]] = 0
    order = np.empty(problem.nnz, index)
    _interleave(problem.context, begin, lengths, len(lengths), height, order)
    X, columns = rows_of_x(problem, height, selected(problem.context, A.indices, order))
    arrays = GroupArrays(
        offsets(lengths, index)[::height].copy(),
        lengths[height - 1 :: height].copy(),
        narrowest(np.pad(rows, (0, MOST_AHEAD)), problem.rows),
        lengths,
        columns,
    )
    tile = np.searchsorted(tiles.bounds, rows[::height], side="right") - 1
    bounds = np.searchsorted(tile, range(len(tiles) + 1))
    nontemporal = plan.parameters.get("nontemporal") and problem.row_bytes % NONTEMPORAL_BYTES == 0
    loop = GroupLoop(X, height, plan["across"], carried, bool(nontemporal))
    return Part("groups of rows", loop, arrays, (Stream(order),), bounds, tiles.totals(cycles))


def _longest_first(pieces: RowPieces, height: int) -> Array:
    """Each window's pieces by falling length, with the last repeated to fill its group."""
    _, _, lengths, windows = pieces
    order = np.argsort(windows * (int(lengths.max()) + 1) - lengths, kind="stable")
    lasts = np.flatnonzero(np.diff(windows[order], append=-1))
    repeats = np.ones(len(order), np.intp)
    repeats[lasts] += -np.diff(lasts, prepend=-1) % height
    return np.repeat(order, repeats)


@compiled
def _interleave(
    b: Builder, begin: Pointer, lengths: Pointer, count: Value, height: Value, order: Pointer
) -> None:
    """Each group's first entries, then the second entries of the rows that have one, and so on."""
    position = b.variable(0)
    with b.loop(0, count, height) as top, b.loop(0, lengths[top]) as step:
        with b.loop(top, top + height) as i, b.when(step < lengths[i]):
            order[position] = begin[i] + step
            position += 1
