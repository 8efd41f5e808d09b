"""Running the search on recorded timings, which judges a strategy without timing anything."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from specspmv.methods.method import Estimate
from specspmv.plan import Plan
from specspmv.tuning.record import Trial
from specspmv.tuning.search import EFFORTS, search
from specspmv.tuning.training.records import Record


class Replay:
    """Stands in for a search's tunable and its runner, and offers only the recorded plans."""

    def __init__(
        self, record: Record, expected: Mapping[Plan, Estimate], is_modelled: bool = False
    ) -> None:
        self.record, self.expected, self.is_modelled = record, expected, is_modelled
        self.trials: dict[Plan, Trial] = {}

    @property
    def best(self) -> Trial | None:
        return min(self.trials.values(), key=lambda trial: trial.seconds, default=None)

    @property
    def elapsed(self) -> float:
        return sum(trial.build_seconds for trial in self.trials.values())

    def challenge(self, plans: Iterable[Plan], rewrites_x: bool = False) -> None:
        for plan in plans:
            if plan in self.record.plans:
                self.trials[plan] = Trial(plan, *self.record.plans[plan].measured)

    def readmit(self) -> None:
        return None

    def variations(self, plan: Plan) -> list[dict[str, Any]]:
        return [
            {name: setting for name, setting in other.parameters.items() if setting != plan[name]}
            for other in self.record.plans
            if (other.method, other.threads) == (plan.method, plan.threads) and other != plan
        ]

    def thread_counts(self, plan: Plan, seconds: float) -> list[int]:
        return sorted({other.threads for other in self.record.plans} - {plan.threads})

    def run(self, effort: str, limit: float = math.inf) -> Plan:
        allowed = EFFORTS[effort]
        budget = min(allowed.budget(self.record.scipy_seconds), limit)
        search(self.expected, self, allowed, self, budget)
        assert self.best is not None
        return self.best.plan
