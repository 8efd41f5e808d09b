"""`eigsh`: its arguments and results, by scipy's conventions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import linalg

from specspmv.operator import operands
from specspmv.runtime.arrays import Array
from specspmv.runtime.counts import check_count
from specspmv.solvers import arguments
from specspmv.solvers.spectral.eigenvalues import ORDERS, EigenSearch
from specspmv.solvers.spectral.lanczos import LanczosBasis
from specspmv.solvers.spectral.pencils import MODES, Pencil
from specspmv.solvers.spectral.products import product_with
from specspmv.solvers.spectral.stages import PencilSearch

LEAST_VECTORS, DEFAULT_SWEEPS = 20, 10  # scipy's `ncv`, and its `maxiter` over the rows
LEAST_ROOM = 3  # in the basis beside the wanted vectors, for the search of their complement
USUAL_MULTIPLIES = 80  # for each eigenvalue, to say how much tuning is repaid
SHIFTED_MULTIPLIES = 20  # the same with a shift, which takes far fewer steps


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """`k` eigenvalues of a Hermitian A in rising order, and their eigenvectors as columns.

    A: a tuned operator, a matrix, or any LinearOperator.
    M: solve `A x = λ M x`. It is Hermitian and positive definite, or with `sigma` semidefinite.
    sigma, mode: apply `which` to `1 / (λ - sigma)`, so that "LM" gives the values nearest `sigma`;
        or to `λ / (λ - sigma)` ("buckling", where A is the semidefinite one), or to
        `(λ + sigma) / (λ - sigma)` ("cayley").
    OPinv, Minv: the inverse of `A - sigma M`, or without `sigma` of M. By default `factorize`
        makes it, or `minres` applies it for a LinearOperator of over 100 rows without entries.
    which: the largest ("LA") or smallest ("SA"); the same by magnitude ("LM", "SM"); or half from
        each end ("BE").
    v0, rng: the first vector, or the seed or generator of a random one.
    ncv, maxiter: the vectors of the basis, and the most restarts. Without `ncv`, a search that
        stalls doubles its basis.
    tol: the residual of a pair over its eigenvalue; by default the machine's precision.

    Every pair is checked by its true residual. If some fail, scipy's `ArpackNoConvergence` is
    raised with the others. A call for all the eigenvalues runs on scipy's dense solver.

    >>> values, vectors = specspmv.solvers.eigsh(np.diag([4.0, 1, 3, 2]), k=2, which="SA")
    >>> values.round(6)
    array([1., 2.])
    """
    checked, k = arguments.matrix(A, "A", borrow=True), check_count("k", k, 1)
    rows = int(checked.shape[0])
    if k >= rows:  # scipy then takes a dense solver
        return linalg.eigsh(A, k, M, return_eigenvectors=return_eigenvectors)
    if which not in ORDERS:
        raise ValueError(f"which must be one of {', '.join(ORDERS)}, not {which!r}")
    most = arguments.count(ncv, "ncv", max(2 * k + 1, LEAST_VECTORS), least=k + 1)
    most = min(max(most, k + LEAST_ROOM), rows)
    cycles = arguments.count(maxiter, "maxiter", DEFAULT_SWEEPS * rows, least=1)
    start = None if v0 is None else arguments.vector(v0, "v0", checked.shape)
    M, sigma = _like_A(M, "M", rows), _shift(sigma, mode)
    inverse = _inverse(M, sigma, Minv, OPinv, rows)
    dtype = arguments.element_type(checked, checked if M is None else M, inverse, start)
    tolerance = max(arguments.tolerance(tol, "tol"), float(np.finfo(dtype).eps))
    rng = np.random.default_rng(0 if rng is None and start is not None else rng)
    widest, calls = min(2 * most, rows) if ncv is None else most, USUAL_MULTIPLIES * k

    if M is None and sigma is None:
        context, multiply, filtered = product_with(checked, dtype, calls)
        basis = LanczosBasis((most, rows), dtype, context, rng, spare=k)
        basis.begin(start, np.finfo(dtype).eps ** 0.25)  # or a symmetric v0 would hide eigenvectors
        search = EigenSearch(basis, multiply, filtered, k, which, tolerance, widest)
        values, vectors = search.run(cycles)
    else:
        calls = calls if sigma is None else SHIFTED_MULTIPLIES * k
        pencil = Pencil(checked, M, sigma, mode, inverse, dtype, calls, may_move=which == "LM")
        stages = PencilSearch(pencil, rng, start, tolerance, most, widest, cycles)
        values, vectors = stages.run(k, which)
    if checked.dtype.char in "fF":  # as in scipy, even if M is more precise
        dtype = np.dtype("F" if dtype.kind == "c" else "f")
    values, vectors = values.astype(dtype.char.lower()), vectors.astype(dtype, copy=False)
    if len(values) < k:
        message = f"only {len(values)} of {k} eigenpairs converged: is A Hermitian, maxiter enough?"
        raise linalg.ArpackNoConvergence(message, values, vectors.T)
    if return_eigenvectors:
        return values, vectors.T
    return _as_scipy_sorts(values, which) if sigma is None else values


def _shift(sigma: Any, mode: str) -> float | None:
    if sigma is None:
        return None
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    shift = complex(operands.scalar(sigma, "sigma"))
    if shift.imag or not np.isfinite(shift):
        raise ValueError(f"sigma must be real and finite, not {sigma!r}")
    if mode != "normal" and not shift:
        raise ValueError(f"sigma must not be zero with mode={mode!r}")
    return shift.real


def _inverse(M: Any, sigma: float | None, Minv: Any, OPinv: Any, rows: int) -> Any:
    """The caller's own, if there is one. Like scipy, it refuses one that would not be used."""
    if sigma is None and OPinv is not None:
        raise ValueError("OPinv needs a sigma")
    if Minv is not None and (M is None or sigma is not None):
        raise ValueError("Minv needs an M, and no sigma")
    return _like_A(Minv, "Minv", rows) if sigma is None else _like_A(OPinv, "OPinv", rows)


def _like_A(given: Any, name: str, rows: int) -> Any:
    checked = None if given is None else arguments.matrix(given, name, borrow=True)
    if checked is not None and checked.shape[0] != rows:
        raise ValueError(f"A has shape {(rows, rows)}, and {name} the shape {checked.shape}")
    return checked


def _as_scipy_sorts(rising: Array, which: str) -> Array:
    """Without eigenvectors, the most wanted value comes last."""
    return rising if which == "BE" else rising[ORDERS[which](rising)[::-1]]
