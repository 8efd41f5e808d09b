"""`Solver` on badly scaled systems, judged by the error in x."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from price_list import set_price
from test_solver import DEFINITE, GENERAL, ROWS, SADDLE, load

from specspmv import Solver, gallery


def well_scaled(kind, rng):
    links = sp.random_array((ROWS, ROWS), density=3 / ROWS, rng=rng)
    dominant = links + sp.diags_array(links.sum(axis=1) + 1)
    chain = gallery.poisson(ROWS) + sp.eye_array(ROWS)
    kinds = {"definite": DEFINITE, "chain": chain, "general": GENERAL, "saddle": SADDLE}
    kinds |= {"scattered": dominant, "triangular": sp.tril(dominant)}
    return sp.csr_array(kinds.get(kind, dominant.tocsr()[rng.permutation(ROWS)]))


def units(pattern, rows, rng):
    """Over 30 decades."""
    decades = {
        "none": np.zeros(rows),
        "random": rng.uniform(-15, 15, rows),
        "graded": np.linspace(-15, 15, rows) * rng.choice([-1, 1]),
        "fields": rng.permutation([-15, 0, 15])[3 * np.arange(rows) // rows],
        "outliers": rng.choice([-15, 0, 15], rows, p=[0.03, 0.94, 0.03]),
    }
    return 10.0 ** decades[pattern]


KINDS = ["definite", "chain", "general", "saddle", "scattered", "triangular", "permuted"]
PATTERNS = ["none", "random", "graded", "fields", "outliers"]


def assert_solved(kind, seed, by_rows, by_columns, **options):
    """Each unknown is judged in its own units."""
    rng = np.random.default_rng(seed)
    even = well_scaled(kind, rng)
    rows = units(by_rows, even.shape[0], rng)
    columns = rows if by_columns == "same" else units(by_columns, len(rows), rng)
    A, b = sp.diags_array(rows) @ even @ sp.diags_array(columns), rng.standard_normal(len(rows))
    exact, result = np.linalg.solve(even.toarray(), b), Solver(A, **options).solve(rows * b)
    assert result.converged
    assert np.linalg.norm(rows * b - A @ result.x) <= 1.001e-8 * np.linalg.norm(rows * b)
    if np.allclose(rows * columns, 1):  # which leaves an even matrix, with no sign of any units
        exact, columns = exact / columns, 1
    assert_allclose(result.x * columns, exact, 0, 1e-5 * abs(exact).max())
    return result


@pytest.mark.thinned(kind=["definite", "general"])
@pytest.mark.parametrize("kind", KINDS)
@given(
    seed=st.integers(0, 2**32),
    by_rows=st.sampled_from(PATTERNS),
    by_columns=st.sampled_from([*PATTERNS, "same"]),
)
def test_rows_and_columns_over_thirty_decades(kind, seed, by_rows, by_columns):
    assert_solved(kind, seed, by_rows, by_columns)


@pytest.mark.thinned(options=[{"M": None}])
@pytest.mark.parametrize("options", [{"M": None}, {"M": "ilu"}, {"method": "gmres"}], ids=str)
def test_a_chosen_method_or_preconditioner_is_scaled_too(options):
    assert_solved("general", 0, "random", "fields", **options)


def penalised(A, boundary, penalty):
    """As finite-element codes set boundary values: these rise from 0 to 1. Also gives x."""
    values, weights, exact = np.linspace(0, 1, len(boundary)), *np.zeros((2, A.shape[0]))
    weights[boundary], exact[boundary] = penalty, values
    A, b = A + sp.diags_array(weights), weights * exact
    return A, b, np.linalg.solve(A.toarray() / A.diagonal()[:, None], b / A.diagonal())


@pytest.mark.parametrize("penalty", [1e4, 1e10, 1e30])
def test_a_penalty_does_not_hide_the_other_rows(penalty):
    path = gallery.poisson(5) - sp.diags_array([1.0, 0, 0, 0, 1])
    for even, boundary in (path, [0, 4]), (DEFINITE, np.arange(13)), (GENERAL, np.arange(13)):
        A, b, exact = penalised(even, boundary, penalty)
        for M in "auto", 1 / A.diagonal():
            result = Solver(A, M=M).solve(b)
            assert result.converged
            assert_allclose(result.x, exact, 0, 1e-6)


def test_the_caller_sees_only_their_own_units():
    rng = np.random.default_rng(0)
    rows, columns = (units("random", ROWS, rng) for _ in range(2))
    A, X = (
        sp.diags_array(rows) @ GENERAL @ sp.diags_array(columns),
        load(ROWS, 3) / columns[:, None],
    )
    solver, iterates = Solver(A), []
    result = solver.solve(B := A @ X, callback=iterates.append)
    assert_allclose(result.x * columns[:, None], load(ROWS, 3), 0, 1e-4)
    assert_allclose(iterates[-1] * columns, load(ROWS, 3)[:, -1], 0, 1e-4)
    residuals = np.linalg.norm(B - A @ result.x, axis=0) / np.linalg.norm(B, axis=0)
    assert result.residual == pytest.approx(residuals.max(), 0.01, 1e-15)
    assert Solver(A).solve(B, X).iterations == 0
    assert "scaled to even sizes" in solver.explain()


def test_an_update_may_change_the_units():
    rng, solver, x = np.random.default_rng(0), Solver(DEFINITE), load(ROWS)
    first, second = (units("random", ROWS, rng) for _ in range(2))
    for scales in first, 3 * first, second, np.ones(ROWS):
        solver.update(A := sp.diags_array(scales) @ DEFINITE @ sp.diags_array(scales))
        assert_allclose(solver.solve(A @ (x / scales)).x * scales, x, 0, 1e-5)


def test_small_rows_are_solved_even_where_the_rounding_of_large_ones_exceeds_b():
    rows = units("random", ROWS, np.random.default_rng(0))
    b = np.eye(ROWS)[rows.argmin()]
    with pytest.warns(RuntimeWarning, match="rounding"):
        result = Solver(sp.diags_array(rows) @ GENERAL).solve(rows * b)
    assert_allclose(result.x, np.linalg.solve(GENERAL.toarray(), b), 0, 1e-7)


@pytest.mark.usefixtures("iterating_first")
def test_maxiter_counts_the_corrections():
    A, b, _ = penalised(DEFINITE, np.arange(13), 1e30)
    with pytest.warns(RuntimeWarning, match="maxiter"):
        result = Solver(A, maxiter=10).solve(b)
    assert (result.iterations, result.info) == (10, 10)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_other_types(dtype, full):
    rng = np.random.default_rng(0)
    rows, columns = (units("random", ROWS, rng) ** 0.5 for _ in range(2))
    even, b = (GENERAL + sp.eye_array(ROWS)) * (1j if dtype == "complex128" else 1), load(ROWS)
    A = (sp.diags_array(rows) @ even @ sp.diags_array(columns)).astype(dtype)
    result = Solver(A, rtol=1e-5).solve((rows * b).astype(dtype))
    assert result.x.dtype == dtype
    assert_allclose(result.x * columns, np.linalg.solve(even.toarray(), b), 0, 1e-3)


def test_shifted_factors_are_not_taken_for_speed_alone(monkeypatch):
    for name in ("analysis", "factors"):
        set_price(monkeypatch, name, calls=1e-6)
    Solver(GENERAL, method="direct").solve(load(ROWS))  # so that their code is at hand
    assert_solved("definite", 128, "graded", "graded")
