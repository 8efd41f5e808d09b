"""Whether a new model is better than the shipped one, on matrices that it has not seen."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, stdev
from typing import NamedTuple

from specspmv.tuning.training.quality import NEW, SHIPPED_MODEL, USUAL, Evaluation

MOST_EXCUSED = 0.01  # a loss that is within the noise still counts from this share on


class Lead(NamedTuple):
    """By what share the new model's plans are faster than a rival's, and twice its standard error.

    With one matrix the `noise` is unknown, and None.
    """

    gain: float
    noise: float | None

    @classmethod
    def over(cls, rival: str, evaluations: Sequence[Evaluation]) -> Lead | None:
        """A matrix counts once, however many records it has."""
        logs: dict[str, list[float]] = defaultdict(list)
        for record, shares, *_ in evaluations:
            if rival in shares:
                logs[record.digest].append(math.log(shares[NEW] / shares[rival]))
        if not (gains := list(map(mean, logs.values()))):
            return None
        noise = 2 * stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else None
        return cls(math.expm1(mean(gains)), noise)

    @property
    def is_worse(self) -> bool:
        return self.gain < -min(self.noise or 0, MOST_EXCUSED)

    def in_words(self, rival: str) -> str:
        is_better = self.noise is not None and self.gain > self.noise
        word = "worse than" if self.is_worse else "better than" if is_better else "no worse than"
        noise = "" if self.noise is None else f" ± {self.noise:.1%}"
        return f"{word} {rival} ({self.gain:+.1%}{noise})"


def leads(evaluations: Sequence[Evaluation]) -> dict[str, Lead]:
    found = {rival: Lead.over(rival, evaluations) for rival in (SHIPPED_MODEL, USUAL)}
    return {rival: lead for rival, lead in found.items() if lead}


def verdict(found: dict[str, Lead]) -> str:
    names = {SHIPPED_MODEL: "the shipped one", USUAL: "always taking hybrid"}
    parts = (lead.in_words(names[rival]) for rival, lead in found.items())
    return f"Verdict: the new model is {', and '.join(parts)}."
