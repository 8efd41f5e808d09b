"""`Solver` tells a goal below rounding from a singular matrix, and soon stops for either."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import without_direct_solves
from scipy.linalg import lstsq, norm
from test_solver import DEFINITE, NEUMANN, ROWS, check, load, missed

from specspmv import Solver, gallery


def beam(rows):
    return sp.diags_array([1.0, -4, 6, -4, 1], offsets=range(-2, 3), shape=(rows, rows)).tocsr()


def neumann(*sides):
    A = gallery.diffusion(*sides)
    return A - sp.diags_array(A.sum(axis=1))


@pytest.mark.thinned(rows=[1000], skew=[0])
@pytest.mark.parametrize("skew", [0, 1e-7])
@pytest.mark.parametrize("rows", [400, 1000, 3000])
def test_an_ill_conditioned_matrix_is_not_called_singular(rows, skew):
    A = beam(rows) + skew * sp.diags_array([-1.0, 1], offsets=[-1, 1], shape=(rows, rows))
    solver, b = Solver(A), np.ones(rows)
    with pytest.warns(RuntimeWarning, match="rounding allows no smaller residual; rtol=") as caught:
        result = solver.solve(b)
    assert "singular" not in solver.explain()
    exact = sp.linalg.spsolve(A.tocsc(), b)
    assert norm(result.x - exact) < 1e-3 * norm(exact)
    rtol = float(re.search("rtol=(.*) can be reached", str(caught[0].message))[1])
    assert rtol <= 10 * result.residual
    assert Solver(A, rtol=rtol).solve(b).converged


def test_a_recurrence_is_not_followed_below_the_rounding():
    A, b = gallery.poisson(12, 13), np.ones(ROWS)
    A = A - (1 - 1e-9) * np.linalg.eigvalsh(A.toarray())[0] * sp.eye_array(ROWS)
    reachable = Solver(A, method="cg", rtol=1e-4).solve(b)
    result = missed(Solver(A, method="cg", rtol=1e-15), b, "rounding")
    assert result.residual < 1e-4 and result.iterations < 2 * reachable.iterations


@pytest.mark.parametrize("outside", [1, 1e-5])
@pytest.mark.usefixtures("iterating_first")
def test_cg_itself_finds_b_outside_the_range(outside):
    inside = load(ROWS) - load(ROWS).mean()
    check(NEUMANN, inside, solved := Solver(NEUMANN).solve(inside))
    solver, b = Solver(NEUMANN), inside + outside
    result = missed(solver, b, "cg with jacobi.* b is not in its range")
    assert result.iterations < 3 * solved.iterations
    assert result.residual < 1.01 * outside * ROWS**0.5 / norm(b)
    assert norm(result.x - lstsq(NEUMANN.toarray(), b, 1e-10)[0]) < norm(solved.x)


def test_so_it_does_with_several_null_vectors_or_under_multigrid(monkeypatch, full):
    without_direct_solves(monkeypatch)
    parts = sp.block_diag([NEUMANN, 3 * NEUMANN, DEFINITE])
    systems = (
        (parts, "auto"),
        (neumann(60, 60), "amg"),
        (neumann(20, 20, 9), "ichol"),
        (-NEUMANN, None),
    )
    for A, M in systems:
        solved = Solver(A, M=M).solve(A @ load(A.shape[0]))
        result = missed(Solver(A, M=M), load(A.shape[0]) + 1, "cg with.* b is not in its range")
        assert result.iterations < 4 * solved.iterations and result.residual < 0.9


@pytest.mark.parametrize("transposed", [False, True])
def test_a_neumann_problem_that_is_not_symmetric_needs_no_direct_solve(
    transposed, monkeypatch, full
):
    without_direct_solves(monkeypatch)
    A = gallery.poisson(90, 90)
    A = A + 0.1 * sp.tril(A, -1)
    A = A - sp.diags_array(A.sum(axis=1))
    A, b = A.T if transposed else A, load(8100) + 1
    solver = Solver(A)
    assert missed(solver, b, "bicgstab with.* b is not in its range").residual < 1
    assert "gmres" not in solver.explain() and "direct solve," not in solver.explain()
    check(A, A @ b, solver.solve(A @ b))
