"""`Solver`'s goals for one solve, its adjoints, its inverse, and what it tells of itself."""

import json
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh, spilu
from test_solver import DEFINITE, GENERAL, ROWS, SADDLE, check, load, missed

from specspmv import Solver, tune
from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve.journal import Journal
from specspmv.direct.replay import Replayed
from specspmv.direct.supernodal import Supernodal
from specspmv.tuning.progress import live_progress

COMPLEX = GENERAL + 0.3j * DEFINITE
UNITS = sp.diags_array(10.0 ** np.random.default_rng(0).integers(-6, 6, ROWS))


@pytest.mark.usefixtures("iterating_first")
def test_a_goal_holds_for_one_solve_only():
    solver, b = Solver(DEFINITE), load(ROWS)
    rough = solver.solve(b, rtol=1e-2)
    assert rough.converged and 1e-5 < rough.residual <= 1e-2
    assert solver.solve(load(ROWS, seed=1), atol=1e9).iterations == 0
    check(DEFINITE, b, solver.solve(b))
    with pytest.raises(ValueError, match="rtol must be"):
        solver.solve(b, rtol=-1)


def test_a_tight_goal_takes_double_precision():
    solver, b = Solver(DEFINITE.astype("f"), rtol=1e-3), load(ROWS).astype("f")
    assert solver.solve(b).x.dtype == "f"
    check(DEFINITE.astype("f"), b, solver.solve(b, rtol=1e-10), rtol=1e-10)


@pytest.mark.thinned
@pytest.mark.parametrize("A", [DEFINITE, GENERAL, COMPLEX, SADDLE, UNITS @ GENERAL])
@pytest.mark.parametrize("options", [{}, {"method": "direct"}, {"M": "ilu"}, {"M": None}])
def test_transposes_are_solved_with_and_follow_updates(A, options):
    A = sp.csr_array(A + 1e-3 * sp.eye_array(A.shape[0]) * (options.get("M") == "ilu"))
    solver, x = Solver(A, **options), load(A.shape[0]) + 1j * load(A.shape[0], seed=1)
    views = {"T": solver.T, "H": solver.H, "conj": solver.T.H}
    for B in A, 2 * A:
        solver.update(B)
        solver.solve(B @ x)
        for name, C in {"T": B.T, "H": B.T.conj(), "conj": B.conj()}.items():
            check(C, C @ x, views[name].solve(C @ x))
    assert solver.T.T is solver and solver.H.H is solver


def test_an_update_of_the_transpose_reaches_the_solver():
    solver, b = Solver(GENERAL), load(ROWS)
    solver.T.update(3 * GENERAL)
    check(3 * GENERAL.T, b, solver.solve(b))


@pytest.mark.parametrize("A", [GENERAL, COMPLEX, UNITS @ GENERAL])
def test_adjoint_solves_make_no_factors_of_their_own(A, monkeypatch):
    solver, x = Solver(A, method="direct"), load(ROWS)
    solver.solve(A @ x)
    for cls in (Supernodal, Replayed):
        monkeypatch.setattr(cls, "compute", None)
    result = solver.H.solve(b := A.T.conj() @ x)
    check(A.T.conj(), b, result)
    assert result.iterations <= 3


def test_the_inverse_serves_as_an_operator():
    inverse, X = Solver(COMPLEX, rtol=1e-11).aslinearoperator(), load(ROWS, 2)
    np.testing.assert_allclose(inverse @ (COMPLEX @ X), X, atol=1e-7)
    np.testing.assert_allclose(inverse.H @ (COMPLEX.T.conj() @ X[:, 0]), X[:, 0], atol=1e-7)
    found = eigsh(DEFINITE, 2, sigma=0, OPinv=Solver(DEFINITE, rtol=1e-11).aslinearoperator())[0]
    np.testing.assert_allclose(found, np.linalg.eigvalsh(DEFINITE.toarray())[:2])


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), (False, False), (None, False)])
@pytest.mark.usefixtures("iterating_first")
def test_progress_names_the_method_and_the_residual(progress, is_shown, capsys):
    Solver(DEFINITE, progress=progress).solve(load(ROWS))
    output = capsys.readouterr()
    assert ("cg with jacobi: residual" in output.err) == is_shown and not output.out


def test_the_journal_keeps_decisions_and_sums_up_repeats():
    journal = Journal()
    journal.note("moved to cg with amg")
    for iterations in range(100):
        journal.note(f"remade it after {iterations} iterations")
        journal.end_solve(has_converged=True)
    assert list(journal.lines())[1:3] == [
        "  solve 1: moved to cg with amg",
        "  solve 1: remade it after 0 iterations (99 more like it, up to solve 100)",
    ]


@pytest.mark.parametrize("method", ["auto", "direct"])
@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_old_units_are_dropped_when_they_would_leave_the_range(method, factor):
    solver = Solver((UNITS @ GENERAL @ UNITS).astype("f").sorted_indices(), method=method)
    solver.solve(load(ROWS), rtol=0.5)
    solver.update(A := sp.csr_array(factor * GENERAL).astype("f"))
    check(A, b := load(ROWS), solver.solve(b))


@pytest.mark.parametrize("method", ["auto", "direct"])
def test_an_interrupted_update_is_completed_later(method, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    solver, b = Solver(DEFINITE, method=method), load(ROWS)
    solver.solve(b)
    for A in 2 * GENERAL, GENERAL + sp.eye_array(ROWS, k=5):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(SystemMatrix, "update", interrupt)
            solver.update(A)
        check(A, b, solver.solve(b))


def test_factors_follow_a_tuned_operator_with_a_narrower_pattern():
    wide, b = GENERAL + 0.1 * sp.eye_array(ROWS, k=5), load(ROWS)
    solver = Solver(tune(wide, method="csr"), method="direct")
    for A in GENERAL, tune(2 * GENERAL, method="csr"):
        solver.update(A)
        check(A, b, result := solver.solve(b))
        assert result.iterations == 1


def test_a_given_preconditioner_needs_no_adjoint():
    factors, b = spilu(GENERAL.tocsc()), load(ROWS)
    for M in factors, LinearOperator(GENERAL.shape, factors.solve):
        check(GENERAL.T, b, Solver(GENERAL, M=M).T.solve(b))


def test_the_adjoint_follows_a_new_type_and_lets_go_of_old_factors():
    solver, b = Solver(GENERAL, method="direct"), load(ROWS)
    (adjoint := solver.H).solve(b)
    old = weakref.ref(solver._adjoint.runner)
    solver.update(COMPLEX)
    assert old() is None and adjoint.dtype == COMPLEX.dtype


def test_an_update_of_the_transpose_sums_duplicates_in_double_precision():
    A = sp.coo_array((np.array([1, 3e-8, 1, 1], "f"), ([0, 0, 0, 1], [0, 0, 1, 1])))
    solver, b = Solver(np.eye(2), rtol=1e-12), np.array([3.0, 1.0])
    solver.T.update(A)
    check(sp.coo_array((A.data.astype(float), A.coords)), b, solver.T.solve(b), rtol=1e-12)


def test_progress_leaves_standard_output_alone(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    is_drawn = threading.Event()
    with live_progress(True, lambda: is_drawn.set() or ("solving", 0.5)):
        assert is_drawn.wait(30)
        print("a result")
    assert capsys.readouterr().out == "a result\n"


@pytest.mark.parametrize("method", ["auto", "direct"])
def test_a_maxiter_of_zero_allows_no_direct_solve(method):
    solver = Solver(SADDLE, method=method, maxiter=0)
    assert missed(solver, load(SADDLE.shape[0]), "maxiter").iterations == 0


def test_a_stage_that_ended_at_rounding_can_be_remembered():
    solver = Solver(GENERAL, rtol=1e-17)
    missed(solver, load(ROWS), "rounding")
    staged = solver._system.staged
    assert staged.ledger.best_start(staged.stage, 1) in staged.ledger.allowed


@pytest.mark.parametrize(
    ("solves", "pace"), [(10**400, 1), (1, 10**400), (1, -5), (1, np.nan)], ids=range(4)
)
def test_foreign_numbers_in_the_cache_are_ignored(solves, pace, tmp_path):
    cached, stage = Solver(DEFINITE, cache=tmp_path)._system._cached, ["cg", "ichol"]
    cached._store.put("solver", cached._key, json.dumps([stage, solves, [[stage, pace]]]).encode())
    solver, b = Solver(DEFINITE, cache=tmp_path), load(ROWS)
    check(DEFINITE, b, solver.solve(b))
    assert "as the cache has it" not in solver.explain()


def test_an_adjoint_that_fails_on_shared_factors_makes_its_own_choice():
    rng, rows = np.random.default_rng(8), 100
    W = sp.random_array((rows, rows), density=0.04, rng=rng) + sp.eye_array(rows, k=1)
    laplacian = sp.diags_array((W + W.T).sum(axis=1)) - (W + W.T)
    A = (sp.diags_array(10 ** rng.uniform(-3, 3, rows)) @ laplacian).tocsr().astype("f")
    solver, x = Solver(A, rtol=1e-4, method="direct"), rng.standard_normal(rows).astype("f")
    solver.solve(A @ x)
    result = solver.T.solve(b := A.T @ x)
    assert result.converged and np.linalg.norm(b - A.T @ result.x) < 2e-4 * np.linalg.norm(b)
