"""`Solver`: its answers, its arguments, and how it fails."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import set_price, without_direct_solves
from scipy.sparse.linalg import aslinearoperator, spilu

import specspmv
from specspmv import Solver, gallery
from specspmv.analysis.problem import Problem
from specspmv.autosolve.guesses import BASIS
from specspmv.autosolve.survey import survey
from specspmv.runtime.context import Context
from specspmv.runtime.system import SYSTEM

DEFINITE = gallery.diffusion(12, 13)
ROWS = DEFINITE.shape[0]
GENERAL = DEFINITE + sp.diags_array([-0.4, 0.4], offsets=[-1, 1], shape=DEFINITE.shape)
CONSTRAINTS = sp.eye_array(20, ROWS) + sp.eye_array(20, ROWS, k=30)
SADDLE = sp.block_array([[DEFINITE, CONSTRAINTS.T], [CONSTRAINTS, None]])
SHIFT = sp.csr_array(np.roll(np.eye(ROWS), 1, axis=0))  # on which restarted methods get nowhere
NEUMANN = DEFINITE - sp.diags_array(DEFINITE.sum(axis=1))


def load(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def check(A, b, result, rtol=1e-8):
    residual = np.max(np.linalg.norm(b - A @ result.x, axis=0) / np.linalg.norm(b, axis=0))
    assert (result.info, result.converged, result.x.shape) == (0, True, b.shape)
    assert residual <= 1.001 * rtol
    assert result.residual == pytest.approx(residual, rel=0.01, abs=rtol / 100)


def stage(solver):
    return solver.explain().splitlines()[1].removeprefix("Using: ").split(",")[0]


def missed(solver, b, match):
    with pytest.warns(RuntimeWarning, match=match):
        result = solver.solve(b)
    assert result.info != 0 and not result.converged
    return result


@pytest.mark.parametrize(
    ("A", "expected"),
    [
        (DEFINITE, "cg with jacobi"),
        (-DEFINITE, "cg with jacobi"),
        (SADDLE, "minres with jacobi"),
        (GENERAL, "bicgstab with jacobi"),
        (DEFINITE + sp.coo_array(([1e-4], ([3], [90])), DEFINITE.shape), "bicgstab with jacobi"),
    ],
)
def test_the_method_follows_from_the_matrix(A, expected, monkeypatch):
    without_direct_solves(monkeypatch)
    solver, b = Solver(A), load(A.shape[0])
    assert stage(solver) == expected
    check(A, b, solver.solve(b))
    assert stage(solver) == expected


def test_a_saddle_point_with_cheap_factors_is_not_iterated_on(monkeypatch):
    set_price(monkeypatch, "analysis")
    set_price(monkeypatch, "factors")
    solver, b = Solver(SADDLE, cache=False), load(SADDLE.shape[0])
    check(SADDLE, b, result := solver.solve(b))
    assert result.iterations == 1 and stage(solver) == "direct solve"


def test_complex_symmetry_is_not_taken_for_hermitian():
    skew = GENERAL - DEFINITE
    hermitian, b = DEFINITE + 0.01j * skew, load(ROWS) + 1j
    assert stage(Solver(DEFINITE + 0.01j * abs(skew))) == "cocg with jacobi"
    solver = Solver(hermitian)
    first = solver.solve(b)
    check(hermitian, b, first)
    assert stage(solver) == "cg with jacobi"
    assert solver.solve((2 - 1j) * b).iterations < first.iterations / 4


def test_an_indefinite_matrix_with_a_positive_diagonal_moves_from_cg_to_minres(monkeypatch):
    set_price(monkeypatch, "factors", calls=1e9)
    A, b = DEFINITE - 0.3 * sp.eye_array(ROWS), load(ROWS)
    solver = Solver(A)
    check(A, b, solver.solve(b))
    assert "indefinite; moved to minres with jacobi" in solver.explain()


def test_the_direct_solve_follows_where_iterations_get_nowhere():
    solver, b = Solver(SHIFT), np.eye(ROWS)[0]
    check(SHIFT, b, solver.solve(b))
    assert stage(solver) == "direct solve"
    check(SHIFT, load(ROWS), solver.solve(load(ROWS)))


def test_there_is_no_direct_solve_under_a_forced_method():
    solver = Solver(SHIFT, method="gmres", M=[1] * ROWS)
    missed(solver, np.eye(ROWS)[0], "gmres")
    assert stage(solver) != "direct solve"


def test_there_is_no_direct_solve_that_does_not_fit(monkeypatch):
    monkeypatch.setattr(type(SYSTEM), "memory_bytes", lambda _: 1000)
    solver = Solver(sp.csr_array((ROWS, ROWS)))
    missed(solver, load(ROWS), "nothing is left to try")
    assert "might not fit" in solver.explain() and stage(solver) != "direct solve"


def test_a_singular_system_is_solved_if_it_can_be_and_reported_if_not():
    solver, b = Solver(NEUMANN), load(ROWS)
    result = missed(solver, b + 1, "missed its goal")
    true = np.linalg.norm(b + 1 - NEUMANN @ result.x) / np.linalg.norm(b + 1)
    assert result.residual == pytest.approx(true, rel=0.2) and true <= 1
    check(NEUMANN, b - b.mean(), solver.solve(b - b.mean()))


def test_a_matrix_of_zeros_is_called_singular():
    assert not missed(Solver(sp.csr_array((3, 3))), np.ones(3), "singular").x.any()


@pytest.mark.usefixtures("iterating_first")
def test_a_goal_below_rounding_ends_without_trying_everything():
    solver = Solver(DEFINITE, rtol=0)
    assert missed(solver, load(ROWS), "rounding").residual < 1e-13
    assert stage(solver) == "cg with jacobi"


@pytest.mark.parametrize("maxiter", [0, 5])
@pytest.mark.usefixtures("iterating_first")
def test_maxiter_ends_the_solve(maxiter):
    result = missed(Solver(DEFINITE, maxiter=maxiter), load(ROWS), "maxiter")
    assert (result.iterations, result.info) == (maxiter, max(maxiter, 1))


@pytest.mark.parametrize(
    ("A", "options", "error", "text"),
    [
        (np.ones((2, 3)), {}, ValueError, "square"),
        ([[1, np.nan], [0, 1]], {}, ValueError, r"entry \(0, 1\) is nan"),
        (aslinearoperator(DEFINITE), {}, TypeError, "entries of A"),
        (DEFINITE, {"method": "lu"}, ValueError, "method must be"),
        (DEFINITE, {"method": "direct", "M": "ilu"}, ValueError, "takes no M"),
        (DEFINITE, {"M": "best"}, ValueError, "M must be"),
        (SADDLE, {"M": "jacobi"}, ValueError, "diagonal"),
        (DEFINITE, {"rtol": -1}, ValueError, "rtol"),
        (DEFINITE, {"maxiter": -1}, ValueError, "maxiter"),
        (DEFINITE, {"near_nullspace": np.ones(3)}, ValueError, "near_nullspace"),
    ],
)
def test_bad_arguments_are_refused_at_once(A, options, error, text):
    with pytest.raises(error, match=text):
        Solver(A, **options)


def test_a_refused_call_leaves_the_solver_as_it_was():
    solver, b = Solver(DEFINITE), load(ROWS)
    for bad in (b[1:], load(2, ROWS), load(ROWS, 1, 1)):
        with pytest.raises(ValueError, match="incompatible"):
            solver.solve(bad)
    with pytest.raises(ValueError, match="x0 must have the shape"):
        solver.solve(load(ROWS, 2), b)
    with pytest.raises(TypeError, match="dense"):
        solver.solve(DEFINITE)
    for bad in (SADDLE, DEFINITE * np.inf):
        with pytest.raises(ValueError, match="Solver"):
            solver.update(bad)
    with pytest.raises(ZeroDivisionError):
        solver.solve(b, callback=lambda x: 1 / 0)
    check(DEFINITE, b, solver.solve(b))


def test_nothing_to_solve():
    assert Solver(sp.csr_array((0, 0))).solve(np.zeros(0)).converged
    assert Solver(DEFINITE).solve(np.zeros((ROWS, 0))).x.shape == (ROWS, 0)
    result = Solver(DEFINITE).solve(np.zeros((ROWS, 1)), np.ones(ROWS))
    assert (result.info, result.iterations, result.residual, result.x.any()) == (0, 0, 0, False)


@pytest.mark.parametrize(("rtol", "dtype"), [(1e-4, np.float32), (1e-8, np.float64)])
def test_single_precision_serves_only_a_goal_that_it_can_reach(rtol, dtype):
    A, b = DEFINITE.astype(np.float32), load(ROWS).astype(np.float32)
    result = Solver(A, rtol=rtol).solve(b)
    assert result.x.dtype == dtype and result.residual <= rtol


def test_a_given_preconditioner_is_used():
    b, factors = load(ROWS), spilu(GENERAL.tocsc(), drop_tol=0)
    for M in (factors, factors.solve):
        result = Solver(GENERAL, M=M).solve(b)
        check(GENERAL, b, result)
        assert result.iterations == 1


@pytest.mark.usefixtures("iterating_first")
def test_reviews_do_not_disturb_the_method():
    b, iterates, expected = load(ROWS), [], []
    result = Solver(DEFINITE).solve(b, callback=iterates.append)
    specspmv.solvers.cg(DEFINITE, b, rtol=1e-8, M="jacobi", callback=expected.append)
    assert len(iterates) == result.iterations and np.allclose(iterates, expected)


def test_the_matrix_is_copied():
    A, b = DEFINITE.copy(), load(ROWS)
    op = specspmv.tune(A, calls=1)
    solvers = Solver(A), Solver(op)
    A.data[:] = 1
    op.update(A)
    for solver in solvers:
        check(DEFINITE, b, solver.solve(b))


@pytest.mark.parametrize("A", [DEFINITE, GENERAL], ids=["energy", "residual"])
@pytest.mark.parametrize("is_guessed", [False, True])
@pytest.mark.usefixtures("iterating_first")
def test_a_sequence_starts_from_its_earlier_solutions(A, is_guessed):
    solver, x, counts = Solver(A), None, []
    for step in range(2 * BASIS + 5):
        b = np.exp(-((np.linspace(0, 3, ROWS) - 0.03 * step) ** 2))
        check(A, b, result := solver.solve(b, x if is_guessed else None))
        x = result.x
        counts.append(result.iterations)
    assert np.mean(counts[BASIS:]) < counts[0] / 3


@pytest.mark.usefixtures("iterating_first")
def test_earlier_solutions_outlive_an_update():
    solver, b, counts = Solver(DEFINITE), load(ROWS), []
    for step in range(12):
        solver.update(A := DEFINITE + 1e-3 * step * sp.eye_array(ROWS))
        check(A, b, result := solver.solve(b))
        counts.append(result.iterations)
    assert counts[-1] < counts[0] * 0.6


@pytest.mark.usefixtures("iterating_first")
def test_an_update_may_change_the_pattern_and_the_kind():
    solver, b = Solver(DEFINITE), load(ROWS)
    for A in (DEFINITE, GENERAL, sp.eye_array(ROWS), DEFINITE @ DEFINITE + sp.eye_array(ROWS)):
        solver.update(A)
        check(A, b, solver.solve(b))
        assert stage(solver).startswith("bicgstab" if A is GENERAL else "cg")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_survey_tells_one_unsymmetric_entry_from_rounding(dtype):
    def kind(A):
        return survey(Problem(sp.csr_array(A, dtype=dtype), Context(threads=2))).kind

    A = gallery.poisson(110, 110).astype(dtype)
    noise = np.random.default_rng(0).uniform(-2, 2, A.nnz) * np.finfo(dtype).eps
    assert kind(A._with_data(A.data * (1 + noise))) == "definite"
    entry = sp.coo_array(([0.5], ([9000], [9001])), shape=A.shape)
    assert kind(A + entry) == "general"
    if dtype == "complex128":
        assert kind(A + 1j * (entry - entry.T)) == "definite"
        assert kind(A + 1j * (entry + entry.T)) == "symmetric"


def test_the_survey_expects_a_smaller_eigenvalue_where_coefficients_jump():
    def guess(weights):
        difference = sp.eye_array(301, 300) - sp.eye_array(301, 300, k=-1)
        A = sp.csr_array(difference.T @ sp.diags_array(weights) @ difference)
        return survey(Problem(A, Context())).eigenvalue

    layers = np.resize(np.repeat([1, 1000.0], 19), 301)
    assert guess(layers) < guess(np.ones(301)) / 2


@pytest.mark.parametrize("A", [DEFINITE, GENERAL], ids=["definite", "general"])
def test_its_memory_goes_with_the_last_reference(A):
    solver, b = Solver(A, M="ssor"), load(ROWS)
    solver.solve(b, callback=lambda x, solver=solver: None)
    held = [weakref.ref(part) for part in (solver._system.A, solver._system.staged, b)]
    gc.disable()
    try:
        del solver, b
        assert [ref() for ref in held] == [None] * 3
    finally:
        gc.enable()
