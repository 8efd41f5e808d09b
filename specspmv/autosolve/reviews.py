"""The reviews of a stage, before its first iteration and in its pauses.

A review looks for an obstacle, asks `policy` for a quicker stage, and moves to faster kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from specspmv.autosolve import diagnosis, policy
from specspmv.autosolve.diagnosis import OUT_OF_RANGE, LeftNullVector
from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.ledger import INDEFINITE, Ledger, Status
from specspmv.autosolve.mixed import DOUBLE_PRODUCTS
from specspmv.autosolve.policy import Outlook, Progress, Switch
from specspmv.autosolve.stages import DIRECT, JACOBI_CG, PRODUCTS, Stage
from specspmv.runtime.arrays import Array
from specspmv.solvers.driver import Column

FIRST_DIAGNOSIS = 16  # iterations before the iterate is looked at for signs of a hopeless solve
MOST_DIGITS = 100.0  # stands for a residual that has overflowed


class Attempt:
    """One run of one stage. It has a `switch` if a review stopped it."""

    def __init__(
        self, ledger: Ledger, stage: Stage, column: Column, null: LeftNullVector | None = None
    ) -> None:
        self._ledger, self.stage, self.column, self._null = ledger, stage, column, null
        self.history: list[Progress] = []
        self.switch: Switch | None = None

    def review_start(self) -> Switch | None:
        """What can be judged before a matrix's first iteration.

        Jacobi seldom suits an indefinite matrix, and a small one is factored in less time than a
        program takes to make. An earlier run's pace says which kernels pay.
        """
        ledger, stage = self._ledger, self.stage
        self.history = [Progress(0, -math.log10(self._goal))]
        if stage != DIRECT and 0 < (pace := ledger.paces.get(stage, 0)) < math.inf:
            if not ledger.spent:
                ledger.setups.staleness(stage).digit_iterations = pace
                self._move_kernels()
        elif not ledger.paces and stage.preconditioner == "jacobi":
            others = ledger.others(stage)
            if ledger.survey.is_indefinite:
                return self._unless_refused(self._offer(policy.quicker, others))
            if DIRECT in others and not self.column.callback and self._is_direct_quick():
                return self._unless_refused(self._offer(policy.quicker, [DIRECT]))
        return None

    def review(self, done: int, distance: float, is_definite: bool, x: Array) -> int | None:
        """The iteration of the next review, or None if there is now a switch."""
        ledger, stage, history, column = self._ledger, self.stage, self.history, self.column
        digits, goal = math.log10(distance) if distance > 0 else 0.0, self._goal
        history.append(Progress(done, min(digits, MOST_DIGITS)))
        residual = distance * max(column.rtol, diagnosis.EPS)
        ledger.status = Status(str(stage), residual, max(1 + digits / math.log10(goal), 0))
        switch = self._switch(is_definite)
        if done >= FIRST_DIAGNOSIS or switch:
            reason = diagnosis.obstacle(ledger.A, ledger.survey, column, x, distance)
            switch = Switch(None, reason) if reason else switch
        if self._null and policy.is_stuck(stage, history) and self._null.excludes(column, x):
            switch = Switch(None, OUT_OF_RANGE)
        if switch := self._unless_refused(switch):
            self.switch = switch
            if switch.stage not in (None, stage):
                ledger.paces[stage] = policy.pace(stage, history, ledger.outlook(stage))
            return None
        is_known = ledger.setups.staleness(stage).digit_iterations
        if done >= policy.FIRST_FORECAST or (is_known and len(history) == 1):
            self._move_kernels()
        return policy.next_review(done)

    @property
    def _goal(self) -> float:
        return min(max(self.column.rtol, diagnosis.EPS), 0.1)

    def _switch(self, is_definite: bool) -> Switch | None:
        ledger, stage, history = self._ledger, self.stage, self.history
        others, age = ledger.others(stage), ledger.setups.staleness(stage)
        if age.is_stale and policy.repays_refresh(stage, history, age.wasted, self._outlook):
            return Switch(stage, "the preconditioner of an earlier matrix had become dear")
        if not is_definite and any(other.method != "cg" for other in others):
            return Switch(None, INDEFINITE)
        if not others and not age.is_stale and DIRECT not in ledger.allowed:  # the user's method
            return None
        if history[-1].iterations < policy.FIRST_FORECAST or ledger.is_on_course(stage, history):
            return None
        switch = self._offer(policy.review, others)
        is_to_multigrid = switch and switch.stage and switch.stage.preconditioner == "amg"
        if is_to_multigrid and ledger.doubts_multigrid():
            return self._offer(policy.review, others)
        return switch

    def _is_direct_quick(self) -> bool:
        ledger, stage, at = self._ledger, self.stage, self._outlook
        least = ledger.setups.factorings.least
        if not policy.is_quick_beside_a_try(least, stage, at.costs):
            return False
        if policy.is_worth_guessing(stage, self.history, least, at):
            ledger.price_direct(exactly=False)
        costs = self._outlook.costs
        return policy.is_quick_beside_a_try(costs.setup(DIRECT).seconds, stage, costs)

    @property
    def _outlook(self) -> Outlook:
        """The last run has already judged the stages for its number of solves."""
        return self._ledger.outlook(self.stage)._replace(further=self._ledger.workload.further)

    def _offer(self, choose: Callable[..., Switch | None], others: list[Stage]) -> Switch | None:
        """The policy's choice. A direct solve is priced by a guess, and exactly if it may win."""
        ledger, stage, history, at = self._ledger, self.stage, self.history, self._outlook
        factorings = ledger.setups.factorings
        if DIRECT not in others or ledger.paces.get(DIRECT) == math.inf:
            return choose(stage, history, [other for other in others if other != DIRECT], at)
        if not factorings.is_priced:
            if not policy.is_worth_guessing(stage, history, factorings.least, at):
                return choose(stage, history, others, at)
            ledger.price_direct(exactly=False)
            at = self._outlook
        switch = choose(stage, history, others, at)
        if factorings.is_exact or not (
            switch.stage == DIRECT if switch else policy.is_worth_analysing(stage, history, at)
        ):
            return switch
        ledger.price_direct(exactly=True)
        return choose(stage, history, others, self._outlook)

    def _unless_refused(self, switch: Switch | None) -> Switch | None:
        """The next stage is set up first, so that this one loses nothing if it is refused."""
        if switch and switch.stage and (refusal := self._objection(switch.stage)):
            self._ledger.journal.note(f"passed over {switch.stage}: {refusal}")
            return None
        return switch

    def _objection(self, stage: Stage) -> str:
        """Set up a stage that is only quicker, or say why it is not to be taken for that alone.

        Strong convection can make a regular matrix singular to its factors. Shifted ones would
        then meet the goal with an x far from the solution, which iterating may yet find.
        """
        ledger = self._ledger
        if (refusal := ledger.set_up(stage)) or ledger.survey.is_hermitian:
            return refusal
        runner, has_diagonal = ledger.setups[stage], ledger.survey.spread < math.inf
        if isinstance(runner, DirectSolve) and runner.is_shifted and has_diagonal:
            ledger.paces[DIRECT] = math.inf
            return "the matrix is singular to working precision"
        return ""

    def _move_kernels(self) -> None:
        ledger, stage, done = self._ledger, self.stage, self.history[-1].iterations
        A, journal, single = ledger.A, ledger.journal, ledger.setups.single
        at = ledger.outlook(stage)
        products = policy.products_to_come(stage, self.history, at)
        mixes = stage == JACOBI_CG and at.costs.single is not None
        mixes = mixes and (bool(single.copy) or policy.repays_rounding(products, at.costs, done))
        in_double = DOUBLE_PRODUCTS * (1 + at.further) if mixes else products
        if done and (waiting := ledger.workload.waiting):
            iterations = done + policy.forecast(stage, self.history, at)
            if ledger.block_columns(stage, iterations, waiting):
                in_double *= 1 - waiting / (1 + at.further)  # blocks have their own kernels
        so_far = 0 if mixes else PRODUCTS[stage.method] * done
        with journal.timing("kernels"):
            if A.move_up(so_far, in_double):
                plan, count = A.operator.plan.method, max(so_far, in_double)
                journal.note(f"moved A to {plan} kernels, for {count:,.0f} products")
            if mixes and not single.copy:
                single.make_copy()
                journal.note(f"moved to single precision, for {products:,.0f} products")
