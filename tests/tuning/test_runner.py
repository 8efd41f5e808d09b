"""The rules of a runner, with no test that depends on a clock."""

from time import perf_counter

import pytest
import scipy.sparse

from specspmv import Plan, gallery, methods
from specspmv.analysis.problem import Problem
from specspmv.runtime import target, timing
from specspmv.runtime.context import Context
from specspmv.tuning.products import TunableProduct
from specspmv.tuning.runner import REMATCHES, TimingRunner


@pytest.mark.parametrize(("wins", "threads"), [(0, 2), (REMATCHES, 2), (REMATCHES + 1, 1)])
def test_fewer_threads_must_win_every_rematch(monkeypatch, wins, threads):
    problem = Problem(gallery.mesh(400), Context(target.current(), 2))
    runner = TimingRunner(TunableProduct(problem), perf_counter())
    plan = methods.named("csr").complete(Plan("csr", threads=2))
    runner.challenge([plan])
    winners = iter([1] * wins)

    def scripted(calls):
        winner = next(winners, 2)
        return {p: timing.Result(1e-6, 1 if p.threads == winner else 2) for p in calls}

    monkeypatch.setattr(runner, "_contend", scripted)
    runner.challenge([plan.replace(threads=1)])
    assert runner.best.plan.threads == threads


@pytest.mark.parametrize(("best_seconds", "is_readmitted"), [(0.95e-6, False), (0.8e-6, True)])
def test_a_plan_that_lost_despite_a_better_time_can_win_again(
    monkeypatch, best_seconds, is_readmitted
):
    runner = TimingRunner(TunableProduct(Problem(gallery.mesh(400), Context())), perf_counter())
    unlucky, other = (methods.named(name).complete(Plan(name)) for name in ("csr", "unroll"))
    results = {unlucky: timing.Result(best_seconds, 2), other: timing.Result(1e-6, 1)}
    monkeypatch.setattr(runner, "_contend", lambda calls: {p: results[p] for p in calls})
    runner.challenge([unlucky, other])
    assert runner.best.plan == other
    assert runner.readmit() == (unlucky if is_readmitted else None)
    results[unlucky] = timing.Result(best_seconds, 0.5)
    runner.challenge([unlucky])
    assert runner.best.plan == (unlucky if is_readmitted else other)


@pytest.mark.skipif(not target.current().simd.has_gather, reason="needs a gather instruction")
@pytest.mark.parametrize(
    ("matrix", "trials"), [(scipy.sparse.eye_array(512, format="csr"), 1), (gallery.mesh(400), 2)]
)
def test_gathering_is_tried_only_where_a_loop_has_indices(matrix, trials):
    problem = Problem(matrix, Context(target.current(), 1))
    runner = TimingRunner(TunableProduct(problem), perf_counter(), forced=True)  # of any size
    plan = methods.named("hybrid").complete(Plan("hybrid", threads=1))
    runner.challenge([plan, plan.replace(gather=True)])
    assert len(runner.trials) == trials
