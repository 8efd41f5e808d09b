"""Holding every row of an uneven matrix to the goal, by iterative refinement.

The norm of the residual sees only the largest rows. So it is also measured with weights: in the
units that make the matrix even, in those of x, and, where the units are in doubt, against each
row's own terms. While one of these misses, the solver corrects x from what is left of the residual.
Rows in which that is only rounding are left out, or they would hide the others again.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import norm

from specspmv.autosolve.diagnosis import ROUNDING, residual_and_terms
from specspmv.autosolve.scaling import EVEN, EXTREME, Scaling
from specspmv.autosolve.staged import StagedSolve
from specspmv.autosolve.stages import DIRECT
from specspmv.runtime.arrays import Array
from specspmv.solvers.driver import Answer, Column

NOISE = 4  # epsilons of a row's terms, within which its residual is rounding
LEAST_MARGIN = 3  # the first correction of a near miss aims only this many times below the goal
CORRECTIONS = 16  # the most; each gains about nine digits in the largest rows that are left
ITERATED = 8  # of those, after which the direct solve is tried
HIDDEN = "the small rows of this badly scaled matrix miss it"


class Misfit(NamedTuple):
    """`left` is the `residual` without its rounding, and misses a goal by the factor `excess`.

    `plain` is the relative residual in the user's units.
    """

    residual: Array
    left: Array
    excess: float
    plain: float


class Refinement:
    """For one `column`: b as the solver has it, with the user's tolerances."""

    def __init__(self, staged: StagedSolve, scaling: Scaling, column: Column) -> None:
        self._staged, self._scaling, self._column = staged, scaling, column
        rows, is_applied = scaling.rows, scaling.is_applied
        self._to_user: Array | float = 1 / rows if is_applied else 1.0
        self._to_even: Array | float = 1.0 if is_applied else rows
        self._b_norm = _norm(self._to_user * column.b)
        self._rtol = max(column.rtol, column.atol / self._b_norm)

    def first(self) -> Column:
        """What to solve for before any correction."""
        return self._column._replace(rtol=self._rtol, atol=0.0)

    def run(self, answer: Answer, maxiter: int | None) -> Answer:
        """Correct the `answer` to `first`. The result has the residual in the user's units."""
        staged, x, iterations = self._staged, answer.x, answer.iterations
        if not self._scaling.is_applied and not answer.info and self._is_evident(answer.residual):
            return answer
        misfit, info = self._misfit(x, answer.by_row), answer.info
        is_polished = bool(info)  # whether a solve has taken the residual down to its rounding
        for count in range(1, CORRECTIONS + 1):
            if (info and not staged.is_at_rounding) or not np.isfinite(misfit.excess):
                break
            if misfit.excess <= 1 and (misfit.plain <= self._rtol or is_polished):
                break
            is_polished = misfit.excess <= 1
            if count > ITERATED and DIRECT in staged.ledger.allowed:
                staged.stage = DIRECT
            limit = None if maxiter is None else maxiter - iterations
            step = staged.solve(self._correction(x, misfit, count), None, limit)
            iterations, info = iterations + step.iterations, step.info
            if step.residual < 1:
                misfit = self._misfit(x := x + step.x)
        if misfit.excess <= 1 and misfit.plain <= self._rtol:
            return Answer(x, iterations, 0, misfit.plain)
        if not info or staged.is_at_rounding:
            staged.journal.note(ROUNDING if misfit.excess <= 1 else HIDDEN)
        return Answer(x, iterations, info if info < 0 else max(iterations, 1), misfit.plain)

    def _weights(self) -> Iterator[Array | float]:
        yield self._to_even
        yield self._to_even * self._scaling.columns

    def _is_evident(self, residual: float) -> bool:
        """Whether a relative residual so small would do even if it were all in the worst row."""
        if self._scaling.doubt > EXTREME:
            return False
        allowed = EVEN * self._rtol
        return self._scaling.spread * residual <= allowed or all(
            np.max(weights) * residual * self._b_norm <= allowed * _norm(weights * self._column.b)
            for weights in self._weights()
        )

    def _misfit(self, x: Array, by_row: tuple[Array, Array] | None = None) -> Misfit:
        (b, _, atol, _), scaling, A = self._column, self._scaling, self._staged.A
        residual, terms = by_row or residual_and_terms(A, b, x)
        left = np.where(abs(residual) <= NOISE * np.finfo(b.dtype).eps * terms, 0, residual)
        plain = _norm(self._to_user * residual)
        # A residual that is small in each row is small under any weights.
        if (atol and plain <= atol) or (abs(left) <= self._rtol * abs(b)).all():
            return Misfit(residual, left, 0.0, plain / self._b_norm)
        misses = [_norm(w * left) / _norm(w * b) / EVEN for w in self._weights()]
        if scaling.doubt > EXTREME and x.any():
            largest = float(abs(x if scaling.is_applied else x / scaling.columns).max())
            own = 1 / (terms + largest / min(scaling.doubt, 1e100) / self._to_even)
            misses.append(_norm(own * left) / _norm(own * b) / (EVEN if scaling.is_applied else 1))
        worst = float(np.max([*misses, _norm(self._to_user * left) / self._b_norm]))
        excess = worst / max(self._rtol, float(np.finfo(b.dtype).eps))
        return Misfit(residual, left, excess, plain / self._b_norm)

    def _correction(self, x: Array, misfit: Misfit, count: int) -> Column:
        """It aims at what is missing, and further each time that this has not been enough."""
        least = float(np.finfo(x.dtype).eps) ** 0.6
        margin = min(max(misfit.excess, LEAST_MARGIN), EVEN) if count == 1 else EVEN
        rtol = max((margin * max(misfit.excess, 1)) ** -count, least)
        watch = self._column.callback
        left = misfit.left if misfit.excess > 1 else misfit.residual
        return Column(left, rtol, 0.0, watch and (lambda step: watch(x + step)))


def _norm(x: Array) -> float:
    return float(norm(x, check_finite=False))
