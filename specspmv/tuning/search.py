"""The search: time the likeliest plans, then vary the winner one parameter at a time.

It knows no method, no matrix and no clock. Efforts differ only in how much of it they allow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple, Protocol

from specspmv.methods.method import Estimate
from specspmv.plan import Plan
from specspmv.tuning.record import Trial


class Effort(NamedTuple):
    """How much searching is allowed.

    The first batch has at most `most` plans, none expected to be over `spread` times slower than
    the best. Then the winner's variations are tried in `passes` rounds. No build starts that would
    end after `seconds` plus the time of `multiplies` calls of the baseline.
    """

    most: float
    spread: float
    seconds: float
    multiplies: float
    passes: int

    def budget(self, baseline_seconds: float) -> float:
        return self.seconds + self.multiplies * baseline_seconds


# In rising order: a decision that was made with one effort serves those before it.
EFFORTS = {
    "predict": Effort(most=0, spread=1, seconds=0, multiplies=0, passes=0),
    "measure": Effort(most=5, spread=1.25, seconds=0.14, multiplies=90, passes=1),
    "exhaustive": Effort(most=math.inf, spread=math.inf, seconds=120, multiplies=20_000, passes=2),
}
# A limited search times only the plans that a trained model puts nearest its best.
MODELLED_MOST, MODELLED_SPREAD = 3, 1.03
HASTE = 0.12  # so a build that takes twice as long must gain 8%
HASTY_CALLS = 1000  # that a prediction expects, where it is to compile only for a small gain
ANALYSIS_SECONDS = 0.02  # spent before any build, so a far cheaper one saves little
OVERDUE = 2.5  # times the usual set-up, beyond which no gain makes up for a build in haste
FIRST_BATCH = 0.8  # the share of the budget that it may take
LEAST_PACE = 0.25  # of a build over its estimate, since another plan may have loops to compile
PER_METHOD = 3  # plans in a limited first batch, so that it leaves room for another method


Expected = Mapping[Plan, Estimate]


class Space(Protocol):
    """The plans next to a given one. Every Tunable is a space, and so is a replay."""

    is_modelled: bool  # whether the expected times come from a trained model

    def variations(self, plan: Plan) -> Sequence[Mapping[str, Any]]: ...

    def thread_counts(self, plan: Plan, seconds: float) -> Sequence[int]: ...


class Runner(Protocol):
    """Whatever times plans: a runner on the real matrix, or a replay of recorded times."""

    @property
    def best(self) -> Trial | None: ...

    @property
    def elapsed(self) -> float: ...

    def challenge(self, plans: Iterable[Plan], rewrites_x: bool = False) -> None:
        """Time the plans beside the best so far. Each is built before the next is drawn."""

    def readmit(self) -> Plan | None:
        """A beaten plan whose best time belies its loss, and that may challenge again."""


def ranking(expected: Expected, calls: float = math.inf, haste: float = 0) -> list[Plan]:
    """The plans by the time for one multiply, with its part of the build if `calls` are few.

    A plan that takes longer to set up must be faster by that factor to the power of `haste`, and
    with any haste those that are OVERDUE come last.
    """
    setups = {plan: ANALYSIS_SECONDS + build for plan, (_, build) in expected.items()}
    limit = OVERDUE * median(setups.values()) if haste and setups else math.inf

    def cost(plan: Plan) -> tuple[bool, float]:
        (multiply, build), setup = expected[plan], setups[plan]
        return setup > limit, (multiply + build / max(calls, 1)) * setup**haste

    return sorted(expected, key=cost)


def search(expected: Expected, space: Space, effort: Effort, runner: Runner, budget: float) -> None:
    """Find the best plan that `budget` seconds allow, and leave it as `runner.best`."""
    if space.is_modelled and effort.most < math.inf:
        effort = effort._replace(most=MODELLED_MOST, spread=MODELLED_SPREAD)
    runner.challenge(_first_batch(expected, effort, runner, budget))
    for plan in ranking(expected):  # if none of those applies
        if runner.best is None:
            runner.challenge([plan])
    slowest = 0.0

    def attempt(plans: Sequence[Plan], rewrites_x: bool = False) -> None:
        nonlocal slowest
        if (start := runner.elapsed) + slowest < budget:
            runner.challenge(plans, rewrites_x)
            slowest = max(slowest, runner.elapsed - start)

    for _ in range(effort.passes):
        if (best := runner.best) is None:
            return
        slowest = max(slowest, best.build_seconds)
        counts = space.thread_counts(best.plan, best.seconds)
        attempt([best.plan.replace(threads=count) for count in counts], rewrites_x=True)
        outlook = _outlook(expected, space, best.plan)
        for change, slowdown in sorted(outlook, key=lambda pair: pair[1]):
            if slowdown <= effort.spread and runner.best:
                attempt([runner.best.plan.replace(**change)])
    for _ in range(effort.passes + 1):
        if rival := runner.readmit():
            attempt([rival])


def _first_batch(
    expected: Expected, effort: Effort, runner: Runner, budget: float
) -> Iterator[Plan]:
    """The first plan, and the next best whose builds fit in a share of the budget.

    The estimates are for compiling every loop. The first build shows how much of that is spared.
    """
    (first, *others), start = ranking(expected), runner.elapsed
    yield first
    taken, estimate = runner.elapsed - start, expected[first].build
    pace = max(taken / estimate, LEAST_PACE) if taken < estimate else 1
    plans, end = [first], start + (budget - start) * FIRST_BATCH
    for plan in others:
        relatives = sum(plan.method == other.method for other in plans)
        cost = pace * expected[plan].build / (2 if relatives else 1)  # they have loops in common
        has_room = len(plans) < effort.most and (relatives < PER_METHOD or effort.most == math.inf)
        is_likely = expected[plan].multiply <= effort.spread * expected[first].multiply
        if has_room and is_likely and runner.elapsed + cost <= end:
            plans.append(plan)
            yield plan


def _outlook(expected: Expected, space: Space, plan: Plan) -> list[tuple[Mapping[str, Any], float]]:
    """Each variation, with the slowdown that is expected of it on its method's first guess."""
    guess = next(other for other in expected if other.method == plan.method)
    return [
        (
            change,
            expected.get(guess.replace(**change), expected[guess]).multiply
            / expected[guess].multiply,
        )
        for change in space.variations(plan)
    ]
