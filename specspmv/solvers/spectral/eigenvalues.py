"""The search for a few eigenpairs: thick-restart Lanczos, with a polynomial filter if that helps.

A round restarts until it converges, and locks the best pairs. If their complement may hold a
better one, such as a copy of a repeated eigenvalue, the next round searches there.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, norm

from specspmv.runtime.arrays import Array
from specspmv.solvers.spectral import copies
from specspmv.solvers.spectral.exclusion import RISK
from specspmv.solvers.spectral.filters import MAGNIFICATION, Filter, designed
from specspmv.solvers.spectral.lanczos import Apply, LanczosBasis

# For each `which`, the places of rising values, from the most wanted to the least.
ORDERS: dict[str, Callable[[Array], Array]] = {
    "SA": lambda values: np.arange(len(values)),
    "LA": lambda values: np.arange(len(values))[::-1],
    "SM": lambda values: np.argsort(abs(values)),
    "LM": lambda values: np.argsort(-abs(values)),
    "BE": lambda values: np.argsort(-abs(np.arange(len(values)) - len(values) / 2 + 0.75)),
}
DEGREE_GAIN = 2  # a new filter must multiply the degree by this, since it starts a new basis
ROUNDING = 1000  # times `eps norm(A)`: what a true residual may have beyond the tolerance
TIED, SAME = 2, 30  # times `eps norm(A)`: the gap between adjacent copies, and between any two
LEAST_RESIDUAL = 1e-14  # times `norm(A)`: no smaller one is asked for, even of a value near zero
# The share of the unwanted Ritz vectors that a restart keeps. After STUCK restarts it tries
# the other shares too, since a search stalls if it always cuts through the same cluster.
KEPT, STUCK = (1 / 3, 0.6, 0.85), 10
STALLED = 100  # restarts in one round, after which a cluster may be too large for the basis
LATER_CYCLES = 30  # for each round after the first, even if the caller allows fewer
PATIENCE = 2  # times the steps so far: the test for missed values then yields to another round


class Pairs(NamedTuple):
    """The locked pairs and the basis's Ritz pairs, from the most wanted to the least.

    `places` count the locked vectors and then the columns of `coordinates`.
    """

    values: Array
    residuals: Array
    places: Array
    coordinates: Array


@dataclass
class EigenSearch:
    """The state of `eigsh`. `filtered(filter)` is the product with a filter, if A allows one.

    A search that stalls widens its basis to `widest` vectors.
    """

    basis: LanczosBasis
    multiply: Apply
    filtered: Callable[[Filter], Apply] | None
    wanted: int
    which: str
    tolerance: float
    widest: int
    filter: Filter | None = None
    A_norm: float = 0.0
    steps: int = 0
    restarts: int = 0
    locked: Array = field(default_factory=lambda: np.empty(0))  # their values under the filter

    def __post_init__(self) -> None:
        self._eps = float(np.finfo(self.basis.V.dtype).eps)
        self._aim = self.tolerance

    def run(self, cycles: int) -> tuple[Array, Array]:
        """The converged eigenvalues in rising order, and their vectors as rows."""
        basis, k, before = self.basis, self.wanted, None
        while True:
            pairs, done = self._round(cycles if before is None else max(cycles, LATER_CYCLES))
            is_whole = basis.locked + basis.size == basis.dimension
            guard = self._lock(pairs)
            found, passes = self._checked(vectors := basis.V[:k])
            if not (done.all() and passes.all()):
                if not done.all() or (self.filter is None and self._aim == self._eps):
                    break
                # The filter, or locking at a loose tolerance, has cost too much accuracy.
                self.filter = self.filtered = before = None
                self._aim, self.locked, basis.locked = self._eps, self.locked[:0], 0
                basis.begin(vectors.sum(axis=0), self._eps**0.25)
                continue
            if is_whole or not len(guard.points):
                break
            if copies.is_clear(basis, self._apply(), guard, PATIENCE * self.steps):
                break
            if before is not None and self._are_alike(before, found):
                if self._aim == self._eps:
                    break
                self._aim = self._eps  # or the next round might stop short again
            before, basis.locked = found, k
            basis.begin()
        rising = [i for i in np.argsort(found) if done[i] and passes[i]]
        return found[rising], vectors[rising]

    def _round(self, cycles: int) -> tuple[Pairs, Array]:
        """Restart until the wanted pairs converge. Returns the pairs, and which of those have."""
        basis, k = self.basis, self.wanted
        for cycle in range(1, cycles + 1):
            pairs, is_needed, has_converged = self._fill()
            if (is_over := has_converged[is_needed].all()) or cycle == cycles:
                break
            self.restarts += 1
            better = self.filter
            if not basis.locked:
                better = self._better_filter(np.sort(pairs.values), has_converged[:k])
            if better == self.filter:
                kept = self._kept(pairs, is_needed, has_converged, cycle)
                columns = pairs.places[kept] - basis.locked
                basis.restart(pairs.values[kept], pairs.coordinates[:, columns])
            else:
                self.filter, start = better, pairs.coordinates[:, pairs.places[:k]].sum(axis=1)
                basis.begin(basis.rotate(start[:, None])[0])
            if cycle == STALLED and basis.most < self.widest:
                basis.widen(self.widest)
        done = has_converged[:k]
        done[-1] &= is_over or not done.all()  # a better pair may be on its way
        return pairs, done

    def _kept(self, pairs: Pairs, is_needed: Array, has_converged: Array, cycle: int) -> Array:
        """The Ritz pairs for a restart: those that must converge, and a share of the next."""
        others, share = np.flatnonzero((pairs.places >= self.basis.locked) & ~is_needed), KEPT[0]
        if cycle > STUCK:
            share = KEPT[cycle % len(KEPT)]
            if self.which == "BE":  # one end at a time
                slowest = pairs.values[is_needed & ~has_converged][0]
                others = others[np.argsort(abs(pairs.values[others] - slowest))]
        return np.append(np.flatnonzero(is_needed), others[: int(share * len(others))])

    def _fill(self) -> tuple[Pairs, Array, Array]:
        """Grow the basis. Returns the pairs, which of them must converge, and which have."""
        basis, apply = self.basis, self._apply()
        next_check = 0 if self.filter else np.inf  # the size at which to test convergence
        while True:
            _, beta = basis.grow(apply)
            self.steps += 1
            is_full = basis.size == basis.most or basis.locked + basis.size == basis.dimension
            is_invariant = beta < self._eps**0.5 * abs(basis.T).max()
            if is_invariant and self.filter is None:  # with so few distinct values none is needed
                self.filtered = None
            has_enough = basis.locked + basis.size > self.wanted
            if is_full or (has_enough and (is_invariant or basis.size >= next_check)):
                pairs = self._pairs()
                is_new = pairs.places >= basis.locked
                leaders = np.cumsum(is_new) <= (2 if self.which == "BE" else 1)
                is_needed = is_new & (leaders | (np.arange(len(is_new)) < self.wanted))
                goals = self._goals(pairs)
                has_converged = (pairs.residuals <= goals) | ~is_new
                if is_full or has_converged[is_needed].all():
                    return pairs, is_needed, has_converged
                with np.errstate(all="ignore"):
                    excess = (pairs.residuals / goals)[is_needed & ~has_converged].max()
                next_check = basis.size + np.log(excess) / MAGNIFICATION  # no step gains more

    def _apply(self) -> Apply:
        return self.filtered(self.filter) if self.filtered and self.filter else self.multiply

    def _pairs(self) -> Pairs:
        values, coordinates, residuals = self.basis.ritz()
        if self.filter is None:
            self.A_norm = max(self.A_norm, float(abs(values).max()))
        ties = self._ties(values)
        values = np.append(self.locked, values)
        rising = np.argsort(values)
        places = rising[ORDERS["LA" if self.filter else self.which](values[rising])]
        ranks = np.argsort(places)[self.basis.locked :]
        for tie in ties:  # their vectors mix freely, so one residual could hold them all back
            self.basis.gather_residual(coordinates, residuals, tie[np.argsort(ranks[tie])])
        residuals = np.append(0 * self.locked, residuals)
        return Pairs(values[places], residuals[places], places, coordinates)

    def _ties(self, rising: Array) -> list[Array]:
        """The places of each run of Ritz values that only rounding tells apart."""
        gaps = abs(np.diff(self.filter.inverse(rising) if self.filter else rising))
        is_tied = gaps <= TIED * self._eps * self.A_norm
        if self.filter:
            is_tied &= rising[:-1] > 1
        if not is_tied.any():
            return []
        runs = np.split(np.arange(len(rising)), np.flatnonzero(~is_tied) + 1)
        return [run for run in runs if len(run) > 1]

    def _goals(self, pairs: Pairs) -> Array:
        """The residuals to reach. All get the strictest, since a locked pair disturbs others."""
        values, allowed = pairs.values, np.ones(len(pairs.values))
        if filter := self.filter:  # to A, an error in the damped interval is at most so large
            allowed = abs(values - 1) / abs(filter.far - filter.inverse(values[:1]))
            allowed[: self.wanted] *= values[: self.wanted] > 1
            values = filter.inverse(values)
        goal = max(self._aim * abs(values[: self.wanted]).min(), LEAST_RESIDUAL * self.A_norm)
        return allowed * goal

    def _lock(self, pairs: Pairs) -> copies.Thresholds:
        """Lock the wanted pairs and any worth deflating. Returns where to seek missed values."""
        basis, k, filter = self.basis, self.wanted, self.filter
        self.locked = pairs.values[:k]
        found = np.sort(filter.inverse(self.locked) if filter else self.locked)
        which = ("LA" if filter.cut > filter.far else "SA") if filter else self.which
        only_copies = self.tolerance < RISK**2
        guard = copies.thresholds(found, which, self._allowance(abs(found).min()), only_copies)
        if filter:
            guard = copies.Thresholds(filter.at(guard.points), abs(guard.sides))
        others = slice(k, min(len(basis.V), basis.dimension) - 3)  # which leaves the test its room
        count, guard = copies.deflation(guard, pairs.values[others], pairs.residuals[others])
        coordinates = block_diag(np.eye(basis.locked), pairs.coordinates)
        basis.lock(coordinates[:, pairs.places[: k + count]])
        return guard

    def _better_filter(self, values: Array, done: Array) -> Filter | None:
        """The filter to go on with, which may be the present one."""
        k, old = self.wanted, self.filter
        if self.filtered is None or self.which in ("SM", "BE"):
            return None
        if old:
            inwards, far = old.inverse(values[::-1]), old.far
            if values[0] < -2:  # the other end lies further out than it seemed
                far = float(inwards[-1])
                if self.which == "LM" and abs(far) >= abs(inwards[k - 1]):
                    self.filtered = None
                    return None
                return designed(np.where(values[::-1] < -1, old.cut, inwards), k, far)
            if done.any() or values[-k] <= 1:
                return old
            inwards = inwards[values[::-1] > 1]
        else:
            from_top = self.which == "LA" or (self.which == "LM" and values[-1] > -values[0])
            inwards, slack = (values[::-1] if from_top else values), self.basis.ritz()[2]
            far = float(values[0] - slack[0] if from_top else values[-1] + slack[-1])
            if far == inwards[0] or (self.which == "LM" and not _are_outside(inwards[:k], far)):
                return None
        new = designed(inwards, k, far)
        return new if new.degree >= DEGREE_GAIN * (old.degree if old else 1) else old

    def _checked(self, vectors: Array) -> tuple[Array, Array]:
        """The Rayleigh quotients, and whether each pair's true residual is small enough."""
        product, (values, residuals) = np.empty_like(vectors[0]), np.empty((2, len(vectors)))
        for i, x in enumerate(vectors):
            self.multiply(x, product)
            parts = x.view(x.real.dtype)  # whose plain sums wake none of BLAS's threads
            values[i] = (parts * product.view(parts.dtype)).sum() / (parts * parts).sum()
            product -= values[i].item() * x
            residuals[i] = norm(product, check_finite=False)
        rounding = ROUNDING * self._eps * self.A_norm * (1 + self.restarts) ** 0.5
        return values, residuals <= self.tolerance * abs(values) + rounding

    def _allowance(self, size: float) -> float:
        """How far apart two eigenvalues of this size may be and still count as equal."""
        return self.tolerance * size / 2 + SAME * self._eps * self.A_norm

    def _are_alike(self, before: Array, found: Array) -> bool:
        if self.which in ("SM", "LM"):
            before, found = abs(before), abs(found)
        change = abs(np.sort(before) - np.sort(found)).max()
        return bool(change <= self._allowance(abs(found).min()) / 2)


def _are_outside(values: Array, far: float) -> bool:
    """Whether they have one sign, and are all clearly larger in magnitude than the other end."""
    return bool((values * np.sign(values[0]) > 1.05 * abs(far)).all())
