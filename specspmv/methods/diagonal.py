"""diagonal: DIA, with one contiguous stream of values for each well-filled diagonal.

    for each group of consecutive rows, from i:
        y[i:] = sum over d of stream[d][i:] * x[i + offset[d]:]      masked where entries lack

Each stream is encoded on its own, so a constant diagonal is never read. With `symmetric`, a
diagonal below the main one has no stream: it reads its mirror image's, which was read a moment
ago and is still in cache. Groups with an entry elsewhere, or at the ends, go to the general loops.
It wins on grids with varying coefficients that do not fit in cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, NamedTuple

import numpy as np

from specspmv.analysis.diagonals import MAX_DIAGONALS, MIN_FILL, filled_diagonals
from specspmv.analysis.load_patterns import RUN, group_entries, sample, sampled_survey
from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import is_symmetric
from specspmv.analysis.values import kind
from specspmv.formats import costs
from specspmv.formats.arrays import T
from specspmv.formats.bands import MOST_BANDS, Form, banded, diagonals
from specspmv.formats.consecutive import rows_outside
from specspmv.formats.general import general_parts
from specspmv.formats.kernel import KernelContext, Loop, ValueIndex
from specspmv.formats.layout import Layout, Part, Stream, Tiles, common_width
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import INDICES, STREAMING, VALUES, Estimate, Method, Settings
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.passes import chunks, parallel

LINE_VALUES = 16  # in a cache line, at most
PAST_THE_END = 1 << 62  # the column that follows a row's last


class DiaArrays(NamedTuple, Generic[T]):
    """The first row of each group, and for each of its diagonals the lanes that have an entry.

    `starts` has the offset of each band, and then the number of values that lead each stream.
    """

    rows: T
    masks: T
    starts: T


@frozen
class DiaLoop(Loop[DiaArrays[Pointer]]):
    """The DIA loop. If `mirrored`, the first half of the diagonals read the others' streams."""

    lanes: int
    form: Form
    mirrored: bool

    def row_ranges(self, arrays: DiaArrays[Array], lanes: int) -> tuple[Array, Array]:
        return arrays.rows, arrays.rows.astype(int) + self.lanes - 1

    def emit(self, k: KernelContext, arrays: DiaArrays[Pointer]) -> None:
        places, lanes = diagonals(self.form), self.lanes
        skipped = len(places) // 2 * self.mirrored
        # Counted from before the lead, one index serves both x and a mirrored stream.
        lead = arrays.starts[len(self.form)] if self.mirrored else 0
        led = k.x + -lead
        with k.units() as unit:
            top, sums = arrays.rows[unit], [k.sum(lanes), k.sum(lanes)]
            masks, own = arrays.masks + unit * len(places), top + lead
            for d, (band, distance) in enumerate(places):
                if distance == 0:
                    start = own + arrays.starts[band]
                x = led + start + distance
                if d == len(places) - 1:
                    k.streamed(x, k.lanes)  # the others follow in its wake
                if d < skipped:
                    at, stream = start + distance, len(places) - 1 - d - skipped
                else:
                    at, stream = own, d - skipped
                mask = k.simd.mask(masks + d, k.algebra.dtype, lanes)
                values = k.values(ValueIndex(at, lanes), stream)
                sums[d % 2].add_product(values, k.load(x, lanes), mask)
            k.finish(top, k.algebra.add(sums[0].value, sums[1].value))


def _height(problem: Problem) -> int:
    """The rows of a group."""
    return problem.target.simd.wide_lanes


class Placed(NamedTuple):
    """Where the entries of each group of rows lie.

    `orders[d]` has each row's entry on diagonal d, or -1, after `lead` places that are left free.
    `masks[group, d]` has a bit for each row that has one, and `strays` marks groups with others.
    """

    orders: Array
    lead: int
    masks: Array
    strays: Array


def _placed(problem: Problem, offsets: Array, skipped: int, lead: int) -> Placed:
    """Find each row's entry on each diagonal. The first `skipped` get masks, but no order."""
    A, context, lanes = problem.matrix, problem.context, _height(problem)
    groups, pitch = problem.rows // lanes, lead + problem.rows
    stored = len(offsets) - skipped
    orders = aligned_empty(stored * pitch, A.indptr.dtype).reshape(stored, pitch)
    masks = np.empty((groups, len(offsets)), np.min_scalar_type((1 << lanes) - 1))
    placed = Placed(orders, lead, masks, np.empty(groups, np.bool_))
    orders[:, :lead] = orders[:, lead + groups * lanes :] = -1
    arrays = A.indptr, A.indices, offsets, len(offsets), skipped, pitch, *placed
    _place(context, chunks(context, groups, problem.nnz), *arrays, lanes=lanes)
    return placed


@parallel
def _place(b: Builder, group: Value, *arguments: Any, lanes: int) -> None:
    """Merge each row with the offsets. The first stored diagonal overwrites the skipped ones."""
    indptr, indices, offsets, count, skipped, pitch, orders, lead, masks, strays = arguments
    top, cursors = group * lanes, b.buffer(np.int64, lanes)
    last, left = (indptr[top + lanes] - 1).maximum(0), b.variable(indptr[top + lanes] - indptr[top])
    with b.loop(0, lanes) as lane:
        cursors[lane] = indptr[top + lane]
    with b.loop(0, count) as d:
        mask, order = b.variable(0), orders + ((d - skipped).maximum(0) * pitch + lead + top)
        first = top + offsets[d]
        with b.loop(0, lanes) as lane:
            entry, stop = b.variable(cursors[lane]), indptr[top + lane + 1]
            with b.repeat() as leave_if:
                column = (entry < stop).select(indices[entry.minimum(last)], PAST_THE_END)
                leave_if(column >= first + lane)
                entry += 1
            is_on = column == first + lane
            order[lane], cursors[lane] = is_on.select(entry, -1), entry + is_on.to(np.int64)
            mask += is_on.to(np.int64) << lane
            left.set(left - is_on.to(np.int64))
        masks[group * count + d] = mask
    strays[group] = left != 0


class Dia(Method):
    name = "diagonal"
    parameters = {"symmetric": (False, True), **INDICES, **VALUES, **STREAMING}

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        offsets, covered = filled_diagonals(problem)
        worth_halving = len(offsets) > 1 and covered > 0.5 and kind(problem).distinct > 2
        yield {"symmetric": worth_halving and not problem.changing and is_symmetric(problem)}

    def has_own_loop(self, problem: Problem) -> bool:
        steps, entries = sampled_survey(problem, RUN).steps, group_entries(problem)[sample(problem)]
        is_banded = steps <= np.minimum(MAX_DIAGONALS, entries / (MIN_FILL * problem.lanes))
        if np.count_nonzero(is_banded) < costs.WORTHWHILE * len(steps):
            return False
        offsets, covered = filled_diagonals(problem)
        on_diagonals = covered ** (_height(problem) / 2) * len(offsets) * problem.rows
        return on_diagonals > costs.WORTHWHILE * problem.nnz

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        offsets, covered = filled_diagonals(problem)
        covered **= _height(problem) / 2  # one stray row loses its whole group
        weight: float = costs.weight(problem)
        if plan["symmetric"]:  # fewer values, but half of the loads straddle cache lines
            weight = 0.6 * weight + 0.7
        group = len(offsets) * costs.pattern_step(RUN, problem.lanes, weight) + 2 * costs.SLICE
        cycles = covered * group * problem.rows / problem.lanes
        covered *= max(0, 1 - np.ptp(offsets) / problem.cols) if len(offsets) else 0
        rest = 1 - covered * min(1, len(offsets) * problem.rows / max(problem.nnz, 1))
        return Estimate.of(problem, cycles + 1.1 * rest * costs.all_listed(problem), loops=4)

    def fits(self, plan: Plan, new: Problem) -> bool:
        return not plan["symmetric"] or is_symmetric(new)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        lanes, mirrored = _height(problem), plan["symmetric"]
        if mirrored and (problem.changing or not is_symmetric(problem)):
            raise NotApplicable("symmetric storage needs a symmetric matrix with fixed values")
        offsets = filled_diagonals(problem)[0]
        offsets = (np.union1d(offsets, -offsets) if mirrored else offsets).astype(np.int64)
        # A mirrored read starts `offset` rows early. Whole cache lines keep the others aligned.
        lead = -(-int(offsets.max(initial=0)) // LINE_VALUES) * LINE_VALUES * mirrored
        skipped = len(offsets) // 2 * mirrored
        placed = _placed(problem, offsets, skipped, lead)
        groups = np.flatnonzero(~placed.strays)
        # Loads are whole vectors (LLVM can drop a load's mask), so they must lie within x.
        first, last = -offsets.min(initial=0), problem.cols - lanes - offsets.max(initial=0)
        groups = groups[(groups * lanes >= first) & (groups * lanes <= last)]
        tiles = Tiles.by_length(problem, plan.threads, align=lanes)
        parts = list(_parts(problem, offsets, placed, groups, tiles, mirrored))
        rest = rows_outside(problem, groups, lanes)
        parts += general_parts(problem, rest, tiles, plan["indices"] == "narrow")
        return Layout(parts, tiles)


def _parts(
    problem: Problem, offsets: Array, placed: Placed, groups: Array, tiles: Tiles, mirrored: bool
) -> Iterator[Part]:
    """The one part for `groups`, if there are any."""
    if not len(groups):
        return
    # The streams take most registers, so the loop is a tenth faster with all offsets in its code.
    lanes, (form, starts) = _height(problem), banded(offsets, MOST_BANDS if problem.generic else 1)
    for order in placed.orders:
        order[order < 0] = max(order.max(), 0)
    loop, streams, tops = DiaLoop(lanes, form, mirrored), map(Stream, placed.orders), groups * lanes
    rows, masks = common_width(tops, problem.rows), placed.masks[groups].ravel()
    arrays = DiaArrays(rows, masks, np.append(starts, placed.lead))
    each = len(offsets) * costs.pattern_step(RUN, problem.lanes) + costs.SLICE
    cycles = np.full(len(groups), each * lanes / problem.lanes)
    yield Part("diagonals", loop, arrays, tuple(streams), *tiles.share_out(tiles.of(tops), cycles))


METHOD = Dia()
