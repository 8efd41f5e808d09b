"""A matrix and its transposes, which share what symmetry allows and follow each other's updates."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import scipy.sparse as sp

from specspmv.analysis.values import is_symmetric
from specspmv.operator.side import Side
from specspmv.runtime.store import using


class Orientation(NamedTuple):
    transposed: bool = False
    conjugated: bool = False

    def then(self, other: Orientation) -> Orientation:
        return Orientation(self.transposed ^ other.transposed, self.conjugated ^ other.conjugated)

    def of(self, matrix: sp.csr_array) -> sp.csr_array:
        """The matrix so oriented. Doing it twice gives the matrix back."""
        matrix = matrix.T.tocsr() if self.transposed else matrix
        return with_data(matrix, matrix.data.conj()) if self.conjugated else matrix


AS_GIVEN, TRANSPOSE, ADJOINT = Orientation(), Orientation(True, False), Orientation(True, True)


def with_data(matrix: sp.csr_array, data: object) -> sp.csr_array:
    """New values on the same index arrays, without scipy's checks and conversions."""
    twin = object.__new__(sp.csr_array)
    vars(twin).update(vars(matrix), data=data)
    return twin


class Family:
    """Needs no lock: threads that race to build a side all end up using the first one stored."""

    def __init__(self, given: Side) -> None:
        self._sides = {AS_GIVEN: given}
        self._outdated: dict[Orientation, Side] = {}

    @property
    def given(self) -> Side:
        return self._sides[AS_GIVEN]

    def side(self, orientation: Orientation) -> Side:
        sides = self._sides
        if orientation not in sides:
            twin = self._twin(orientation)
            sides.setdefault(orientation, self.side(twin) if twin else self._build(orientation))
        return sides[orientation]

    def update(self, matrix: sp.csr_array) -> None:
        """Nothing changes unless all goes well. The transposes catch up when next used."""
        given = self.given.with_values(matrix)
        own = {o: side for o, side in self._sides.items() if side is not self.given}
        self._sides, self._outdated = {AS_GIVEN: given}, self._outdated | own

    @property
    def nbytes(self) -> int:
        sides = [*self._sides.values(), *self._outdated.values()]
        return sum({a.ctypes.data: a.nbytes for side in sides for a in side.arrays()}.values())

    def _twin(self, orientation: Orientation) -> Orientation | None:
        """A simpler orientation that gives the same matrix."""
        problem = replace(self.given.problem)
        if orientation.conjugated and problem.matrix.dtype.kind != "c":
            return orientation._replace(conjugated=False)
        with using(self.given.planner.store):
            for symmetry in (TRANSPOSE, ADJOINT) if orientation.transposed else ():
                if is_symmetric(problem, symmetry.conjugated):
                    return orientation.then(symmetry)
        return None

    def _build(self, orientation: Orientation) -> Side:
        given = self.given
        matrix = orientation.of(given.problem.matrix)
        if outdated := self._outdated.pop(orientation, None):
            return outdated.with_values(with_data(outdated.problem.matrix, matrix.data))
        problem = replace(given.problem, matrix=matrix)
        return Side(problem, *given.planner.replan(problem), given.planner)
