"""The one timing loop, and the ways of comparing calls that are built on it.

`seconds` times a batch of calls, `turn` takes the fastest of a few batches, and the rest give
several calls their turns in short interleaved rounds.

On a shared machine speed jumps between levels that last for milliseconds, so the fastest batch
of each call would favour whichever met a good moment. `contend` and `compare` therefore rank
calls by how they usually compare within a round.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeVar

from specspmv.frozen import frozen

Key = TypeVar("Key")
Timed = TypeVar("Timed")
Call = Callable[[], object]
Turn = Callable[[Call], float]  # like `turn`, but perhaps by another device's clock

BATCH_SECONDS = 120e-6  # long against the clock and a worker's waking, short against noise
SLOW_CALL_SECONDS = 1e-3  # from here on, one call is as steady as several batches
# After so many rounds, a call that is this many times slower than the leader is dropped.
MARGINS = {1: 3.0, 3: 1.25, 5: 1.1, 7: 1.05, 9: 1.03, 11: 1.0}
SLOW_ROUNDS = 5
# `compare` looks at the order after each spell of rounds. Calls within TIE may be in any order.
SPELL, SLOW_SPELL, MOST_SPELLS, TIE, HOPELESS = 7, 3, 6, 1.005, 1.4


class Result(NamedTuple):
    """Seconds for a call at best, and its usual time as a multiple of the winner's."""

    seconds: float
    slowdown: float


@frozen
class Clock:
    """How a device is timed. `start` returns a function that gives the seconds since then.

    A turn has up to `batches` batches. Each lasts about `batch_seconds`, within the two limits on
    its number of calls.
    """

    start: Callable[[], Callable[[], float]]
    batch_seconds: float = BATCH_SECONDS
    batches: int = 3
    fewest_repeats: int = 1
    most_repeats: int = sys.maxsize


def _stopwatch() -> Callable[[], float]:
    start = perf_counter()
    return lambda: perf_counter() - start


WALL = Clock(_stopwatch)


def seconds(call: Call, repeats: int = 1, clock: Clock = WALL) -> float:
    """Seconds for a call, as the mean of `repeats` in a row."""
    batch = range(repeats)
    elapsed = clock.start()
    for _ in batch:
        call()
    return elapsed() / repeats


def turn(call: Call, clock: Clock = WALL) -> float:
    """Seconds for a call in the fastest of a few batches, after one call to refill the caches."""
    best = seconds(call, 1, clock)
    for _ in range(clock.batches):
        repeats = min(int(clock.batch_seconds / max(best, 1e-7)), clock.most_repeats)
        best = min(best, seconds(call, max(clock.fewest_repeats, repeats), clock))
        if best > SLOW_CALL_SECONDS:
            break
    return best


def long_turn(call: Call, duration: float, turn: Turn = turn) -> float:
    """The fastest of as many turns as start within `duration` seconds, and of one at least."""
    end = perf_counter() + duration
    best = turn(call)
    while perf_counter() < end:
        best = min(best, turn(call))
    return best


def interleave(
    calls: Mapping[Key, Timed], rounds: int, turn: Callable[[Timed], float]
) -> dict[Key, list[float]]:
    """Each call's seconds in every round. A round gives each of them one turn, in order."""
    turns = [{key: turn(call) for key, call in calls.items()} for _ in range(rounds)]
    return {key: [times[key] for times in turns] for key in calls}


def race(calls: Mapping[Key, Call], rounds: int = 7, turn: Turn = turn) -> dict[Key, float]:
    """Each call's best seconds, with none dropped: for reports."""
    return {key: min(times) for key, times in interleave(calls, rounds, turn).items()}


def contend(
    calls: Mapping[Key, Call], deadline: float = math.inf, turn: Turn = turn
) -> dict[Key, Result]:
    """Time the calls until one clearly leads, or `perf_counter` passes the deadline."""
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
    """Each call's slowdown from the first, which is timed again every few turns.

    Rounds go on until a few more have left the order of the fastest as it was.
    """
    first, *others = calls
    times: dict[Key, list[float]] = {key: [] for key in calls}
    ratios: dict[Key, list[float]] = {key: [] for key in others}
    slowdowns, order = {first: 1.0}, list[Key]()
    for _ in range(MOST_SPELLS):
        is_slow = min(times[first], default=0) > SLOW_CALL_SECONDS
        near = [k for k in others if slowdowns.get(k, 0) < HOPELESS * min(slowdowns.values())]
        for _ in range(SLOW_SPELL if is_slow or not order else SPELL):
            for position, key in enumerate(near or [first]):
                if position % 3 == 0:
                    times[first].append(turn(calls[first]))
                if near:
                    times[key].append(turn(calls[key]))
                    ratios[key].append(times[key][-1] / times[first][-1])
        slowdowns |= {key: median(found) for key, found in ratios.items()}
        before, order = order, sorted(slowdowns, key=slowdowns.__getitem__)[:3]
        pairs = zip(before, order, strict=False)
        if before and all(slowdowns[old] < TIE * slowdowns[new] for old, new in pairs):
            break
    return {key: Result(min(times[key]), slowdowns[key]) for key in calls}


def _ratio(times: list[float], others: list[float]) -> float:
    return median(mine / theirs for mine, theirs in zip(times, others, strict=False))
