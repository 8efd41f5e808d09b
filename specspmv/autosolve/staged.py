"""The solve of one right-hand side, in stages: each is a method with a preconditioner.

    run the stage, with a review every few iterations
    if a review finds a quicker stage, or this one fails: go on there, from the best x so far

The stage that succeeds is where the next solve starts. `policy` makes the choices.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve import diagnosis, mixed, policy
from specspmv.autosolve.diagnosis import OUT_OF_RANGE, ROUNDING
from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.iteration import RESTART, Iteration
from specspmv.autosolve.journal import Journal
from specspmv.autosolve.mixed import DOUBLE_PRODUCTS
from specspmv.autosolve.policy import Outlook, Progress, Switch
from specspmv.autosolve.setups import SetUps
from specspmv.autosolve.stages import BLOCK_COLUMNS, DIRECT, JACOBI_CG, PRODUCTS, Stage, StageCosts
from specspmv.autosolve.survey import MatrixSurvey, survey
from specspmv.runtime.arrays import Array
from specspmv.runtime.system import SYSTEM
from specspmv.solvers.driver import Answer, Column
from specspmv.solvers.minres import INDEFINITE_M
from specspmv.solvers.restarts import NOT_FINITE, STAGNATION

SWEEPS, LEAST_ITERATIONS = 10, 100  # without `maxiter`, a stage gets so many times the rows
FIRST_DIAGNOSIS = 16  # iterations before the iterate is looked at for signs of a hopeless solve
MOST_DIGITS = 100.0  # stands for a residual that has overflowed
BLOCK_WORKSPACE, BLOCK_MEMORY = 16, 0.25  # a solve's blocks beside a basis, and their share of it

INDEFINITE = "A or M is indefinite"
UNFIT = "a direct solve might not fit in memory"
FAILURES = {NOT_FINITE: "NaN or infinity turned up", INDEFINITE_M: "M is indefinite"}


@dataclass
class Attempt:
    """One run of one stage. It has a `switch` if a review stopped it."""

    stage: Stage
    column: Column
    history: list[Progress] = field(default_factory=list)
    switch: Switch | None = None


class Status(NamedTuple):
    """What a solve is doing, about its relative residual, and its share of the digits."""

    activity: str
    residual: float
    share: float


class StagedSolve:
    """Solves for one column after another. The next starts on `stage`, one of those `allowed`.

    The caller says what is to come: `further` solves after the next, of which the `waiting` could
    go in blocks, and in turn would take the share `independence` of their iterations.
    The last solve took `iterations` on its stage, and `is_at_rounding` if only that kept it from
    its goal. `spent` is the estimated seconds of all work so far, and `paces` has the iterations
    for a digit of each stage that has run: infinity if it failed. `status` is for a progress bar.
    """

    def __init__(self, A: SystemMatrix, setups: SetUps, journal: Journal) -> None:
        self.A, self.setups, self.journal = A, setups, journal
        self.further, self.waiting, self.independence = 0.0, 0, 1.0
        self.iterations, self.spent, self._digits = 0, 0.0, 1.0
        self._direct_seconds = 0.0
        self.status = Status("", math.nan, 0.0)

    def begin(
        self,
        survey: MatrixSurvey,
        allowed: list[Stage],
        stage: Stage,
        paces: Mapping[Stage, float],
    ) -> None:
        """For a new matrix. Only a failure leads to a stage that has failed before."""
        self.survey, self.allowed, self.stage = survey, allowed, stage
        self.setups.follow(survey, stage)
        self.paces, self._prices = dict(paces), self.A.prices
        self._excused: set[Stage] = set()  # never tried, or refused for want of memory
        self._unsuited: set[Stage] = set()
        may_seek = not survey.is_hermitian and Stage("gmres", "jacobi") in allowed
        self._left_null = (
            diagnosis.LeftNullVector(self.A, self._solve_adjoint) if may_seek else None
        )

    def solve(self, column: Column, x0: Array | None, maxiter: int | None) -> Answer:
        """The first answer that meets the goal, or else the best. `b` is finite, and not zero."""
        self._failed = set(self._unsuited)
        self._may_mix, self._spent_before, self._analysing = mixed.takes(column), self.spent, 0.0
        self._left: Counter[Stage] = Counter()  # for being slow, after so many iterations
        self.setups.solves = 1 + self.further * (1 - self._renewals)
        self.is_at_rounding, self.status = False, Status(str(self.stage), 1.0, 0.0)
        self._finding = ""  # why the direct solve has failed
        best, iterations = Answer(np.zeros_like(column.b), 0, 1, math.inf), 0
        reached = 1.0  # the residual that a new start must beat
        stage: Stage | None = self.stage if maxiter == 0 else self._first_stage(column)
        while stage is not None:
            most = max(SWEEPS * len(column.b), LEAST_ITERATIONS)
            limit = most if maxiter is None else maxiter - iterations
            answer = self._run(attempt := Attempt(stage, column), x0, limit)
            iterations += answer.iterations
            if answer.info == 0:
                # Where every stage fails, the fault may be b's. Here it was the other stages'.
                best, self.stage, self._unsuited = answer, stage, self._failed
                self.paces |= dict.fromkeys(self._failed - self._excused, math.inf)
                if self.paces.get(stage, math.inf) == math.inf:
                    self.paces[stage] = answer.iterations / self._digits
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

    def is_trial_due(self) -> bool:
        """Whether a sequence of direct solves should try to iterate again."""
        costs = StageCosts(self._prices, direct=self.setups.factorings.costs)
        if is_due := len(self.allowed) > 1 and policy.is_trial_due(self._direct_seconds, costs):
            self._direct_seconds = 0.0
        return is_due

    def best_start(self, solves: int) -> Stage:
        """Where a later run should start: on this stage, or on factors that are now analysed."""
        paces = {self.stage: self.paces.get(self.stage, 0.0)}  # none if it ended at rounding
        if self.setups.factorings.is_exact and DIRECT not in self.paces:
            paces[DIRECT] = 0.0
        return policy.best_start(paces, self._digits, solves, self._outlook(self.stage))

    def block_columns(self, stage: Stage, iterations: float, waiting: int) -> int:
        """How many of the columns to take at once, if one alone takes so many iterations."""
        if isinstance(runner := self.setups[stage], DirectSolve):
            return waiting if runner.is_exact else 0
        columns = iterations, self.independence, waiting, runner.has_taken_blocks
        if runner.takes_blocks and policy.repays_block(stage, *columns, self._outlook(stage)):
            vectors = BLOCK_COLUMNS * (BLOCK_WORKSPACE + RESTART * (stage.method == "gmres"))
            needed = vectors * self.A.matrix.shape[0] * self.A.matrix.dtype.itemsize
            if needed <= BLOCK_MEMORY * SYSTEM.memory_bytes():
                return min(waiting, BLOCK_COLUMNS)
        return 0

    def _run(self, attempt: Attempt, x0: Array | None, maxiter: int) -> Answer:
        stage, column = attempt.stage, attempt.column
        self._running = stage
        if refusal := self._refusal(stage):
            attempt.switch = Switch(None, refusal)
            return Answer(np.zeros_like(column.b), 0, 1, 1.0)
        with self.journal.timing(str(stage)):
            if isinstance(runner := self.setups[stage], DirectSolve):
                self._announce(str(stage))
                _, factors, solve = self.setups.factorings.costs
                self._direct_seconds += solve + (0 if runner.is_exact else factors)
                answer = runner.run(column, x0, maxiter)
                if answer.info and runner.finding:
                    attempt.switch, self._finding = Switch(None, runner.finding), runner.finding
            else:
                answer = runner.run(column, x0, maxiter, partial(self._review, attempt))
                self._book(attempt, answer)
        self.journal.iterations[str(stage)] += answer.iterations
        return answer

    def _refusal(self, stage: Stage) -> str:
        """Set the stage up, or say why that cannot be done and rule out all like it."""
        try:
            if self.setups.held(stage) is None:
                self._announce(f"setting up {stage}")
                price = self._outlook(stage).costs.setup(stage).seconds
                self.spent += price if price < math.inf else 0
            self.setups[stage]
        except (ValueError, MemoryError) as error:
            alike = {
                other for other in self.allowed if other.preconditioner == stage.preconditioner
            }
            self._failed |= {stage} if stage == DIRECT else alike
            self._excused |= alike if isinstance(error, MemoryError) else set()
            if stage == DIRECT:
                self._finding = str(error)
            return str(error) or "there is not enough memory"
        return ""

    def _objection(self, stage: Stage) -> str:
        """Set up a stage that is only quicker, or say why it is not to be taken for that alone.

        Strong convection can make a regular matrix singular to its factors. Shifted ones would
        then meet the goal with an x far from the solution, which iterating may yet find.
        """
        if (refusal := self._refusal(stage)) or self.survey.is_hermitian:
            return refusal
        runner, has_diagonal = self.setups[stage], self.survey.spread < math.inf
        if isinstance(runner, DirectSolve) and runner.is_shifted and has_diagonal:
            self.paces[DIRECT] = math.inf
            return "the matrix is singular to working precision"
        return ""

    def _following(self, stage: Stage, switch: Switch, iterations: int) -> Stage | None:
        following, reason = switch
        if following in (None, stage) and self.setups.staleness(stage).is_stale:
            self.setups.refresh(stage)
            following, ending = stage, "remade it"
        else:
            if following is None:
                following = self._after_failure(stage, reason)
            else:
                self._left[stage] += iterations
            ending = f"moved to {following}" if following else "nothing is left to try"
            if following is None and self._finding not in reason:
                ending += f", and {self._finding}"
        self.journal.note(f"{stage}, after {iterations:,} iterations: {reason}; {ending}")
        return following

    def _after_failure(self, stage: Stage, reason: str) -> Stage | None:
        self._failed.add(stage)
        if reason == OUT_OF_RANGE:
            return None
        if stage == DIRECT:  # only a stage that was left for being slow may yet succeed
            untried = set(self.allowed) - set(self._left) - self._failed
            self._failed |= untried
            self._excused |= untried
        elif reason == INDEFINITE and stage.preconditioner in ("none", "jacobi"):
            self._failed |= {other for other in self.allowed if other.method == stage.method}
        open_stages = [other for other in self.allowed if other not in self._failed]
        if DIRECT in open_stages:
            self._price_direct(exactly=open_stages == [DIRECT])
            if self._outlook(stage).costs.direct.factors == math.inf:
                self._finding = UNFIT
        return policy.after_failure(open_stages, self._outlook(stage).costs)

    def _review(
        self, attempt: Attempt, done: int, distance: float, is_definite: bool, x: Array
    ) -> int | None:
        """The iteration of the next review, or None if the attempt now has a switch."""
        stage, history = attempt.stage, attempt.history
        digits = math.log10(distance) if distance > 0 else 0.0
        history.append(Progress(done, min(digits, MOST_DIGITS)))
        goal = max(attempt.column.rtol, diagnosis.EPS)
        self.status = Status(
            str(stage), distance * goal, max(1 + digits / math.log10(min(goal, 0.1)), 0)
        )
        switch = self._switch(stage, history, is_definite)
        if done >= FIRST_DIAGNOSIS or switch:
            reason = diagnosis.obstacle(self.A, self.survey, attempt.column, x, distance)
            switch = Switch(None, reason) if reason else switch
        null = self._left_null
        if null and policy.is_stuck(stage, history) and null.excludes(attempt.column, x):
            switch = Switch(None, OUT_OF_RANGE)
        # The next stage is set up first, so that this one loses nothing if it is refused.
        if switch and switch.stage and (refusal := self._objection(switch.stage)):
            self.journal.note(f"passed over {switch.stage}: {refusal}")
        elif switch:
            attempt.switch = switch
            if switch.stage not in (None, stage):
                self.paces[stage] = policy.pace(stage, history, self._outlook(stage))
            return None
        if done >= policy.FIRST_FORECAST or self.setups.staleness(stage).digit_iterations:
            with self.journal.timing("kernels"):
                self._move_kernels(stage, history)
        return policy.next_review(done)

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
            other.begin(survey(A.tuned.problem), self.allowed, self._running, {})
            other._left_null = None
            return other.solve(Column(b, diagnosis.NULL_RTOL, 0.0), None, None).x

    def _least_squares(self, stage: Stage, b: Array, null: Array, maxiter: int) -> Answer:
        runner = self.setups[stage]
        assert isinstance(runner, Iteration)
        with self.journal.timing(str(stage)):
            answer = diagnosis.least_squares(runner, b, null, maxiter)
        self.journal.iterations[str(stage)] += answer.iterations
        return answer

    def _move_kernels(self, stage: Stage, history: list[Progress]) -> None:
        products = policy.products_to_come(stage, history, at := self._outlook(stage))
        single = self.setups.single
        mixes = stage == JACOBI_CG and at.costs.single is not None
        mixes = mixes and (single.copy is not None or policy.repays_rounding(products, at.costs))
        in_double = DOUBLE_PRODUCTS * (1 + at.further) if mixes else products
        iterations = history[-1].iterations + policy.forecast(stage, history, at)
        if self.waiting and self.block_columns(stage, iterations, self.waiting):
            in_double *= 1 - self.waiting / (1 + at.further)  # blocks multiply by plain CSR
        done = 0 if mixes else PRODUCTS[stage.method] * history[-1].iterations
        if self.A.move_up(done, in_double):
            plan = self.A.operator.plan.method
            self.journal.note(
                f"moved A to {plan} kernels, for {max(done, in_double):,.0f} products"
            )
        if mixes and not single.copy:
            single.make_copy()
            self.journal.note(f"moved to single precision, for {products:,.0f} products")

    def _switch(self, stage: Stage, history: list[Progress], is_definite: bool) -> Switch | None:
        others = [other for other in self.allowed if other != stage and other not in self._failed]
        at, age = self._outlook(stage), self.setups.staleness(stage)
        if age.is_stale and policy.repays_refresh(stage, history, age.wasted, at):
            return Switch(stage, "the preconditioner of an earlier matrix had become dear")
        if not is_definite and any(other.method != "cg" for other in others):
            return Switch(None, INDEFINITE)
        if not others and not age.is_stale and DIRECT not in self.allowed:  # the user's method
            return None
        if history[-1].iterations < policy.FIRST_FORECAST:
            return None
        return self._offer(policy.review, stage, history, others)

    def _offer(
        self,
        choose: Callable[..., Switch | None],
        stage: Stage,
        history: list[Progress],
        others: list[Stage],
    ) -> Switch | None:
        """The policy's choice. A direct solve is priced by a guess, and exactly if it may win."""
        at, factorings = self._outlook(stage), self.setups.factorings
        if DIRECT not in others or self.paces.get(DIRECT) == math.inf:
            return choose(stage, history, [other for other in others if other != DIRECT], at)
        if not factorings.is_priced:
            if not policy.is_worth_guessing(stage, history, factorings.least, at):
                return choose(stage, history, others, at)
            self._price_direct(exactly=False)
        switch = choose(stage, history, others, at := self._outlook(stage))
        may_win = (
            switch.stage == DIRECT if switch else policy.is_worth_analysing(stage, history, at)
        )
        if factorings.is_exact or not may_win:
            return switch
        self._price_direct(exactly=True)
        return choose(stage, history, others, self._outlook(stage))

    def _first_stage(self, column: Column) -> Stage:
        """Jacobi seldom suits an indefinite matrix, so that is judged before any iteration."""
        stage = self.stage
        if self.paces or not self.survey.is_indefinite or stage.preconditioner != "jacobi":
            return stage
        history = [Progress(0, -math.log10(min(max(column.rtol, diagnosis.EPS), 0.1)))]
        others = [other for other in self.allowed if other != stage and other not in self._failed]
        if not (switch := self._offer(policy.quicker, stage, history, others)):
            return stage
        if switch.stage and (refusal := self._objection(switch.stage)):
            self.journal.note(f"passed over {switch.stage}: {refusal}")
            return stage
        return self._following(stage, switch, 0) or stage

    def _book(self, attempt: Attempt, answer: Answer) -> None:
        """Count the time, and what a preconditioner loses as it ages."""
        each = self._outlook(attempt.stage).costs.iteration(attempt.stage)
        self.spent += each * answer.iterations
        if answer.info == 0 and attempt.history and (digits := attempt.history[0].digits) >= 1:
            if (age := self.setups.staleness(attempt.stage)).is_stale:
                age.wasted += each * max(answer.iterations - age.digit_iterations * digits, 0)
            else:
                age.digit_iterations = self.paces[attempt.stage] = answer.iterations / digits
            self._digits = digits

    @property
    def _renewals(self) -> float:
        return min(self.journal.updates / max(self.journal.solves, 1), 1.0)

    def _outlook(self, stage: Stage) -> Outlook:
        setups, single = self.setups, self.setups.single
        in_single = single.share if self._may_mix and single.is_possible else None
        direct = setups.factorings.costs
        if direct.factors == math.inf:  # and so they would be in single precision
            direct = setups.factorings.single
        return Outlook(
            StageCosts(self.A.prices, self.A.kernels, in_single, direct, setups.made),
            self.survey.eigenvalue,
            self.further,
            setups.staleness(stage).digit_iterations,
            self.spent - self._spent_before - self._analysing,
            self._left[stage],
            self.paces,
            self._renewals,
            len({other.preconditioner for other in self.allowed if other != DIRECT}) == 1,
            self._analysing,
            self.survey.is_indefinite and not self.survey.is_saddle,
        )

    def _announce(self, activity: str) -> None:
        self.status = self.status._replace(activity=activity)

    def _price_direct(self, exactly: bool) -> None:
        factorings = self.setups.factorings
        self._announce("pricing a direct solve")
        if exactly:
            self._analysing += factorings.costs.analysis
            self.spent += factorings.costs.analysis
        with self.journal.timing("pricing a direct solve"):
            (factorings.analyse if exactly else factorings.guess)()
        if factorings.single.factors == math.inf:
            self.journal.note(UNFIT)


def _failure(answer: Answer, maxiter: int) -> str:
    if answer.info < 0:
        return FAILURES.get(answer.info, "it broke down")
    return "it ran out of iterations" if answer.iterations >= maxiter else "it stagnated"
