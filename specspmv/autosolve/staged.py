"""The solve of one right-hand side, in stages: each is a method with a preconditioner.

    run the stage, with a review every few iterations
    if a review finds a quicker stage, or this one fails: go on there, from the best x so far

The stage that succeeds is where the next solve starts.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve import diagnosis
from specspmv.autosolve.diagnosis import OUT_OF_RANGE, ROUNDING, LeftNullVector
from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.journal import Journal
from specspmv.autosolve.ledger import Ledger
from specspmv.autosolve.policy import Switch
from specspmv.autosolve.reviews import Attempt
from specspmv.autosolve.setups import SetUps
from specspmv.autosolve.stages import DIRECT, Stage
from specspmv.autosolve.survey import MatrixSurvey, survey
from specspmv.runtime.arrays import Array
from specspmv.solvers.driver import Answer, Column
from specspmv.solvers.minres import INDEFINITE_M
from specspmv.solvers.restarts import NOT_FINITE, STAGNATION

SWEEPS, LEAST_ITERATIONS = 10, 100  # without `maxiter`, a stage gets so many times the rows
FAILURES = {NOT_FINITE: "NaN or infinity turned up", INDEFINITE_M: "M is indefinite"}


class StagedSolve:
    """Solves for one column after another. The next starts on `stage`.

    The last solve took `iterations` on its stage, and `is_at_rounding` if only that kept it from
    its goal.
    """

    def __init__(self, A: SystemMatrix, setups: SetUps, journal: Journal) -> None:
        self.A, self.setups, self.journal = A, setups, journal
        self.ledger, self.iterations = Ledger(A, setups, journal), 0

    def begin(
        self,
        survey: MatrixSurvey,
        allowed: list[Stage],
        stage: Stage,
        paces: Mapping[Stage, float],
        winner: Stage | None = None,
    ) -> None:
        """For a new matrix. The `paces` and the `winner` are an earlier run's."""
        self.stage = stage
        self.setups.follow(survey, stage)
        self.setups.factorings.is_named = allowed == [DIRECT]
        self.ledger.begin(survey, allowed, paces, winner)
        may_seek = not survey.is_hermitian and Stage("gmres", "jacobi") in allowed
        self._left_null = LeftNullVector(self.A, self._solve_adjoint) if may_seek else None

    def solve(self, column: Column, x0: Array | None, maxiter: int | None) -> Answer:
        """The first answer that meets the goal, or else the best. `b` is finite, and not zero."""
        self.ledger.begin_solve(column, self.stage)
        self.is_at_rounding = False
        best, iterations = Answer(np.zeros_like(column.b), 0, 1, math.inf), 0
        reached = 1.0  # the residual that a new start must beat
        stage: Stage | None = self.stage if maxiter == 0 else self._first_stage(column)
        while stage is not None:
            most = max(SWEEPS * len(column.b), LEAST_ITERATIONS)
            limit = most if maxiter is None else maxiter - iterations
            attempt = Attempt(self.ledger, stage, column, self._left_null)
            answer = self._run(attempt, x0, limit)
            iterations += answer.iterations
            if answer.info == 0:
                self.ledger.book_success(stage, answer.iterations)
                best, self.stage = answer, stage
                self.iterations = answer.iterations or self.iterations
                break
            if answer.residual <= best.residual:
                best = answer
            if maxiter is not None and iterations >= maxiter:
                self.journal.note(f"{stage} reached maxiter")
                best, self.stage = best._replace(info=max(maxiter, 1)), stage
                break
            switch = attempt.switch or Switch(None, _failure(answer, limit))
            if stage != DIRECT and (null := self._null_vector(switch, column, answer)) is not None:
                limit = min(2 * answer.iterations, limit - answer.iterations)
                nearest = self._least_squares(stage, column.b, null, limit)
                best = min(nearest, best, key=lambda answer: answer.residual)
                switch, iterations = Switch(None, OUT_OF_RANGE), iterations + nearest.iterations
            is_open = switch.stage or switch.reason == OUT_OF_RANGE
            if not is_open and diagnosis.is_rounding(self.A, column.b, answer.x, answer.residual):
                self.journal.note(f"{stage} stopped: {ROUNDING}")
                best, self.is_at_rounding, self.stage, stage = answer, True, stage, None
            elif switch.reason == ROUNDING and answer.residual < STAGNATION * reached:
                x0, reached = answer.x, answer.residual  # the recurrence has drifted: restart it
            else:
                # The factors of a singular matrix give a huge x, which is no start.
                # Conjugate gradients reduce the error even while the residual grows.
                is_progress = switch.stage and stage.method == "cg"
                if is_progress or (stage != DIRECT and answer.residual < reached):
                    x0, reached = answer.x, min(answer.residual, 1.0)
                stage = self._following(stage, switch, answer.iterations)
        else:
            best = best._replace(info=best.info if best.info < 0 else max(iterations, 1))
        self.setups.keep_only(self.stage)
        return best._replace(iterations=iterations)

    def _first_stage(self, column: Column) -> Stage:
        switch = Attempt(self.ledger, self.stage, column).review_start()
        return (switch and self._following(self.stage, switch, 0)) or self.stage

    def _run(self, attempt: Attempt, x0: Array | None, maxiter: int) -> Answer:
        stage, column, ledger = attempt.stage, attempt.column, self.ledger
        self._running = stage
        if refusal := ledger.set_up(stage):
            attempt.switch = Switch(None, refusal)
            return Answer(np.zeros_like(column.b), 0, 1, 1.0)
        with self.journal.timing(str(stage)):
            if isinstance(runner := self.setups[stage], DirectSolve):
                ledger.announce(str(stage))
                ledger.book_direct_solve(runner)
                answer = runner.run(column, x0, maxiter)
                if answer.info and runner.finding:
                    attempt.switch, ledger.finding = Switch(None, runner.finding), runner.finding
            else:
                answer = runner.run(column, x0, maxiter, attempt.review)
                ledger.book_iterations(stage, attempt.history, answer)
        self.journal.iterations[str(stage)] += answer.iterations
        return answer

    def _following(self, stage: Stage, switch: Switch, iterations: int) -> Stage | None:
        (following, reason), ledger = switch, self.ledger
        if following in (None, stage) and self.setups.staleness(stage).is_stale:
            self.setups.refresh(stage)
            following, ending = stage, "remade it"
        else:
            if following:
                ledger.book_departure(stage, iterations)
            elif reason != OUT_OF_RANGE:
                following = ledger.after_failure(stage, reason)
            ending = f"moved to {following}" if following else "nothing is left to try"
            if following is None and ledger.finding not in reason:
                ending += f", and {ledger.finding}"
        self.journal.note(f"{stage}, after {iterations:,} iterations: {reason}; {ending}")
        return following

    def _null_vector(self, switch: Switch, column: Column, answer: Answer) -> Array | None:
        """One of Aᴴ, if it shows that a stage has failed because b is outside the range."""
        if self._left_null is None:
            return answer.x if switch.reason == OUT_OF_RANGE else None
        has_failed = switch.stage is None and answer.residual > math.sqrt(diagnosis.EPS)
        is_outside = has_failed and self._left_null.excludes(column, answer.x)
        return self._left_null.vector if is_outside else None

    def _solve_adjoint(self, adjoint: sp.csr_array, b: Array) -> Array:
        with self.journal.timing("a null vector of the adjoint"):
            A, journal = SystemMatrix(adjoint, adjoint, self.A.context), Journal()
            other = StagedSolve(A, SetUps(A, journal, None, None), journal)
            other.begin(survey(A.tuned.problem), self.ledger.allowed, self._running, {})
            other._left_null = None
            return other.solve(Column(b, diagnosis.NULL_RTOL, 0.0), None, None).x

    def _least_squares(self, stage: Stage, b: Array, null: Array, maxiter: int) -> Answer:
        runner = self.setups[stage]
        assert isinstance(runner, Iteration)
        with self.journal.timing(str(stage)):
            answer = diagnosis.least_squares(runner, b, null, maxiter)
        self.journal.iterations[str(stage)] += answer.iterations
        return answer


def _failure(answer: Answer, maxiter: int) -> str:
    if answer.info < 0:
        return FAILURES.get(answer.info, "it broke down")
    return "it ran out of iterations" if answer.iterations >= maxiter else "it stagnated"
