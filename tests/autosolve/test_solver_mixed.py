"""`Solver`'s iterations in single precision: as accurate, and given up where they do harm."""

import numpy as np
import pytest
import scipy.sparse as sp
from test_solver import DEFINITE, NEUMANN, ROWS, check, load

from specspmv import Solver, gallery
from specspmv.autosolve import mixed, policy
from specspmv.spmm import packed_matrix
from specspmv.tuning import general

MOVED = "moved to single precision"


@pytest.fixture(autouse=True)
def small_matrices_repay_rounding(monkeypatch):
    monkeypatch.setattr(mixed, "SELL_FROM", 0)
    monkeypatch.setattr(policy, "repays_rounding", lambda *_: True)


def jacobi(A, **options):
    return Solver(A, method="cg", M="jacobi", **options)


def test_it_reaches_double_precision_in_about_as_many_iterations():
    A, b = gallery.diffusion(50, 50), load(2500)
    solver, plain = jacobi(A, rtol=1e-13), jacobi(A, rtol=1e-13).solve(b, callback=lambda x: None)
    check(A, b, result := solver.solve(b), rtol=1e-13)
    assert MOVED in solver.explain() and solver._system.staged.setups.single.copy is not None
    assert result.iterations <= 1.15 * plain.iterations + policy.FIRST_FORECAST


def test_a_matrix_that_rounding_would_spoil_goes_back_to_double_precision(monkeypatch):
    monkeypatch.setattr(mixed, "LEAST_EIGENVALUE", 0)
    A, b = NEUMANN + 1e-9 * sp.eye_array(ROWS), load(ROWS)
    solver = jacobi(A, rtol=1e-5 / 20)
    check(A, b - b.mean() + 1e-3, solver.solve(b - b.mean() + 1e-3), rtol=1e-5 / 20)
    assert MOVED in solver.explain() and solver._system.staged.setups.single.copy is None


def test_values_beyond_single_precision_are_never_rounded():
    A, b = DEFINITE * 1e-50, load(ROWS)
    solver = jacobi(A)
    check(A, b, solver.solve(b))
    assert MOVED not in solver.explain()


def test_maxiter_counts_both_precisions_and_an_update_reaches_both():
    solver, b = jacobi(DEFINITE, maxiter=20), load(ROWS)
    with pytest.warns(RuntimeWarning, match="maxiter"):
        assert solver.solve(b).iterations == 20
    solver = jacobi(DEFINITE)
    solver.solve(b)
    solver.update(A := DEFINITE + sp.diags_array(np.arange(ROWS) / ROWS))
    check(A, b, solver.solve(b))
    assert solver._system.staged.setups.single.copy is not None


def test_a_large_matrix_on_a_grid_is_packed_by_diagonals(monkeypatch):
    monkeypatch.setattr(packed_matrix, "SELL_FROM", 0)
    monkeypatch.setattr(general, "DIA_FROM", 0)
    scattered = gallery.graph(300, 3) + 300 * sp.eye_array(300)
    for A, method in ((DEFINITE, "diagonal"), (scattered, "compressed")):
        solver = jacobi(A)
        solver._system.staged.setups.single.make_copy()
        assert solver._system.staged.setups.single.copy.product.plan.method == method
        check(A, b := load(A.shape[0]), solver.solve(b))
