"""The tiers of an adaptive product, and the timings of those built for one kind of work."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from specspmv.runtime.arrays import Array
from specspmv.tuning.prices import Price

FURTHER_VECTOR = 0.5  # what each vector after the first adds to scipy's time, in multiplies
SAMPLES = 5  # timings whose median stands for a tier
COLD_SECONDS = 0.004  # a first product under this may be mostly waiting for fresh pages and code

Multiply = Callable[[Array], Array]


class Tier(IntEnum):
    SCIPY = 0
    GENERAL = 1
    PACKED = 2
    PREDICTED = 3
    MEASURED = 4


class Work(NamedTuple):
    """One kind of product: its orientation, and the shape and type of its operand."""

    transposed: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def vectors(self) -> int:
        return math.prod(self.shape[1:])


class TierKernels(Protocol):
    """What the tiers are for one matrix."""

    def tiers(self, work: Work) -> Sequence[Tier]:
        """Those above scipy's that can do the work, in rising order."""

    def is_live(self, tier: Tier, work: Work) -> bool: ...

    def gain(self, tier: Tier, work: Work) -> float:
        """The share of the time on the tier below that it is expected to save."""

    def price(self, tier: Tier, work: Work, limit: float) -> Price:
        """Of building it. One of over `limit` seconds may be too low."""

    def scipy_forecast(self) -> float:
        """The seconds of its product with one vector, at the rates that the prices assume."""

    def head_start(self, tier: Tier, work: Work) -> Callable[[], object] | None:
        """Work for another thread, after which `build` is quick. It reads no array of the matrix.

        None if one thread is the bound, if there is no such work, or if it has been given before.
        """

    def build(self, tier: Tier, work: Work) -> Multiply | None:
        """None if the tier turns out not to apply."""

    def has_changed(self) -> bool:
        """Whether the matrix differs from when this was last asked."""

    def comparison(self) -> Callable[[], bool]:
        """A test of whether the matrix is still what it was at the last `has_changed`."""

    def forget(self) -> None:
        """Drop every copy of the matrix."""


@dataclass(slots=True, eq=False)
class BuiltTier:
    """A built tier. `countdown` runs from `gap` to zero, when a product is timed.

    One with `is_current` works on a copy, and must pass that test before every product.
    """

    tier: Tier
    run: Multiply
    is_live: bool
    is_current: Callable[[], bool] | None = None
    countdown: int = 1
    gap: int = 1
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=SAMPLES))

    @property
    def seconds(self) -> float:
        return sorted(self.samples)[(len(self.samples) - 1) // 2] if self.samples else 0.0


class TierSet:
    """The tiers built for one kind of work. `elapsed` is its time since the matrix changed."""

    def __init__(self, work: Work, scipy: Multiply) -> None:
        self.work, self.scipy_seconds, self.elapsed = work, math.inf, 0.0
        self.barred_until: dict[Tier, float] = {}
        self.calls = [0] * (Tier.MEASURED + 1)  # on each tier, but for those still counting down
        self.best = self.best_live = BuiltTier(Tier.SCIPY, scipy, is_live=True)
        self.built = [self.best]

    def learn_from(self, other: TierSet) -> None:
        """If another block has gained by a tier, scale scipy's time for it, to spare a product."""
        are_blocks = min(self.work.vectors, other.work.vectors) > 1
        has_gained = other.best.samples and other.best.seconds < other.built[0].seconds
        if are_blocks and has_gained and self.work.dtype == other.work.dtype:
            self.scale_up(other.multiply_seconds)

    def scale_up(self, multiply_seconds: float) -> None:
        """Estimate scipy's time for this block from that for one vector."""
        self.scipy_seconds = multiply_seconds * (1 + FURTHER_VECTOR * (self.work.vectors - 1))
        self.best.samples.append(self.scipy_seconds)

    @property
    def knows_scipy(self) -> bool:
        """Whether its time can be trusted: as the rival of the other tiers, and for credit."""
        is_first = self.calls[Tier.SCIPY] == 1 and len(self.built) == 1
        return (COLD_SECONDS if is_first else 0) <= self.scipy_seconds < math.inf

    def products(self, tier: Tier) -> int:
        """How many have run on it. Threads that multiply at once may lose a few counts."""
        return self.calls[tier] + sum(k.gap - k.countdown for k in self.built if k.tier is tier)

    def keep(self, built: list[BuiltTier]) -> None:
        for kernel in set(self.built).difference(built):
            self.calls[kernel.tier] += kernel.gap - kernel.countdown
        self.built, self.best = built, built[-1]
        self.best_live = [kernel for kernel in built if kernel.is_live][-1]

    @property
    def multiply_seconds(self) -> float:
        """scipy's time for one vector."""
        return self.scipy_seconds / (1 + FURTHER_VECTOR * max(self.work.vectors - 1, 0))
