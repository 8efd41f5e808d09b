"""The search of a pencil, in stages if some eigenvalues lie far nearer the shift than others.

Such values, as of rigid-body modes, make the operator so large that its rounding hides the rest.
So their pairs are settled first, and the next stage searches what is orthogonal to them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from specspmv.runtime.arrays import Array
from specspmv.solvers.spectral.eigenvalues import ORDERS, EigenSearch
from specspmv.solvers.spectral.pencils import Pencil
from specspmv.solvers.spectral.weighted import Exhausted, WeightedBasis

HIDDEN = 1 / 3  # a value is hidden if the nearest is nearer the shift by this power of 1 / eps
SETTLED = 100  # a stage settles the values that are at most so many times as far as the nearest
MOST_STAGES = 12


class Found(NamedTuple):
    """Pairs that have passed the check. `images` are their eigenvalues under the operator."""

    images: Array
    values: Array
    vectors: Array

    def at(self, places: Array) -> Found:
        return Found(*(field[places] for field in self))

    def joined(self, other: Found) -> Found:
        return Found(*map(np.concatenate, zip(self, other, strict=True)))


class Outcome(NamedTuple):
    """`missing` pairs were sought and not found. They are `spoilt` if Lanczos did converge."""

    found: Found
    missing: int
    is_spoilt: bool


@dataclass
class _Stage(EigenSearch):
    """It leaves the true residuals to the pencil, and stops at values that are hidden."""

    are_hidden: Callable[[Array, float], Array] | None = None
    has_hidden: bool = False

    def _checked(self, vectors: Array) -> tuple[Array, Array]:
        is_hidden = np.zeros(len(vectors), bool)
        if self.are_hidden:
            is_hidden = self.are_hidden(self.locked, self.A_norm)
        if is_hidden.any():
            self.has_hidden, self._aim = True, self._eps  # since a stricter round would not help
        return self.locked, ~is_hidden


@dataclass
class PencilSearch:
    """The state of `eigsh` with `M` or `sigma`. A basis has `most` vectors, and later `widest`."""

    pencil: Pencil
    rng: np.random.Generator
    start: Array | None
    tolerance: float
    most: int
    widest: int
    cycles: int

    def __post_init__(self) -> None:
        pencil, diagonal = self.pencil, self.pencil.weight.diagonal
        self._rank = pencil.rows if diagonal is None else int(np.count_nonzero(diagonal))
        self._eps, self._aim = float(np.finfo(pencil.dtype).eps), self.tolerance

    def run(self, k: int, which: str) -> tuple[Array, Array]:
        """The converged eigenvalues in rising order, and their vectors as rows."""
        while True:
            try:
                return self._in_stages(k, which)
            except LinAlgError:  # it may take a solve to show that factors are singular
                if not self.pencil.move_shift():
                    raise

    def _in_stages(self, k: int, which: str) -> tuple[Array, Array]:
        vectors = np.empty((0, self.pencil.rows), self.pencil.dtype)
        self._settled: Found = Found(np.empty(0), np.empty(0), vectors)
        for stage in range(1, MOST_STAGES + 1):
            may_settle = self.pencil.sigma is not None and stage < MOST_STAGES
            found, missing, is_spoilt = self._beside_settled(k, which, may_settle)
            if not is_spoilt or stage == MOST_STAGES:
                break
            if may_settle and self._settle(found if which == "LM" else None, k):
                continue
            if self._aim == self._eps:
                break
            self._aim = self._eps  # a loose tolerance has cost too much accuracy
        found = self._settled.joined(found)
        rising = np.argsort(found.images)
        best = rising[ORDERS[which](found.images[rising])][: k - missing]
        found = found.at(best[np.argsort(found.values[best], kind="stable")])
        return found.values, found.vectors

    def _beside_settled(self, k: int, which: str, may_settle: bool) -> Outcome:
        """Enough pairs to hold, with those that are settled, the `k` most wanted."""
        settled = abs(self._settled.images)
        if which == "LM" and 0 < len(settled) < k:
            outcome = self._search(k - len(settled), which, may_settle)
            if outcome.missing or (abs(outcome.found.images) <= settled.min()).any():
                return outcome
        return self._search(k, which, may_settle)

    def _settle(self, nearest: Found | None, k: int) -> bool:
        """Settle the pairs nearest the shift, which are sought if not given. False if none pass."""
        nearest = self._search(k, "LM", True).found if nearest is None else nearest
        nearness = self.pencil.nearness(nearest.images)
        is_near = nearness >= nearness.max(initial=0) / SETTLED
        self._settled = self._settled.joined(nearest.at(is_near))
        return bool(is_near.any())

    def _search(self, k: int, which: str, may_settle: bool) -> Outcome:
        """One stage: up to `k` pairs that are orthogonal to those that are settled."""
        pencil, outside = self.pencil, self._settled.vectors
        while True:
            if self._rank < k:
                raise ValueError(f"k must be at most {self._rank}, the rank of M (A for buckling)")
            if not (wanted := min(k, self._rank - len(outside))):
                return Outcome(self._settled.at(np.arange(0)), 0, False)
            try:
                stage = self._stage(wanted, which, may_settle)
                images, vectors = stage.run(self.cycles)
                break
            except Exhausted as error:
                if error.args[0] >= self._rank:
                    raise ValueError("M (A for buckling) is too nearly singular") from None
                self._rank = error.args[0]
        order = np.argsort(-pencil.nearness(images))
        with np.errstate(all="ignore"):  # what is not finite fails the check
            vectors = pencil.polished(vectors[order], outside)
            values, passes = pencil.checked(vectors, self.tolerance, stage.restarts, stage.A_norm)
        found = Found(images[order], values, vectors).at(passes)
        is_spoilt = stage.has_hidden or (len(images) == wanted and not passes.all())
        return Outcome(found, wanted - len(found.values), is_spoilt)

    def _stage(self, k: int, which: str, may_settle: bool) -> _Stage:
        pencil, outside = self.pencil, self._settled.vectors
        shape, weight = (self.most, pencil.rows), pencil.weight._replace(purify=pencil.purify)
        basis = WeightedBasis(
            shape, pencil.context, self.rng, k, weight, pencil.own, outside, self._rank
        )
        basis.begin(None if len(outside) else self.start, self._eps**0.25)
        are_hidden = self._are_hidden if may_settle else None
        return _Stage(
            basis, pencil.apply, None, k, which, self._aim, self.widest, are_hidden=are_hidden
        )

    def _are_hidden(self, images: Array, largest: float) -> Array:
        return self.pencil.nearness(images) < self._eps**HIDDEN * self.pencil.nearness(largest)
