"""Conjugate gradients: a multiply and two passes in each iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from specspmv.program.language import Namespace
from specspmv.program.symbols import LinearMap, Symbol, dot, isfinite, sqrt
from specspmv.runtime.arrays import Array
from specspmv.solvers.maps import is_elementwise
from specspmv.solvers.restarts import NOT_FINITE, fail_if, limits, note_step, recurrence, report
from specspmv.solvers.system import Solution, solve


def listing(v: Namespace, A: LinearMap, M: LinearMap) -> None:
    _, tiny = limits(v)
    with recurrence(v, A):
        v.p = M @ v.r
        v.rho = dot(v.r, v.p)
        with v.loop():
            v.iterations += 1
            v.q = A @ v.p
            v.curvature = dot(v.p, v.q)
            fail_if(v, ~isfinite(v.curvature + v.rho), NOT_FINITE)
            v.break_if((abs(v.rho) < tiny) | (v.curvature == 0))  # there is no step to take
            v.alpha = v.rho / v.curvature
            note_step(v, v.alpha.real)
            v.r -= v.alpha * v.q
            v.estimate = sqrt(dot(v.r, v.r).real)
            next_direction(v, M, dot)


def next_direction(v: Namespace, M: LinearMap, form: Callable[[Symbol, Symbol], Symbol]) -> None:
    """End an iteration that has updated `r`: step along `p`, and make it conjugate in this form."""
    is_last = (v.estimate <= v.aim) | (v.iterations >= v.maxiter)
    if not is_elementwise(M):  # which is then too dear to apply in vain
        with v.when(is_last):
            v.x += v.alpha * v.unit * v.p
            report(v, v.x)
            v.break_if(True)
    z = M @ v.r
    v.following = form(v.r, z)
    fail_if(v, ~isfinite(v.estimate + v.following), NOT_FINITE)
    v.x += v.alpha * v.unit * v.p  # here, because this pass reads p anyway
    v.p = z + v.following / v.rho * v.p
    v.rho = v.following
    report(v, v.x)
    v.break_if(is_last)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Array], object] | None = None,
) -> Solution:
    """Solve `A x = b` for a Hermitian positive definite A, and return `(x, info)`.

    A: a tuned operator, a matrix, or any LinearOperator.
    x0: a first guess, or "Mb" for `M @ b`; zero by default.
    rtol, atol: the goal is `norm(b - A @ x) <= max(rtol * norm(b), atol)`.
    maxiter: the most iterations; by default ten times the rows.
    M: an approximate inverse of A, Hermitian and positive definite too, or "jacobi".
    callback: called with `x` after each iteration.

    `info` is 0 if the true residual meets the goal, the number of iterations if it has not within
    `maxiter` or has stopped falling, and -1 if NaN or infinity turned up.

    >>> x, info = specspmv.solvers.cg([[4, 1], [1, 3]], [5, 4], rtol=1e-10)
    >>> x.round(6), info
    (array([1., 1.]), 0)
    """
    return solve(listing, A, b, x0, rtol, atol, maxiter, M, callback)
