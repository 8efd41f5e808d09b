"""The runner of a search: it builds, checks and times new plans against the best so far.

Only the best build and one batch of new ones are held at a time, which bounds memory. A
bulky build is not even held beside another. It is freed, a new plan is timed alone against its
best time, and it is built again if it is still the best when it is next needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from time import perf_counter, sleep
from typing import Generic, NamedTuple

from specspmv.plan import NotApplicable, Plan
from specspmv.runtime import timing
from specspmv.tuning.record import Trial
from specspmv.tuning.tunable import Built, Tunable

BATCH_BYTES = 48 << 20  # over all the builds of a batch
MARGIN = 1.015  # a new plan must be this much faster, or noise would pick the winner
# Threads that a busy moment has put on one core merely tie with fewer, which must not drop them.
FEWER_THREADS_MARGIN = 1.12
# A hypervisor moves its cores near and far, most readily while they idle. So fewer threads must
# also win so many times more, each after a pause.
REMATCHES, PAUSE_SECONDS = 3, 0.005
UPSET = 1.1  # a beaten plan whose best time is so much below the leader's may have lost by bad luck


class Candidate(NamedTuple, Generic[Built]):
    plan: Plan
    built: Built


class TimingRunner(Generic[Built]):
    """`start` and `deadline` are by `perf_counter`. `announce` hears of each plan before its build.

    If the plans are `forced`, the tunable is not asked to admit them.
    """

    def __init__(
        self,
        tunable: Tunable[Built],
        start: float,
        deadline: float = math.inf,
        announce: Callable[[Plan], None] = lambda plan: None,
        forced: bool = False,
    ) -> None:
        self.tunable, self.start, self.deadline = tunable, start, deadline
        self.announce, self.forced = announce, forced
        self.trials: dict[Plan, Trial] = {}
        self.leader: Plan | None = None
        self._held: Built | None = None  # the leader's build, unless it has been freed
        self.refusal = "no plan applies to this matrix"
        self._tried: dict[object, Plan] = {}  # each plan, by itself and by its likeness
        self._baseline = tunable.baseline()
        self.baseline_seconds = timing.turn(self._baseline) if self._baseline else None

    @property
    def best(self) -> Trial | None:
        return self.trials[self.leader] if self.leader else None

    @property
    def elapsed(self) -> float:
        return perf_counter() - self.start

    def outcome(self) -> tuple[Candidate[Built], float, float | None]:
        """The winner, its seconds and the baseline's: timed side by side if on one processor."""
        if self.leader is None:
            raise NotApplicable(self.refusal)
        winner = Candidate(self.leader, self._restore(self.leader))
        if not (self._baseline and self.baseline_seconds and self.tunable.backend.IS_HOST):
            return winner, self.trials[self.leader].seconds, self.baseline_seconds
        calls = {"ours": self.tunable.call(winner.built), "baseline": self._baseline}
        is_slow = self.baseline_seconds > timing.SLOW_CALL_SECONDS
        seconds = timing.race(calls, rounds=2 if is_slow else 5)
        return winner, seconds["ours"], seconds["baseline"]

    def challenge(self, plans: Iterable[Plan], rewrites_x: bool = False) -> None:
        """Time `plans` beside the leader, and keep the fastest.

        With `rewrites_x` they are also timed with the input freshly written, as in a solver, where
        threads pay for moving it between cores; both ways of using a plan then count alike.
        """
        size = max(1, BATCH_BYTES // self.tunable.nbytes)
        candidates = filter(None, map(self._enter, plans))
        while batch := list(islice(candidates, size)):
            self._race(batch, rewrites_x)
            del batch

    def readmit(self) -> Plan | None:
        """The plan that is likeliest to have lost by bad luck, if any. It may challenge again."""
        if (best := self.best) is None:
            return None
        rivals = (t for plan, t in self.trials.items() if plan.threads == best.plan.threads)
        rival = min(rivals, key=lambda trial: trial.seconds)
        if UPSET * rival.seconds >= best.seconds:
            return None
        self._tried = {key: plan for key, plan in self._tried.items() if plan != rival.plan}
        return rival.plan

    def _enter(self, plan: Plan) -> Candidate[Built] | None:
        """Build and check a plan. None if it does not apply, or equals one that has been timed."""
        if plan in self._tried:
            return None
        self._tried[plan] = plan
        self.announce(plan)
        if self.leader and self.tunable.shares_build(self.leader, plan):
            self._restore(self.leader)
        elif self._held is not None and self.tunable.is_bulky(self._held):
            self._held = None
        start = perf_counter()
        try:
            built = self.tunable.build(plan, self._held)
            if not self.forced:
                self.tunable.admit(built)
        except NotApplicable as refusal:
            self.refusal = str(refusal)  # its traceback would keep the refused arrays
            return None
        if (like := self.tunable.likeness(built)) in self._tried:
            return None
        self._tried[like] = plan
        self.tunable.check(built)
        self.trials[plan] = Trial(plan, math.inf, perf_counter() - start)
        return Candidate(plan, built)

    def _restore(self, leader: Plan) -> Built:
        if self._held is None:
            self._held = self.tunable.build(leader, None)
            self.tunable.check(self._held)
        return self._held

    def _race(self, batch: list[Candidate[Built]], rewrites_x: bool) -> None:
        builds = {self.leader: self._held} if self.leader and self._held is not None else {}
        builds.update(batch)
        calls = {plan: self.tunable.call(built) for plan, built in builds.items()}
        # A bulky first plan is timed like those that may come to be compared with it.
        if self._held is None and (self.leader or self.tunable.is_bulky(batch[0].built)):
            winner = self._winner_apart(calls)
            self.leader, self._held = winner, builds.get(winner)
            return
        winner = self._winner(calls, rewrites_x)
        for _ in range(REMATCHES):
            if self.leader and winner.threads < self.leader.threads:
                sleep(PAUSE_SECONDS)
                winner = self._winner(calls, rewrites_x)
        self.leader, self._held = winner, builds[winner]

    def _winner_apart(self, calls: dict[Plan, timing.Call]) -> Plan:
        """By best times alone. Bulky calls are long, so they average out a machine's jitter."""
        turn = self.tunable.backend.turn
        for plan, seconds in timing.race(calls, timing.SLOW_ROUNDS, turn).items():
            self.trials[plan] = replace(self.trials[plan], seconds=seconds)
        plans = [self.leader, *calls] if self.leader else calls
        return min(plans, key=lambda p: self.trials[p].seconds * self._handicap(p))

    def _winner(self, calls: dict[Plan, timing.Call], rewrites_x: bool) -> Plan:
        results = self._contend(calls)
        for plan, result in results.items():
            trial = self.trials[plan]
            self.trials[plan] = replace(trial, seconds=min(trial.seconds, result.seconds))
        scores = {plan: result.slowdown for plan, result in results.items()}
        if rewrites_x:
            results = self._contend({p: partial(self._after_writing, c) for p, c in calls.items()})
            scores = {plan: (scores[plan] * results[plan].slowdown) ** 0.5 for plan in scores}
        return min(scores, key=lambda plan: scores[plan] * self._handicap(plan))

    def _contend(self, calls: dict[Plan, timing.Call]) -> dict[Plan, timing.Result]:
        return timing.contend(calls, self.deadline, self.tunable.backend.turn)

    def _handicap(self, plan: Plan) -> float:
        if self.leader is None or plan == self.leader:
            return 1
        return FEWER_THREADS_MARGIN if plan.threads < self.leader.threads else MARGIN

    def _after_writing(self, call: timing.Call) -> None:
        self.tunable.rewrite_input()
        call()
