"""What a `Solver` writes down: for `explain`, and in the disk cache for the next run."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import perf_counter

import scipy.sparse as sp
import xxhash

from specspmv.autosolve.stages import Stage
from specspmv.autosolve.survey import MatrixSurvey
from specspmv.runtime.context import Context
from specspmv.runtime.jit import compile_seconds

COMPILING = "compiling"
WORTH_CACHING = 0.005  # seconds of solving, below which a choice is not written down
_NUMBER = re.compile(r"\d[\d,.e+-]*")


class Journal:
    """The moves with their reasons, and the seconds and iterations of each activity."""

    def __init__(self) -> None:
        self.solves, self.updates, self.failure, self._latest = 0, 0, "", ""
        self.iterations: Counter[str] = Counter()
        self._events: dict[str, tuple[str, int, int]] = {}  # the first, its repeats, the last solve
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def note(self, event: str) -> None:
        """Those that differ only in their numbers are told once, and counted."""
        self._latest, kind, solve = event, _NUMBER.sub("", event), self.solves + 1
        first, repeats, _ = self._events.get(kind, (f"solve {solve}: {event}", -1, solve))
        self._events[kind] = first, repeats + 1, solve

    def end_solve(self, has_converged: bool) -> None:
        self.solves += 1
        if not has_converged:
            self.failure = self._latest

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """An activity within another is not counted twice, and compiling is one of its own."""
        start, before = perf_counter(), sum(self._seconds.values())
        uncounted = compile_seconds() - self._seconds[COMPILING]
        try:
            yield
        finally:
            self._seconds[COMPILING] = compile_seconds() - uncounted
            inner = sum(self._seconds.values()) - before
            self._seconds[activity] += perf_counter() - start - inner

    def lines(self) -> Iterator[str]:
        if self._events:
            yield "Choices:"
        for first, repeats, last in self._events.values():
            yield f"  {first}" + f" ({repeats:,} more like it, up to solve {last:,})" * (
                repeats > 0
            )
        yield f"Time: {sum(self._seconds.values()):.3f} s in {self.solves:,} solves"
        for activity, seconds in self._seconds.items():
            count = self.iterations[activity]
            yield f"  {seconds:8.3f} s  {activity}" + (f", {count:,} iterations" if count else "")


class CachedChoice:
    """An earlier run's best `stage`, if any, how many `solves` it made, and the stages' `paces`.

    A pace is the iterations for a digit, and infinity for a stage that failed.

    It is kept with the pattern. Values count only through the survey, so that a mass matrix does
    not inherit the multigrid of a stiffness matrix. `settings` are the user's.
    """

    def __init__(
        self,
        matrix: sp.csr_array,
        survey: MatrixSurvey,
        context: Context,
        allowed: Collection[Stage],
        settings: object,
    ) -> None:
        self.stage: Stage | None = None
        self.solves, self.paces, self._store = 0, dict[Stage, float](), context.store
        if self._store is None:
            return
        pattern = [xxhash.xxh3_128_hexdigest(array) for array in (matrix.indptr, matrix.indices)]
        values = matrix.dtype.char, survey.kind, round(math.log10(survey.eigenvalue))
        self._key = repr((pattern, values, context.target, context.threads, allowed, settings))
        with suppress(ValueError, TypeError, OverflowError, RecursionError):  # not an entry of ours
            best, solves, paces = json.loads(self._store.get("solver", self._key) or b"")
            if (stage := Stage(*best)) in allowed and type(solves) is int:
                known = {Stage(*other): float(pace) for other, pace in paces}
                if all(number >= 0 for number in (float(solves), *known.values())):
                    self.stage, self.solves, self.paces = stage, solves, known
        self._written = self.stage, 0, 0.0

    def is_worth(self, seconds: float) -> bool:
        """Whether there is a cache, and solves that took so long are worth an entry in it."""
        return self._store is not None and seconds > WORTH_CACHING

    def remember(
        self, stage: Stage, solves: int, paces: Mapping[Stage, float], seconds: float
    ) -> None:
        """Only if the stage is new, or the solves have doubled in a time that is worth a write."""
        assert self._store is not None
        last_stage, last_solves, last_seconds = self._written
        has_grown = solves >= 2 * last_solves and seconds > last_seconds + WORTH_CACHING
        if stage != last_stage or has_grown:
            self._store.drop("solver", self._key)  # to replace a file, ext4 waits for the disk
            self._store.put(
                "solver", self._key, json.dumps([stage, solves, [*paces.items()]]).encode()
            )
            self._written, self.paces = (stage, solves, seconds), dict(paces)
