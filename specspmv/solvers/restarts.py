"""What every solver's listing shares: the start, and restarts from the true residual.

A recurrence's own residual drifts from the true one by rounding, so it can only end a cycle.
Success is decided here. A listing finds these variables in its namespace:

    b, x, maxiter    the right-hand side, the iterate, and the caller's limit
    b_norm, goal     the norm of b, and that which the residual must not exceed
    r, unit          in a cycle: the residual over `unit`, a power of two that makes it about 1 long
    residual         the norm of the residual itself; a cycle leaves its estimate here

It ends each iteration with `report`.
It keeps `iterations` and `failure` up to date, and `limit_reached`: nonzero if `info` is to be
`maxiter`, and positive if the last iterate may then be better than its residual suggests.

A computed residual errs by about `eps |A| |x|`. On a singular system x can grow along the null
space until that is all there is to it. So an iterate replaces the `best` only if it lowers the
`least` residual by at least the rounding that it adds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from specspmv.program.language import Namespace, vector
from specspmv.program.symbols import (
    LinearMap,
    Symbol,
    binade,
    isfinite,
    maximum,
    minimum,
    noise,
    norm,
    where,
)

# The values of `failure`, and of `info`. The last two are scipy's.
NOT_FINITE, RHO_BREAKDOWN, OMEGA_BREAKDOWN = -1, -10, -11
# A restart aims this far below the goal, so as not to stop just short of it again. If it leaves
# more than STAGNATION of the true residual, rounding allows no better.
RESTART_AIM, STAGNATION = 0.5, 0.9
# A product errs by less than so many machine epsilons of the product with randomly weighted
# elements, in which nothing cancels. More would reject good solutions of ill-conditioned systems.
ROUNDINGS = 4
AGREEMENT = 0.1  # a true residual that a cycle has predicted to within this share is not rounding

Listing = Callable[[Namespace, LinearMap, LinearMap], None]


def limits(v: Namespace) -> tuple[float, float]:
    """The solve's machine epsilon, and its smallest normal number."""
    found = np.finfo(v.b.dtype)
    return float(found.eps), float(found.tiny)


def unit_of(v: Namespace, length: Symbol) -> Symbol:
    """A power of two near `length`, whose reciprocal the solve's type holds too."""
    _, tiny = limits(v)
    return minimum(maximum(binade(length), tiny), 1 / tiny)


def solve(v: Namespace, listing: Listing, A: LinearMap, M: LinearMap, from_M: bool) -> None:
    """The whole solve. It starts from zero unless `guessed`: then from `x0`, or `from_M`."""
    v.r, v.best = (vector(v.b.dtype, v.b.length) for _ in range(2))
    v.b_norm = v.residual = v.iterations = v.failure = v.limit_reached = 0
    v.least, v.A_size, v.rounding = math.inf, math.inf, 0
    v.distance, v.least_step, v.greatest_step = math.inf, math.inf, -math.inf
    with v.when(v.guessed == 0):
        v.x, v.r = 0, v.b
        v.b_norm = v.residual = norm(v.b)
    with v.when(v.guessed != 0):
        guess = v.x0
        if from_M:
            v.x = 0
            with v.when(isfinite(norm(v.b))):
                v.x = M @ v.b
            guess = v.x
        v.r = v.b - A @ guess
        v.x = guess
        v.b_norm, v.residual = norm(v.b), norm(v.r)
    with v.when(v.b_norm == 0):
        v.x = v.residual = 0
    v.goal = maximum(v.atol, where(v.b_norm == 0, 0, v.rtol * v.b_norm))
    with v.when(~(v.residual <= v.goal) & (v.maxiter > 0)):
        listing(v, A, M)
        _return_best(v)
    finite = isfinite(v.residual) & isfinite(v.b_norm) & (v.failure != NOT_FINITE)
    count = where(v.limit_reached != 0, v.maxiter, v.iterations)
    missed = where(v.failure != 0, v.failure, maximum(count, 1))
    v.outcome[0] = where(finite, where(v.residual <= v.goal, 0, missed), NOT_FINITE)
    v.outcome[1], v.outcome[2] = v.iterations, v.residual / v.b_norm


def _return_best(v: Namespace) -> None:
    """A failed solve gives its best iterate, as on a singular system.

    One that the caller has cut short may give its last, unless that has diverged: a short run may
    well reduce the error while the residual grows. So may one that NaN has ended in mid-cycle.
    """
    eps, _ = limits(v)
    is_short = (v.limit_reached > 0) & (v.iterations < v.length_of(v.b))
    allowed = where(is_short, v.least / math.sqrt(eps), v.goal)
    allowed = where(v.failure == NOT_FINITE, v.least - v.rounding, allowed)
    with v.when(~((v.residual <= allowed) & (v.rounding <= v.least)) & isfinite(v.least)):
        v.x = v.best
        v.residual = v.least


def keep_if_better(v: Namespace, A: LinearMap, x: Symbol, residual: Symbol) -> None:
    """Make `x` the `best` unless its true `residual`, with the `rounding` it adds, is higher.

    That takes a multiply, unless the last `A_size` shows that rounding is far from mattering.
    """
    eps, _ = limits(v)
    v.moved = norm(x - v.best)
    is_clear = math.sqrt(eps) * v.A_size * v.moved < abs(v.least - residual)
    with v.when((v.moved > 0) & ~is_clear):
        v.A_size = norm(A @ (noise(x) * (x - v.best))) / v.moved
    v.rounding = where(v.moved == 0, 0, ROUNDINGS * eps * v.A_size * v.moved)
    with v.when(residual + v.rounding <= v.least):
        v.best = x
        v.least, v.rounding = residual, 0


@contextmanager
def restarts(v: Namespace, A: LinearMap) -> Iterator[None]:
    """Repeat a cycle, the `with` block, until the true residual meets the goal or it breaks out."""
    with v.when(isfinite(v.residual)):
        v.best = v.x
        v.least = v.residual
    with v.loop():
        v.break_if((v.residual <= v.goal) | ~isfinite(v.residual))
        v.unit = unit_of(v, v.residual)
        v.r *= 1 / v.unit
        yield
        v.break_if(v.failure == NOT_FINITE)
        v.predicted, v.rounding = v.residual, 0
        v.r = v.b - A @ v.x
        v.residual = norm(v.r)
        fail_if(v, ~isfinite(v.residual), NOT_FINITE)
        v.break_if((v.residual <= v.goal) & _is_expected(v))
        keep_if_better(v, A, v.x, v.residual)


def _is_expected(v: Namespace) -> Symbol:
    """Whether the residual is what the cycle predicted, or what an exact preconditioner leaves.

    Neither is the chance value of an `x` that is mostly rounding, which is often zero.
    """
    is_predicted = abs(v.residual - v.predicted) < AGREEMENT * v.residual
    return is_predicted | ((v.iterations == 1) & (v.residual > 0))


@contextmanager
def recurrence(v: Namespace, A: LinearMap) -> Iterator[None]:
    """`restarts` for as long as they help, for a cycle that runs until its `estimate <= aim`.

    Both are norms of `r`. A breakdown is reported only if no cycle has ended without one: on a
    residual that is mostly rounding, to break down is to stagnate.
    """
    v.previous, v.has_worked = math.inf, False
    with restarts(v, A):
        v.limit_reached = where(v.iterations >= v.maxiter, 1, 0)
        v.failure = where(v.has_worked | (v.limit_reached != 0), 0, v.failure)
        v.break_if((v.limit_reached != 0) | (v.residual > STAGNATION * v.previous))
        v.previous = where(v.iterations > 0, v.residual, math.inf)
        v.aim = where(v.iterations > 0, RESTART_AIM, 1) * v.goal / v.unit
        v.estimate = v.residual / v.unit
        v.broke_down, v.failure = v.failure != 0, 0
        yield
        v.has_worked |= v.failure == 0
        v.residual = v.estimate * v.unit


def fail_if(v: Namespace, condition: Symbol, failure: int) -> None:
    with v.when(condition):
        v.failure = failure
        v.break_if(True)


def report(v: Namespace, value: Symbol, estimate: Symbol | None = None) -> None:
    """End an iteration: give the callback its `value`, and pause if a review is due."""
    with v.when(v.reports != 0):
        v.call("callback", value)
    v.distance = minimum(v.distance, (v.estimate if estimate is None else estimate) / v.aim)
    with v.when(v.iterations >= v.due[0]):
        v.call("review", v.iterations, v.distance, (v.least_step > 0) | (v.greatest_step < 0))
        v.distance = math.inf


def note_step(v: Namespace, length: Symbol) -> None:
    """For a method whose steps all have one sign if A and M are definite."""
    v.least_step, v.greatest_step = minimum(v.least_step, length), maximum(v.greatest_step, length)
