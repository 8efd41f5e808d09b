"""The choices of `Solver`, on real matrices."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import set_price, without_direct_solves
from saddle_points import joined, staggered

from specspmv import Solver, gallery, preconditioners
from specspmv.autosolve import mixed, policy, stages
from specspmv.runtime.store import Store
from specspmv.solvers import arguments, driver
from specspmv.solvers.cg import listing as cg
from specspmv.tuning import general

PLANE = gallery.poisson(260, 260)
ONES = np.ones(PLANE.shape[0])


@pytest.fixture(autouse=True)
def iterating(monkeypatch):
    without_direct_solves(monkeypatch)


def solved(solver, A, b=ONES):
    result = solver.solve(b)
    assert np.linalg.norm(b - A @ result.x) <= 1.001e-8 * np.linalg.norm(b)
    return result.iterations


def test_a_hard_matrix_moves_to_multigrid_and_the_next_run_starts_there(monkeypatch):
    monkeypatch.setattr(general, "DIA_FROM", math.inf)  # as a mesh, where Jacobi is dearer
    first = Solver(PLANE, threads=1, rtol=0.9e-8)
    iterations = solved(first, PLANE)
    assert iterations < 30 and "moved to cg with amg" in first.explain()
    second = Solver(PLANE, threads=1, rtol=0.9e-8)
    assert solved(second, PLANE) < iterations and "with jacobi" not in second.explain()

    mass = PLANE + sp.eye_array(len(ONES))
    assert "Using: cg with jacobi" in Solver(mass, threads=1, rtol=0.9e-8).explain()


def test_an_earlier_winner_is_judged_again_only_once_it_falls_behind(monkeypatch, tmp_path):
    def reviewed(b):
        reviews.clear()
        solved(Solver(A, M="jacobi", threads=1, cache=tmp_path), A, b)
        return reviews.copy()

    reviews, A = [], gallery.poisson(60, 60)
    monkeypatch.setattr("specspmv.autosolve.journal.WORTH_CACHING", 0)
    monkeypatch.setattr(policy, "review", lambda _, history, *rest: reviews.append(history[-1][0]))
    smooth, rough = np.ones(3600), np.random.default_rng(0).standard_normal(3600)
    first = reviewed(smooth)
    assert first and not reviewed(smooth)
    assert min(reviewed(rough)) > max(first)


@pytest.mark.parametrize(
    "entry", [b"", b"[]", b'[["cg", "best"], 1, []]', b'[["cg", "ichol"], 1, null]']
)
def test_a_foreign_cache_entry_is_ignored(entry, monkeypatch):
    get = Store.get
    monkeypatch.setattr(Store, "get", lambda s, k, key: entry if k == "solver" else get(s, k, key))
    assert "Using: cg with jacobi" in Solver(gallery.poisson(5, 5)).explain()


def test_hierarchies_of_any_depth_share_one_compiled_control_flow():
    cycles = [preconditioners.amg(gallery.poisson(side, side))._inverse for side in (20, 60)]
    forms = [driver.Form(cg, "d", c.levels[0].rows, "kernels") for c in cycles]
    shallow, deep = map(driver.lowered, forms, cycles)
    assert len(cycles[0].levels) < len(cycles[1].levels) and shallow.control == deep.control


@pytest.mark.parametrize("skew", [0, 0.1])
def test_a_saddle_point_that_is_too_dear_to_factor_gets_a_block_preconditioner(skew, monkeypatch):
    set_price(monkeypatch, "saddle")
    set_price(monkeypatch, "saddle", "operations")
    K, B = staggered(24, 24)[:2]
    A = joined(K + skew * sp.tril(K, -1), B)
    solver = Solver(A, cache=False)
    solved(solver, A, A @ np.cos(np.arange(A.shape[0])))
    assert 0 < solver._journal.iterations[str(solver._system.staged.stage)] < 130
    assert "with saddle, on" in solver.explain()


def test_a_complex_symmetric_matrix_is_solved_with_short_recurrences():
    A = gallery.poisson(30, 30) - (0.5 + 0.2j) * sp.eye_array(900)
    solver = Solver(A)
    solved(solver, A, ONES[:900])
    assert "complex symmetric\nUsing: cocg with" in solver.explain()


def test_a_move_to_incomplete_factors_keeps_the_progress(monkeypatch):
    monkeypatch.setitem(stages.PRECONDITIONERS, "cg", ("jacobi", "ichol"))
    set_price(monkeypatch, "ichol")
    set_price(monkeypatch, "ichol", "operations", entries=1)
    A, iterates = gallery.poisson(40, 40), []
    solver = Solver(A)
    assert solver.solve(ONES[:1600], callback=iterates.append).converged
    assert "moved to cg with ichol" in solver.explain()
    energies = [x @ (A @ x) / 2 - x.sum() for x in iterates[:20]]
    assert (np.diff(energies) < 0).all()


def test_a_preconditioner_is_kept_through_updates_until_it_is_dear(monkeypatch):
    set_price(monkeypatch, "ichol", entries=280)
    A, b = gallery.poisson(40, 40), ONES[:1600]
    solver = Solver(A, M="ichol")
    solved(solver, A, b)
    solver.update(near := A + 1e-3 * sp.eye_array(1600))
    solved(solver, near, b)
    assert "remade" not in solver.explain()
    scales = sp.diags_array(np.random.default_rng(0).uniform(1, 30, 1600))
    solver.update(far := scales @ A @ scales)
    assert solved(solver, far, b) < 150 and "remade it" in solver.explain()


def test_a_long_solve_moves_to_packed_kernels_which_follow_updates(monkeypatch):
    monkeypatch.setattr(mixed, "LEAST_EIGENVALUE", math.inf)
    solver = Solver(PLANE, M="jacobi", threads=1)
    solved(solver, PLANE)
    assert "moved A to" in solver.explain()
    for offset in (0, 2):  # within the pattern, and beyond it
        extra = sp.diags_array([0.1, 0.1], offsets=[-1 - offset, 1 + offset], shape=PLANE.shape)
        solver.update(A := PLANE + extra + sp.eye_array(len(ONES)))
        solved(solver, A)


def test_a_later_run_does_not_move_to_a_stage_that_failed(monkeypatch, tmp_path):
    tried = []

    def refuse(A):
        tried.append(A)
        raise ValueError("it does not suit")

    monkeypatch.setitem(stages.PRECONDITIONERS, "cg", ("jacobi", "ichol"))
    monkeypatch.setitem(arguments.NAMED, "ichol", refuse)
    set_price(monkeypatch, "ichol")
    set_price(monkeypatch, "ichol", "operations")
    monkeypatch.setattr(mixed, "LEAST_EIGENVALUE", math.inf)
    for _ in range(2):
        solved(Solver(PLANE, threads=1, rtol=0.9e-8, cache=tmp_path), PLANE)
    assert len(tried) == 1
