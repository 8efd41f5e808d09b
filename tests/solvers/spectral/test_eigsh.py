"""`eigsh` against dense eigenvalues."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from krylov import hermitian, tuned
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import linalg

from specspmv import gallery
from specspmv.solvers import eigsh
from specspmv.solvers.spectral import eigenvalues
from specspmv.solvers.spectral.lanczos import LanczosBasis

SMALL = sp.csr_array(hermitian(sides=(9, 7)) - 3 * sp.eye_array(63))


@functools.cache
def grid():
    """Large enough for a filter, with repeated eigenvalues, which are known."""
    line = 2 - 2 * np.cos(np.arange(1, 34) * np.pi / 34)
    return tuned(gallery.poisson(33, 33)), np.sort(np.add.outer(line, line).ravel())


def assert_pairs(A, found, expected, tolerance=1e-12):
    values, vectors = found
    assert_allclose(values, expected, rtol=0, atol=tolerance)
    assert_allclose(A @ vectors, vectors * values, rtol=0, atol=tolerance)
    assert_allclose(vectors.conj().T @ vectors, np.eye(len(values)), rtol=0, atol=tolerance)


@pytest.mark.parametrize("which", eigenvalues.ORDERS)
def test_each_choice_is_scipys_in_scipys_order(which):
    options = {"k": 3, "which": which, "v0": np.arange(63.0)}
    assert_pairs(SMALL, eigsh(SMALL, **options), linalg.eigsh(SMALL, **options)[0])
    options["return_eigenvectors"] = False
    assert_allclose(eigsh(SMALL, **options), linalg.eigsh(SMALL, **options))


@pytest.mark.parametrize("which", ["SA", "LA", "LM"])
def test_a_filter_finds_repeated_eigenvalues_with_few_vectors(which, monkeypatch):
    (op, exact), grown, grow = grid(), [], LanczosBasis.grow
    monkeypatch.setattr(LanczosBasis, "grow", lambda *given: grown.append(0) or grow(*given))
    assert_pairs(op, eigsh(op, which=which, rng=0), exact[:6] if which == "SA" else exact[-6:])
    assert len(grown) < 200


def test_a_filter_whose_far_bound_is_wrong_is_corrected(monkeypatch):
    (op, exact), designed = grid(), eigenvalues.designed
    shortfalls = iter([0.7])
    monkeypatch.setattr(
        eigenvalues, "designed", lambda x, k, far: designed(x, k, far * next(shortfalls, 1))
    )
    assert_pairs(op, eigsh(op, which="SA", rng=0), exact[:6])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_does_not_matter(scale):
    op, exact = grid()
    assert_allclose(eigsh(op.tocsr() * scale, 3, which="SA", rng=0)[0] / scale, exact[:3])


@pytest.mark.parametrize("diagonal", [np.zeros(63), np.ones(63), np.arange(63.0) % 3])
def test_invariant_subspaces_are_left(diagonal):
    A = sp.diags_array(diagonal)
    assert_pairs(A, eigsh(A, 4, rng=0), np.sort(diagonal)[-4:])


def test_a_seed_repeats_the_result():
    assert_array_equal(eigsh(SMALL, rng=1)[1], eigsh(SMALL, rng=1)[1])


def test_pairs_that_are_not_true_are_not_returned():
    with pytest.raises(linalg.ArpackNoConvergence, match="of 6"):
        eigsh(SMALL, which="SM", maxiter=1)
    with pytest.raises(linalg.ArpackNoConvergence, match="Hermitian"):
        eigsh(sp.tril(SMALL), rng=0)
    with pytest.raises(ValueError, match="NaN"):
        eigsh(SMALL * np.nan)


@pytest.mark.parametrize("bad", [{"k": 0}, {"which": "LR"}, {"ncv": 6}, {"v0": np.zeros(63)}])
def test_bad_arguments_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        eigsh(SMALL, **bad)


@pytest.mark.parametrize("options", [{"sigma": 0.1}, {"M": 2 * sp.eye_array(63, format="csc")}])
def test_other_modes_agree_with_scipys(options):
    assert_allclose(eigsh(tuned(SMALL), **options)[0], linalg.eigsh(SMALL, **options)[0])


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("form", [lambda A: tuned(A, 2), linalg.aslinearoperator])
def test_every_type_and_form(dtype, form, full):
    A = hermitian(dtype, (35, 30))
    found, exact = eigsh(form(A), 4, rng=0), np.linalg.eigvalsh(A.toarray())[-4:]
    assert (found[0].dtype, found[1].dtype) == (dtype.lower(), dtype)
    assert_pairs(A, found, exact, 100 * np.finfo(dtype).eps * exact[-1])
