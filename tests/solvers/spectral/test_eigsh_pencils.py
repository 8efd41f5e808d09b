"""`eigsh` with `M` or `sigma` finds every copy too, against dense eigenvalues."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from krylov import hermitian, tuned
from numpy.testing import assert_allclose
from scipy.sparse import linalg

from specspmv import gallery
from specspmv.solvers import eigsh
from specspmv.solvers.spectral.lanczos import LanczosBasis

CUBE = gallery.poisson(7, 7, 7)  # whose eigenvalues come in threes and sixes
EYE = sp.eye_array(CUBE.shape[0], format="csr")
MASS = EYE - CUBE / 20
RING = sp.csr_array(2 * np.eye(200) - np.roll(np.eye(200), 1, 0) - np.roll(np.eye(200), -1, 0))


def spectrum(A, M=None):
    return scipy.linalg.eigvalsh(A.toarray(), None if M is None else M.toarray())


def assert_pairs(A, M, found, expected, tol=0, mode="normal"):
    values, vectors = found
    assert_allclose(values, np.sort(expected), 10 * tol, 1e-9)
    images = vectors if M is None else M @ vectors
    assert abs(A @ vectors - images * values).max() < 100 * tol + 1e-7
    weighted = A @ vectors if mode == "buckling" else images
    assert_allclose(vectors.conj().T @ weighted, np.eye(len(values)), 0, 1e-10)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tol", [0, 1e-6])
@pytest.mark.parametrize(
    ("M", "mode"), [(None, "normal"), (MASS, "normal"), (MASS, "buckling"), (MASS, "cayley")]
)
@pytest.mark.thinned
def test_the_modes_of_a_cube_near_a_shift(M, mode, tol, seed):
    start = np.random.default_rng(seed).random(CUBE.shape[0])
    found = eigsh(CUBE, 10, M, 0.3, mode=mode, tol=tol, v0=start)
    assert_pairs(CUBE, M, found, spectrum(CUBE, M)[:10], tol, mode)


@pytest.mark.parametrize("k", [7, 8])
@pytest.mark.parametrize("which", ["SA", "LA", "LM", "BE"])
@pytest.mark.thinned
def test_either_end_with_a_mass_matrix_and_a_symmetric_start(which, k):
    exact = spectrum(CUBE, MASS)
    expected = {"SA": exact[:k], "BE": np.r_[exact[: k // 2], exact[k // 2 - k :]]}
    found = eigsh(CUBE, k, MASS, which=which, tol=1e-8, v0=np.ones(len(exact)))
    assert_pairs(CUBE, MASS, found, expected.get(which, exact[-k:]), 1e-8)


@pytest.mark.parametrize("dtype", "dD")
def test_a_shift_next_to_a_null_vector_adds_no_false_copy(dtype):
    A = RING.astype(dtype)
    assert_pairs(A, None, eigsh(A, 7, sigma=-1e-11), spectrum(RING)[:7], 1e-6)


def test_the_callers_own_inverse_serves_every_run():
    inverse = linalg.LinearOperator(CUBE.shape, linalg.splu(CUBE.tocsc()).solve)
    found = eigsh(linalg.aslinearoperator(CUBE), 7, sigma=0, OPinv=inverse, tol=1e-6)
    assert_pairs(CUBE, None, found, spectrum(CUBE)[:7], 1e-6)


@pytest.mark.parametrize("options", [{"sigma": 3.1}, {"M": sp.diags_array(np.arange(1.0, 64))}])
@pytest.mark.parametrize("which", ["LM", "LA", "SA", "BE"])
def test_values_alone_come_in_scipys_order(which, options):
    A, settings = gallery.diffusion(9, 7), {"which": which, "return_eigenvectors": False}
    assert_allclose(eigsh(A, 5, **settings, **options), linalg.eigsh(A, 5, **settings, **options))


@pytest.fixture
def steps(monkeypatch):
    """Has an element for each step of Lanczos."""
    grown, grow = [], LanczosBasis.grow
    monkeypatch.setattr(LanczosBasis, "grow", lambda *given: grown.append(0) or grow(*given))
    return grown


def floating(side, parts=1):
    """A cube's Laplacian without a boundary, so many times over: each part has a null vector."""
    A = gallery.poisson(side, side, side)
    return sp.block_diag([A - sp.diags_array(A.sum(axis=1))] * parts, "csr")


def test_ten_modes_take_few_solves_and_none_of_scipys(steps, monkeypatch):
    monkeypatch.setattr(linalg, "eigsh", None)
    A = gallery.diffusion(7, 7, 7)
    assert_pairs(A, MASS, eigsh(A, 10, MASS, sigma=0, rng=0), spectrum(A, MASS)[:10])
    assert len(steps) < 120


@pytest.mark.parametrize("k", [3, 6, 10, 26])
@pytest.mark.parametrize("sigma", [-1e-2, -1e-5, -1e-9, -1e-13, 0])
@pytest.mark.thinned
def test_rigid_modes_hide_neither_each_other_nor_the_rest(sigma, k):
    A, M = floating(4, 6), sp.block_diag([sp.eye_array(64) - gallery.poisson(4, 4, 4) / 20] * 6)
    values, vectors = found = eigsh(A, k, M, sigma, rng=k)
    assert_pairs(A, M, found, spectrum(A, M)[:k])
    assert abs(A @ vectors - M @ vectors * values).max() < 1e-11


@pytest.mark.parametrize("mode", ["normal", "buckling", "cayley"])
def test_a_shift_that_is_an_eigenvalue(mode):
    A = sp.diags_array(np.arange(1.0, 64), format="csr")
    assert_pairs(A, None, eigsh(A, 3, sigma=20, mode=mode, rng=0), [19, 20, 21], 0, mode)
    with pytest.raises(np.linalg.LinAlgError, match="is an eigenvalue"):
        eigsh(A, 3, sigma=20, which="LA", mode=mode)


def test_unwanted_values_at_the_shift_hide_no_others():
    A = floating(5, 2)
    assert_pairs(A, None, eigsh(A, 6, sigma=1e-10, which="LA", rng=0), spectrum(A)[2:8])


@pytest.mark.parametrize("form", [sp.csr_array, linalg.aslinearoperator])
@pytest.mark.parametrize("mode", ["normal", "cayley"])
@pytest.mark.parametrize("rank", [5, 12, 200])
@pytest.mark.parametrize("is_diagonal", [True, False])
@pytest.mark.thinned
def test_a_semidefinite_mass(is_diagonal, rank, mode, form):
    places = np.random.default_rng(0).permutation(342)[:rank]
    factor = EYE[places] if is_diagonal else EYE[places] + 0.7 * EYE[places + 1]
    M = sp.csr_array(factor.T @ factor)
    inverse = np.linalg.inv((CUBE - 0.1 * M).toarray())
    exact = 1 / spectrum(M, CUBE)[::-1][:5]
    found = eigsh(CUBE, 5, form(M), 0.1, mode=mode, OPinv=inverse, rng=0)
    assert_pairs(CUBE, M, found, exact)
    if rank == 5 and form is sp.csr_array:
        with pytest.raises(ValueError, match="rank of M"):
            eigsh(CUBE, 6, M, 0.1, rng=0)


def test_buckling_under_loads_of_both_signs():
    G = sp.diags_array(np.linspace(-1, 2, 343))
    factors = 1 / spectrum(G, CUBE)[::-1]
    found = eigsh(CUBE, 4, G, factors[0] / 2, mode="buckling", rng=0)
    assert_pairs(CUBE, G, found, factors[:4], mode="buckling")


@pytest.mark.parametrize("sigma", [None, 0.0, 3.3])
@pytest.mark.parametrize("form", [sp.csc_array, tuned, linalg.aslinearoperator])
@pytest.mark.parametrize("dtype", "dfDF")
@pytest.mark.thinned(dtype=["d", "F"])
def test_every_type_and_form(dtype, form, sigma):
    A = hermitian(dtype, (9, 7))
    M = sp.csr_array(sp.eye_array(63) + hermitian(dtype, (7, 9)) / 10, dtype=dtype)
    exact, rounding = spectrum(A.astype("D"), M.astype("D")), 2000 * np.finfo(dtype).eps
    best = np.argsort(-abs(exact) if sigma is None else abs(exact - sigma))[:4]
    values, vectors = eigsh(form(A), 4, form(M), sigma, rng=0)
    assert (values.dtype, vectors.dtype) == (dtype.lower(), dtype)
    assert_allclose(values, np.sort(exact[best]), rounding)
    assert_allclose(A @ vectors, M @ vectors * values, 0, rounding)
    assert_allclose(vectors.conj().T @ M @ vectors, np.eye(4), 0, rounding)


@pytest.mark.parametrize(("stiff", "heavy"), [(1e11, 1e-9), (1e-100, 1), (1e100, 1e100)])
def test_units_do_not_matter(stiff, heavy):
    values, _ = eigsh(CUBE * stiff, 4, MASS * heavy, 0, v0=np.ones(343))
    assert_allclose(values * heavy / stiff, spectrum(CUBE, MASS)[:4])


def test_an_inexact_inverse_serves_and_a_wrong_one_does_not():
    inexact = linalg.LinearOperator(CUBE.shape, lambda b: linalg.cg(CUBE, b, rtol=1e-8)[0])
    assert_pairs(
        CUBE, MASS, eigsh(CUBE, 4, MASS, 0, OPinv=inexact, rng=0), spectrum(CUBE, MASS)[:4], 1e-8
    )
    wrong = np.linalg.inv(gallery.diffusion(7, 7, 7).toarray())
    with pytest.raises(linalg.ArpackNoConvergence):
        eigsh(CUBE, 4, MASS, 0, OPinv=wrong, rng=0)


def test_pairs_that_are_not_true_are_not_returned():
    with pytest.raises(linalg.ArpackNoConvergence, match="Hermitian"):
        eigsh(CUBE + sp.triu(CUBE, 1) / 5, 3, MASS, 0, rng=0)
    with pytest.raises(linalg.ArpackNoConvergence, match="of 6"):
        eigsh(CUBE, 6, MASS, 0, "SM", maxiter=1, rng=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"M": sp.eye_array(5)}, "shape"),
        ({"M": -MASS, "sigma": 0}, "semidefinite"),
        ({"M": EYE - CUBE / 7, "sigma": 0}, "semidefinite"),
        ({"M": sp.diags_array(np.arange(343.0))}, "singular"),
        ({"M": MASS * np.nan}, "NaN"),
        ({"sigma": 1j}, "real"),
        ({"sigma": 0, "mode": "cayley"}, "zero"),
        ({"sigma": 1, "mode": "other"}, "mode"),
        ({"OPinv": EYE}, "OPinv"),
        ({"Minv": EYE}, "Minv"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        eigsh(CUBE, rng=0, **options)


@pytest.mark.parametrize("sigma", [None, 0, 1.5])
def test_large_operators_without_entries_are_solved_with_iteratively(sigma):
    A, M = gallery.diffusion(5, 5, 5), sp.eye_array(125) - gallery.poisson(5, 5, 5) / 20
    exact = spectrum(A, M)
    best = np.argsort(-exact if sigma is None else abs(exact - sigma))[:3]
    found = eigsh(linalg.aslinearoperator(A), 3, linalg.aslinearoperator(M), sigma, rng=0)
    assert_pairs(A, M, found, exact[best])


def test_supports_imposed_by_a_penalty():
    is_free = np.arange(343) >= 49
    values, _ = eigsh(CUBE + sp.diags_array(1e25 * ~is_free), 6, MASS, 0, rng=0)
    assert_allclose(values, spectrum(CUBE[49:, 49:], MASS[49:, 49:])[:6], 1e-12)
