"""COCG, for a complex symmetric A: a multiply and two passes in each iteration.

It is conjugate gradients with the bilinear form `x.T y` in place of the inner product (van der
Vorst and Melissen). M must equal its transpose too, as a diagonal, `ilu` and `amg` of such an A do.
COCR has a smoother residual, but it keeps `M r` by a recurrence, which stalls if M rounds to single
precision.

The form can be zero for a vector that is not, and then the method breaks down. It has no shadow
vector to change, so the next cycle first moves `x` by a little noise.
"""

from __future__ import annotations

from specspmv.program.language import Namespace
from specspmv.program.symbols import LinearMap, Symbol, dot, isfinite, noise, norm, sqrt, where
from specspmv.solvers.cg import next_direction
from specspmv.solvers.restarts import (
    NOT_FINITE,
    OMEGA_BREAKDOWN,
    RHO_BREAKDOWN,
    fail_if,
    limits,
    recurrence,
)

# The share by which noise changes the residual after a breakdown. Less would leave the method near
# the breakdown, and more would undo progress.
NUDGE = 0.25
# A step is a breakdown if so many machine epsilons of its residual exceed the residual before it.
# Fewer would take a curvature that is only rounding, and more would refuse peaks that do no harm.
ROUNDINGS = 1000


def listing(v: Namespace, A: LinearMap, M: LinearMap) -> None:
    negligible = ROUNDINGS * limits(v)[0]
    with recurrence(v, A):
        with v.when(v.broke_down):
            _nudge(v, A)
        v.p = M @ v.r
        v.rho = _form(v.r, v.p)
        v.is_isotropic = abs(v.rho) <= limits(v)[0] * norm(v.p)  # r is about 1 long
        with v.loop():
            v.iterations += 1
            v.q = A @ v.p
            v.curvature = _form(v.p, v.q)
            fail_if(v, ~isfinite(v.curvature + v.rho), NOT_FINITE)
            fail_if(v, v.is_isotropic | (v.rho == 0), RHO_BREAKDOWN)
            fail_if(v, v.curvature == 0, OMEGA_BREAKDOWN)
            v.alpha = v.rho / v.curvature
            v.r -= v.alpha * v.q
            v.before = v.estimate
            v.estimate = sqrt(dot(v.r, v.r).real)
            with v.when(negligible * v.estimate > v.before):
                v.estimate, v.failure = v.before, OMEGA_BREAKDOWN
                v.break_if(True)
            next_direction(v, M, _form)


def _form(left: Symbol, right: Symbol) -> Symbol:
    return dot(left.conj(), right)


def _nudge(v: Namespace, A: LinearMap) -> None:
    v.p = noise(v.r).astype(v.r.dtype)
    v.q = A @ v.p
    v.size = norm(v.q)
    v.step = where(v.size > 0, NUDGE * v.estimate / v.size, 0)
    v.x += v.step * v.unit * v.p
    v.r -= v.step * v.q
