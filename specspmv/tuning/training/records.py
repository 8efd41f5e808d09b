"""Training records: a line of JSON for each matrix on each processor and bound on threads."""

from __future__ import annotations

import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from specspmv.methods.method import Estimate
from specspmv.plan import Plan
from specspmv.tuning.features import Features
from specspmv.tuning.inputs import guesses

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "records.jsonl.gz"


class Timed(NamedTuple):
    """What a plan's method expected, and what was measured."""

    estimated: Estimate
    measured: Estimate


@dataclass(frozen=True)
class Record:
    """One matrix's timings on one processor. The first plan is the estimates' favourite."""

    name: str
    family: str
    digest: str
    cpu: str
    simd: str
    threads: int
    features: Features
    scipy_seconds: float
    plans: dict[Plan, Timed]

    @property
    def case(self) -> tuple[str, str, int]:
        return self.digest, self.cpu, self.threads

    @property
    def machine(self) -> float:
        """log2 of the third cache's size over the second's.

        `cpu` is what code was generated for, which may be a lesser processor. This tells apart
        the processors that ran it.
        """
        l2, cores, l3 = (
            self.features.get(f"log_{n}", 0) for n in ("bytes_by_l2", "cores", "bytes_by_l3")
        )
        return round(l2 + cores - l3, 1)

    @property
    def estimates(self) -> dict[Plan, Estimate]:
        return {plan: timed.estimated for plan, timed in self.plans.items()}

    def keeping(self, is_kept: Callable[[Plan], bool]) -> Record:
        """A copy with only some plans. If the favourite goes, the next takes its place."""
        kept = {plan: timed for plan, timed in self.plans.items() if is_kept(plan)}
        if kept and next(iter(self.plans)) not in kept:
            estimates = {plan: timed.estimated for plan, timed in kept.items()}
            favourite = min(guesses(estimates).values(), key=estimates.__getitem__)
            kept = {favourite: kept[favourite]} | kept
        return replace(self, plans=kept)

    def share(self, plan: Plan) -> float:
        """A plan's speed as a share of the best one's."""
        best = min(timed.measured.multiply for timed in self.plans.values())
        return best / self.plans[plan].measured.multiply

    def best_by_method(self) -> dict[str, Plan]:
        """Each method's fastest plan, the fastest method first."""
        best: dict[str, Plan] = {}
        for plan in sorted(self.plans, key=lambda plan: self.plans[plan].measured.multiply):
            best.setdefault(plan.method, plan)
        return best


def append(path: Path, record: Record) -> None:
    plans = [
        [plan.method, plan.threads, plan.parameters, *(float(f"{s:.4g}") for t in timed for s in t)]
        for plan, timed in record.plans.items()
    ]
    line = json.dumps(
        {"version": FORMAT_VERSION, **vars(record), "plans": plans}, separators=(",", ":")
    )
    with _open(path, "at") as file:
        file.write(f"\n{line}")  # so that a line which was cut short cannot spoil the next


def read(path: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    with _open(path, "rt") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                saved = json.loads(line)
                if (version := saved.pop("version")) == FORMAT_VERSION:
                    yield _record(saved)
                    continue
            except (ValueError, TypeError, KeyError, AttributeError):
                if not line.startswith('{"version"'[: len(line.strip())]):
                    raise ValueError(f"{path}, line {number}: not a training record") from None
                warn(f"{path}, line {number}: skipped a record that is cut short or damaged")
                continue
            raise ValueError(
                f"{path}, line {number}: the record has format version {version!r}, "
                f"and this release reads {FORMAT_VERSION}: upgrade specspmv"
            )


def shipped_beside(own: Sequence[Record], warn: Callable[[str], None]) -> list[Record]:
    """The records of the shipped model, but for any that are among one's own."""
    known = {(record.case, record.scipy_seconds) for record in own}
    return [r for r in read(SHIPPED, warn) if (r.case, r.scipy_seconds) not in known]


def _record(saved: dict[str, Any]) -> Record:
    plans = {
        Plan(method, threads, **parameters): Timed(Estimate(*times[:2]), Estimate(*times[2:]))
        for method, threads, parameters, *times in saved["plans"]
    }
    if not plans or not all(min(timed.measured) > 0 for timed in plans.values()):
        raise ValueError("a record needs plans, with positive times")
    fields: dict[str, Any] = saved | {"plans": plans}
    return Record(**fields)


def _open(path: Path, mode: str) -> Any:
    opener = gzip.open if path.suffix == ".gz" else open
    return opener(path, mode, encoding="utf-8-sig" if "r" in mode else "utf-8")
