"""The rules of a contest, on scripted results: nothing here depends on a clock."""

from time import perf_counter

import pytest

from specspmv import Plan, gallery, methods
from specspmv.analysis.problem import Problem
from specspmv.runtime import target, timing
from specspmv.selection.contest import REMATCHES, Contest


@pytest.mark.parametrize(("wins", "threads"), [(0, 2), (REMATCHES, 2), (REMATCHES + 1, 1)])
def test_fewer_threads_must_win_every_rematch(monkeypatch, wins, threads):
    problem = Problem(gallery.mesh(400), target.current(), 2)
    contest = Contest(problem, perf_counter(), lambda plan: None, lambda product: None)
    plan = methods.named("csr").complete(Plan("csr", threads=2))
    contest.challenge([plan])
    winners = iter([1] * wins)

    def scripted(calls):
        winner = next(winners, 2)
        return {p: timing.Result(1e-6, 1 if p.threads == winner else 2) for p in calls}

    monkeypatch.setattr(contest, "_contend", scripted)
    contest.challenge([plan.replace(threads=1)])
    assert contest.best.plan.threads == threads
