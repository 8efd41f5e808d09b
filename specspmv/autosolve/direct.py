"""The direct stage: iterative refinement, with whichever of the matrix's factors reach the goal.

Factors that are inexact, being of an earlier matrix or in single precision, precondition GMRES
instead, for as long as that costs less than exact ones would.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve import policy
from specspmv.autosolve.diagnosis import OUT_OF_RANGE, ROUNDING, is_rounding, residual_and_terms
from specspmv.autosolve.factors import ExactFactors, Factorings
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.journal import Journal
from specspmv.operator.operator import Operator
from specspmv.runtime.arrays import Array
from specspmv.solvers.driver import Answer, Column
from specspmv.solvers.restarts import NOT_FINITE, STAGNATION

REFINEMENTS = 10
SHORTENINGS = 4  # each of which takes three digits or more off the part of x along null vectors


class DirectSolve:
    """Raises ValueError if no `factors` can be made.

    After a run that fails, `finding` is what it has learnt of the reason, if anything.
    """

    def __init__(
        self, A: SystemMatrix, factorings: Factorings, journal: Journal, solves: float = 1
    ) -> None:
        self.A, self._factorings, self._journal, self.finding = A, factorings, journal, ""
        self.is_exact, self._wasted, self._prices = False, 0.0, A.prices
        self._unpaid = A.prices.work("program")  # of the one that iterates on inexact factors
        # Updates that are factored without a try of the old factors: now, and after the next miss.
        self._skips, self._next_skips = 0, 1
        if policy.prefers_single(factorings.costs, factorings.single, solves):
            with suppress(ValueError), journal.timing("factors in single precision"):
                self.factors, self._way = factorings.in_single(), 0
                return
        self._make_exact()

    def __repr__(self) -> str:
        return repr(self.factors) if self._way >= 0 else ""

    @property
    def is_shifted(self) -> bool:
        return self._way > 0

    def follow(self) -> None:
        """A has new values in the same pattern."""
        self.is_exact, self._skips = False, self._skips - 1

    def exact_inverse(self) -> LinearOperator | None:
        """That of the present matrix, unless it is singular."""
        with suppress(ValueError):
            self._make_exact()
        return self.factors.inverse if self._way == 0 else None

    def _make_exact(self) -> None:
        if self.is_exact:
            return
        self._refusals, self._way, self._has_missed = dict[int, str](), -1, False
        vars(self).pop("factors", None)  # before the next take their memory
        with self._journal.timing("factors"):
            first = next(self._others(), None)
        if first is None:
            raise ValueError(self._refused())
        (self._way, self.factors), self.is_exact, self._wasted = first, True, 0.0

    def run(self, column: Column, x0: Array | None, maxiter: int) -> Answer:
        """Each solve with factors counts as an iteration."""
        answer = None if self.is_exact else self._iterated(column, x0, maxiter)
        if answer and (answer.info == 0 or answer.iterations >= maxiter):
            return answer
        done = answer.iterations if answer else 0
        try:
            self._make_exact()
        except ValueError as error:
            self.finding = str(error)
            return Answer(np.zeros_like(column.b), done, 1, 1.0)
        is_plain = x0 is None and not column.callback and maxiter > done
        answer = self._substituted(column) if is_plain else None
        answer = answer or self._refined(column, x0, maxiter - done)
        return answer._replace(iterations=done + answer.iterations)

    def _iterated(self, column: Column, x0: Array | None, maxiter: int) -> Answer | None:
        """It stops as soon as its pace would take it past the price of exact factors."""
        if self._way or (self._skips >= 0 and self._next_skips > 1):
            return None
        costs, iteration = self._factorings.costs, self._prices.operation("gmres")
        if costs.factors < math.inf:
            self._unpaid = max(self._unpaid - policy.TRIAL_SHARE * costs.factors, 0)
            spent = self._wasted + self._unpaid
            maxiter = min(maxiter, policy.iterations_before_factoring(costs, iteration, spent))
        if not maxiter:
            return None
        digits: list[float] = []

        def review(done: int, distance: float, is_definite: bool, x: Array) -> int | None:
            digits.append(math.log10(max(distance, 1)))
            is_on_course = digits[-1] * (maxiter - 1) <= digits[0] * (maxiter - done)
            return done + 1 if is_on_course or done < policy.STALE_ITERATIONS else None

        answer = Iteration(self.A, "gmres", self.factors.inverse).run(column, x0, maxiter, review)
        self._unpaid = 0.0
        self._wasted += (costs.solve + iteration) * max(answer.iterations - 1, 0)
        if answer.info:
            self._skips, self._next_skips = self._next_skips, 2 * self._next_skips
            self._journal.note(
                f"inexact factors were too slow after {answer.iterations} iterations"
            )
        else:
            self._next_skips = 1
            self._journal.note(f"inexact factors served, with {answer.iterations} iterations")
        return answer

    def _substituted(self, column: Column) -> Answer | None:
        """One substitution meets the goal as a rule. After a miss, these factors always refine."""
        (b, rtol, atol, _), size = column, norm(column.b, check_finite=False)
        if self._way or self._has_missed or size <= (goal := max(atol, rtol * size)):
            return None
        by_row = residual_and_terms(self.A, b, x := self.factors.substitute(b))
        self._has_missed = not (left := norm(by_row[0], check_finite=False)) <= goal
        return None if self._has_missed else Answer(x, 1, 0, left / size, by_row)

    def _refined(self, column: Column, x0: Array | None, maxiter: int) -> Answer:
        """The factors that reach the goal are kept."""
        A, answers, iterations, out_of_range = self.A, [], 0, math.inf
        for way, factors in chain([(self._way, self.factors)], self._others()):
            answers.append(answer := _refined(factors, A, column, x0, maxiter - iterations))
            iterations += answer.iterations
            if answer.info == 0:
                self._way, self.factors = way, factors
            if answer.info == 0 or iterations >= maxiter:
                break
            if is_rounding(A, column.b, answer.x, answer.residual):
                self._way, self.factors, self.finding = way, factors, ROUNDING
                return answer._replace(iterations=iterations)
            if factors.is_out_of_range(column.b - A.operator @ answer.x):
                answers[-1] = _shortened(factors, A.operator, column.b, answer)
                out_of_range = min(out_of_range, answers[-1].residual)
        best = min(answers, key=lambda answer: answer.residual)
        # A residual proves nothing if it may be rounding, or if other factors removed much of it.
        is_proven = math.sqrt(np.finfo(best.x.dtype).eps) < out_of_range <= 2 * best.residual
        self.finding = OUT_OF_RANGE if is_proven else self._refused()
        return best._replace(iterations=iterations)

    def _others(self) -> Iterator[tuple[int, ExactFactors]]:
        """The factors that can be made, but for those in use, each when it is asked for."""
        for way, make in enumerate(self._factorings):
            if way != self._way and way not in self._refusals:
                try:
                    yield way, make()
                except (ValueError, MemoryError) as error:
                    self._refusals[way] = str(error) or "there is not enough memory"

    def _refused(self) -> str:
        return ", and ".join(dict.fromkeys(self._refusals.values()))


def _refined(
    factors: ExactFactors, A: SystemMatrix, column: Column, x0: Array | None, maxiter: int
) -> Answer:
    """`x0` is used if it beats zero."""
    b, size = column.b, norm(column.b)
    goal, x, r, residual = max(column.atol, column.rtol * size), np.zeros_like(b), b, size
    if x0 is not None:
        rest, _ = residual_and_terms(A, b, x0)
        if (left := norm(rest, check_finite=False)) < size:
            x, r, residual = x0.copy(), rest, left
    if residual <= goal or maxiter <= 0:
        return Answer(x, 0, int(residual > goal), residual / size)
    by_row = None
    for iterations in range(1, min(maxiter, REFINEMENTS) + 1):
        with np.errstate(all="ignore"):
            trial = factors.solve(r) if r is b else x + factors.solve(r)
            r, terms = residual_and_terms(A, b, trial)
        if not math.isfinite(left := norm(r, check_finite=False)):
            return Answer(x, iterations, NOT_FINITE, residual / size)
        is_falling = left <= STAGNATION * residual
        if left < residual:
            x, residual, by_row = trial, left, (r, terms)
        if column.callback:
            column.callback(x.copy())
        if residual <= goal or not is_falling:
            break
    return Answer(x, iterations, 0 if residual <= goal else iterations, residual / size, by_row)


def _shortened(factors: ExactFactors, A: Operator, b: Array, answer: Answer) -> Answer:
    """Without the huge null vector that shifted factors make of the part of b outside the range."""
    x = answer.x
    for _ in range(SHORTENINGS):
        x = factors.solve(A @ x)
    residual = norm(b - A @ x, check_finite=False) / norm(b)
    return answer._replace(x=x, residual=residual, by_row=None) if residual < 1 else answer
