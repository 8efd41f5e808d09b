"""The account of one matrix's solves: the stages that are open, their paces and the time spent.

It gathers the `Outlook` from which `policy` chooses.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve import mixed, policy, probe
from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.iteration import RESTART
from specspmv.autosolve.journal import Journal
from specspmv.autosolve.policy import Outlook, Progress
from specspmv.autosolve.setups import SetUps
from specspmv.autosolve.stages import BLOCK_COLUMNS, DIRECT, Stage, StageCosts
from specspmv.autosolve.survey import INDEFINITE_GAP, MatrixSurvey
from specspmv.runtime.system import SYSTEM
from specspmv.solvers.driver import Answer, Column

BLOCK_WORKSPACE, BLOCK_MEMORY = 16, 0.25  # a solve's blocks beside a basis, and their share of it

INDEFINITE = "A or M is indefinite"
UNFIT = "a direct solve might not fit in memory"


class Status(NamedTuple):
    """What a solve is doing, about its relative residual, and its share of the digits."""

    activity: str
    residual: float
    share: float


class Workload(NamedTuple):
    """The solves to expect after the next: by this run so far, and `recalled` from the last run.

    The `waiting` could go in blocks. In turn they would take the share `independence` of their
    iterations.
    """

    further: float = 0.0
    recalled: float = 0.0
    waiting: int = 0
    independence: float = 1.0


class Ledger:
    """`spent` is the estimated seconds of all work so far. `paces` has the iterations for a digit
    of each stage that has run: infinity if it failed. `finding` is why the direct solve has failed,
    and `status` is for a progress bar.
    """

    def __init__(self, A: SystemMatrix, setups: SetUps, journal: Journal) -> None:
        self.A, self.setups, self.journal = A, setups, journal
        self.workload, self.status = Workload(), Status("", math.nan, 0.0)
        self.spent, self._digits, self._direct_seconds = 0.0, 1.0, 0.0

    def begin(
        self,
        survey: MatrixSurvey,
        allowed: list[Stage],
        paces: Mapping[Stage, float],
        winner: Stage | None = None,
    ) -> None:
        """For a new matrix. Only a failure leads to a stage that has failed before.

        `winner` is the stage that an earlier run ended on, among those with `paces`.
        """
        self._won = {winner: paces[winner]} if winner and winner in paces else {}
        self.survey, self.allowed, self.paces = survey, allowed, dict(paces)
        self._prices = self.A.prices
        self._excused: set[Stage] = set()  # never tried, or refused for want of memory
        self._unsuited: set[Stage] = set()
        self._slow_share: float | None = None

    def begin_solve(self, column: Column, stage: Stage) -> None:
        self._failed, self.finding = set(self._unsuited), ""
        self._may_mix, self._spent_before, self._analysing = mixed.takes(column), self.spent, 0.0
        self._left: Counter[Stage] = Counter()  # for being slow, after so many iterations
        self.setups.solves = 1 + self._further * (1 - self._renewals)
        self.status = Status(str(stage), 1.0, 0.0)

    def others(self, stage: Stage) -> list[Stage]:
        """The stages that are open beside this one."""
        return [other for other in self.allowed if other != stage and other not in self._failed]

    def is_on_course(self, stage: Stage, history: Sequence[Progress]) -> bool:
        """Whether an earlier run's winner is doing no worse than then, and on no more solves."""
        allowed = policy.MARGIN * self._won.get(stage, 0) * history[0].digits
        has_no_more = self.workload.recalled >= self.workload.waiting
        return has_no_more and history[-1].iterations <= allowed < math.inf

    def outlook(self, stage: Stage) -> Outlook:
        setups, single, survey = self.setups, self.setups.single, self.survey
        in_single = single.share if self._may_mix and single.is_possible else None
        direct = setups.factorings.costs
        if direct.factors == math.inf:  # and so they would be in single precision
            direct = setups.factorings.single
        has_waves = survey.is_indefinite and not survey.is_saddle
        is_crowded = (self._slow_share or 0) > probe.CROWDED
        has_null_vectors = survey.has_small_sums or survey.is_saddle or setups.has_modes
        # Crowded modes reach far lower than the row sums suggest.
        gap = INDEFINITE_GAP / self._prices.size.rows if is_crowded else math.inf
        return Outlook(
            StageCosts(self.A.prices, self.A.kernels, in_single, direct, setups.made),
            min(survey.eigenvalue, gap),
            self._further,
            setups.staleness(stage).digit_iterations,
            self.spent - self._spent_before - self._analysing,
            self._left[stage],
            self.paces,
            self._renewals,
            len({other.preconditioner for other in self.allowed if other != DIRECT}) == 1,
            self._analysing,
            has_waves or is_crowded or not has_null_vectors,
            (self.journal.solves, self._spent_before),
        )

    def announce(self, activity: str) -> None:
        self.status = self.status._replace(activity=activity)

    def set_up(self, stage: Stage) -> str:
        """Set the stage up, or say why that cannot be done and rule out all like it."""
        try:
            if self.setups.held(stage) is None:
                self.announce(f"setting up {stage}")
                price = self.outlook(stage).costs.setup(stage).seconds
                self.spent += price if price < math.inf else 0
            self.setups[stage]
        except (ValueError, MemoryError) as error:
            alike = {
                other for other in self.allowed if other.preconditioner == stage.preconditioner
            }
            self._failed |= {stage} if stage == DIRECT else alike
            self._excused |= alike if isinstance(error, MemoryError) else set()
            if stage == DIRECT:
                self.finding = str(error)
            return str(error) or "there is not enough memory"
        return ""

    def doubts_multigrid(self) -> bool:
        """Whether a probe, which is made once and only where it may, finds that it will fail."""
        survey = self.survey
        if survey.kind != "definite" or survey.is_dominant or self._slow_share is not None:
            return False
        with self.journal.timing("a probe of the slow modes"):
            self._slow_share = share = probe.slow_share(self.A, survey.reciprocals)
        if share > probe.CROWDED:
            self.journal.note(f"{share:.0%} of the modes are slow, which multigrid seldom suits")
        return share > probe.CROWDED

    def price_direct(self, exactly: bool) -> None:
        factorings = self.setups.factorings
        self.announce("pricing a direct solve")
        if exactly:
            self._analysing += factorings.costs.analysis
            self.spent += factorings.costs.analysis
        with self.journal.timing("pricing a direct solve"):
            (factorings.analyse if exactly else factorings.guess)()
        if factorings.single.factors == math.inf:
            self.journal.note(UNFIT)

    def book_direct_solve(self, runner: DirectSolve) -> None:
        _, factors, solve = self.setups.factorings.costs
        self._direct_seconds += solve + (0 if runner.is_exact else factors)

    def book_iterations(self, stage: Stage, history: Sequence[Progress], answer: Answer) -> None:
        """Count the time, and what a preconditioner loses as it ages."""
        each = self.outlook(stage).costs.iteration(stage)
        self.spent += each * answer.iterations
        if answer.info == 0 and history and (digits := history[0].digits) >= 1:
            if (age := self.setups.staleness(stage)).is_stale:
                age.wasted += each * max(answer.iterations - age.digit_iterations * digits, 0)
            else:
                age.digit_iterations = self.paces[stage] = answer.iterations / digits
            self._digits = digits

    def book_success(self, stage: Stage, iterations: int) -> None:
        """Where every stage fails, the fault may be b's. Here it was the other stages'."""
        self._unsuited = self._failed
        self.paces |= dict.fromkeys(self._failed - self._excused, math.inf)
        if self.paces.get(stage, math.inf) == math.inf:
            self.paces[stage] = iterations / self._digits

    def book_departure(self, stage: Stage, iterations: int) -> None:
        """The stage is left for being slow."""
        self._left[stage] += iterations

    def after_failure(self, stage: Stage, reason: str) -> Stage | None:
        """Close the stage, with those that the failure rules out, and give the next."""
        self._failed.add(stage)
        if stage == DIRECT:  # only a stage that was left for being slow may yet succeed
            untried = set(self.allowed) - set(self._left) - self._failed
            self._failed |= untried
            self._excused |= untried
        elif reason == INDEFINITE and stage.preconditioner in ("none", "jacobi"):
            self._failed |= {other for other in self.allowed if other.method == stage.method}
        if DIRECT in (open_stages := self.others(stage)):
            self.price_direct(exactly=open_stages == [DIRECT])
            if self.outlook(stage).costs.direct.factors == math.inf:
                self.finding = UNFIT
        return policy.after_failure(open_stages, self.outlook(stage).costs)

    def is_trial_due(self) -> bool:
        """Whether a sequence of direct solves should try to iterate again."""
        costs = StageCosts(self._prices, direct=self.setups.factorings.costs)
        if is_due := len(self.allowed) > 1 and policy.is_trial_due(self._direct_seconds, costs):
            self._direct_seconds = 0.0
        return is_due

    def best_start(self, stage: Stage, solves: int) -> Stage:
        """Where a later run should start: on this stage, or on factors that are now analysed."""
        if stage == DIRECT:
            return stage
        paces = {stage: self.paces.get(stage, 0.0)}  # none if it ended at rounding
        if self.setups.factorings.is_exact and DIRECT not in self.paces:
            paces[DIRECT] = 0.0
        return policy.best_start(paces, self._digits, solves, self.outlook(stage))

    def block_columns(self, stage: Stage, iterations: float, waiting: int) -> int:
        """How many of the columns to take at once, if one alone takes so many iterations."""
        if isinstance(runner := self.setups[stage], DirectSolve):
            return min(waiting, BLOCK_COLUMNS) if runner.is_exact else 0
        columns = iterations, self.workload.independence, waiting, runner.has_taken_blocks
        if runner.takes_blocks and policy.repays_block(stage, *columns, self.outlook(stage)):
            vectors = BLOCK_COLUMNS * (BLOCK_WORKSPACE + RESTART * (stage.method == "gmres"))
            needed = vectors * self.A.matrix.shape[0] * self.A.matrix.dtype.itemsize
            if needed <= BLOCK_MEMORY * SYSTEM.memory_bytes():
                return min(waiting, BLOCK_COLUMNS)
        return 0

    @property
    def _further(self) -> float:
        return max(self.workload.further, self.workload.recalled)

    @property
    def _renewals(self) -> float:
        return min(self.journal.updates / max(self.journal.solves, 1), 1.0)
