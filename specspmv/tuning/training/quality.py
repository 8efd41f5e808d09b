"""How well a model would do on families of matrices, and on processors, that it has not seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, mean
from typing import NamedTuple

from specspmv.plan import Plan
from specspmv.tuning.inputs import Estimates, guesses
from specspmv.tuning.model import SHIPPED, Model, load, uncorrected
from specspmv.tuning.search import HASTE, ranking
from specspmv.tuning.training.fit import fit, rule_share
from specspmv.tuning.training.older import calibrated, without_twins
from specspmv.tuning.training.records import Record
from specspmv.tuning.training.replay import Replay

FOLDS = 5
CLOSE = 1 / 1.05
USUAL_METHOD = "hybrid"  # the best single one, which a model has to beat
NEW, SHIPPED_MODEL, USUAL = "predict", "the shipped model", f"always {USUAL_METHOD}"


class Score(NamedTuple):
    """Speed as a share of the best recorded plan's, and how often it is within 5% of that."""

    mean: float
    worst: float
    close: float

    @classmethod
    def of(cls, shares: Sequence[float]) -> Score:
        return cls(geometric_mean(shares), min(shares), mean(share >= CLOSE for share in shares))


class Evaluation(NamedTuple):
    """For one record: the share of the best speed that each way of choosing a plan reaches."""

    record: Record
    shares: dict[str, float]
    is_top_two: bool
    expected: Estimates


class Quality(NamedTuple):
    """Each chooser's score, and how often the predicted method is among the best two."""

    scores: dict[str, Score]
    top_two: float

    @classmethod
    def of(cls, evaluations: Sequence[Evaluation]) -> Quality:
        shares: dict[str, list[float]] = defaultdict(list)
        for evaluation in evaluations:
            for chooser, share in evaluation.shares.items():
                shares[chooser].append(share)
        scores = {chooser: Score.of(found) for chooser, found in shares.items()}
        return cls(scores, mean(evaluation.is_top_two for evaluation in evaluations))


def folds(records: Sequence[Record]) -> list[set[str]]:
    """The matrices' digests in groups of similar size: by whole families, if there are several."""
    is_mixed = len({record.family for record in records}) > 1
    kin: dict[str, list[str]] = defaultdict(list)
    for record in records:
        kin[record.family if is_mixed else record.digest].append(record.digest)
    groups: list[list[str]] = [[] for _ in range(min(FOLDS, len(kin)))]
    for name in sorted(kin, key=lambda name: (-len(kin[name]), name)):
        min(groups, key=len).extend(kin[name])
    return list(map(set, groups))


def on_unseen_matrices(own: Sequence[Record], shipped: Sequence[Record] = ()) -> list[Evaluation]:
    """Each of one's own records, by a model that has seen all but those of its fold."""
    own = calibrated(own)
    return _cross_validate(folds(own), own, own, shipped)


def on_unseen_processors(
    own: Sequence[Record], shipped: Sequence[Record] = ()
) -> dict[str, list[Evaluation]]:
    """For each of several processors, by a model that has seen neither it nor the fold."""
    own, found = calibrated(own), {}
    machines = sorted({record.machine for record in own})
    for machine in machines if len(machines) > 1 else ():
        tests = [record for record in own if record.machine == machine]
        others, base = ([r for r in some if r.machine != machine] for some in (own, shipped))
        if evaluations := _cross_validate(folds(own), others, tests, base):
            found[", ".join(dict.fromkeys(record.cpu for record in tests))] = evaluations
    return found


def _cross_validate(
    groups: Iterable[set[str]],
    training: Sequence[Record],
    tests: Sequence[Record],
    shipped: Sequence[Record],
) -> list[Evaluation]:
    """Without `shipped` records, those at hand are the shipped model's, and it is no rival."""
    evaluations, rival = [], load(SHIPPED) if shipped else None
    for digests in groups:
        seen = [record for record in training if record.digest not in digests]
        unseen = [record for record in tests if record.digest in digests]
        if (seen or shipped) and unseen:
            model = fit(seen, shipped)
            evaluations += [_evaluate(model, rival, record) for record in unseen]
    return evaluations


def _evaluate(model: Model, rival: Model | None, record: Record) -> Evaluation:
    """Score each chooser on a record. Twins are not offered, though one may hold the best time."""
    estimates = without_twins(record).estimates
    asked = record.features, record.simd, estimates
    expected = model.predict(*asked)
    own = {plan: uncorrected(record.features, plan, e) for plan, e in estimates.items()}
    predicted = ranking(expected, haste=HASTE)[0]
    plans = {
        NEW: predicted,
        SHIPPED_MODEL: rival and ranking(rival.predict(*asked), haste=HASTE)[0],
        USUAL: _usual_guess(estimates),
        "measure, replayed": Replay(record, expected, is_modelled=True).run("measure"),
        "estimates alone": ranking(own, haste=HASTE)[0],
    }
    shares = {chooser: record.share(plan) for chooser, plan in plans.items() if plan}
    if share := rule_share(model.rule, record):
        shares["classic rule"] = share
    is_top_two = predicted.method in list(record.best_by_method())[:2]
    return Evaluation(record, shares, is_top_two, expected)


def _usual_guess(estimates: Estimates) -> Plan | None:
    """The usual method's first guess, whose values are never plain if they could be compressed."""
    favourite = next(iter(estimates))
    guess = favourite if favourite.method == USUAL_METHOD else guesses(estimates).get(USUAL_METHOD)
    if guess and guess.parameters.get("values") == "plain":
        return next((p for p in estimates if p == guess.replace(values="fast")), guess)
    return guess
