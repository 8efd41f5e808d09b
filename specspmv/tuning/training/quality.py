"""How well a model would do on families of matrices, and on processors, that it has not seen."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, mean
from typing import NamedTuple

from specspmv.plan import Plan
from specspmv.tuning.inputs import Estimates, guesses
from specspmv.tuning.model import Model, uncorrected
from specspmv.tuning.search import HASTE, ranking
from specspmv.tuning.training.fit import fit, rule_share
from specspmv.tuning.training.older import calibrated, without_twins
from specspmv.tuning.training.records import Record
from specspmv.tuning.training.replay import Replay

FOLDS = 5
CLOSE = 1 / 1.05
USUAL_METHOD = "hybrid"  # the best single one, which a model has to beat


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
    """The families in groups of similar size; a single family cannot be held out."""
    sizes = Counter(record.family for record in records)
    groups: list[set[str]] = [set() for _ in range(min(FOLDS, len(sizes)))]
    for family in sorted(sizes, key=lambda family: (-sizes[family], family)):
        min(groups, key=lambda group: sum(sizes[member] for member in group)).add(family)
    return groups if len(groups) > 1 else []


def on_unseen_families(records: Sequence[Record]) -> list[Evaluation]:
    records = calibrated(records)
    return _cross_validate(folds(records), records, records)


def on_unseen_processors(records: Sequence[Record]) -> dict[str, list[Evaluation]]:
    """For each processor, by a model that has seen neither it nor the matrix's family."""
    records, found = calibrated(records), {}
    for machine in sorted({record.machine for record in records}):
        own = [record for record in records if record.machine == machine]
        others = [record for record in records if record.machine != machine]
        if evaluations := _cross_validate(folds(records), others, own):
            found[", ".join(dict.fromkeys(record.cpu for record in own))] = evaluations
    return found


def _cross_validate(
    groups: Iterable[set[str]], training: Sequence[Record], tests: Sequence[Record]
) -> list[Evaluation]:
    evaluations = []
    for families in groups:
        seen = [record for record in training if record.family not in families]
        unseen = [record for record in tests if record.family in families]
        if seen and unseen:
            model = fit(seen)
            evaluations += [_evaluate(model, record) for record in unseen]
    return evaluations


def _evaluate(model: Model, record: Record) -> Evaluation:
    """Score each chooser on a record. Twins are not offered, though one may hold the best time."""
    estimates = without_twins(record).estimates
    expected = model.predict(record.features, record.simd, estimates)
    own = {plan: uncorrected(record.features, plan, e) for plan, e in estimates.items()}
    predicted = ranking(expected, haste=HASTE)[0]
    plans = {
        "predict": predicted,
        "measure, replayed": Replay(record, expected).run("measure"),
        "estimates alone": ranking(own, haste=HASTE)[0],
        f"always {USUAL_METHOD}": _usual_guess(estimates),
    }
    shares = {chooser: record.share(plan) for chooser, plan in plans.items() if plan}
    if share := rule_share(model.rule, record):
        shares["classic rule"] = share
    return Evaluation(record, shares, predicted.method in list(record.best_by_method())[:2])


def _usual_guess(estimates: Estimates) -> Plan | None:
    """The usual method's first guess, whose values are never plain if they could be compressed."""
    favourite = next(iter(estimates))
    guess = favourite if favourite.method == USUAL_METHOD else guesses(estimates).get(USUAL_METHOD)
    if guess and guess.parameters.get("values") == "plain":
        return next((p for p in estimates if p == guess.replace(values="fast")), guess)
    return guess
