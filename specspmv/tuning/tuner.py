"""Choosing a plan for anything tunable: as given, from the cache, by prediction or by a search."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Generic, NamedTuple

from specspmv.frozen import frozen
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.jit import compile_seconds
from specspmv.tuning import decisions
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price, share
from specspmv.tuning.progress import progress
from specspmv.tuning.record import Source, Tuning
from specspmv.tuning.runner import TimingRunner
from specspmv.tuning.search import EFFORTS, HASTE, HASTY_CALLS, Expected, ranking, search
from specspmv.tuning.tunable import Built, Tunable


class Choice(NamedTuple, Generic[Built]):
    """The chosen plan, built and checked, with the record of how it was chosen."""

    plan: Plan
    built: Built
    tuning: Tuning


@frozen
class Tuner:
    """What the user asked for, with the meanings of `specspmv.tune`'s arguments.

    The last three do not steer `choose`. They are kept for posing the problem again: for a
    transpose, or in the process that loads a pickle. `threads` is None if it was left to the
    environment.
    """

    effort: str = "measure"
    method: str | Plan | None = None
    progress: bool | None = None
    calls: int | None = None
    model: Path | None = None
    threads: int | None = None
    default_cache: bool = False

    def choose(
        self, tunable: Tunable[Built], start: float | None = None, deadline: float = math.inf
    ) -> Choice[Built]:
        """The best plan that the effort can find. Raises NotApplicable if there is none.

        `start` is when the user began to wait, and a search winds up at `deadline` even if the
        effort allows more. Both are by `perf_counter`.
        """
        start, compiled = perf_counter() if start is None else start, compile_seconds()
        plan, built, tuning = self._choose(tunable, start, deadline)
        return Choice(plan, built, replace(tuning, compile_seconds=compile_seconds() - compiled))

    def _choose(self, tunable: Tunable[Built], start: float, deadline: float) -> Choice[Built]:
        if isinstance(self.method, Plan):
            return self._follow(tunable, [self.method], "forced", start)
        calls = math.inf if self.calls is None else self.calls
        if not self.method and (plain := tunable.shortcut(calls)):
            return self._follow(tunable, [plain], "predicted", start)
        if (cache := tunable.cache_key(self.method)) is None:
            return self._decide(tunable, tunable.candidates(self.method), start, deadline)
        store, key, estimator = cache
        guessed = key + repr((estimator, self.calls))
        efforts = {key: self.effort if self.calls is None else "predict", guessed: self.effort}
        for name, effort in efforts.items():
            if known := decisions.recall(store, name, effort):
                with suppress(NotApplicable):
                    plan, built, tuning = self._follow(tunable, [known.plan], "cache", start)
                    tunable.remember(built, was_timed=False)
                    return Choice(plan, built, replace(tuning, **known.times))
        choice = self._decide(tunable, tunable.candidates(self.method), start, deadline)
        if deadline == math.inf:  # a search that may have been cut short is not worth keeping
            # What an estimate or a count of calls has decided must not pass for a full search.
            name = key if self.effort != "predict" and self.calls is None else guessed
            decisions.remember(store, name, choice.plan, self.effort, choice.tuning)
            tunable.remember(choice.built, was_timed=bool(choice.tuning.trials))
        return choice

    def replan(self, tunable: Tunable[Built]) -> Choice[Built]:
        """Choose for a transpose or for new values, keeping as much of `method` as applies."""
        try:
            return self.choose(tunable)
        except NotApplicable:
            if self.method is None:
                raise
        looser = self.method.method if isinstance(self.method, Plan) else None
        return replace(self, method=looser).replan(tunable)

    def _decide(
        self, tunable: Tunable[Built], expected: Expected, start: float, deadline: float
    ) -> Choice[Built]:
        """Trust the estimates, unless timing is allowed and likely to repay itself."""
        haste = HASTE if self.effort == "predict" and self.calls is None else 0
        plans = ranking(expected, math.inf if self.calls is None else self.calls, haste)
        if not plans:
            raise NotApplicable(f"{self.method or 'the search'} has no plan for this matrix")
        seconds, first_build = expected[plans[0]]
        saving = seconds * (1 - share("measure"))
        repaid = math.inf if self.calls is None else self.calls * saving
        # A search that could not build two more plans would have little to compare.
        if self.effort == "predict" or not repays(Price(2 * first_build), future=repaid):
            return self._follow(tunable, plans, "predicted", start)
        effort = EFFORTS[self.effort]
        with progress(self.progress) as advance:
            runner = TimingRunner(
                tunable,
                start,
                deadline,
                lambda p: advance(f"tuning: {p.method}"),
                bool(self.method),
            )
            allowed = effort.budget(runner.baseline_seconds or 0)
            budget = min(allowed, first_build + repaid, deadline - start)
            search(expected, tunable, effort, runner, budget)
        winner, ours, baseline = runner.outcome()
        trials = tuple(runner.trials.values())
        tuning = Tuning(self._source("measured"), perf_counter() - start, trials, ours, baseline)
        return Choice(winner.plan, winner.built, tuning)

    def _follow(
        self, tunable: Tunable[Built], plans: Iterable[Plan], source: Source, start: float
    ) -> Choice[Built]:
        """The first of the plans that applies, with nothing timed."""
        for plan in plans:
            try:
                plan = tunable.complete(plan)
                kept = tunable.recall(plan) if source == "cache" else None
                built = tunable.build(plan, None) if kept is None else kept
                if not self.method:
                    tunable.admit(built)
                    if self.effort == "predict":
                        built = tunable.hastened(built, self.calls or HASTY_CALLS)
            except NotApplicable as reason:
                refusal = str(reason)  # its traceback would keep the refused arrays
            else:
                tunable.check(built)
                return Choice(plan, built, Tuning(self._source(source), perf_counter() - start))
        raise NotApplicable(refusal)

    def _source(self, source: Source) -> Source:
        return "forced" if self.method else source
