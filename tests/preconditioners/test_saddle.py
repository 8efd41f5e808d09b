"""The block preconditioner for saddle points: its choices, its iterations, and its refusals."""

import numpy as np
import pytest
import scipy.sparse as sp
from krylov import error, numbers, tuned
from numpy.testing import assert_allclose, assert_array_equal
from saddle_points import joined, load, staggered, taylor_hood

from specspmv import solvers
from specspmv.multigrid.choice import order_by_node
from specspmv.preconditioners.base import inverse_of
from specspmv.preconditioners.saddle import constraints, saddle
from specspmv.program.executable import Executable
from specspmv.program.language import Program, vector

K, B = staggered(8, 8, 8)
VELOCITIES, PRESSURES = B.shape[::-1]
STOKES, PINNED = joined(K, B), joined(K, B[1:])
MASS = sp.csr_array(abs(K) + 6 * sp.eye_array(VELOCITIES))


def iterations(A, M=None, b=None, rtol=1e-8):
    M, calls = saddle(A) if M is None else M, []
    b = (A @ numbers(A.shape[0], A.dtype.char)) if b is None else b
    options = {"rtol": rtol, "M": M, "callback": calls.append}
    if M.is_hermitian:
        x, info = solvers.minres(A, b, maxiter=300, **options)
    else:
        x, info = solvers.gmres(A, b, restart=50, maxiter=6, callback_type="pr_norm", **options)
    assert info == 0 and error(A @ x, b) <= 2 * rtol
    return len(calls)


def oseen(speed):
    return joined(K + speed * (sp.tril(K, -1) + 3 * sp.eye_array(VELOCITIES)), B)


@pytest.mark.parametrize(
    ("diagonal", "expected"),
    [
        ([2, 0, 3], [0, 1, 0]),
        ([-2, -1, 0, 1e-9], [0, 0, 1, 1]),
        ([1 + 0j, -1], [0, 1]),
        ([1, 2], None),
        ([-1, -2], None),
        ([1, 0, 0], None),
        ([], None),
    ],
)
def test_the_constraints_are_the_rows_with_a_zero_or_the_rarer_sign(diagonal, expected):
    found = constraints(np.array(diagonal))
    assert expected == (found if found is None else found.tolist())


CASES = {
    "stokes": (STOKES, "diagonal", 50),
    "pinned": (PINNED, "diagonal + constant", 50),
    "negative": (-PINNED, "diagonal + constant", 50),
    "thin": (joined(1e-3 * K, B[1:]), "diagonal + constant", 60),
    "thick": (joined(1e3 * K, B[1:]), "diagonal + constant", 60),
    "stabilised": (joined(K, B, 0.05 * B @ B.T), "diagonal", 50),
    "elements": (joined(*taylor_hood(12, 12)), "diagonal", 60),
    "darcy": (joined(MASS, B), "diagonal + amg", 45),
    "regularised": (joined(MASS, B, 1e-9 * sp.eye_array(PRESSURES)), "diagonal + amg", 45),
    "channel": (joined(*staggered(60, 4, 4)), "diagonal + amg", 45),
    "slow flow": (oseen(0.05), "diagonal", 40),
    "fast flow": (oseen(3), "commutator", 45),
    "signs": (sp.csr_array(sp.block_array([[K, B.T], [-B, None]])), "diagonal", 35),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thinned(name=["pinned", "negative", "darcy", "fast flow"])
def test_each_kind_of_matrix_gets_its_terms_and_few_iterations(name):
    A, terms, most = CASES[name]
    M = saddle(A)
    assert f", {terms} for " in repr(M)
    assert iterations(A, M) <= most


def test_ten_times_the_rows_take_hardly_more_iterations(full):
    systems = [staggered(side, side, side) for side in (10, 22)]
    small, large = (iterations(A := joined(K, B[1:]), b=load(A, K.shape[0])) for K, B in systems)
    assert large <= 1.25 * small


def test_the_rows_may_be_in_any_order():
    order = np.random.default_rng(0).permutation(PINNED.shape[0])
    assert iterations(PINNED[order][:, order]) <= 55


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("first", ["viscous", "mass"])
@pytest.mark.thinned
def test_it_is_positive_definite_for_a_hermitian_matrix(sign, first):
    K, B = staggered(10, 10)
    K = K if first == "viscous" else abs(K) + 4 * sp.eye_array(K.shape[0])
    M = saddle(sign * joined(K, B))
    dense = M @ np.eye(M.shape[0])
    assert error(dense.T, dense) < 1e-5
    assert np.linalg.eigvalsh(dense)[0] > 1e-3
    assert_array_equal(M.H @ dense[0], M @ dense[0])


@pytest.mark.parametrize("dtype", "fFD")
def test_the_other_types_converge(dtype, full):
    phases = sp.diags_array(np.exp(1j * numbers(PRESSURES - 1)))
    A = joined(K, phases @ B[1:] if dtype in "FD" else B[1:]).astype(dtype)
    M = saddle(A)
    assert M.dtype == dtype and M.is_hermitian
    assert iterations(A, M, rtol=1e-4) <= 60


def test_a_real_one_takes_complex_vectors(full):
    M, x = saddle(PINNED), numbers(PINNED.shape[0], "D")
    assert error(M @ x, M @ x.real + 1j * (M @ x.imag)) < 1e-5


@pytest.mark.parametrize("name", ["pinned", "darcy", "fast flow"])
@pytest.mark.thinned(name=["pinned"])
def test_a_block_is_mapped_column_by_column(name):
    M = saddle(CASES[name][0])
    X, inverse = numbers((M.shape[0], 4)), inverse_of(M)

    def listing(v):
        v.y = inverse @ v.x

    program = Program(listing, x=vector("d", X.size), y=vector("d", X.size, "out"))
    Executable(program, inverse.context).run_checked(X.ravel(), Y := np.empty(X.size))
    assert error(Y.reshape(X.shape), M @ X) < 1e-4


def test_an_update_acts_like_a_new_preconditioner():
    M, x = saddle(tuned(STOKES)), numbers(STOKES.shape[0])
    for A in (joined(7 * K, B), sp.csr_array(STOKES[::-1][:, ::-1])):
        M.update(A)
        assert error(M @ x, saddle(A) @ x) < 1e-4
    assert M.nbytes > 0


def test_a_refused_update_changes_nothing():
    M, x = saddle(STOKES), numbers(STOKES.shape[0])
    before = M @ x
    with pytest.raises(ValueError, match="constrains nothing"):
        M.update(joined(2 * K, sp.vstack([B[1:], sp.csr_array((1, VELOCITIES))])))
    with pytest.raises(ValueError, match="cannot update saddle"):
        M.update(PINNED)
    assert_array_equal(M @ x, before)


def test_modes_may_cover_the_first_block_or_all_rows():
    modes, x = 2 + numbers(STOKES.shape[0]), numbers(STOKES.shape[0], seed=1)
    found = saddle(STOKES, modes) @ x
    assert_allclose(saddle(STOKES, modes[:VELOCITIES]) @ x, found, atol=1e-4)
    assert error(saddle(STOKES) @ x, found) > 1e-3
    with pytest.raises(ValueError, match="near_nullspace must have"):
        saddle(STOKES, modes[1:])


@pytest.mark.parametrize("size", [2, 3])
def test_coupled_components_are_put_together_by_node(size):
    line, coupling = staggered(5, 5)[0][:19][:, :19], np.eye(size) + 1
    A = sp.csr_array(sp.kron(coupling, line))
    order = order_by_node(A)
    assert_array_equal(A[order][:, order].toarray(), sp.kron(line, coupling).toarray())
    assert order_by_node(sp.csr_array(sp.kron(np.eye(size), line))) is None


def test_an_unsymmetric_one_has_no_adjoint():
    M = saddle(oseen(3))
    with pytest.raises(NotImplementedError, match="no adjoint"):
        M.rmatvec(np.ones(M.shape[0]))


def test_the_smallest_saddle_point_is_solved():
    assert iterations(sp.csr_array([[2.0, 1], [1, 0]])) <= 2


@pytest.mark.parametrize(
    ("A", "reason"),
    [
        (np.eye(3), "must be zero or differ in sign"),
        (np.zeros((0, 0)), "must be zero or differ in sign"),
        (np.diag([1.0, 1, 0]), "row 2 has a zero diagonal, and constrains nothing"),
        ([[1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1], [0, 1, 1, 0]], "another constraint"),
        ([[1, -2, 1], [-2, 1, 0], [1, 0, 0]], "first block is indefinite"),
        (joined(sp.eye_array(501), sp.hstack([np.ones((500, 1)), sp.eye_array(500)])), "too many"),
        ([[1, np.nan], [1, 0]], "finite"),
        (np.ones((2, 3)), "square"),
    ],
)
def test_a_matrix_that_it_does_not_suit_is_refused(A, reason):
    with pytest.raises(ValueError, match=reason):
        saddle(A)
