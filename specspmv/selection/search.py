"""The search: time the likeliest candidates, then vary the winner one parameter at a time.

It knows no method. Efforts differ only in how much of the same search they allow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import NamedTuple, Protocol

from specspmv.analysis.problem import Problem
from specspmv.methods.method import Estimate, Method
from specspmv.plan import Plan
from specspmv.selection import candidates
from specspmv.tuning import Trial


class Effort(NamedTuple):
    """At most `most` candidates, estimated within `spread` of the best.

    No build starts that would end after `seconds` plus `multiplies` of scipy's.
    """

    most: float
    spread: float
    seconds: float
    multiplies: float
    passes: int


# In rising order: a decision that was made with one effort serves those before it.
EFFORTS = {
    "measure": Effort(most=4, spread=1.35, seconds=0.72, multiplies=220, passes=1),
    "exhaustive": Effort(most=math.inf, spread=math.inf, seconds=120, multiplies=20_000, passes=2),
}
CALL_SECONDS = 0.15e-6  # what any plan takes; it puts the estimates of tiny matrices close together


class Runner(Protocol):
    """What a search needs of whatever times its plans."""

    scipy_seconds: float

    @property
    def best(self) -> Trial | None: ...

    def challenge(self, plans: Sequence[Plan], rewrites_x: bool = False) -> None: ...


def search(
    problem: Problem,
    chosen: Iterable[Method],
    effort: Effort,
    runner: Runner,
    elapsed: Callable[[], float],
) -> None:
    """Leave the best plan that the effort can find as the runner's best."""
    budget = effort.seconds + effort.multiplies * runner.scipy_seconds
    ranked = candidates.ranked(problem, chosen)
    runner.challenge(_likeliest(ranked, effort, (budget - elapsed()) * 0.5))
    for plan, _ in ranked:  # if none of the likeliest applies
        if runner.best is None:
            runner.challenge([plan])
    slowest = 0.0

    def attempt(plans: Sequence[Plan], rewrites_x: bool = False) -> None:
        nonlocal slowest
        start = perf_counter()
        runner.challenge(plans, rewrites_x)
        slowest = max(slowest, perf_counter() - start)

    for _ in range(effort.passes):
        if (best := runner.best) is None:
            return
        slowest = max(slowest, best.build_seconds / 2)
        counts = candidates.thread_counts(problem, best.plan, best.seconds)
        if elapsed() + slowest < budget:
            attempt([best.plan.replace(threads=count) for count in counts], rewrites_x=True)
        for change in candidates.variations(problem, best.plan):
            if runner.best and elapsed() + slowest < budget:
                attempt([runner.best.plan.replace(**change)])


def _likeliest(ranked: list[tuple[Plan, Estimate]], effort: Effort, allowance: float) -> list[Plan]:
    """The best-ranked candidates whose builds fit in the allowance; else the quickest to build."""
    affordable = [pair for pair in ranked if pair[1].build <= allowance]
    if not affordable:
        return [plan for plan, _ in sorted(ranked, key=lambda pair: pair[1].build)[:1]]
    plans: list[Plan] = []
    limit = effort.spread * (affordable[0][1].multiply + CALL_SECONDS)
    for plan, estimate in affordable:
        promising = estimate.multiply + CALL_SECONDS <= limit
        if promising and len(plans) < effort.most and estimate.build <= allowance:
            plans.append(plan)
            allowance -= estimate.build
    return plans
