"""A matrix and its transposes, which share what symmetry allows and follow each other's updates.

All that can change about an operator is here. Nothing refers back to an operator or a family, so
their memory goes with the last reference, without waiting for the garbage collector.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from specspmv.analysis.values import is_symmetric
from specspmv.kernels.frame import Finish
from specspmv.operator.new_values import has_pattern, new_values
from specspmv.operator.orientation import (
    ADJOINT,
    AS_GIVEN,
    CONJUGATE,
    TRANSPOSE,
    Orientation,
    with_data,
)
from specspmv.operator.side import Side
from specspmv.runtime.program import Run
from specspmv.runtime.store import using


def _declines(*arguments: object) -> bool:
    return False


class Shortcuts:
    """An orientation's runs for one vector of the matrix's own type, one for each finish.

    A run declines operands that it was not made for, and so does one that is not made yet.
    """

    __slots__ = ("accumulate", "scale", "store", "update")
    accumulate: Run
    scale: Run
    store: Run
    update: Run

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.accumulate = self.scale = self.store = self.update = _declines


class Family:
    """Needs no lock: threads that race to build a side all end up using the first one stored."""

    def __init__(self, given: Side) -> None:
        self._sides = {AS_GIVEN: given}
        self._outdated: dict[Orientation, Side] = {}
        self.shortcuts = {o: Shortcuts() for o in (AS_GIVEN, TRANSPOSE, CONJUGATE, ADJOINT)}

    @property
    def given(self) -> Side:
        return self._sides[AS_GIVEN]

    def copy(self) -> Family:
        """Sides never change, so the copy shares them until either family is updated."""
        twin = Family(self.given)
        twin._sides = self._sides.copy()
        return twin

    def side(self, orientation: Orientation) -> Side:
        sides = self._sides
        if orientation not in sides:
            equal = self._simpler(orientation)
            side = self._build(orientation) if equal is None else self.side(equal)
            sides.setdefault(orientation, side)
        return sides[orientation]

    def run(
        self, orientation: Orientation, dtype: np.dtype[Any], finish: Finish, count: int
    ) -> Run:
        """The product with `count` vectors, which becomes a shortcut if it is the usual one."""
        sides, side = self._sides, self.side(orientation)
        run = side.run(dtype, finish, count)
        if count == 1 and dtype == side.problem.matrix.dtype:
            setattr(self.shortcuts[orientation], finish, run)
            if self._sides is not sides:  # an update came between: do not keep the old values
                self._forget_shortcuts()
        return run

    def update(self, orientation: Orientation, B: Any) -> None:
        """Nothing changes unless all goes well. The transposes catch up when next used."""
        old = self.given
        oriented = orientation.of(old.problem.matrix)
        with using(old.planner.store):
            oriented = with_data(oriented, new_values(B, oriented, old.problem.semiring))
        given = old.with_values(orientation.of(oriented).data)
        own = {o: side for o, side in self._sides.copy().items() if side is not old}
        self._forget_shortcuts()  # first, so that Ctrl-C cannot leave any on the old values
        self._sides, self._outdated = {AS_GIVEN: given}, self._outdated | own
        self._forget_shortcuts()  # again, for any that a multiply made meanwhile

    @property
    def nbytes(self) -> int:
        sides = [*self._sides.values(), *self._outdated.values()]
        return sum({a.ctypes.data: a.nbytes for side in sides for a in side.arrays()}.values())

    def _forget_shortcuts(self) -> None:
        for shortcuts in self.shortcuts.values():
            shortcuts.forget()

    def _simpler(self, orientation: Orientation) -> Orientation | None:
        """An untransposed orientation that gives the same matrix, if symmetry offers one."""
        if not orientation.transposed:
            return None
        problem = replace(self.given.problem)
        with using(self.given.planner.store):
            if is_symmetric(problem, orientation.conjugated):
                return AS_GIVEN
            if problem.matrix.dtype.kind == "c":
                return CONJUGATE if is_symmetric(problem, not orientation.conjugated) else None
        return None

    def _build(self, orientation: Orientation) -> Side:
        """A side with the same pattern lends its plan and code, which saves a search."""
        given = self.given
        matrix = orientation.of(given.problem.matrix)
        if outdated := self._outdated.pop(orientation, None):
            return outdated.with_values(matrix.data)
        if has_pattern(matrix, given.problem.matrix):
            return replace(given.with_values(matrix.data), layout=given.layout)
        return Side.planned(replace(given.problem, matrix=matrix), given.planner)
