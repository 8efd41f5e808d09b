"""Timing rivals in short interleaved rounds.

On a shared machine speed jumps between levels that last for milliseconds, so the fastest batch
of each rival would crown whoever met a good moment. Rivals are therefore ranked by how they
usually compare within a round.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")
Call = Callable[[], object]
Turn = Callable[[Call], float]  # like `turn`, but perhaps by another device's clock

BATCH_SECONDS = 120e-6  # long against the clock and a worker's waking, short against noise
SLOW_CALL_SECONDS = 1e-3  # from here on, one call is as steady as several batches
# After so many rounds, a rival that is this many times slower than the leader is dropped.
MARGINS = {1: 3.0, 3: 1.25, 5: 1.1, 7: 1.05, 9: 1.03, 11: 1.0}
SLOW_ROUNDS = 5


class Result(NamedTuple):
    """Seconds for a call at best, and its usual time as a multiple of the winner's."""

    seconds: float
    slowdown: float


def turn(call: Call) -> float:
    """Seconds for a call in the fastest of a few batches, after one call to refill the caches."""
    start = perf_counter()
    call()
    best = perf_counter() - start
    for _ in range(3):
        repeats = range(max(1, int(BATCH_SECONDS / max(best, 1e-7))))
        start = perf_counter()
        for _ in repeats:
            call()
        best = min(best, (perf_counter() - start) / len(repeats))
        if best > SLOW_CALL_SECONDS:
            break
    return best


def contend(
    calls: Mapping[Key, Call], deadline: float = math.inf, turn: Turn = turn
) -> dict[Key, Result]:
    """Time rivals until one clearly leads, or `perf_counter` passes the deadline."""
    times: dict[Key, list[float]] = {key: [] for key in calls}
    running = list(calls)
    for done in range(1, max(MARGINS) + 1):
        for key in running:
            times[key].append(turn(calls[key]))
        leader = min(running, key=lambda key: _ratio(times[key], times[running[0]]))
        margin = MARGINS.get(done, math.inf)
        running = [key for key in running if _ratio(times[key], times[leader]) <= margin]
        is_slow = min(times[leader]) > SLOW_CALL_SECONDS
        if len(running) == 1 or (is_slow and done == SLOW_ROUNDS) or perf_counter() > deadline:
            break
    return {key: Result(min(own), _ratio(own, times[leader])) for key, own in times.items()}


def compare(calls: Mapping[Key, Call]) -> dict[Key, Result]:
    """Each rival's slowdown from the first, which is timed again every few turns."""
    first, *others = calls
    times: dict[Key, list[float]] = {key: [] for key in calls}
    ratios: dict[Key, list[float]] = {key: [] for key in others}
    for done in range(1, max(MARGINS) + 1):
        for position, key in enumerate(others or [first]):
            if position % 3 == 0:
                times[first].append(turn(calls[first]))
            if others and (done <= 3 or median(ratios[key]) < 1.5):
                times[key].append(turn(calls[key]))
                ratios[key].append(times[key][-1] / times[first][-1])
        if done == SLOW_ROUNDS and min(times[first]) > SLOW_CALL_SECONDS:
            break
    return {key: Result(min(times[key]), median(ratios.get(key, [1.0]))) for key in calls}


def race(calls: Mapping[Key, Call], rounds: int = 7, turn: Turn = turn) -> dict[Key, float]:
    """Each rival's best seconds for a call, with none dropped: for reports."""
    turns = [{key: turn(call) for key, call in calls.items()} for _ in range(rounds)]
    return {key: min(seconds[key] for seconds in turns) for key in calls}


def _ratio(times: list[float], others: list[float]) -> float:
    return median(mine / theirs for mine, theirs in zip(times, others, strict=False))
