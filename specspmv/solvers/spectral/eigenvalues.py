"""The search for a few eigenpairs: thick-restart Lanczos, on a filter once one can be designed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import norm

from specspmv.runtime.arrays import Array
from specspmv.solvers.spectral.filters import Filter, designed
from specspmv.solvers.spectral.lanczos import Apply, LanczosBasis

# For each `which`, the places of rising values, from the most wanted to the least.
ORDERS: dict[str, Callable[[Array], Array]] = {
    "SA": lambda values: np.arange(len(values)),
    "LA": lambda values: np.arange(len(values))[::-1],
    "SM": lambda values: np.argsort(abs(values)),
    "LM": lambda values: np.argsort(-abs(values)),
    "BE": lambda values: np.argsort(-abs(np.arange(len(values)) - len(values) / 2 + 0.75)),
}
WORTH_A_CHANGE = 2  # times the degree: a new filter starts a new basis, which loses some progress
WATCHED_ROWS = 20_000  # from here on, a test after every filtered step costs next to nothing
ROUNDING = 1000  # times `eps norm(A)`: what a true residual may have beyond the tolerance


@dataclass
class EigenSearch:
    """`filtered` gives the product with a filter, and is None if the operator has none."""

    basis: LanczosBasis
    multiply: Apply
    filtered: Callable[[Filter], Apply] | None
    wanted: int
    which: str
    tolerance: float
    filter: Filter | None = None
    A_norm: float = 0.0

    def run(self, cycles: int) -> tuple[Array, Array]:
        """The pairs that pass, in rising order with vectors as rows: all, unless it has failed."""
        basis, k = self.basis, self.wanted
        for cycle in range(1, cycles + 1):
            values, coordinates, order, done = self._fill()
            if done.all() or cycle == cycles:
                vectors = basis.rotate(coordinates[:, order[:k]])
                found, passes = self._checked(vectors, cycle)
                if (done & passes).all() or self.filter is None or cycle == cycles:
                    rising = [i for i in np.argsort(found) if done[i] and passes[i]]
                    return found[rising], vectors[rising]
                self.filter = self.filtered = None  # it has cost too much accuracy
                basis.begin(vectors.sum(axis=0))
            elif (better := self._better_filter(values, done)) != self.filter:
                self.filter = better
                basis.begin(basis.rotate(coordinates[:, order[:k]].sum(axis=1, keepdims=True))[0])
            else:
                kept = order[: k + (basis.most - k) // 3]
                basis.restart(values[kept], coordinates[:, kept])
        raise AssertionError("the last cycle returns")

    def _fill(self) -> tuple[Array, Array, Array, Array]:
        """Grow the basis. Gives its Ritz pairs, their order, and which wanted ones have settled."""
        basis, filter = self.basis, self.filter
        apply = self.filtered(filter) if self.filtered and filter else self.multiply
        is_watched = filter is not None and basis.V.shape[1] >= WATCHED_ROWS
        while True:
            basis.grow(apply)
            if basis.size == basis.most or (is_watched and basis.size > self.wanted):
                values, coordinates, residuals = basis.ritz()
                order = ORDERS["LA" if filter else self.which](values)
                if filter is None:
                    self.A_norm = max(self.A_norm, float(abs(values).max()))
                wanted = order[: self.wanted]
                done = self._have_settled(values[wanted], residuals[wanted])
                if done.all() or basis.size == basis.most:
                    return values, coordinates, order, done

    def _have_settled(self, values: Array, residuals: Array) -> Array:
        """ARPACK's test. Going on that far also lets rounding bring out repeated eigenvalues."""
        allowed: Array = np.ones(len(values))
        if filter := self.filter:  # to A, an error in the damped interval is at most so large
            allowed = (values - 1) / abs(filter.far - filter.inverse(values[:1]))
            values = filter.inverse(values)
        floor = np.finfo(self.basis.V.dtype).eps ** (2 / 3) * self.A_norm
        return residuals <= allowed * self.tolerance * np.maximum(abs(values), floor)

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
        return new if new.degree >= WORTH_A_CHANGE * (old.degree if old else 1) else old

    def _checked(self, vectors: Array, cycles: int) -> tuple[Array, Array]:
        """The Rayleigh quotients, and whether each pair's true residual is small enough."""
        product, (values, residuals) = np.empty_like(vectors[0]), np.empty((2, len(vectors)))
        for i, x in enumerate(vectors):
            self.multiply(x, product)
            values[i] = (x.conj() * product).sum().real / (x.conj() * x).sum().real
            product -= values[i].item() * x
            residuals[i] = norm(product, check_finite=False)
        rounding = ROUNDING * np.finfo(vectors.dtype).eps * self.A_norm * cycles**0.5
        return values, residuals <= self.tolerance * abs(values) + rounding


def _are_outside(values: Array, far: float) -> bool:
    """Whether they have one sign, and are all clearly larger in magnitude than the other end."""
    return bool((values * np.sign(values[0]) > 1.05 * abs(far)).all())
