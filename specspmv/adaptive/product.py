"""When to move a product to a faster kernel, without knowing how many products will follow.

A tier is built once the pay-back rule says so, and the matrix can afford it. Nothing is built
without the credit for its price: see `account`.

A *live* tier reads the matrix's own arrays. Any other works on a copy, and serves only while the
matrix is known not to have changed. If it could change unseen, each product on a copy starts with a
checksum, which counts towards that tier's time.

Beside long products, most of a build runs on a thread of its own. It is charged all the same.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, Generic, TypeVar

from specspmv.adaptive.account import Account
from specspmv.adaptive.background import BackgroundJob, is_any_running
from specspmv.adaptive.tiers import SAMPLES, BuiltTier, Multiply, Tier, TierKernels, TierSet, Work
from specspmv.runtime.arrays import Array
from specspmv.runtime.forks import watch_forks
from specspmv.runtime.jit import compile_seconds
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price

T = TypeVar("T")
K = TypeVar("K", bound=TierKernels)

ANNOUNCED = 100  # the products that anyone who accelerates a matrix is taken to intend
LEAST_SAVING = 3e-4  # seconds; nothing is quicker to build, and asking for prices takes time too
# Comparing the matrix with its copies takes so many of scipy's multiplies, and waits until the
# matrix has been left alone for PATIENCE times as long.
COMPARE_MULTIPLIES, PATIENCE = 1.5, 4
# Only some products are timed. The gap is a share of the time so far, within these seconds.
GAP_SHARE, SHORTEST_GAP, LONGEST_GAP = 0.125, 2e-4, 5e-3
# Each product waits for the GIL while a job runs beside it, so short ones would gain nothing.
LONG_PRODUCT = 5e-4
WIDE_BLOCK = 16  # vectors, beside which one more is worth its time to learn scipy's speed
# Where scipy is slower than forecast, part of the cause is the machine, which slows builds too.
SLOWNESS_POWER = 0.5
RETRY = 8  # a dropped tier waits until the time so far has grown by this factor


class AdaptiveProduct(Generic[K]):
    """Products with one matrix that get faster with use. Threads may share it.

    For a matrix that can change, call `expose` whenever its arrays are handed out, and let
    `is_private` say whether they have all been let go again. `is_addressed` says whether they can
    be written to even then. It may turn true only while they are not private.
    """

    def __init__(
        self,
        kernels: K,
        account: Account | None = None,
        is_private: Callable[[], bool] = lambda: True,
        is_addressed: Callable[[], bool] = lambda: False,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.kernels, self.account = kernels, account or Account()
        self._is_private, self._is_addressed, self._clock = is_private, is_addressed, clock
        self._is_current: Callable[[], bool] | None = None  # for the copies of an addressed matrix
        self._compare_seconds = math.inf
        self._sets: dict[tuple[Any, ...], TierSet] = {}
        self._lock = threading.Lock()
        self._job: BackgroundJob | None = None
        watch_forks(self)
        # `_stamp` is replaced at each exposure. The copies are right while it is `_verified`.
        self._stamp: object = object()
        self._verified: object = None
        self._quiet_stamp, self._quiet_seconds = self._stamp, 0.0

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        """The product with one vector or many, which must have the right number of rows."""
        tier_set = self._sets.get((transposed, x.shape, x.dtype))
        if tier_set is None:
            tier_set = self._new_set(Work(transposed, x.shape, x.dtype), x)
        kernel = tier_set.best if self._verified is self._stamp else tier_set.best_live
        kernel.countdown -= 1
        if kernel.countdown <= 0:
            return self._review(tier_set, kernel, x)
        return kernel.run(x) if kernel.is_current is None else self._run(tier_set, kernel, x)

    def expose(self) -> None:
        """The matrix may change from now on."""
        self._stamp = object()

    def tier(self, x: Array, transposed: bool = False) -> Tier:
        """The tier that such a product has reached."""
        tier_set = self._sets.get((transposed, x.shape, x.dtype))
        return self._serving(tier_set).tier if tier_set else Tier.SCIPY

    def progress(self) -> list[tuple[TierSet, Tier]]:
        """Each kind of product so far, with the tier that it has reached."""
        return [(tier_set, self._serving(tier_set).tier) for tier_set in self._all_sets()]

    @property
    def is_building(self) -> bool:
        return self._job is not None and self._job.is_running

    def demand(self, build: Callable[[], T]) -> T:
        """Make a copy of the matrix now, whatever it costs. Later products may move up to it."""
        with self._lock:
            if self._verified is not self._stamp or self._is_current:
                self._verify()
            return self._copying(lambda: self._timed(build))

    def _new_set(self, work: Work, x: Array) -> TierSet:
        scipy = self.kernels.build(Tier.SCIPY, work)
        assert scipy is not None
        tier_set = TierSet(work, scipy)
        for known in self._all_sets():
            tier_set.learn_from(known)
        if work.vectors >= WIDE_BLOCK and tier_set.scipy_seconds == math.inf:
            self._probe(tier_set, x)
        return self._sets.setdefault(work, tier_set)

    def _probe(self, tier_set: TierSet, block: Array) -> None:
        """Time scipy on one column, so that even the first product may run on a higher tier."""
        start, column = self._clock(), block[:, 0].copy()
        multiply = self.kernels.build(Tier.SCIPY, tier_set.work._replace(shape=column.shape))
        assert multiply is not None
        begun = self._clock()
        multiply(column)
        tier_set.scale_up(self._clock() - begun)
        self.account.note_longest(max(self.account.longest_product, tier_set.scipy_seconds))
        self.account.add(start - self._clock())

    def _timed(self, build: Callable[[], T]) -> T:
        """Build something, and note for `explain` how long that took."""
        start, compiled = self._clock(), compile_seconds()
        try:
            return build()
        finally:
            self.account.building += self._clock() - start
            self.account.compiling += compile_seconds() - compiled

    def _serving(self, tier_set: TierSet) -> BuiltTier:
        return tier_set.best if self._verified is self._stamp else tier_set.best_live

    def _run(self, tier_set: TierSet, kernel: BuiltTier, x: Array) -> Array:
        if kernel.is_current is None or kernel.is_current():
            return kernel.run(x)
        self.expose()
        return tier_set.best_live.run(x)

    def _review(self, tier_set: TierSet, kernel: BuiltTier, x: Array) -> Array:
        """Book the products since the last review, change tier if that is due, and time one."""
        self._book(tier_set, kernel, kernel.gap - 1)
        kernel.gap = kernel.countdown = 1
        if tier_set.knows_scipy and self._lock.acquire(blocking=False):
            try:
                start = self._clock()
                if not self.is_building:
                    self._book_job()
                    self._drop_if_slower(tier_set)
                    self._move_up(tier_set)
                self.account.add(start - self._clock())
            finally:
                self._lock.release()
        kernel, start = self._serving(tier_set), self._clock()
        is_disturbed, y = self.is_building, self._run(tier_set, kernel, x)
        if is_disturbed and kernel.samples:
            self._book(tier_set, kernel, 1)
        else:
            self._record(tier_set, kernel, self._clock() - start)
        return y

    def _book_job(self) -> None:
        if job := self._job:
            self._job, account = None, self.account
            account.add(-job.seconds)
            account.building += job.seconds
            account.compiling += job.compiling

    def _record(self, tier_set: TierSet, kernel: BuiltTier, seconds: float) -> None:
        kernel.samples.append(seconds)
        self._book(tier_set, kernel, 1, seconds)
        if kernel.tier is Tier.SCIPY:
            tier_set.scipy_seconds = min(tier_set.scipy_seconds, seconds)
            if times := [known.scipy_seconds for known in self._all_sets() if known.knows_scipy]:
                self.account.note_longest(max(times))
        if len(kernel.samples) == SAMPLES:
            gap = min(max(GAP_SHARE * tier_set.elapsed, SHORTEST_GAP), LONGEST_GAP)
            kernel.gap = kernel.countdown = 1 + int(gap / max(kernel.seconds, 1e-7))

    def _book(
        self, tier_set: TierSet, kernel: BuiltTier, calls: int, each: float | None = None
    ) -> None:
        spent = calls * (kernel.seconds if each is None else each)
        with_scipy = spent if kernel.tier is Tier.SCIPY else calls * tier_set.scipy_seconds
        self.account.earn(with_scipy, spent)
        tier_set.calls[kernel.tier] += calls
        tier_set.elapsed += spent
        if self._quiet_stamp is self._stamp:
            self._quiet_seconds += spent
        else:
            self._quiet_stamp, self._quiet_seconds = self._stamp, 0.0

    def _drop_if_slower(self, tier_set: TierSet) -> None:
        """Drop a tier that is slower than one below it, or else the copy that it has outrun."""
        kernel = self._serving(tier_set)
        below = tier_set.built[: tier_set.built.index(kernel)]
        rival = min((lower.seconds for lower in below if lower.samples), default=math.inf)
        needed = SAMPLES if self.account.credit >= 0 else 2  # the first product runs cold
        if len(kernel.samples) >= needed and kernel.seconds > rival:
            tier_set.barred_until[kernel.tier] = RETRY * tier_set.elapsed
            tier_set.keep([other for other in tier_set.built if other is not kernel])
        elif len(kernel.samples) == SAMPLES and below and below[-1].tier > Tier.GENERAL:
            tier_set.keep([other for other in tier_set.built if other is not below[-1]])

    def _move_up(self, tier_set: TierSet) -> None:
        """Go back to a copy that is still right, or buy the best tier that is paid for."""
        if not tier_set.best.is_live:
            self._may_copy(tier_set)
        for tier in reversed(self.kernels.tiers(tier_set.work)):
            if tier <= self._serving(tier_set).tier:
                return
            if tier_set.elapsed < tier_set.barred_until.get(tier, 0) or not self._affords(
                tier_set, tier
            ):
                continue
            is_live = self.kernels.is_live(tier, tier_set.work)
            # Finding the matrix changed resets the time so far, so the price is checked again.
            if is_live or (self._may_buy_copy(tier_set) and self._affords(tier_set, tier)):
                return self._buy(tier_set, tier, is_live)

    def _affords(self, tier_set: TierSet, tier: Tier) -> bool:
        if any(kernel.tier is tier for kernel in tier_set.built):
            return False
        gain, credit = self.kernels.gain(tier, tier_set.work), self.account.credit
        past = gain * tier_set.elapsed
        future = gain * ANNOUNCED * tier_set.scipy_seconds if tier is Tier.GENERAL else 0.0
        if (limit := min(credit, max(past, future))) < LEAST_SAVING:
            return False
        price = self.kernels.price(tier, tier_set.work, limit)
        if tier is not Tier.GENERAL and price.seconds <= limit:
            slowness = max(tier_set.multiply_seconds / self.kernels.scipy_forecast(), 1)
            price = Price(*(seconds * slowness**SLOWNESS_POWER for seconds in price))
        return price.seconds <= credit and repays(price, past=past, future=future)

    def _buy(self, tier_set: TierSet, tier: Tier, is_live: bool) -> None:
        def build() -> Multiply | None:
            return self._timed(lambda: self.kernels.build(tier, tier_set.work))

        def begin() -> Callable[[], object] | None:
            return self._timed(lambda: self.kernels.head_start(tier, tier_set.work))

        overlaps = self._serving(tier_set).seconds >= LONG_PRODUCT and not is_any_running()
        if overlaps and (work := begin() if is_live else self._copying(begin)):
            self._job = BackgroundJob(work)
            return
        stamp = self._verified
        run = build() if is_live else self._copying(build)
        if run is None:
            tier_set.barred_until[tier] = math.inf
        elif is_live or stamp is self._stamp:
            built = [
                *tier_set.built,
                BuiltTier(tier, run, is_live, None if is_live else self._is_current),
            ]
            tier_set.keep(sorted(built, key=lambda kernel: kernel.tier))

    def _may_buy_copy(self, tier_set: TierSet) -> bool:
        """An addressed matrix is compared again, unless no copy could make up for doing that."""
        if self._may_copy(tier_set) and self._is_current:
            if self._compare_seconds > tier_set.best_live.seconds:
                return False
            self._verify()
        return self._verified is self._stamp

    def _may_copy(self, tier_set: TierSet) -> bool:
        """Whether copies can be trusted, after comparing if that seems worth its time."""
        if self._verified is not self._stamp:
            cost = COMPARE_MULTIPLIES * tier_set.multiply_seconds
            is_quiet = self._quiet_seconds + tier_set.best_live.seconds >= PATIENCE * cost
            if is_quiet and cost <= self.account.credit and self._is_private():
                self._verify()
        return self._verified is self._stamp

    def _verify(self) -> None:
        # In this order, so that whoever takes the arrays after the check also changes the stamp.
        stamp, is_private = self._stamp, self._is_private()
        start, has_changed = self._clock(), self.kernels.has_changed()
        self._compare_seconds = min(self._compare_seconds, self._clock() - start)
        if has_changed:
            self._forget_copies()
        if self._is_addressed():
            self._check_copies_from_now_on()
        self._verified = stamp if is_private else None

    def _check_copies_from_now_on(self) -> None:
        """Their tiers are made anew, as their old times no longer hold."""
        self._is_current = is_current = self.kernels.comparison()
        for tier_set in self._all_sets():
            built = [
                kernel
                if kernel.is_live or kernel.is_current
                else BuiltTier(kernel.tier, kernel.run, False, is_current)
                for kernel in tier_set.built
            ]
            tier_set.keep(built)

    def _copying(self, build: Callable[[], T]) -> T:
        """A copy made while another thread had the arrays may hold half of a change."""
        stamp = self._stamp if self._verified is None else self._verified
        try:
            return build()
        finally:
            if stamp is not self._stamp:
                self._forget_copies()

    def _forget_copies(self) -> None:
        self.kernels.forget()
        for tier_set in self._all_sets():
            tier_set.keep([kernel for kernel in tier_set.built if kernel.is_live])
            tier_set.elapsed, tier_set.barred_until = 0.0, {}

    def _all_sets(self) -> list[TierSet]:
        return list(self._sets.values())  # at once, since another thread may add one
