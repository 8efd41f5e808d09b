"""Fitting a model, and the classic rule's thresholds, to records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from specspmv.runtime.arrays import Array
from specspmv.tuning.calibration import GATHER, PACE
from specspmv.tuning.features import STRUCTURAL
from specspmv.tuning.inputs import departures, describe, learnable, on_threads, tabulate
from specspmv.tuning.model import TRUST, Model
from specspmv.tuning.rule import Rule
from specspmv.tuning.training.older import GENERAL, calibrated, has_present_builds, without_twins
from specspmv.tuning.training.records import Record
from specspmv.tuning.trees import Trees

# Counts and depths. The ratio and the build pick the winner, so the favourite's can be coarse.
# Three times the nodes choose no better, and every first prediction would wait for them.
RATIO_TREES, BUILD_TREES, COARSE_TREES = (120, 5), (60, 4), (40, 4)
# The learning rates of all the trees add up to the first, and none exceeds the second.
TOTAL_RATE, MAX_RATE = 25, 0.2
LEAF_SAMPLES = 16  # fewer timings than this teach nothing: of a leaf, or of a setting
TREE_SAMPLES = 8000  # each tree sees only so many, which saves time and costs no accuracy
OWN_WEIGHT = 4  # on the errors of one's own timings, and again on their chance of being seen
MAX_LOG_SLOWDOWN = 1.25  # log2 of a slowdown beyond which it does not matter how slow a plan is
# The shipped records have plans with blocks for every matrix, and a prediction only for some.
UNLEARNT = {GATHER, *STRUCTURAL, "oski_speed", "genoski_speed"}


def learnt_settings(records: Sequence[Record]) -> set[str]:
    """The settings that were timed often enough to learn from."""
    counts = Counter(setting for r in records for plan in r.plans for setting in learnable(plan))
    return {name for name, count in counts.items() if count >= min(LEAF_SAMPLES, len(records))}


def fit(own: Sequence[Record], shipped: Sequence[Record] = ()) -> Model:
    """One's `own` records count for more. The `shipped` ones keep a few from teaching too much."""
    records = [*own, *shipped]
    rule, settings = fit_rule(own or shipped), learnt_settings(records)
    records, shares = _training_set(records, settings), [OWN_WEIGHT] * len(own) + [1] * len(shipped)
    described = [row for r in records for row in describe(r.features, r.estimates)]
    inputs = tuple(sorted({name for row in described for name in row} - UNLEARNT))
    samples = tabulate(described, inputs)
    counts = [len(record.plans) for record in records]
    firsts = np.cumsum([0, *counts[:-1]])
    pairs = [pair for record in records for pair in record.plans.items()]
    measured = np.log2([timed.measured for _, timed in pairs])
    errors = measured - np.log2(np.add([on_threads(p, t.estimated) for p, t in pairs], 1e-9))
    errors -= tabulate(described, [PACE])
    slowdowns = measured[:, 0] - np.repeat(np.minimum.reduceat(measured[:, 0], firsts), counts)
    # Mistakes matter most among the plans that come close to winning.
    chances = np.repeat(shares, counts)
    weights = (0.1 + 2 ** (-3 * slowdowns)) * chances
    is_present = np.repeat(list(map(has_present_builds, records)), counts)
    built = is_present if is_present.any() else ~is_present
    trusted = TRUST * np.minimum(samples[:, inputs.index("log_estimate_ratio")], MAX_LOG_SLOWDOWN)

    def centred(errors: Array) -> Array:
        """Subtract each record's mean error, which says nothing about the order of its plans."""
        shared = np.add.reduceat(errors * weights, firsts) / np.add.reduceat(weights, firsts)
        return errors - np.repeat(shared, counts)

    goals = np.minimum(slowdowns, MAX_LOG_SLOWDOWN) - trusted
    return Model(
        simds=tuple(sorted({record.simd for record in records})),
        methods=tuple(sorted({plan.method for plan, _ in pairs})),
        settings=tuple(sorted(settings)),
        inputs=inputs,
        favourite=_boost(samples[firsts], errors[firsts, 0], COARSE_TREES, np.array(shares, float)),
        ratio=_boost(samples, goals, RATIO_TREES, weights, centred, chances),
        build=_boost(samples[built], errors[built, 1], BUILD_TREES),
        rule=rule,
    )


def _training_set(records: Sequence[Record], settings: set[str]) -> list[Record]:
    """The records with just the plans that the trees will be asked about, if any are left."""
    training = []
    for record in map(without_twins, calibrated(records)):
        kept = record.keeping(lambda plan: departures(plan) <= settings)
        training.append(kept if kept.plans else record)
    return training


def _boost(
    samples: Array,
    goals: Array,
    size: tuple[int, int],
    weights: Array | None = None,
    relevant: Callable[[Array], Array] = lambda errors: errors,
    chances: Array | float = 1,
) -> Trees:
    """Gradient boosting: fit each tree to the `relevant` part of the errors left so far.

    Thresholds are drawn at random. With a few hundred matrices, the best ones would single out
    matrices; and they would take a sort to find.
    """
    from sklearn.tree import ExtraTreeRegressor  # here, because it is slow to import

    (count, depth), rng = size, np.random.default_rng(0)
    weights = np.ones(len(goals)) if weights is None else weights
    offset, rate = float(np.average(goals, weights=weights)), min(MAX_RATE, TOTAL_RATE / count)
    errors, trees = goals - offset, []
    for seed in range(count):
        some = np.sort(np.argsort(rng.random(len(goals)) / chances)[:TREE_SAMPLES])
        tree = ExtraTreeRegressor(
            max_depth=depth, min_samples_leaf=LEAF_SAMPLES, max_features=0.3, random_state=seed
        ).fit(np.asfortranarray(samples[some]), relevant(errors)[some], weights[some])
        errors -= rate * tree.predict(samples, check_input=False)
        trees.append(_complete(tree.tree_, depth))
    inputs, thresholds, leaves = map(np.array, zip(*trees, strict=True))
    return Trees(offset, inputs, thresholds.round(4), (rate * leaves).round(4))


def _complete(tree: Any, depth: int) -> tuple[Array, Array, Array]:
    """A fitted tree, level by level. Both children of an early leaf are that leaf again."""
    level, inner = np.zeros(1, np.intp), np.zeros(0, np.intp)
    for _ in range(depth):
        children = np.stack([tree.children_left[level], tree.children_right[level]], axis=1)
        inner = np.append(inner, level)
        level = np.where(children < 0, level[:, None], children).ravel()
    return np.maximum(tree.feature[inner], 0), tree.threshold[inner], tree.value[level].ravel()


def rule_share(rule: Rule, record: Record) -> float | None:
    """The speed of the best plan of the method that the rule picks, as a share of the best.

    One that was left out as a twin is granted that of the general loops.
    """
    best = record.best_by_method()
    plan = best.get(rule.pick(record.features, best), best.get(GENERAL))
    return record.share(plan) if plan else None


def fit_rule(records: Sequence[Record]) -> Rule:
    """Move one threshold at a time to where the rule's picks are fastest, twice over."""
    shares = [
        {method: np.log(record.share(plan)) for method, plan in record.best_by_method().items()}
        for record in records
    ]

    def merit(rule: Rule) -> float:
        picks = (rule.pick(r.features, known) for r, known in zip(records, shares, strict=True))
        return sum(
            known.get(pick, known.get(GENERAL, min(known.values())))
            for pick, known in zip(picks, shares, strict=True)
        )

    rule = Rule(0, 0, 0, 0)
    for name in 2 * Rule._fields:
        seen = [record.features[name] for record in records]
        limits = [0.0, *np.unique(np.quantile(seen, np.linspace(0, 1, 21))).round(3).tolist()]
        rule = max((rule._replace(**{name: limit}) for limit in limits), key=merit)
    return rule
