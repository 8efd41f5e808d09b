"""Where `predict` loses speed, from the matrices that the shipped records have measured twice.

    python tuning/losses.py

Each chooser sees the first measurement at most, and no model has seen the matrix's family. Its
choice is scored on the second, so that none gains by the noise that it has chosen on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from specspmv.plan import Plan
from specspmv.tuning.inputs import Estimates, guesses
from specspmv.tuning.model import Model, uncorrected
from specspmv.tuning.search import HASTE, ranking
from specspmv.tuning.training import records
from specspmv.tuning.training.fit import fit
from specspmv.tuning.training.older import calibrated, has_present_builds
from specspmv.tuning.training.quality import USUAL_METHOD, Score, folds
from specspmv.tuning.training.records import Record

REGIONAL = "sweeps", "weight", "stacked", "long", "split"  # which steer the loop for each region


def repeats(known: list[Record]) -> list[tuple[Record, Record]]:
    cases = defaultdict(list)
    for record in filter(has_present_builds, known):
        cases[record.case, frozenset(record.plans)].append(record)
    return [(found[0], found[1]) for found in cases.values() if len(found) > 1]


def choices(record: Record, model: Model, stale: Model) -> dict[str, Plan]:
    def timed_best(is_allowed: Callable[[Plan], bool]) -> Plan:
        return max(filter(is_allowed, record.plans), key=record.share)

    asked = record.features, record.simd, record.estimates
    expected, best = model.predict(*asked), timed_best(lambda _: True)
    own: Estimates = {p: uncorrected(record.features, p, e) for p, e in record.estimates.items()}
    usual = guesses(record.estimates)[USUAL_METHOD]
    regional = {name: usual[name] for name in REGIONAL}
    return {
        "the best of the first measurement": best,
        "predict": ranking(expected, haste=HASTE)[0],
        "predict, without haste": ranking(expected)[0],
        "that, told the threads": next(p for p in ranking(expected) if p.threads == best.threads),
        "stale records": ranking(stale.predict(*asked), haste=HASTE)[0],
        "stale records, without haste": ranking(stale.predict(*asked))[0],
        "estimates alone": ranking(own, haste=HASTE)[0],
        "estimates alone, without haste": ranking(own)[0],
        "hybrid's first guess": usual,
        "that, told its regions' loops": timed_best(
            lambda plan: plan.method == USUAL_METHOD and plan.replace(**regional) == usual
        ),
    }


def main() -> None:
    known = calibrated(list(records.read(records.SHIPPED, print)))
    pairs, shares = repeats(known), defaultdict(list)
    for digests in folds(known):
        seen = [record for record in known if record.digest not in digests]
        models = fit(seen), fit([record for record in seen if not has_present_builds(record)])
        for first, second in pairs:
            for name, plan in choices(first, *models).items() if first.digest in digests else ():
                shares[name].append(second.share(plan))
    print(f"{len(pairs)} matrices, on {', '.join({first.cpu for first, _ in pairs})}")
    for name, found in shares.items():
        score = Score.of(found)
        print(f"{name:36} mean {score.mean:.3f}, worst {score.worst:.2f}")


if __name__ == "__main__":
    main()
