"""Upgrading training records that earlier releases wrote, from the timings that they hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import isclose, log2
from statistics import median

from specspmv.plan import Plan
from specspmv.tuning.calibration import GATHER, PACE
from specspmv.tuning.features import Features
from specspmv.tuning.training.records import Record

# A matrix stands in for the calibration's if it fits in L2, and its entries and rows are so long.
LOG_ENTRIES, LOG_LENGTH = 14, 3
GENERAL = "compressed"  # whose loops are the general ones and no others
REORDERING = 1.1  # what its estimate expects to gain from `reorder`
LOOP_CALL_SECONDS = 15e-9  # an estimate counts one for each loop, even an empty one


def calibrated(records: Sequence[Record]) -> list[Record]:
    """Add the calibration's features to records that lack them, derived for each processor."""
    older: dict[tuple[str, float], list[Record]] = defaultdict(list)
    for record in records:
        if PACE not in record.features:
            older[record.cpu, record.machine].append(record)
    derived = {processor: _derive(found) for processor, found in older.items()}
    return [
        r if PACE in r.features else replace(r, features=r.features | derived[r.cpu, r.machine])
        for r in records
    ]


def _derive(records: Sequence[Record]) -> Features:
    """Estimate the calibration's features from one processor's records, where they can tell."""
    cached = [
        record
        for record in records
        if record.threads == 1
        and record.features.get("log_bytes_by_l2", 0) < 0
        and record.features["log_nnz"] > LOG_ENTRIES
        and record.features["log_mean_length"] > LOG_LENGTH
        and record.features["itemsize"] == 8
    ]
    paces = [log2(1e9 * r.scipy_seconds) - r.features["log_nnz"] for r in cached]
    gathers = [
        log2(r.share(loading) / r.share(plan))
        for r in cached
        for plan in r.plans
        if plan.method == "nonzeros"
        and plan.parameters.get("gather")
        and (loading := plan.replace(gather=False)) in r.plans
    ]
    found = {PACE: min(paces)} if paces else {}
    return found | ({GATHER: median(gathers)} if gathers else {})


def has_present_builds(record: Record) -> bool:
    """Those from before the package brought its code had every loop to compile."""
    return "values_factor" in record.features


def without_twins(record: Record) -> Record:
    """The record without its twins: plans that merely repeat another method's general loops.

    One shows by having the general loops' estimate, or the very time of a plan that it equalled.
    """
    general = [
        timed.estimated.multiply * (REORDERING if plan.parameters.get("reorder") else 1)
        for plan, timed in record.plans.items()
        if plan.method == GENERAL
    ]
    kept = {t.measured.multiply for p, t in record.plans.items() if p.method in (GENERAL, "hybrid")}

    def is_twin(plan: Plan) -> bool:
        estimated, measured = record.plans[plan]
        if plan.method == "nonzeros":
            return measured.multiply in kept
        return plan.method in ("diagonal", "stencil") and any(
            isclose(estimated.multiply, seconds, rel_tol=0.01, abs_tol=LOOP_CALL_SECONDS)
            for seconds in general
        )

    return record.keeping(lambda plan: not is_twin(plan))
