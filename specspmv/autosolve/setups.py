"""The preconditioner or factors of each stage, which may outlive an update of the matrix."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.factors import Factorings
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.journal import Journal
from specspmv.autosolve.mixed import SinglePrecision
from specspmv.autosolve.stages import DIRECT, JACOBI_CG, SET_UP, Stage
from specspmv.autosolve.survey import MatrixSurvey
from specspmv.preconditioners.amg import amg
from specspmv.preconditioners.saddle import saddle
from specspmv.runtime.arrays import Array
from specspmv.solvers import arguments
from specspmv.tuning.prices import note_code

WITH_MODES: dict[str, Callable[..., Any]] = {"amg": amg, "saddle": saddle}


@dataclass
class Staleness:
    """How far a preconditioner has fallen behind, if it was made for an earlier matrix.

    It took `digit_iterations` for each digit when it was new, and has `wasted` seconds on more.
    """

    is_stale: bool = False
    digit_iterations: float = 0.0
    wasted: float = 0.0


class SetUps:
    """`setups[stage]` is set up on first use, and raises ValueError if the matrix does not suit.

    `given` is the user's own M, checked, and `modes` the near-null space.
    """

    def __init__(self, A: SystemMatrix, journal: Journal, given: Any, modes: Array | None) -> None:
        self._A, self._journal, self._given, self._modes = A, journal, given, modes
        self.single, self.factorings = SinglePrecision(A), Factorings(A)
        self._made: dict[Stage, Iteration | DirectSolve] = {}
        self._ages: dict[str, Staleness] = {}
        self.has_modes = modes is not None
        self.solves = 1.0  # that are expected of the matrix

    def __getitem__(self, stage: Stage) -> Iteration | DirectSolve:
        if stage not in self._made:
            if stage == DIRECT:
                self._made[stage] = DirectSolve(
                    self._A, self.factorings, self._journal, self.solves
                )
            else:
                M, single = self._preconditioner(stage), self.single if stage == JACOBI_CG else None
                self._made[stage] = Iteration(self._A, stage.method, M, single)
        return self._made[stage]

    @property
    def made(self) -> list[str]:
        return [stage.preconditioner for stage in self._made]

    def held(self, stage: Stage) -> Iteration | DirectSolve | None:
        """What has been set up for the stage, if anything."""
        return self._made.get(stage)

    def staleness(self, stage: Stage) -> Staleness:
        return self._ages.setdefault(stage.preconditioner, Staleness())

    def describe(self, stage: Stage) -> str:
        """The stage's preconditioner or factors, if there are any that can tell of themselves."""
        runner = self.held(stage)
        held = runner.M if isinstance(runner, Iteration) else runner
        return "" if isinstance(held, np.ndarray | None) else repr(held)

    def keep_only(self, stage: Stage) -> None:
        self._made = {stage: self._made[stage]} if stage in self._made else {}
        self._ages = {stage.preconditioner: self.staleness(stage)}
        if stage != DIRECT:
            self.factorings.release()

    def follow(self, survey: MatrixSurvey, stage: Stage) -> None:
        """A has new values, with this survey. The stage's set-up is kept if it has one."""
        self.factorings.follow()
        self.single.follow(survey)
        self._reciprocals, runner = survey.reciprocals, self._made.get(stage)
        M = runner.M if isinstance(runner, Iteration) and stage.preconditioner in SET_UP else None
        if M is not None and M.dtype == self._A.matrix.dtype:
            self.keep_only(stage)
            self.staleness(stage).is_stale = True
        else:
            self._made, self._ages = {}, {}

    def follow_values(self) -> None:
        """A has new values in the same pattern, and the direct stage goes on without a survey."""
        self.factorings.follow(is_alike=True)
        if isinstance(runner := self._made.get(DIRECT), DirectSolve):
            runner.follow()

    def refresh(self, stage: Stage) -> None:
        """If the new matrix is refused, so is the set-up that the stage's next use tries."""
        runner = self._made[stage]
        assert isinstance(runner, Iteration)
        self._made, self._ages = {}, {}
        with self._journal.timing(f"set-up of {stage.preconditioner}"), suppress(ValueError):
            runner.M.update(self._A.operator)
            self._made[stage] = runner

    def _preconditioner(self, stage: Stage) -> Any:
        name, A = stage.preconditioner, self._A.operator  # which brings its threads and its cache
        if name == "jacobi":
            return abs(self._reciprocals) if stage.method == "minres" else self._reciprocals
        if name not in SET_UP:
            # A function waits for the type of each solve.
            if isinstance(self._given, LinearOperator) or not callable(self._given):
                self._given = arguments.built(self._given, A, A.dtype, arguments.USUAL_CALLS)
            return self._given
        for other, runner in self._made.items():
            if other.preconditioner == name and isinstance(runner, Iteration):
                return runner.M
        with self._journal.timing(f"set-up of {name}"):
            if name == "amg":
                self._A.pack()  # which costs little, since the finest level is a rounded copy of it
            if name in WITH_MODES:
                M = WITH_MODES[name](self._A.operator, self._modes)
            else:
                M = arguments.NAMED[name](A)
        note_code(self._A.context, A.dtype.char, name)
        return M
