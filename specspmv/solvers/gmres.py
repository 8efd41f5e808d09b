"""Restarted GMRES with left preconditioning: when cycles end, and what callbacks are told."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from specspmv.frozen import frozen
from specspmv.program.language import Namespace
from specspmv.program.symbols import LinearMap, isfinite, maximum, minimum, norm, where
from specspmv.solvers import arguments, arnoldi
from specspmv.solvers.block_arnoldi import MOST_STEPS, BlockArnoldi
from specspmv.solvers.restarts import NOT_FINITE, limits, report, restarts, unit_of
from specspmv.solvers.system import Solution, solve

DEFAULT_RESTART = 20
CALLBACK_TYPES = ("x", "pr_norm", "legacy")
# A cycle sees only the preconditioned residual. Its aim is tightened when meeting it was not
# enough, and eased when it was missed, by the factors that scipy uses so that cycles end alike.
TIGHTEN, EASE = 0.25, 1.5


@frozen
class Gmres:
    """The listing, for cycles of `restart` iterations in blocks of `steps`.

    It reports x after each cycle, or else, after each iteration, x or the residual's norm.
    """

    restart: int
    reports_cycles: bool = False
    reports_x: bool = False
    limits_iterations: bool = False  # and not cycles, by `maxiter`
    steps: int = 1

    def __call__(self, v: Namespace, A: LinearMap, M: LinearMap) -> None:
        most, eps = min(self.restart, v.b.length), limits(v)[0]
        steps = min(self.steps, most)
        blocks = BlockArnoldi(steps, most) if steps > 1 else None
        if blocks:
            blocks.declare(v)
        else:
            arnoldi.declare(v, most)
        v.unit = unit_of(v, v.b_norm)
        v.aim = norm(M @ (v.b * (1 / v.unit))) * v.unit * minimum(1, v.goal / v.b_norm)
        v.cycles, v.caution, v.reached, v.lowest = 0, 1, 0, math.inf
        v.limit_reached = -1  # however it fails
        with restarts(v, A):
            spent = v.iterations if self.limits_iterations else v.cycles
            v.break_if(v.exhausted | (spent >= v.maxiter))
            with v.when(v.cycles > 0):
                tighter, easier = maximum(eps, TIGHTEN * v.caution), minimum(1, EASE * v.caution)
                v.caution = where(v.reached <= v.aim, tighter, easier)
                v.aim = v.reached * minimum(v.caution, v.goal / v.residual)
            v.cycles += 1
            self._cycle(v, A, M, most, blocks)
            with v.when(~isfinite(v.estimate)):
                v.failure = NOT_FINITE
                v.break_if(True)
            arnoldi.correct(v, A)
            v.residual = v.reached
            if self.reports_cycles:
                report(v, v.x, v.reached)

    def _cycle(
        self, v: Namespace, A: LinearMap, M: LinearMap, most: int, blocks: BlockArnoldi | None
    ) -> None:
        (blocks or arnoldi).begin(v, M)
        v.lowest = minimum(v.lowest, v.estimate * v.unit)
        with v.loop():
            v.break_if(v.exhausted | (v.k >= v.given(most)))
            if self.limits_iterations:
                v.break_if(v.iterations >= v.maxiter)
            (blocks or arnoldi).grow(v, A, M)
            v.iterations += 1
            v.reached = v.estimate * v.unit
            v.break_if(~isfinite(v.estimate))
            if not self.reports_cycles:
                report(v, v.x if self.reports_x else v.reached / v.b_norm, v.reached)
            v.break_if(v.reached <= v.aim)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
    steps: int = 1,
) -> Solution:
    """Solve `A x = b` for any square A by restarted GMRES, and return `(x, info)`.

    restart: iterations in a cycle; 20 by default.
    maxiter: the most cycles; by default ten times the rows.
    callback_type: "x" calls `callback` with `x` after each cycle, and "pr_norm" with the relative
        preconditioned residual after each iteration. "legacy" is like "pr_norm", and also makes
        `maxiter` count iterations.
    steps: the most vectors that join the basis at once, of which up to 8 are used. About 5 is
        faster than 1 when the basis does not fit in cache.

    The other arguments are as for `cg`, but A and M need no symmetry. `info` is 0 if the true
    residual meets the goal, `maxiter` if it does not, and -1 if NaN or infinity turned up.

    >>> x, info = specspmv.solvers.gmres([[4, 2], [1, 3]], [6, 4], rtol=1e-10)
    >>> x.round(6), info
    (array([1., 1.]), 0)
    """
    arguments.check_callback(callback)
    if callback_type is not None and callback_type not in CALLBACK_TYPES:
        raise ValueError(f"callback_type must be one of {CALLBACK_TYPES}, not {callback_type!r}")
    if callback is not None and callback_type is None:
        message = 'gmres was called without specifying `callback_type`: "legacy" is assumed'
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    cycle = arguments.count(restart, "restart", DEFAULT_RESTART, least=1)
    kind = "pr_norm" if callback is None else callback_type or "legacy"
    steps = min(arguments.count(steps, "steps", default=1, least=1), cycle, MOST_STEPS)
    listing = Gmres(cycle, kind == "x", limits_iterations=kind == "legacy", steps=steps)
    return solve(listing, A, b, x0, rtol, atol, maxiter, M, callback, steps=steps)
