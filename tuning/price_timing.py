"""Timing the price list's cases: in a warm process, and in new ones that compile or load the code.

Every timing runs in a fork of this process, which itself never loads any code. A shared
machine's speed can halve from one second to the next, so the rates are measured beside each timing.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import price_cases as cases
import scipy.sparse as sp

import specspmv
from specspmv import gallery
from specspmv.matrix.canonical import canonical
from specspmv.runtime import pool, shipped, timing
from specspmv.runtime.context import Context
from specspmv.tuning import calibration
from specspmv.tuning.calibration import Rates
from specspmv.tuning.prices import CODE_TERMS, OWN_LOOPS, Prices, Size

TURNS, LONG_SECONDS = 3, 0.15  # the fastest of so many timings counts; a longer set-up gets one
ONE_THREAD_EVERY = 3  # matrices, so that the fit can tell serial work from parallel


class Sample(NamedTuple):
    """What was `measured` on a matrix, and the time that a coefficient of one gives each term."""

    kind: str
    name: str
    matrix: str
    counts: Mapping[str, float]
    measured: float


def measure(files: Sequence[Path], cold_every: int, only: str) -> Iterator[Sample]:
    with tempfile.TemporaryDirectory() as folder:
        warm, used, new = (Path(folder, name) for name in ("warm", "used", "new"))
        _forked(_use_a_little, used)
        shutil.copytree(used, warm)
        for place, file in enumerate(files):
            print(f"{place + 1} of {len(files)}: {file}", file=sys.stderr)
            threads = 1 if place % ONE_THREAD_EVERY == 1 else None
            timer = Timer(canonical(file), f"{file}, {threads or 'all'} threads", threads, only)
            yield from _forked(timer.warm, warm)
            for name in timer.chosen(cases.SET_UPS.keys() - cases.WITHOUT_CODE):
                if name in OWN_LOOPS:
                    yield from _forked(timer.cold, _copied(used, new), name, "stored")
                if place % cold_every == 0:
                    yield from _forked(timer.cold, _copied(used, new, "code"), name, "absent")
                    if name not in OWN_LOOPS:
                        yield from _forked(timer.cold, new, name, "stored")


class Timed(NamedTuple):
    seconds: float
    rates: Rates
    size: Size | None


class Timer(NamedTuple):
    A: sp.csr_array
    matrix: str
    threads: int | None
    only: str

    def chosen(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if name.startswith(self.only))

    def warm(self) -> Iterator[Sample]:
        context = Context.of(self.threads)
        for name in self.chosen(cases.OPERATIONS):
            with suppress(ValueError):
                job = cases.OPERATIONS[name](self.A, context)
                turns = [_timed(job, timing.turn) for _ in range(TURNS)]
                yield self._sample("operations", name, min(turns, key=_seconds), context)
        for name in self.chosen(cases.SET_UPS.keys() - OWN_LOOPS - {"runtime"}):
            with suppress(ValueError):
                self._once(name, context)  # which loads its code
                turns = [self._once(name, context)]
                while len(turns) < TURNS and turns[0].seconds < LONG_SECONDS:
                    turns.append(self._once(name, context))
                yield self._sample("set-ups", name, min(turns, key=_seconds), context)
        for name in self.chosen(cases.SHARES):
            with suppress(ValueError):
                *calls, size = cases.Rivals(*cases.SHARES[name](self.A, context))
                traits = (size or Size.of(self.A, context)).traits()
                before, after = timing.race(dict(enumerate(calls)), 5).values()
                yield Sample("shares", name, self.matrix, traits, after / before)

    def cold(self, name: str, readiness: str) -> Iterator[Sample]:
        """The first set-up of a process, once the pool has its code."""
        if readiness == "absent":
            shipped.FILE = shipped.FILE.with_name("none")
        context = Context.of(self.threads)
        calibration.rates(context)
        gc.collect()  # which copies the pages that this fork still shares
        timed = _timed(cases.Job(lambda: pool.addresses(context)))
        with suppress(ValueError):
            timed = timed if name == "runtime" else self._once(name, context)
            yield self._sample("set-ups", name, timed, context, CODE_TERMS[readiness])

    def _once(self, name: str, context: Context) -> Timed:
        assert context.store
        for kind in ("decision", "packed"):
            shutil.rmtree(context.store.folder / kind, ignore_errors=True)
        return _timed(cases.SET_UPS[name](self.A, context))

    def _sample(
        self, kind: str, name: str, timed: Timed, context: Context, code: str | None = None
    ) -> Sample:
        prices = Prices(timed.size or Size.of(self.A, context), timed.rates, lambda _: "loaded")
        counts = {} if name == "runtime" else prices.terms
        counts |= {code: timed.rates.call} if code else {}
        return Sample(kind, name, self.matrix, counts, timed.seconds)


def _timed(job: cases.Job, turn: timing.Turn = timing.seconds) -> Timed:
    before, seconds, after = (
        calibration.measure_rates(),
        turn(job.call),
        calibration.measure_rates(),
    )
    return Timed(seconds / job.times, Rates(*np.sqrt(np.multiply(before, after))), job.size)


def _seconds(timed: Timed) -> float:
    return timed.seconds


def _use_a_little() -> Iterator[Sample]:
    """Leave a cache like that of a user who has tuned a few other matrices."""
    for A in (gallery.diffusion(150, 150), gallery.mesh(20_000), gallery.graph(20_000, 8)):
        specspmv.tune(A, progress=False)
    yield from ()


def _copied(source: Path, folder: Path, *without: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns(*without))


def _forked(work: Callable[..., Iterator[Sample]], cache: Path, *arguments: str) -> list[Sample]:
    forks = multiprocessing.get_context("fork")
    receiver, sender = forks.Pipe(duplex=False)

    def child() -> None:
        os.environ["SPECSPMV_CACHE_DIR"] = str(cache)
        with np.errstate(all="ignore"):
            sender.send(list(work(*arguments)))

    (process := forks.Process(target=child)).start()
    sender.close()
    samples = receiver.recv()
    process.join()
    return samples
