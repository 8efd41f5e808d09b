"""From a problem to a checked product: by a given plan, a remembered decision, or a search."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.plan import NotApplicable, Plan
from specspmv.product import Product, build, pack
from specspmv.reference import Reference
from specspmv.runtime.store import Store, using
from specspmv.selection import decisions
from specspmv.selection.contest import Contest
from specspmv.selection.progress import progress
from specspmv.selection.search import EFFORTS, search
from specspmv.tuning import Tuning


@dataclass(frozen=True)
class Tuner:
    effort: str
    method: str | Plan | None
    store: Store | None
    progress: bool | None = None

    def choose(self, problem: Problem, start: float) -> tuple[Product, Tuning]:
        """`start` is when the user began to wait, by `perf_counter`."""
        with using(self.store):
            if isinstance(self.method, Plan):
                return _follow(problem, self.method), Tuning("forced", perf_counter() - start)
            if self.store is None:
                return self._search(problem, start)
            key = decisions.key(problem, self.method)
            if known := decisions.recall(self.store, key, self.effort):
                with suppress(NotApplicable):
                    product = _follow(problem, known.plan)
                    source = "forced" if self.method else "cache"
                    return product, Tuning(source, perf_counter() - start, (), *known[2:])  # type: ignore[arg-type]
            product, tuning = self._search(problem, start)
            assert tuning.multiply_seconds is not None and tuning.scipy_seconds is not None
            times = tuning.multiply_seconds, tuning.scipy_seconds
            decisions.remember(
                self.store, key, decisions.Decision(product.plan, self.effort, *times)
            )
            return product, tuning

    def replan(self, problem: Problem) -> tuple[Product, Tuning]:
        """For a transpose or new values: as much of what the user asked for as still applies."""
        try:
            return self.choose(problem, perf_counter())
        except NotApplicable:
            if self.method is None:
                raise
        looser = self.method.method if isinstance(self.method, Plan) else None
        return replace(self, method=looser).replan(problem)

    def _search(self, problem: Problem, start: float) -> tuple[Product, Tuning]:
        chosen = [methods.named(str(self.method))] if self.method else methods.REGISTRY.values()
        with progress(self.progress) as advance:
            contest = Contest(problem, lambda plan: advance(f"tuning: {plan.method}"))
            search(problem, chosen, EFFORTS[self.effort], contest, lambda: perf_counter() - start)
        if contest.leader is None or contest.best is None:
            raise contest.refusal or NotApplicable(f"{self.method} has no plan for this matrix")
        return contest.leader.product, Tuning(
            "forced" if self.method else "measured",
            perf_counter() - start,
            tuple(contest.trials.values()),
            contest.best.seconds,
            contest.scipy_seconds,
        )


def _follow(problem: Problem, plan: Plan) -> Product:
    plan = methods.named(plan.method).complete(plan)
    plan = plan.replace(threads=min(plan.threads, problem.threads))
    product = build(problem, plan, pack(problem, plan))
    Reference(problem).check(product)
    return product
