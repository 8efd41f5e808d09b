"""COCG on complex symmetric matrices: its iterates, preconditioners, breakdowns and driver."""

import numpy as np
import pytest
import scipy.sparse as sp
from krylov import error, hermitian, numbers, tuned
from numpy.testing import assert_allclose

from specspmv.operator.inside import tuned_of
from specspmv.preconditioners import amg, ilu
from specspmv.solvers import cg, cocg
from specspmv.solvers.driver import Column, Driver
from specspmv.solvers.system import solve

A = sp.csr_array(hermitian() - (0.3 + 0.1j) * sp.eye_array(391))
b = numbers(391, "D")


def solved(A, b, M=None, rtol=1e-10, maxiter=None):
    seen = []
    x, info = solve(cocg.listing, A, b, None, rtol, 0.0, maxiter, M, lambda x: seen.append(+x))
    return x, info, seen


def test_the_residuals_are_orthogonal_without_conjugation():
    _, info, seen = solved(A, b, maxiter=8)
    residuals = np.array([b, *(b - A @ x for x in seen)])
    products = residuals @ residuals.T
    assert info == 8
    assert_allclose(products, np.diag(products.diagonal()), atol=1e-9)


def test_a_real_system_gets_the_iterates_of_cg(full):
    expected = []
    cg(hermitian(), b.real, rtol=0, maxiter=10, callback=lambda x: expected.append(+x))
    assert_allclose(solved(hermitian(), b.real, maxiter=10)[2], expected, atol=1e-10)


@pytest.mark.parametrize("name", ["jacobi", "ilu", "amg"])
@pytest.mark.thinned(name=["ilu"])
def test_a_preconditioner_saves_iterations(name):
    M = {"ilu": ilu, "amg": amg}[name](A) if name != "jacobi" else name
    x, info, seen = solved(A, b, M)
    assert info == 0 and error(A @ x, b) <= 1e-10
    assert len(seen) < len(solved(A, b)[2])


@pytest.mark.parametrize(("of_A", "of_b"), [(1, 1), (1e-150, 1e100), (1e200, 1e200), (1, 1e-200)])
def test_the_true_residual_meets_the_goal_at_any_scale(of_A, of_b):
    x, info, _ = solved(A * of_A, b * of_b)
    assert info == 0 and error(A @ (x / of_b * of_A), b) <= 1e-10


def test_single_precision_converges(full):
    x, info, _ = solved(A.astype("F"), b.astype("F"), rtol=1e-4)
    assert info == 0 and x.dtype == "F" and error(A @ x, b) <= 2e-4


@pytest.mark.parametrize(
    ("matrix", "load"),
    [
        (np.diag([1, 2 + 1j]), [1, 1j]),
        (np.diag([1, -1 + 0j]), [1, 1]),
        (np.diag([0.1, 0.2, -0.3 + 0j]), [1, 1, 1]),
        (A, np.r_[0, np.exp(2j * np.pi * np.arange(390) / 390)]),
    ],
    ids=["residual", "direction", "direction within rounding", "plane wave"],
)
def test_it_recovers_from_a_vector_whose_form_is_zero(matrix, load):
    x, info, _ = solved(matrix, np.array(load, complex))
    assert info == 0 and error(matrix @ x, np.array(load)) <= 1e-10


def test_a_breakdown_that_stays_is_reported_with_the_best_iterate():
    x, info, _ = solved(sp.csr_array((2, 2), dtype=complex), np.array([1, 2j]))
    assert info == -11 and not x.any()


def test_overflow_is_reported():
    assert solved(np.full((4, 4), 1e308 + 0j), np.ones(4, complex))[1] == -1


def test_a_review_can_stop_it():
    driver, seen = Driver(cocg.listing, tuned_of(tuned(A)), None), []

    def review(iterations, distance, is_definite, x):
        seen.append(iterations)
        return None if iterations >= 10 else iterations + 5

    answer = driver.run(Column(b, 1e-10, 0.0), None, 1000, review)
    assert seen == [1, 6, 11] and answer.iterations == 11
    assert answer.residual == pytest.approx(error(A @ answer.x, b))


def test_a_block_of_columns_is_solved(full):
    B = numbers((391, 4), "D")
    driver = Driver(cocg.listing, tuned_of(tuned(A)), 1 / A.diagonal())
    answer = driver.run(Column(B.ravel(), 1e-9, 0.0), None, 2000)
    assert answer.info == 0 and error(A @ answer.x.reshape(B.shape), B) <= 1e-9
