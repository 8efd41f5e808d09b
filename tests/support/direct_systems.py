"""Matrices for the direct solver, checks against dense algebra, and ways to reach rare paths."""

import numpy as np
import pytest
import scipy.sparse as sp
from guarded import guarded
from krylov import numbers

from specspmv import direct, gallery
from specspmv.direct import left_looking, parts, solver, supernodal, symbolic, units
from specspmv.direct.refinement import GOAL
from specspmv.runtime import passes, tasks

# Each type has code of its own, which takes seconds to compile.
TYPES = ["d", *(pytest.param(code, marks=pytest.mark.full) for code in "fFD")]
FORMS = ["definite", "negative", "indefinite", "hollow", "symmetric", "general", "permuted"]


def cliques(*sizes, border=0):
    """Dense blocks on the diagonal, and so many dense rows and columns after them."""
    pattern = np.pad(
        sp.block_diag([np.ones((n, n)) for n in sizes]).toarray(), (0, border), constant_values=1
    )
    return sp.csr_array(pattern)


def random_pattern(rows, degree, seed=0):
    ends = np.random.default_rng(seed).integers(rows, size=(2, int(rows * degree)))
    return sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), (rows, rows))


def forest(rows, seed=0):
    rng = np.random.default_rng(seed)
    children = np.flatnonzero(rng.random(rows - 1) < 0.9) + 1
    return sp.csr_array((np.ones(len(children)), (children, rng.integers(children))), (rows, rows))


PATTERNS = {
    "one": lambda: cliques(1),
    "diagonal": lambda: sp.eye_array(20),
    "path": lambda: gallery.poisson(40),
    "forest": lambda: forest(200),
    "star": lambda: cliques(*[1] * 150, border=1),
    "arrow": lambda: cliques(*[1] * 100, border=9),
    "cliques": lambda: cliques(7, 8, 9, 1, 16, 17, 2),
    "bordered": lambda: cliques(7, 8, 9, 31, 125, border=13),
    "square": lambda: gallery.poisson(18, 17),
    "cube": lambda: gallery.poisson(7, 7, 6),
    "blocks": lambda: sp.kron(gallery.poisson(8, 7), np.ones((3, 3))),
    "heavy": lambda: sp.kron(gallery.poisson(3), np.ones((130, 130))),
    "random": lambda: random_pattern(300, 3),
}


def filled(pattern, form, dtype="d", seed=0):
    """A well conditioned matrix of this form, on the pattern and its mirror image."""
    rng, rows = np.random.default_rng(seed), pattern.shape[0]
    mask = pattern.toarray() != 0
    A = numbers((rows, rows), "D" if dtype in "FD" else "d", seed) * (mask | mask.T)
    if form in ("general", "permuted"):
        A *= mask
    else:
        A = np.tril(A, -1) + (np.tril(A, -1).T if form == "symmetric" else np.tril(A, -1).conj().T)
    np.fill_diagonal(A, 0)
    sizes = abs(A).sum(axis=1) + 1
    signs = {"definite": 1, "negative": -1}.get(form, rng.choice([-1, 1], rows))
    if form == "hollow":  # large entries in pairs of rows, and zeros on the diagonal
        first, second = rng.permutation(rows)[: rows // 2 * 2].reshape(2, -1)
        A[first, second] = A[second, first] = 2 * np.maximum(sizes[first], sizes[second])
        sizes[first] = sizes[second] = 0
    A += np.diag(signs * sizes)
    return sp.csr_array(A[rng.permutation(rows)] if form == "permuted" else A, dtype=dtype)


def saddle(rows, constraints, regularisation=0.0, dtype="d"):
    H = filled(gallery.poisson(rows // 10, 10), "definite", dtype)
    B = sp.eye_array(constraints, rows) + 0.3 * filled(forest(rows), "general")[:constraints].sign()
    corner = -regularisation * sp.eye_array(constraints)
    return sp.block_array([[H, B.T], [B, corner]], format="csr").astype(dtype)


def cancelling(rows, seed, is_symmetric):
    """Well conditioned, with ones on the diagonal and ±1 beside it, so that pivots vanish."""
    rng, A = np.random.default_rng(seed), np.zeros((rows, rows))
    while np.linalg.cond(A) > 2000:
        A = (rng.random((rows, rows)) < 0.03) * rng.choice([-1.0, 1], (rows, rows))
        A = np.tril(A, -1) + (np.tril(A, -1).T if is_symmetric else np.triu(A, 1)) + np.eye(rows)
    return sp.csr_array(A)


def neumann(*sides):
    A = gallery.diffusion(*sides)
    return sp.csr_array(A - sp.diags_array(A.sum(axis=1)))


def backward_error(A, x, b):
    """In extended precision where there is any, by the largest of rows and columns."""
    A = A.toarray() if sp.issparse(A) else np.asarray(A)
    wide = np.result_type(np.longdouble, A, x, b)
    A, x, b = (np.asarray(each, wide).reshape(len(A), -1) for each in (A, x, b))
    bounds = abs(A).sum(axis=1, keepdims=True) * abs(x).max(axis=0) + abs(b)
    return float((abs(b - A @ x) / np.where(bounds > 0, bounds, 1)).max())


def assert_solves(F, A, b=None):
    b = numbers(A.shape[0], F.dtype.char) if b is None else b
    x = F.solve(b)
    assert (x.shape, x.dtype) == (b.shape, np.result_type(F.dtype, b))
    assert backward_error(A, x, b) <= 1.5 * GOAL * np.finfo(F.dtype).eps


def assert_determinant(F, A, epsilons=1000):
    sign, logarithm = np.linalg.slogdet(A.toarray().astype(np.promote_types(A.dtype, float)))
    found, tolerance = F.slogdet(), epsilons * float(np.finfo(F.dtype).eps)
    assert complex(found.sign) == pytest.approx(sign, abs=tolerance)
    assert float(found.logabsdet) == pytest.approx(logarithm, rel=tolerance / 100, abs=tolerance)


def use_threads(monkeypatch):
    """Make any work worth another thread."""
    monkeypatch.setattr(left_looking, "THREAD_CYCLES", 1)
    monkeypatch.setattr(units, "THREAD_VALUES", 1)
    monkeypatch.setattr(tasks, "CHUNK_CYCLES", 1)
    for module in (parts, passes):
        monkeypatch.setattr(module, "CHUNK_VALUES", 16)


def use_dissection(monkeypatch):
    monkeypatch.setattr(symbolic, "_is_large_mesh", lambda graph: True)


def use_superlu(monkeypatch):
    monkeypatch.setattr(solver.DirectSolver, "_own", lambda *arguments: iter(()))


def use_guards(monkeypatch, end):
    """Put every array that the solver allocates beside a guard page, with NaN or -1 if unset."""

    def empty(shape, dtype=float):
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(0xFF)
        return guarded(array, end)

    class Numpy:
        def __getattr__(self, name):
            if name in ("zeros", "ones", "full"):
                return lambda *arguments: guarded(getattr(np, name)(*arguments), end)
            like = {"empty": empty, "empty_like": lambda other: empty(other.shape, other.dtype)}
            return like.get(name) or getattr(np, name)

    for module in vars(direct).values():
        if getattr(module, "np", None) is np:
            monkeypatch.setattr(module, "np", Numpy())
    for module in (left_looking, supernodal):
        monkeypatch.setattr(module, "aligned_empty", empty)
