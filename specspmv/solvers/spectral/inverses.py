"""The solves that `eigsh` needs, with `A - sigma M` or with M: by factors, or else by MINRES."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from specspmv.operator.operator import Operator
from specspmv.preconditioners.base import inverse_of
from specspmv.preconditioners.complete import factorize
from specspmv.program.executable import Executable
from specspmv.program.language import Namespace, Program, vector
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.solvers.maps import adapted
from specspmv.solvers.minres import minres
from specspmv.solvers.spectral.lanczos import Apply

# A shift that is an eigenvalue moves down by so many epsilons of the usual `A[i, i] / M[i, i]`.
NUDGES = 64, 4096
MOST_PROBED_ROWS = 100  # a product for each column then costs less than a few iterative solves
MINRES_GOAL = 2  # epsilons. A solve that stalls short of it serves if it has half the digits.


class Inversion(NamedTuple):
    """For one vector, and for each row of an array. Only our own factors are known to be exact."""

    one: Apply
    many: Callable[[Array], Array]
    is_exact: bool = False


def entries(X: Any) -> Any:
    """A checked argument as CSR, or None if it is a large LinearOperator that gives no entries."""
    if isinstance(X, Operator | sp.csr_array):
        return X.tocsr()
    if X.shape[0] > MOST_PROBED_ROWS:
        return None
    columns = [np.array(X.matvec(unit)) for unit in np.eye(X.shape[0], dtype=X.dtype)]
    return sp.csr_array(np.transpose(columns))


def by_factors(matrix: sp.csr_array, dtype: np.dtype[Any], context: Context) -> Inversion:
    """For vectors of this type. A singular matrix raises LinAlgError."""
    factors, rows = factorize(matrix, threads=context.threads), matrix.shape[0]

    def listing(v: Namespace) -> None:
        v.y = inverse_of(factors) @ v.x

    def checked(x: Array, y: Array) -> None:
        y[:] = factors.solve(x)

    one: Apply = checked
    if factors.kind == "cholesky":  # which is stable, so that no solve needs a check
        program = Program(listing, x=vector(dtype.char, rows), y=vector(dtype.char, rows, "out"))
        one = Executable(program, context).run_checked
    return Inversion(one, lambda X: np.ascontiguousarray(factors.solve(X.T).T), True)


def shifts_near(sigma: float, A: sp.csr_array, M: sp.csr_array) -> list[float]:
    """What to try in place of a shift that is an eigenvalue."""
    with np.errstate(all="ignore"):
        ratios = abs(A.diagonal() / M.diagonal())
    ratios = ratios[(ratios > 0) & (ratios < np.inf)]
    scale = max(abs(sigma), float(np.median(ratios) if len(ratios) else abs(A).max() or 1))
    return [sigma - nudge * float(np.finfo(A.dtype).eps) * scale for nudge in NUDGES]


def by_shifted_factors(
    A: sp.csr_array,
    M: sp.csr_array,
    sigma: float,
    may_move: bool,
    dtype: np.dtype[Any],
    context: Context,
) -> Iterator[tuple[Inversion, float]]:
    """Those with `A - sigma M`, and the shift. If it `may_move`, then those for shifts nearby."""
    with suppress(LinAlgError):
        yield by_factors(A - sigma * M if sigma else A, dtype, context), sigma
    for shift in shifts_near(sigma, A, M) if may_move else ():
        with suppress(LinAlgError):
            yield by_factors(A - shift * M, dtype, context), shift
    raise LinAlgError(
        f"A - sigma M is singular: sigma={sigma} is an eigenvalue, so choose another; "
        "or A and M share a null vector"
    )


def by_operator(inverse: Any, dtype: np.dtype[Any]) -> Inversion:
    """By the caller's own inverse."""
    function = inverse.matvec if isinstance(inverse, LinearOperator) else inverse.dot
    return _in_turn(adapted(function, np.dtype(inverse.dtype), dtype, rounds=True))


def by_minres(product: Callable[[Array], Array], rows: int, dtype: np.dtype[Any]) -> Inversion:
    operator, eps = LinearOperator((rows, rows), product, dtype=dtype), float(np.finfo(dtype).eps)

    def solve(b: Array) -> Array:
        x, info = minres(operator, b, rtol=MINRES_GOAL * eps)
        if info and norm(b - product(x)) > eps**0.5 * norm(b):
            raise LinAlgError(
                "minres cannot solve with M, or with A - sigma M, which may be singular: "
                "give matrices, or Minv or OPinv"
            )
        return x

    return _in_turn(solve)


def _in_turn(solve: Callable[[Array], Array]) -> Inversion:
    def one(x: Array, y: Array) -> None:
        np.copyto(y, solve(x.copy()))

    def many(X: Array) -> Array:
        Y = np.empty_like(X)
        for x, y in zip(X, Y, strict=True):
            one(x, y)
        return Y

    return Inversion(one, many)
