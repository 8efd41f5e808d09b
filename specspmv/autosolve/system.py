"""The system as `Solver` works on it: scaled, and with what one solve leaves for the next."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.analysis.problem import Problem
from specspmv.autosolve import blocks, stages
from specspmv.autosolve.blocks import Start, independence, solved_in_block
from specspmv.autosolve.guesses import EarlierSolutions
from specspmv.autosolve.journal import CachedChoice, Journal
from specspmv.autosolve.ledger import Workload
from specspmv.autosolve.refinement import Refinement
from specspmv.autosolve.scaling import UNSCALED, is_in_range, scaling_for
from specspmv.autosolve.setups import SetUps
from specspmv.autosolve.staged import StagedSolve
from specspmv.autosolve.stages import DIRECT, Stage
from specspmv.autosolve.survey import MatrixSurvey, survey
from specspmv.operator.operands import flat
from specspmv.operator.operator import Operator
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.solvers import arguments
from specspmv.solvers.driver import Answer, Column
from specspmv.solvers.restarts import NOT_FINITE


class Options(NamedTuple):
    """The user's arguments, checked. `name` is that of `M` in the stages."""

    method: str
    name: str
    M: Any
    rtol: float
    atol: float
    maxiter: int | None
    modes: Array | None


class System:
    """For the user's A, whose entries are `matrix`. Its vectors are in the units of `scaling`."""

    def __init__(
        self, A: Any, matrix: sp.csr_array, context: Context, options: Options, journal: Journal
    ) -> None:
        self._options, self._journal, self.scaling = options, journal, UNSCALED
        self._earlier: EarlierSolutions | None = None
        if rows := matrix.shape[0]:
            A, matrix, found = self._scaled(A, matrix, context)
        self.A = SystemMatrix(A, matrix, context)
        self.staged = self._new_staged_solve()
        if rows:
            self._begin(found)

    def _scaled(
        self, A: Any, matrix: sp.csr_array, context: Context
    ) -> tuple[Any, sp.csr_array, MatrixSurvey]:
        """What to work on in place of the user's A and its `matrix`, with its survey."""
        found = survey(Problem(matrix, context, generic=True))
        for last in self.scaling, UNSCALED:  # the last matrix's units, unless they leave the range
            self.scaling = scaling_for(context, matrix, found, self._options.name != "given", last)
            if not self.scaling.is_applied:
                return A, matrix, found
            if is_in_range(scaled := self.scaling.of(context, matrix), matrix):
                break
        return scaled, scaled, survey(Problem(scaled, context, generic=True))

    def _new_staged_solve(self) -> StagedSolve:
        modes = None if self._options.modes is None else self.scaling.unknowns(self._options.modes)
        return StagedSolve(
            self.A, SetUps(self.A, self._journal, self._options.M, modes), self._journal
        )

    def follow(self, A: Any, matrix: sp.csr_array, is_alike: bool) -> None:
        """A sequence of direct solves needs no survey, but now and then tries to iterate again."""
        staged, last = self.staged, self.scaling
        # Packed kernels may have kept a wider pattern, which a tuned operator would now replace.
        is_narrowed = matrix.nnz != self.A.matrix.nnz and isinstance(A, Operator)
        is_direct = staged.stage == DIRECT and is_alike and not is_narrowed
        is_trial = is_direct and staged.ledger.is_trial_due()
        scaled = last.of(self.A.context, matrix) if is_direct and last.is_applied else matrix
        if is_direct and not is_trial and is_in_range(scaled, matrix):
            self.A.update(scaled if last.is_applied else A, scaled)
            staged.setups.follow_values()
        else:
            A, matrix, found = self._scaled(A, matrix, self.A.context)
            self.A.update(A, matrix)
            stage = staged.ledger.allowed[0] if is_trial else staged.stage
            kind = staged.ledger.survey.kind
            if not self.scaling.has_units_of(last):
                self.staged, self._earlier = self._new_staged_solve(), None
            self._begin(found, stage, kind)
        if self._earlier:
            self._earlier.follow_update()

    def _begin(
        self, found: MatrixSurvey, stage: Stage | None = None, kind: str | None = None
    ) -> None:
        """A matrix of the same `kind` as the last goes on with its `stage`."""
        allowed = stages.allowed(found, self._options.method, self._options.name)
        self._is_cached_matrix = found.kind != kind or stage not in allowed or stage == DIRECT
        if self._is_cached_matrix:
            settings = self._options.rtol, self._options.atol, self._options.modes is None
            self._cached = CachedChoice(self.A.matrix, found, self.A.context, allowed, settings)
            if stage := self._cached.stage:
                self._journal.note(f"started on {stage}, as the cache has it for this pattern")
        paces = {other: pace for other, pace in self._cached.paces.items() if other in allowed}
        winner = self._cached.stage if self._is_cached_matrix else None
        self.staged.begin(found, allowed, stage or allowed[0], paces, winner)

    def solve(
        self,
        b: Array,
        x0: Array | None,
        dtype: np.dtype[Any],
        tolerances: tuple[float, float],
        callback: Any,
    ) -> tuple[Array, list[Answer]]:
        """The solution, and each column's answer.

        Once a column has settled the stage, the others go in blocks, and are then checked.
        """
        if not b.size:
            return np.empty(b.shape, dtype), []
        B = b.reshape(len(b), -1)
        X0, count = None if x0 is None else x0.reshape(B.shape), B.shape[1]
        answers: list[Answer] = []
        X = np.empty(B.shape, dtype, "F") if count > 1 else None
        starts: Iterator[Start] = iter(())
        staged, rtol, longest = self.staged, tolerances[0], 0
        for_blocks = (rtol, 0.0) if self.scaling.is_applied else tolerances
        share = independence(B, rtol) if count > 2 else 1.0
        for j in range(count):
            if (start := next(starts, None)) is None and longest and not callback:
                limit = min(blocks.PATIENCE * longest, self._options.maxiter or arguments.NO_LIMIT)
                given = B[:, j:], None if X0 is None else X0[:, j:]
                starts = solved_in_block(staged, *given, dtype, for_blocks, limit)
                start = next(starts, None)
            column = Column(flat(B[:, j], dtype), *tolerances, callback)
            guess = None if X0 is None else flat(X0[:, j], dtype)
            waiting, solves = count - j - 1, self._journal.solves
            expected = max(waiting, solves), self._cached.solves - solves - 1
            staged.ledger.workload = Workload(*expected, 0 if callback else waiting, share)
            answer = self._solve_one(column, guess, start)
            longest = 0 if answer.info else max(longest, answer.iterations)
            if X is not None:  # now, so that the next column can have this one's memory
                X[:, j] = answer.x
            answers.append(answer if X is None else answer._replace(x=X[:, j]))
        return (answer.x if X is None else X).reshape(b.shape), answers

    def _solve_one(self, column: Column, x0: Array | None, start: Start | None) -> Answer:
        """A `start` takes the place of `x0`."""
        b, staged, journal = column.b, self.staged, self._journal
        for name, given in (("b", b), ("x0", x0)):
            if given is not None and not np.isfinite(given).all():
                journal.note(f"{name} has NaN or infinity")
                journal.end_solve(has_converged=False)
                return Answer(np.full_like(b, np.nan), 0, NOT_FINITE, math.nan)
        if not b.any():
            return Answer(np.zeros_like(b), 0, 0, 0.0)
        x0, done = start or (x0, 0)
        if earlier := None if done or staged.stage == DIRECT else self._earlier_like(b):
            with journal.timing("guesses from earlier solutions"):
                x0 = earlier.guess(self.A.operator, b, x0)
        maxiter = None if self._options.maxiter is None else self._options.maxiter - done
        if self.scaling is UNSCALED:
            answer = staged.solve(column, x0, maxiter)
        else:
            with np.errstate(all="ignore"), journal.timing("checks of the small rows"):
                refinement = Refinement(staged, self.scaling, column)
                answer = refinement.run(staged.solve(refinement.first(), x0, maxiter), maxiter)
        journal.end_solve(answer.info == 0)
        if earlier and answer.info == 0 and answer.iterations:
            with journal.timing("guesses from earlier solutions"):
                earlier.add(answer.x, x0)
        if answer.info == 0 and self._cached.is_worth((ledger := staged.ledger).spent):
            paces = ledger.paces if self._is_cached_matrix else self._cached.paces
            best = ledger.best_start(staged.stage, journal.solves)
            self._cached.remember(best, journal.solves, paces, ledger.spent)
        return answer._replace(iterations=done + answer.iterations, by_row=None)

    def _earlier_like(self, b: Array) -> EarlierSolutions:
        staged, earlier = self.staged, self._earlier
        is_definite = staged.ledger.survey.kind == "definite" and staged.stage.method == "cg"
        if not earlier or (earlier.dtype, earlier.is_definite) != (b.dtype, is_definite):
            earlier = self._earlier = EarlierSolutions(b, self.A.context, is_definite)
        return earlier
