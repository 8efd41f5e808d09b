"""The direct stage of `Solver`: its prices, its factors, and what it says of singular systems."""

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import set_price
from test_solver import DEFINITE, GENERAL, NEUMANN, ROWS, SADDLE, SHIFT, check, load, missed, stage

from specspmv import Solver, gallery
from specspmv.analysis.problem import Problem
from specspmv.autosolve import direct, factors, policy
from specspmv.autosolve.stages import DIRECT
from specspmv.direct import estimate
from specspmv.direct import solver as direct_solver
from specspmv.runtime.context import Context
from specspmv.runtime.system import SYSTEM
from specspmv.solvers.driver import Column


def edges(rows, seed=0):
    """A directed graph with hubs, twins and unreached nodes, so its matrix is far from regular."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(rows, size=2 * rows), (rows * rng.random(2 * rows) ** 4).astype(int)
    return sp.csr_array(sp.coo_array((np.ones(2 * rows), ends), (rows, rows)) > 0, dtype=float)


DIRECTED = edges(ROWS)
GRAPH = DIRECTED + DIRECTED.T
DRIFT = GENERAL - sp.diags_array(GENERAL.sum(axis=1))  # singular, but not by its pattern
SINGULAR = {"neumann": NEUMANN, "graph": GRAPH, "directed": DIRECTED, "drift": DRIFT}


def run(A, b, maxiter=100):
    solver = Solver(A)
    runner = solver._system.staged.setups[DIRECT]
    answer = runner.run(Column(b, 1e-10, 0.0), None, maxiter)
    true = np.linalg.norm(b - A @ answer.x) / np.linalg.norm(b)
    assert true <= 1.01e-10 if answer.info == 0 else true == pytest.approx(answer.residual, 0.1)
    return runner, answer


@pytest.mark.thinned(factor=[1])
@pytest.mark.parametrize("factor", [1, -1e100, 1e-100, 1j])
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_system_is_solved_or_shown_to_have_no_solution(name, factor):
    A = factor * SINGULAR[name]
    runner, answer = run(A, A @ load(ROWS))
    assert answer.info == 0 and answer.iterations <= 4
    runner, answer = run(A, load(ROWS).astype(A.dtype) + 1)
    assert answer.info and runner.finding == direct.OUT_OF_RANGE


@pytest.mark.parametrize("A", [NEUMANN, DRIFT, sp.block_diag([NEUMANN, 3 * NEUMANN], format="csr")])
def test_without_a_solution_x_is_near_a_least_squares_one(A):
    b = load(A.shape[0]) + 1
    best = np.linalg.lstsq(A.toarray(), b, 1e-10)[0]
    x = missed(Solver(A, method="direct"), b, "not in its range").x
    assert np.linalg.norm(b - A @ x) < 1.2 * np.linalg.norm(b - A @ best)
    assert np.linalg.norm(x) < 10 * np.linalg.norm(best)


@pytest.mark.parametrize(("A", "kind"), [(DEFINITE, "cholesky"), (SADDLE, "ldl"), (GENERAL, "lu")])
def test_the_direct_method_uses_factorize_alone(A, kind):
    solver, b = Solver(A, method="direct"), load(A.shape[0], 3)
    check(A, b, result := solver.solve(b), rtol=1e-12)
    assert result.iterations == 1 and f"{kind} factors" in solver.explain()
    assert "shift" not in solver.explain() and "jacobi" not in solver.explain()


@pytest.mark.parametrize(
    "A",
    [
        NEUMANN + 1e-9 * sp.diags_array(NEUMANN.diagonal()),
        sp.block_diag([SADDLE, [[1, 1], [1, 1 + 2.0**-30]]], format="csr"),
    ],
)
def test_a_small_eigenvalue_is_not_shifted_away(A):
    runner, answer = run(A, A @ (load(A.shape[0]) + 1e4))
    assert answer.info == 0 and answer.iterations <= 2 and "shift" not in repr(runner)


def test_dear_factors_are_not_made_for_a_singular_matrix_that_is_not_hermitian(monkeypatch):
    monkeypatch.setattr(factors, "AUGMENTED_SECONDS", 0)
    for A in DIRECTED, sp.csr_array([[1.0, 2, 3], [4, 0, 0], [5, 0, 0]]):
        with pytest.raises(ValueError, match=r"singular: row \d+ .*, and shifted .* would take"):
            run(A, load(A.shape[0]))


@pytest.mark.parametrize("sides", [(3000,), (90, 90), (20, 300), (18, 18, 18), (10, 10, 60)])
def test_the_guess_at_the_factors_of_a_grid_is_near_their_size(sides):
    A = gallery.poisson(*sides)
    entries, products = estimate.guessed_size(Context(), A)
    exact, _ = direct_solver.DirectSolver(Context(), A).analysed()
    assert 1 / 2.5 < entries / exact.entries < 2.5
    assert 1 / 4 < products / exact.products < 4 or products < 30 * A.shape[0]


def test_solver_answers_for_a_directed_graph_or_says_why_not(full):
    solver, b = Solver(DIRECTED), DIRECTED @ load(ROWS, 5)
    check(DIRECTED, b, solver.solve(b))
    assert stage(solver) == "direct solve"
    missed(solver, load(ROWS), "b is not in its range")
    check(DIRECTED, b[:, 0], solver.solve(b[:, 0]))


def test_a_slow_solve_goes_direct_where_only_the_analysis_shows_that_it_fits(monkeypatch, full):
    A = (A := edges(3000)) + A.T
    Solver(gallery.poisson(9), method="direct").solve(np.ones(9))  # or compiling is in its price
    monkeypatch.setattr(type(SYSTEM), "memory_bytes", lambda _: 4e6)
    monkeypatch.setattr(policy, "BEFORE_ANALYSIS", 0.1)
    solver, b = Solver(A, M=None), A @ load(3000)
    check(A, b, solver.solve(b))
    assert stage(solver) == "direct solve" and "might not fit" in solver.explain()


@pytest.fixture
def free_factors(monkeypatch):
    for name in ("analysis", "factors"):
        set_price(monkeypatch, name, calls=1e-6)
    for name in ("factors", "replay"):
        set_price(monkeypatch, name, "operations", calls=1e-6)


def test_no_stage_is_taken_up_again_once_b_is_out_of_range(free_factors, full):
    solver = Solver(GRAPH, M=None)
    assert missed(solver, load(ROWS), "direct solve.* not in its range; nothing").iterations < 30


def test_the_last_stage_is_given_up_when_it_stalls(monkeypatch, free_factors, full):
    monkeypatch.setitem(policy.PATIENCE, "gmres", 100)
    monkeypatch.setattr(factors, "AUGMENTED_SECONDS", 0)
    solver = Solver(DIRECTED, M=None)
    missed(solver, load(ROWS), "it stalled; nothing is left to try, .* too few columns")
    assert "passed over direct" in solver.explain()


def test_new_values_keep_the_analysis(monkeypatch):
    analysed, analysis = [], direct_solver.analysis
    monkeypatch.setattr(direct_solver, "analysis", lambda *a: analysed.append(a) or analysis(*a))
    solver, b = Solver(SHIFT, method="direct", cache=False), load(ROWS)
    for A in SHIFT, 2 * SHIFT, GENERAL:
        solver.update(A)
        check(A, b, solver.solve(b))
    assert len(analysed) == 2


@pytest.mark.usefixtures("iterating_first")
def test_a_later_run_goes_straight_to_the_direct_solve(free_factors, monkeypatch, tmp_path):
    monkeypatch.setattr("specspmv.autosolve.journal.WORTH_CACHING", 0)
    runs = [Solver(DEFINITE, cache=tmp_path).solve(load(ROWS)).iterations for _ in range(2)]
    assert runs[0] > policy.FIRST_FORECAST and runs[1] == 1


def test_a_small_matrix_is_factored_without_iterating_unless_its_iterates_are_watched():
    b, seen = load(ROWS), []
    check(DEFINITE, b, result := Solver(DEFINITE, cache=False).solve(b))
    assert result.iterations == 1
    assert Solver(DEFINITE, cache=False).solve(b, callback=seen.append).iterations == len(seen) > 1


def test_a_substitution_that_misses_the_goal_is_refined(monkeypatch):
    monkeypatch.setattr(factors.ExactFactors, "substitute", lambda _, b: np.full_like(b, np.nan))
    check(GENERAL, b := load(ROWS), result := Solver(GENERAL, method="direct").solve(b))
    assert result.iterations == 1


SOLID = gallery.diffusion(12, 12, 12)


def test_old_factors_serve_until_new_ones_are_cheaper(monkeypatch):
    set_price(monkeypatch, "factors", calls=1200)
    set_price(monkeypatch, "factors", "operations", calls=100)
    set_price(monkeypatch, "gmres", "operations")
    set_price(monkeypatch, "program")
    solver, b, rows = Solver(SOLID, method="direct"), load(SOLID.shape[0]), SOLID.shape[0]
    scales = sp.diags_array(np.random.default_rng(0).uniform(1, 30, rows))
    near, far, iterations = SOLID + 1e-5 * sp.eye_array(rows), scales @ SOLID @ scales, []
    for A in SOLID, near, far, 1.01 * far, near:
        solver.update(A)
        check(A, b, result := solver.solve(b))
        iterations.append(result.iterations)
    # The far one is factored after a short try, and the next without any.
    assert iterations[0] == iterations[3] == 1 and 1 < iterations[1] < 6 and iterations[2] < 8
    assert "served" in solver.explain() and "too slow" in solver.explain()


def test_a_long_sequence_pays_for_the_program_that_iterates_on_old_factors(monkeypatch):
    set_price(monkeypatch, "factors", calls=1200)
    set_price(monkeypatch, "factors", "operations", calls=100)
    set_price(monkeypatch, "gmres", "operations")
    set_price(monkeypatch, "program", calls=1200)
    solver, b, served = Solver(SOLID, method="direct"), load(SOLID.shape[0]), []
    for step in range(12):
        solver.update(A := SOLID + 1e-7 * step * sp.eye_array(len(b)))
        check(A, b, solver.solve(b))
        served.append("served" in solver.explain())
    assert not served[3] and served[-1]


@pytest.mark.parametrize(("shift", "dtype"), [(0, "float32"), (1e-10, "float64")])
def test_factors_in_single_precision_serve_unless_they_are_too_rough(shift, dtype, monkeypatch):
    monkeypatch.setattr(policy, "prefers_single", lambda *costs: True)
    monkeypatch.setattr(policy, "iterations_before_factoring", lambda *costs: 6)
    A = NEUMANN + shift * sp.diags_array(NEUMANN.diagonal()) if shift else DEFINITE
    solver, b = Solver(A, method="direct"), A @ (load(ROWS) + 1e5)
    check(A, b, solver.solve(b))
    assert f"factors of {dtype}" in solver.explain()


@pytest.mark.usefixtures("iterating_first")
def test_a_sequence_of_direct_solves_goes_back_to_iterating(monkeypatch):
    answers = iter([False, False, True])
    monkeypatch.setattr(policy, "is_trial_due", lambda *_: next(answers))
    easy = sp.csr_array(SHIFT + 100 * sp.eye_array(ROWS))
    hard = sp.csr_array((np.where(easy.data > 1, 1e-3, 1), easy.indices, easy.indptr))
    solver, b, stages = Solver(hard, cache=False), np.eye(ROWS)[0], []
    for A in hard, easy, easy, easy:
        if stages:
            solver.update(A)
        check(A, b, solver.solve(b))
        stages.append(stage(solver))
    assert stages == ["direct solve"] * 3 + ["bicgstab with jacobi"]


def test_a_singular_graph_is_solved_on_shifted_factors_of_our_own(monkeypatch):
    links = gallery.graph(1500, 2)
    A = sp.csr_array((links + links.T).astype(bool), dtype=float)
    tested = direct_solver.DirectSolver._is_accurate  # which never holds on a large graph
    monkeypatch.setattr(direct_solver.DirectSolver, "_is_accurate", lambda *a: tested(*a) & False)
    monkeypatch.setattr(direct_solver.HandedOver, "compute", lambda *_: pytest.fail("SuperLU"))
    solver = Solver(A, method="direct")
    b = A @ np.random.default_rng(0).standard_normal(1500)
    assert np.linalg.norm(b - A @ solver.solve(b).x) <= 1e-8 * np.linalg.norm(b)
    assert "with a shift" in solver.explain()


@pytest.mark.parametrize(
    ("A", "do_shifts_serve", "kind"),
    [(SADDLE, True, "with a shift"), (SADDLE, False, "superlu"), (GENERAL, True, "superlu")],
)
def test_superlu_waits_for_the_shifts_of_a_hermitian_matrix(A, do_shifts_serve, kind, monkeypatch):
    tested, tried = direct_solver.DirectSolver._is_accurate, set()

    def only_superlu(self, found, *rest):
        tried.add(type(found))
        return tested(self, found, *rest) and found.kind == "superlu"

    monkeypatch.setattr(direct_solver.DirectSolver, "_is_accurate", only_superlu)
    if not do_shifts_serve:
        monkeypatch.setattr(factors, "SHIFTS", (1.0, 10.0))
    monkeypatch.setattr(factors, "SUPERLU_SECONDS", 0)
    solver, b = Solver(A), load(A.shape[0])
    for scale in (1, 3):
        solver.update(scale * A)
        check(scale * A, b, solver.solve(b))
        assert kind in solver.explain()
        assert ("with a shift" in solver.explain()) == (direct_solver.HandedOver not in tried)


@pytest.mark.parametrize(("method", "seconds"), [("direct", 0), ("auto", factors.SUPERLU_SECONDS)])
def test_superlu_keeps_x_accurate_if_it_is_cheap_or_asked_for(method, seconds, monkeypatch):
    monkeypatch.setattr(factors, "SUPERLU_SECONDS", seconds)
    path = sp.diags_array([np.ones(11)] * 2, offsets=[-1, 1])
    A, x = sp.csr_array(sp.kronsum(path, path) + 1e-9 * sp.eye_array(144)), load(144)
    assert np.linalg.norm(Solver(A, method=method).solve(A @ x).x - x) < 1e-5 * np.linalg.norm(x)


def test_the_analysis_is_priced_by_the_rows_that_are_not_repeats():
    A = sp.kron(gallery.poisson(20, 20), np.ones((3, 3)), "csr")
    shuffled = A[np.arange(1200).reshape(-1, 3).T.ravel()]
    blocked, plain = (factors.analysis_size(Problem(B, Context()), 1e6) for B in (A, shuffled))
    assert 3 * blocked.flops == pytest.approx(plain.flops) and plain.flops > A.nnz


def test_a_dense_border_does_not_raise_the_guess():
    A = gallery.poisson(60, 60)
    border = sp.csr_array(np.ones((A.shape[0], 1)))
    bordered = sp.block_array([[A, border], [border.T, None]], format="csr")
    plain, found = (estimate.guessed_size(Context(), B)[1] for B in (A, bordered))
    assert found == pytest.approx(plain)
