"""Holding a recurrence to the true residual, from which its own drifts by rounding."""

from __future__ import annotations

import math
from collections.abc import Callable

from specspmv.solvers.system import NOT_FINITE, System

# A restart aims this far below the tolerance, so as not to stop just short of it again. If it
# leaves more than STAGNATION of the true residual, rounding allows no better.
RESTART_AIM, STAGNATION = 0.5, 0.9

# `cycle(goal, limit)` iterates from the residual in `r` until its own estimate of the norm is at
# most `goal`. It returns the iterations that it took, at least one, and a nonzero `info` if it
# failed: `limit` is how many it may take.
Cycle = Callable[[float, int], tuple[int, int]]


def confirmed(system: System, cycle: Cycle) -> int:
    """Run cycles until the true residual meets the tolerance or stops falling, and give `info`."""
    goal, done, previous = system.tolerance, 0, math.inf
    while True:
        taken, info = cycle(goal, system.maxiter - done)
        # A restart works on a residual that is mostly rounding: to break down there is to stagnate.
        if info == NOT_FINITE or (info and not done):
            return info
        done += taken
        residual = system.residual()
        if not math.isfinite(residual):
            return NOT_FINITE
        if residual <= system.tolerance:
            return 0
        if done == system.maxiter or residual > STAGNATION * previous:
            return done
        goal, previous = RESTART_AIM * system.tolerance, residual
