"""The choices of `Solver`, replayed on made-up convergence and prices."""

import math
from dataclasses import replace

import pytest
from price_list import set_price

from specspmv.autosolve import policy
from specspmv.autosolve.policy import Outlook, Progress
from specspmv.autosolve.stages import DIRECT, DirectCosts, Stage, StageCosts
from specspmv.tuning.calibration import Rates
from specspmv.tuning.prices import Prices, Size

JACOBI, ICHOL, AMG = (Stage("cg", name) for name in ("jacobi", "ichol", "amg"))
SIZE, RATES = Size(300_000, 2_100_000, 8, 2), Rates(cycle=0, call=1)  # so a call is a second
COSTS = StageCosts(Prices(SIZE, RATES, lambda name: "absent"))
LARGE = Outlook(COSTS, eigenvalue=1e-3)


@pytest.fixture(autouse=True)
def made_up_prices(monkeypatch):
    """So that a refit does not change what the replays expect."""
    milliseconds = {"csr": 1, "cg": 1.55, "minres": 1.85, "bicgstab": 3.1, "ichol": 3, "amg": 8}
    for name, each in milliseconds.items():
        set_price(monkeypatch, name, "operations", calls=each / 1000)
    set_price(monkeypatch, "ichol", calls=0.15, compile=1.5)
    set_price(monkeypatch, "amg", calls=0.41, compile=2.5)
    for name, left in {"single": 0.5, "single on a grid": 0.31}.items():
        set_price(monkeypatch, name, "shares", usual=left)


def replay(digits, untried, at=LARGE, stage=JACOBI):
    """The first switch on a run that has `digits(k)` left after k iterations, and when it came."""
    history, done = [], 1
    while digits(done) > 0 and done < 10**6:
        history.append(Progress(done, digits(done)))
        if switch := policy.review(stage, history, untried, at):
            return switch, done
        done = policy.next_review(done)
    return None, done


def costing(at=LARGE, **changes):
    return at._replace(costs=replace(at.costs, **changes))


def steady(iterations, plateau=0):
    return lambda k: 8 * min(1, (iterations - k) / (iterations - plateau))


def test_a_solve_that_ends_before_a_set_up_is_repaid_stays():
    assert replay(steady(240, plateau=50), [ICHOL, AMG])[0] is None


def test_a_long_forecast_skips_to_multigrid_at_the_first_verdict():
    switch, done = replay(steady(3000), [ICHOL, AMG], LARGE._replace(eigenvalue=1e-5))
    assert switch.stage == AMG and done < policy.FIRST_FORECAST + policy.REVIEW_GAP


def test_cheap_iterations_on_a_grid_put_off_multigrid():
    at = costing(LARGE._replace(eigenvalue=1e-5), single="single")
    assert replay(steady(1200), [AMG], at)[0].stage == AMG
    assert replay(steady(1200), [AMG], costing(at, single="single on a grid"))[0] is None


def test_fast_convergence_overrules_the_survey():
    assert replay(steady(40), [ICHOL, AMG], LARGE._replace(eigenvalue=1e-9))[0] is None


def test_the_rate_of_the_last_solve_overrules_the_survey():
    at = LARGE._replace(eigenvalue=1e-9)
    assert replay(steady(200, plateau=40), [AMG], at)[0].stage == AMG
    assert replay(steady(200, plateau=40), [AMG], at._replace(digit_iterations=25))[0] is None


def test_a_plateau_that_the_survey_missed_costs_less_than_the_set_up():
    switch, done = replay(lambda k: 8, [ICHOL, AMG], LARGE._replace(eigenvalue=1))
    assert switch.stage == AMG
    assert done * COSTS.iteration(JACOBI) < COSTS.prices.work("amg")


def test_further_solves_justify_more():
    assert replay(steady(240), [ICHOL, AMG], LARGE._replace(further=10))[0].stage == AMG


def test_compiling_counts_only_without_a_cache():
    uncached = Prices(SIZE, RATES, lambda name: "unkept")
    at = LARGE._replace(eigenvalue=1e-5)
    assert replay(steady(900), [AMG], at)[0].stage == AMG
    assert replay(steady(900), [AMG], costing(at, prices=uncached))[0] is None


def direct(seconds, at=LARGE):
    return costing(at, direct=DirectCosts(0.0, seconds, seconds / 100))


def test_a_direct_solve_is_taken_at_once_where_the_forecast_repays_it():
    switch, done = replay(steady(10**5), [DIRECT], direct(0.2))
    assert switch.stage == DIRECT and done < policy.FIRST_FORECAST + policy.REVIEW_GAP
    assert replay(steady(100), [DIRECT], direct(0.2))[0] is None
    named = direct(0.2)._replace(is_named=True)
    assert 0.4 < replay(steady(10**5), [DIRECT], named)[1] * COSTS.iteration(JACOBI) < 0.5


COURSES = {
    "steady": steady,
    "late fall": lambda n: steady(n, plateau=0.9 * n),
    "slowing": lambda n: lambda k: 8 * (1 - math.log(k) / math.log(n)),
    "always nearly done": lambda n: lambda k: 8 / k**3 * (k < n),
}


@pytest.mark.parametrize("course", COURSES)
@pytest.mark.parametrize("iterations", [30, 300, 3000, 10_000])
@pytest.mark.parametrize("price", [0.05, 0.5, 5.0])
def test_the_whole_is_within_a_multiple_of_the_better_of_iterating_and_factoring(
    course, iterations, price
):
    each = COSTS.iteration(JACOBI)
    switch, done = replay(COURSES[course](iterations), [DIRECT], direct(price))
    whole = done * each + 1.01 * price if switch else iterations * each
    assert whole <= 3.5 * 1.01 * price
    if iterations * each > 0.5:  # which is all that the survey leads one to expect
        assert whole <= 4 * iterations * each


def test_multigrid_that_stands_still_is_left_at_its_first_forecast():
    switch, done = replay(lambda k: 8 - k / 1000, [DIRECT], direct(1.0), AMG)
    assert switch.stage == DIRECT and done < policy.FIRST_FORECAST + policy.REVIEW_GAP
    assert replay(steady(30), [DIRECT], direct(1.0), AMG)[0] is None


def test_factors_go_before_untried_multigrid_on_waves_unless_they_are_far_dearer():
    def choice(price, has_waves):
        at = direct(price)._replace(eigenvalue=1e-6, has_rough_modes=has_waves)
        return replay(steady(30_000), [AMG, DIRECT], at)[0].stage

    assert [choice(1.5, False), choice(1.5, True), choice(8.0, True)] == [AMG, DIRECT, AMG]


def test_a_stage_that_overruns_gives_way_to_one_that_did_better():
    assert (
        replay(steady(400), [JACOBI], LARGE._replace(paces={JACOBI: 100}), AMG)[0].stage == JACOBI
    )
    for paces in {JACOBI: 1000}, {JACOBI: math.inf}, {}:
        assert replay(steady(400), [JACOBI], LARGE._replace(paces=paces), AMG)[0] is None


def test_a_stage_that_is_taken_up_again_runs_at_least_as_long_as_before():
    at = LARGE._replace(paces={JACOBI: 10}, earlier=100)
    assert 100 <= replay(steady(4000), [JACOBI], at, AMG)[1] < 125


def test_a_later_run_starts_on_the_stage_that_is_quickest_for_its_solves():
    paces, at = {AMG: 2.0, DIRECT: 0.0}, direct(1.0)
    assert [policy.best_start(paces, 8, solves, at) for solves in (1, 20)] == [AMG, DIRECT]
    assert policy.best_start(paces, 8, 20, at._replace(renewals=1.0)) == AMG


def test_a_guess_that_is_too_high_is_checked_once_the_analysis_has_been_repaid():
    def is_checked(done):
        history = [Progress(k, 8) for k in (1, done)]
        return policy.is_worth_analysing(JACOBI, history, costing(direct=DirectCosts(0.5)))

    assert is_checked(2000) and not is_checked(1000)


def test_a_solve_that_is_about_to_end_is_not_held_up_by_an_analysis():
    history = [Progress(1, 8), Progress(1000, 4.1), Progress(2000, 0.2)]
    assert not policy.is_worth_analysing(JACOBI, history, costing(direct=DirectCosts(0.5)))


def test_old_factors_get_the_iterations_that_new_ones_would_cost():
    costs = DirectCosts(0, 1.0, 0.04)
    allowed = [policy.iterations_before_factoring(costs, 0.01, spent) for spent in (0, 0.5, 0.9)]
    assert allowed == [20, 10, 0]


def test_a_sequence_spends_a_small_share_on_trials_of_iterating(monkeypatch):
    set_price(monkeypatch, "program", calls=0.03)
    due = [policy.is_trial_due(seconds, direct(0.01).costs) for seconds in (0.9, 1.1)]
    assert due == [False, True]


def test_single_precision_is_for_factors_that_dwarf_their_solves_or_do_not_fit():
    single = DirectCosts(0, 5.0, 0.05)
    assert policy.prefers_single(DirectCosts(0, 10.0, 0.1), single, 1)
    assert not policy.prefers_single(DirectCosts(0, 10.0, 0.1), single, 20)
    assert policy.prefers_single(DirectCosts(), single, 20)


@pytest.mark.parametrize(
    ("digits", "reason"), [(lambda k: 8, "it stalled"), (lambda k: 8 + k / 10, "it diverged")]
)
def test_a_stage_that_gets_nowhere_is_given_up(digits, reason):
    assert replay(digits, [], stage=Stage("bicgstab", "ilu"))[0] == (None, reason)


def test_after_a_failure_a_set_up_that_is_dearer_than_the_direct_solve_is_skipped():
    prices = 1e-3, 10.0, math.inf
    chosen = [policy.after_failure([AMG, DIRECT], direct(p).costs) for p in prices]
    assert chosen == [DIRECT, AMG, AMG]
    assert policy.after_failure([DIRECT], COSTS) is None


def test_solves_move_to_factors_once_iterating_with_its_set_up_has_cost_as_much():
    def moves(solves, seconds, price=1.0):
        return replay(steady(16), [DIRECT], direct(price)._replace(past=(solves, seconds)), AMG)[0]

    assert moves(5, 1.1).stage == DIRECT and not moves(4, 0.95)
    assert not moves(100, 1000, price=10.0)  # whose solves would be hardly quicker


def test_a_forecast_alone_seldom_leads_to_multigrid_where_the_slow_modes_are_rough():
    at = LARGE._replace(eigenvalue=1e-5)
    assert replay(steady(900), [AMG], at)[0].stage == AMG
    assert replay(steady(900), [AMG], at._replace(has_rough_modes=True))[0] is None


def test_the_time_of_earlier_stages_counts_towards_a_direct_solve():
    course = COURSES["always nearly done"](10**5)
    switch, done = replay(course, [DIRECT], direct(5.0)._replace(spent=9.0))
    assert switch.stage == DIRECT and 1 < done * COSTS.iteration(JACOBI) < 1.5
