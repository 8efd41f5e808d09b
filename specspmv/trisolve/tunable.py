"""A triangular solve, as something to tune."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash
from scipy.sparse.linalg import spsolve_triangular

from specspmv.formats import costs
from specspmv.formats.arrays import flattened
from specspmv.methods.method import Estimate, Settings
from specspmv.plan import NotApplicable, Plan
from specspmv.program.executable import Executable
from specspmv.runtime.arrays import Array
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.target import cache_bytes
from specspmv.runtime.timing import Call
from specspmv.trisolve import methods
from specspmv.trisolve.methods.method import AFTER_PACKING
from specspmv.trisolve.packed import PackedTriangle
from specspmv.trisolve.residual import check_solution
from specspmv.trisolve.schedule import SPLITS, schedule, worthwhile
from specspmv.trisolve.triangle import Triangle
from specspmv.tuning.candidates import SHARE_SECONDS
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Prices, note_code
from specspmv.tuning.tunable import CacheKey, Tunable

PLAIN = "substitution"
SCHEDULE_SOLVES = 12  # below so many, the plain method is not even shared among threads
# The estimates are rough, so a search is told only this root of their ratios, and times more plans.
DOUBT = 4
RUNNER_UP = 1.24  # the least ratio for a method's other guesses, so each method's best comes first
STRIP_CYCLES = 2_000_000  # of a solve, from which even a hasty choice considers a pipeline
MAX_GROWTH = 6  # of the packed arrays over CSR, unless the user names the method


class TunableSolve(Tunable[PackedTriangle]):
    """If it `is_hasty`, nothing will be timed, so only the cheapest analysis is worth doing."""

    def __init__(self, triangle: Triangle, is_hasty: bool = False) -> None:
        self.triangle, self.is_hasty = triangle, is_hasty
        self.nbytes = triangle.values.nbytes + triangle.columns.nbytes + triangle.starts.nbytes
        self._last: tuple[PackedTriangle, Executable] | None = None

    def candidates(self, method: str | None) -> Mapping[Plan, Estimate]:
        offered = [methods.named(method)] if method else methods.REGISTRY.values()
        threads, shared, gain = self._first_guess()
        build, cycle = self._prices.work("triangle"), self._prices.rates.cycle
        note_code(self.triangle.context, self.triangle.matrix.dtype.char, "triangle")
        guesses = {
            known.name: sorted(known.candidates(self.triangle), key=lambda guess: guess[1])
            for known in offered
        }
        least = min(own[0][1] for own in guesses.values()) + costs.CALL
        expected = {}
        for name, own in guesses.items():
            for rank, (settings, cycles) in enumerate(own):
                ratio = max(((cycles + costs.CALL) / least) ** (1 / DOUBT), RUNNER_UP * bool(rank))
                plan = self.complete(Plan(name, threads, **shared, **settings))
                expected[plan] = Estimate(ratio * least / gain * cycle, build)
        return expected

    def build(self, plan: Plan, leader: PackedTriangle | None) -> PackedTriangle:
        triangle, method = self.triangle, methods.named(plan.method)
        target = triangle.context.target
        if plan["gather"] and not target.simd.has_gather:
            raise NotApplicable(f"the plan gathers, and {target.cpu} has no such instruction")
        if leader and self.shares_build(leader.plan, plan):
            return replace(leader, plan=plan)
        layout = method.pack(triangle, plan, schedule(triangle, plan.threads, plan["split"]))
        return PackedTriangle(triangle, plan, layout, method.values(triangle, layout))

    def shares_build(self, leader: Plan, plan: Plan) -> bool:
        return leader.replace(**{name: plan[name] for name in AFTER_PACKING}) == plan

    def check(self, built: PackedTriangle) -> None:
        b, x = self._operands
        x.fill(np.nan)
        self.executable(built)(b, x)
        check_solution(built, b, x)

    def call(self, built: PackedTriangle) -> Call:
        return partial(self.executable(built).shortcut, *self._operands)

    def executable(self, built: PackedTriangle) -> Executable:
        """Linking many phases is slow, so the program that was checked is kept for its next use."""
        if self._last is None or self._last[0] is not built:
            self._last = built, built.executable(self.triangle.values.dtype.char)
        return self._last[1]

    def variations(self, plan: Plan) -> list[Settings]:
        changes = list(methods.named(plan.method).variations(self.triangle, plan))
        if plan.threads > 1:
            changes += [{"split": split} for split in SPLITS]
        if self.nbytes > cache_bytes(2):
            changes += [
                {"prefetch": ahead} for ahead in (0, 256, 1024) if ahead != plan["prefetch"]
            ]
        if self.triangle.context.target.simd.name == "avx512":  # AVX2's gather seldom wins
            changes.append({"gather": not plan["gather"]})
        return changes

    def thread_counts(self, plan: Plan, seconds: float) -> list[int]:
        most = min(self.triangle.context.threads, int(seconds * plan.threads / SHARE_SECONDS))
        counts, alone = {1, most // 2, most} - {0, plan.threads}, schedule(self.triangle).span
        spans = {count: schedule(self.triangle, count, plan["split"]).span for count in counts}
        return sorted(count for count in counts if count == 1 or spans[count] < 0.9 * alone)

    def complete(self, plan: Plan) -> Plan:
        return methods.REGISTRY.complete(plan, self.triangle.context.threads)

    def admit(self, built: PackedTriangle) -> None:
        if built.plan.method != PLAIN and built.nbytes > MAX_GROWTH * self.nbytes:
            raise NotApplicable(f"{built.plan} takes over {MAX_GROWTH} times the bytes of CSR")

    def likeness(self, built: PackedTriangle) -> object:
        kernels = built.kernels(self.triangle.values.dtype.char)
        digest = xxhash.xxh3_128(built.layout.cycles.tobytes())
        for array in flattened(built.layout.arrays):
            digest.update(array.data)
        return *kernels, digest.hexdigest()

    def rewrite_input(self) -> None:
        for operand in self._operands:
            np.positive(operand, out=operand)

    def baseline(self) -> Call | None:
        triangle = self.triangle
        if triangle.divides or not triangle.rows or triangle.matrix.indices.dtype != np.int32:
            return None  # scipy scales by the diagonal's reciprocals, and takes only 32-bit indices
        form = {"lower": triangle.lower, "unit_diagonal": triangle.unit_diagonal}
        quietly = np.errstate(all="ignore")
        return quietly(partial(spsolve_triangular, triangle.matrix, self._operands[0], **form))

    def shortcut(self, calls: float) -> Plan | None:
        if calls == math.inf:
            return None
        prices = self._prices
        saving = (1 - prices.share("triangle")) * prices.operation("substitution")
        if repays(prices.setup("triangle"), future=calls * saving):
            return None
        threads, shared, _ = self._first_guess() if calls > SCHEDULE_SOLVES else (1, {}, 1)
        settings, _ = next(methods.named(PLAIN).candidates(self.triangle))
        return Plan(PLAIN, threads, **shared, **settings)

    def cache_key(self, method: str | None) -> CacheKey | None:
        triangle, context = self.triangle, self.triangle.context
        if context.store is None:
            return None
        pattern = xxhash.xxh3_128(triangle.starts.data)
        pattern.update(triangle.columns.data)
        form = triangle.lower, triangle.divides, triangle.changing, triangle.values.dtype.str
        key = "solve", pattern.hexdigest(), form, context.target, context.threads, method
        return CacheKey(context.store, repr(key))

    def _first_guess(self) -> tuple[int, Settings, float]:
        """The threads and shared settings to begin with, and the speed-up of those threads."""
        shared: Settings = {"prefetch": 1024} if self.nbytes > cache_bytes(3) // 2 else {}
        is_long = schedule(self.triangle).span > STRIP_CYCLES
        for split in ["subtrees", *["strips"] * is_long] if self.is_hasty else ["auto"]:
            if (gain := worthwhile(self.triangle, split=split)) > 1:
                return self.triangle.context.threads, {**shared, "split": split}, gain
        return 1, shared, 1

    @cached_property
    def _prices(self) -> Prices:
        return Prices.of(self.triangle.matrix, self.triangle.context)

    @cached_property
    def _operands(self) -> tuple[Array, Array]:
        dtype = self.triangle.values.dtype
        part = np.finfo(dtype).dtype
        count = self.triangle.rows * dtype.itemsize // part.itemsize
        b = (np.random.default_rng(0).random(count, part) * 4 - 2).view(dtype)
        return b, np.empty_like(b)
