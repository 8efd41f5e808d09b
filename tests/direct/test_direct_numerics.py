"""Singular, nearly singular and badly scaled matrices, and pivots that turn out to be unsafe."""

import direct_systems as systems
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from direct_systems import PATTERNS, TYPES, assert_determinant, assert_solves, filled, neumann
from krylov import error, numbers
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

from specspmv import factorize, gallery
from specspmv.direct.replay import Replayed
from specspmv.direct.solver import DirectSolver
from specspmv.direct.supernodal import Supernodal


def extreme(dtype):
    return 1e300 if dtype in "dD" else 1e30


def zeroed(form, rows=(), columns=()):
    A = filled(gallery.poisson(6, 5), form).tocoo()
    A.data[np.isin(A.row, rows) | np.isin(A.col, columns)] = 0
    return A.tocsr()


def low_rank(is_symmetric):
    left, right = np.random.default_rng(0).integers(-3, 4, (2, 30, 27))
    return left @ (left if is_symmetric else right).T


SINGULAR = {
    "zero": lambda: [[0]],
    "no entries": lambda: sp.csr_array((5, 5)),
    "ones": lambda: np.ones((20, 20)),
    "counting": lambda: np.arange(1, 10).reshape(3, 3),
    "zero on a diagonal": lambda: sp.diags_array([1.0, 0, 2]),
    "zero row": lambda: zeroed("general", rows=[7]),
    "zero column": lambda: zeroed("general", columns=[7]),
    "zero row and column": lambda: zeroed("definite", [7], [7]),
    "hollow star": lambda: systems.cliques(*[1] * 9, border=1) - sp.eye_array(10),
    "path": lambda: neumann(50),
    "square": lambda: neumann(30, 30),
    "cube": lambda: neumann(8, 8, 8),
    "two parts": lambda: sp.block_diag([neumann(9, 9), gallery.poisson(5, 5), neumann(7)]),
    "Markov chain": lambda: sp.diags_array(1 + np.arange(100) % 7 / 7) @ neumann(10, 10),
    "symmetric, of low rank": lambda: low_rank(True),
    "of low rank": lambda: low_rank(False),
    "repeated constraint": lambda: systems.saddle(60, 9)[np.ix_(*[[*range(69), 68]] * 2)],
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("power", [0, -0.9, 0.9])
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_matrix_is_refused(name, power, dtype):
    A = sp.csr_array(SINGULAR[name]()) * 2.0 ** round(power * np.log2(extreme(dtype)))
    with pytest.raises(LinAlgError, match="singular"):
        factorize(A.astype(dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_singular_part_is_found_in_any_units(dtype):
    large = 2.0 ** round(0.9 * np.log2(extreme(dtype)))
    regular, singular = filled(gallery.poisson(5, 5), "general"), neumann(6, 6)
    for scale in (large, 1 / large):
        with pytest.raises(LinAlgError, match="singular"):
            factorize(sp.block_diag([regular * scale, singular / scale]).astype(dtype))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["definite", "general"])
@pytest.mark.parametrize("columns", [[], [7]])
def test_an_update_that_empties_a_row_is_refused(columns, form, dtype):
    F = factorize(A := zeroed(form).astype(dtype))
    with pytest.raises(LinAlgError, match="singular"):
        F.update(zeroed(form, [7], columns))
    assert_solves(F, A)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("power", [0, -1, 1])
@pytest.mark.parametrize("name", ["Hilbert", "shifted", "shifted rows", "graded", "triangle"])
def test_an_ill_conditioned_matrix_is_solved(name, power, dtype):
    small = 300 * float(np.finfo(dtype).eps)
    shifted = neumann(12, 12) + 10 * small * sp.eye_array(144)
    left, right = (np.linalg.qr(numbers((40, 40), seed=seed))[0] for seed in (0, 1))
    A = {
        "Hilbert": scipy.linalg.hilbert(10 if dtype in "dD" else 4),
        "shifted": shifted,
        "shifted rows": sp.diags_array(1 + np.arange(144) % 7 / 7) @ shifted,
        "graded": left * np.geomspace(1, small, 40) @ right,
        "triangle": np.eye(16) - np.triu(np.ones((16, 16)), 1),
    }[name]
    A = sp.csr_array(A * extreme(dtype) ** power, dtype=dtype)
    assert_solves(factorize(A), A, numbers(A.shape[0], dtype) * extreme(dtype) ** (power / 2))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("power", [-1, 1])
@pytest.mark.parametrize("name", ["forest", "cube"])
@pytest.mark.parametrize("form", ["definite", "hollow", "general", "permuted"])
def test_extreme_scales(form, name, power, dtype):
    A = filled(PATTERNS[name](), form, dtype) * (scale := extreme(dtype) ** power)
    F = factorize(A)
    for size in (1, scale):
        assert_solves(F, A, numbers(A.shape[0], dtype) * size)
    assert_determinant(F, A)
    assert not F._solver.counts["refused"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["definite", "general", "permuted"])
@pytest.mark.parametrize("sides", ["both", "rows", "columns"])
def test_the_units_of_rows_and_columns_do_not_matter(sides, form, dtype):
    A = filled(PATTERNS["square"](), form, dtype)
    units = 2.0 ** np.round(numbers(A.shape[0]) * np.log2(extreme(dtype)) / 3)
    left, right = (units ** (sides != other) for other in ("columns", "rows"))
    F = factorize((sp.diags_array(left) @ A @ sp.diags_array(right)).astype(dtype))
    x = numbers(A.shape[0], dtype)
    found = F.solve((left * (A @ x)).astype(dtype)) * right
    assert_allclose(found, x, atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["forest", "square"])
@pytest.mark.parametrize("seed", range(4))
def test_large_unknowns_do_not_hide_that_replaced_pivots_ruined_the_others(seed, name, dtype):
    A, octaves = filled(PATTERNS[name](), "hollow", dtype, seed), 40 if dtype in "dD" else 13
    units, x = 2.0 ** np.round(numbers(A.shape[0], seed=seed) * octaves), numbers(A.shape[0], dtype)
    F = factorize((sp.diags_array(units) @ A @ sp.diags_array(units)).astype(dtype))
    found = F.solve((units * (A @ x)).astype(dtype)) * units
    assert error(found, x) < np.finfo(dtype).eps ** 0.25


@pytest.mark.parametrize("dtype", TYPES)
def test_a_solution_that_overflows_is_infinite_and_costs_no_new_factors(dtype):
    F = factorize(sp.diags_array([1 / extreme(dtype), 1], dtype=dtype))
    assert np.isinf(F.solve(np.array([extreme(dtype), 0], dtype))[0])
    assert F._solver.counts["factorisations"] == 1


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["path", "cube"])
def test_right_hand_sides_at_the_ends_of_the_range(name, dtype):
    A, limits = sp.csr_array(PATTERNS[name](), dtype=dtype), np.finfo(dtype)
    F, ones = factorize(A), np.ones(A.shape[0], dtype)
    for size in (limits.max / 4, limits.tiny, limits.tiny / 1024, 0):
        found = F.solve((A @ ones) * size)
        assert_allclose(found, ones * size, rtol=1e-3, atol=1000 * limits.smallest_subnormal)
    assert F._solver.counts["factorisations"] == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["path", "cube"])
def test_a_column_that_is_not_finite_spoils_only_itself(name, value):
    A = filled(PATTERNS[name](), "general")
    F, B = factorize(A), numbers((A.shape[0], 8))
    expected, B[3, 1] = F.solve(B), value
    X = F.solve(B)
    assert not np.isfinite(X[:, 1]).all()
    assert not np.isfinite(F.solve(B[:, 1])).all()
    assert_array_equal(np.delete(X, 1, axis=1), np.delete(expected, 1, axis=1))
    assert F._solver.counts["factorisations"] == 1


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_small_integers_whose_pivots_cancel(seed, is_symmetric, dtype):
    F = factorize(A := systems.cancelling(120, seed, is_symmetric).astype(dtype))
    assert_solves(F, A)
    assert_solves(F.T, A.T)
    assert_determinant(F, A, 100 * float(np.finfo(dtype).eps) ** -0.5)


def test_an_update_that_makes_the_list_unsafe_moves_to_panels():
    F = factorize(filled(systems.cliques(3, 3), "general"))
    assert isinstance(F._solver.factors, Replayed)
    F.update(A := sp.block_diag([[[1, 1, 2], [1, 1, 1], [3, 1, 1]]] * 2, dtype=float))
    assert isinstance(F._solver.factors, Supernodal)
    assert_solves(F, A)
    assert_determinant(F, A)


@pytest.mark.parametrize("name", ["path", "square"])
def test_an_update_that_empties_the_diagonal_is_matched_anew(name):
    A = filled(PATTERNS[name](), "general")
    F, rows = factorize(A), np.arange(A.shape[0])
    B = A.multiply(1 - np.eye(len(rows))).tolil() * 1e-30
    B[rows, rows ^ 1] = rows + 1.0
    F.update(B)
    assert_solves(F, B)
    assert "matched" in F.explain()
    assert_determinant(F, B)


def test_each_way_to_pivot_is_tried_in_turn(monkeypatch):
    tried, is_accurate = [], DirectSolver._is_accurate

    def only_superlu(self, factors, *rest):
        tried.append((type(factors).__name__, factors.pivoting.sides))
        return is_accurate(self, factors, *rest) and factors.kind == "superlu"

    F = factorize(A := gallery.poisson(30))
    with monkeypatch.context() as patch:
        patch.setattr(DirectSolver, "_is_accurate", only_superlu)
        F.update(2 * A)
    own = [(name, sides) for sides in (1, 2) for name in ("Replayed", "Supernodal")]
    assert tried == [own[0], *own, ("HandedOver", 2)]
    assert_solves(F, 2 * A)
    F.update(A)
    assert F.kind == "cholesky"


def test_a_solve_that_refinement_cannot_save_gets_new_factors():
    F = factorize(A := filled(PATTERNS["cube"](), "general"))
    F._solver.factors._inverse[:] *= 3
    assert_solves(F, A)
    assert F._solver.counts["factorisations"] == 2
