"""Timing rivals in interleaved rounds, so that a noisy moment cannot favour one of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar

Key = TypeVar("Key")
Call = Callable[[], object]

BATCH_SECONDS = 250e-6  # long against the clock and a worker's waking, short against noise
SLOW_CALL_SECONDS = 2e-3  # from here on, one call is as steady as several batches
# After each round, a rival this many times slower than the leader is dropped.
MARGINS = (1.6, 1.2, 1.1, 1.06, 1.04, 1.0)
SLOW_ROUNDS = 3


def turn(call: Call) -> float:
    """Seconds for a call in the fastest of a few batches, after one call to refill the caches."""
    start = perf_counter()
    call()
    best = perf_counter() - start
    for _ in range(1 if best > SLOW_CALL_SECONDS else 3):
        repeats = range(max(1, int(BATCH_SECONDS / max(best, 1e-7))))
        start = perf_counter()
        for _ in repeats:
            call()
        best = min(best, (perf_counter() - start) / len(repeats))
    return best


def race(calls: Mapping[Key, Call]) -> dict[Key, float]:
    """Each rival's best seconds for a call: noise only ever adds time."""
    best = dict.fromkeys(calls, float("inf"))
    running = list(calls)
    for done, margin in enumerate(MARGINS, start=1):
        for key in running:
            best[key] = min(best[key], turn(calls[key]))
        leader = min(best.values())
        running = [key for key in running if best[key] <= margin * leader]
        if (done > 1 and len(running) == 1) or (done == SLOW_ROUNDS and leader > SLOW_CALL_SECONDS):
            break
    return best
