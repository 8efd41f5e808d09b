"""The search, replayed on recorded timings: nothing here is timed."""

from statistics import geometric_mean

import pytest

from specspmv import Plan
from specspmv.methods.method import Estimate
from specspmv.tuning import model
from specspmv.tuning.search import EFFORTS, HASTE, ranking
from specspmv.tuning.training import older, records
from specspmv.tuning.training.fit import rule_share
from specspmv.tuning.training.records import Record, Timed
from specspmv.tuning.training.replay import Replay


def replay(times):
    """`times` maps a plan to its expected and its true seconds. Each build takes 10 ms."""
    plans = {p: Timed(Estimate(e, 0.01), Estimate(t, 0.01)) for p, (e, t) in times.items()}
    record = Record("a", "a", "0", "cpu", "avx2", 2, {}, 1e-3, plans)
    return Replay(record, record.estimates)


@pytest.fixture(scope="module")
def recorded():
    shipped = model.load(model.SHIPPED)
    known = older.calibrated(list(records.read(records.SHIPPED, pytest.fail)))[::3]
    return [(r, shipped.predict(r.features, r.simd, r.estimates)) for r in known]


def test_measure_corrects_a_close_call_but_never_builds_a_long_shot():
    times = {Plan("a"): (1.0, 1.0), Plan("b"): (1.1, 0.9), Plan("c"): (3.0, 0.5)}
    search = replay(times)
    assert search.run("measure") == Plan("b")
    assert Plan("c") not in search.trials
    assert replay(times).run("exhaustive") == Plan("c")


def test_a_trained_model_lets_measure_time_only_its_three_likeliest_plans():
    search = replay({Plan(name): (1 + rank / 100, 1.0) for rank, name in enumerate("abcde")})
    search.is_modelled = True
    search.run("measure")
    assert [plan.method for plan in search.trials] == ["a", "b", "c"]
    search.run("exhaustive")
    assert len(search.trials) == 5


def test_variations_that_win_are_combined():
    times = {
        Plan("a", p=0, q=0): (1.0, 1.0),
        Plan("a", p=1, q=0): (1.1, 0.8),
        Plan("a", p=0, q=1): (1.1, 0.9),
        Plan("a", p=1, q=1): (9.0, 0.7),
    }
    assert replay(times).run("measure") == Plan("a", p=1, q=1)


def test_a_spent_budget_still_gives_the_predicted_plan():
    search = replay({Plan("a"): (1.1, 0.5), Plan("b"): (1.0, 1.0)})
    assert search.run("measure", limit=0) == Plan("b")
    assert len(search.trials) == 1


def built_of_four(expected, taken):
    """The plans that get built, if each build is `expected` to take a share of the budget."""
    estimates = [Estimate(1.0, share * EFFORTS["measure"].seconds) for share in (expected, taken)]
    plans = {Plan(name): Timed(*estimates) for name in "abcd"}
    record = Record("a", "a", "0", "cpu", "avx2", 2, {}, 1e-6, plans)
    search = Replay(record, record.estimates)
    search.run("measure")
    return "".join(plan.method for plan in search.trials)


def test_builds_that_overrun_cut_the_first_batch_short():
    assert built_of_four(expected=0.05, taken=0.05) == "abcd"
    assert built_of_four(expected=0.05, taken=0.68) == "ab"


def test_a_first_build_that_is_quicker_than_expected_makes_room_for_more():
    assert built_of_four(expected=0.6, taken=0.6) == "a"
    assert built_of_four(expected=0.6, taken=0.1) == "abcd"
    assert built_of_four(expected=4, taken=0.001) == "a"  # the others may have loops to compile


def test_builds_may_be_expected_to_take_no_time():
    assert built_of_four(expected=0, taken=0) == built_of_four(expected=0, taken=0.01) == "abcd"


def test_few_calls_favour_a_cheap_build():
    expected = {Plan("quick"): Estimate(2.0, 1.0), Plan("good"): Estimate(1.0, 100.0)}
    assert [ranking(expected, calls)[0].method for calls in (0, 10, 1000)] == [
        "quick",
        "quick",
        "good",
    ]


def test_haste_passes_over_a_build_far_longer_than_the_usual_whatever_it_gains():
    expected = {Plan(name): Estimate(1.0, 0.03) for name in ("one", "other")}
    expected[Plan("slow")] = Estimate(0.01, 0.9)
    assert ranking(expected, haste=HASTE)[-1] == ranking(expected)[0] == Plan("slow")


def test_haste_takes_a_quick_build_among_near_equals_but_gives_away_no_large_gain():
    quick = {Plan("quick"): Estimate(1.0, 0.03)}
    for seconds, winner in (0.95, "quick"), (0.6, "slow"):
        expected = quick | {Plan("slow"): Estimate(seconds, 0.9)}
        assert ranking(expected, haste=HASTE)[0].method == winner


def test_exhaustive_finds_every_recorded_best(recorded):
    assert all(r.share(Replay(r, expected).run("exhaustive")) == 1 for r, expected in recorded)


def test_more_effort_chooses_better_and_all_beat_the_rule(recorded):
    rule = model.load(model.SHIPPED).rule
    by_rule = geometric_mean(share for r, _ in recorded if (share := rule_share(rule, r)))
    predicted = geometric_mean(r.share(ranking(expected)[0]) for r, expected in recorded)
    measured = geometric_mean(r.share(Replay(r, e).run("measure")) for r, e in recorded)
    assert by_rule < 0.93 <= predicted < measured
    assert measured >= 0.975


def test_measure_builds_few_plans_and_keeps_near_its_budget(recorded):
    effort, built, viable = EFFORTS["measure"], 0, 0
    for record, expected in recorded:
        search = Replay(record, expected)
        search.run("measure")
        built, viable = built + len(search.trials), viable + len(record.plans)
        first = next(iter(search.trials.values())).build_seconds  # which no budget can spare
        assert search.elapsed < first + 2 * effort.budget(record.scipy_seconds)
    assert built < 0.6 * viable
