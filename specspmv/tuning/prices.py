"""The price list: how long each operation and each set-up is expected to take.

    seconds = calls * rates.call + cycles * rates.cycle

The calibration measures the two rates. The calls and the cycles are the `counts` of a matrix, each
times a coefficient from `prices.json`, which `tuning/refit.py` fits. A set-up also pays for its
code, by whether that is loaded, stored in the package or the cache, or absent.

What faster kernels will gain cannot be known before they are made. So the list has only the usual
`share` that they leave of the time, which for a few depends on the `traits` of the matrix.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from specspmv.analysis.rows import LEARNT_ROWS, uneven_share
from specspmv.runtime import jit, pool
from specspmv.runtime.context import Context
from specspmv.runtime.store import Store
from specspmv.runtime.target import cache_bytes, portable
from specspmv.tuning import calibration
from specspmv.tuning.calibration import Rates

FILE = Path(__file__).with_name("prices.json")
THREAD_ENTRIES = 2000  # that a thread needs, to be worth handing them over
SAMPLED_ENTRIES, SAMPLED_ROWS = 30_000, 10_000  # about where an analysis stops growing with them
# A row's first entries pay for starting its loop, and the later ones run at its full pace.
FIRST_ENTRIES, LATER_FROM = 4, 16
MOST_SHARE = 0.95  # by a matrix's traits, so that a job that is long enough still tries
# Tuning nearly always needs some loops that no earlier matrix has, so its code is never all loaded.
OWN_LOOPS = {"predict", "measure"}
# By where the code is. What is "unkept" is absent too, and no cache would keep it.
CODE_TERMS = {"loaded": None, "stored": "load", "absent": "compile", "unkept": "compile"}

_loaded: dict[object, set[Store]] = {}  # the code that this process has, and the caches told of it


class Price(NamedTuple):
    """The seconds of a set-up, and the part of them that compiles code which a cache will keep."""

    seconds: float
    kept: float = 0.0


class Size(NamedTuple):
    """What the time of any work on a matrix grows with.

    `flops` are beyond those of its entries.
    `uneven` is the share of the rows that differ in length from the next.
    """

    rows: int
    nnz: int
    itemsize: int
    threads: int
    flops: float = 0
    uneven: float = 0

    @classmethod
    def of(cls, matrix: Any, context: Context, vectors: int = 1) -> Size:
        """For a scipy matrix, and its products with so many vectors at once.

        Columns or rows of blocks stand in for the rows. COO has neither, and counts as even.
        """
        rows, nnz, itemsize = matrix.shape[0] * vectors, matrix.data.size, matrix.dtype.itemsize
        uneven = 0 if matrix.format == "coo" else uneven_share(matrix.indptr)
        return cls(rows, nnz, itemsize, context.threads, nnz * (vectors - 1), uneven)

    def counts(self) -> dict[str, float]:
        """Each is counted in full, for serial work, and as one thread's part of parallel work."""
        entries, rows, far, threads = self._work()
        whole = {
            "entries": entries,
            "rows": rows,
            "flops": self.flops * self.itemsize / 8,
            "first entries": _saturated(entries, FIRST_ENTRIES * rows),
            "later entries": entries - _saturated(entries, LATER_FROM * rows),
            "mispredictions": max(self.uneven * self.rows - LEARNT_ROWS, 0),
            "rows beyond L2": max(1 - 2 * cache_bytes(2) / max(_bytes(entries, rows), 1), 0) * rows,
            "far entries": far * entries,
            "far rows": far * rows,
        }
        return _with_parts(whole, threads) | {
            "hand-overs": threads > 1,
            "sampled": min(self.nnz, SAMPLED_ENTRIES),
            "sampled rows": min(self.rows, SAMPLED_ROWS),
        }

    def traits(self) -> dict[str, float]:
        """What a gain can depend on. Each is from 0 to 1."""
        entries, rows, far, threads = self._work()
        short = rows / max(rows + entries, 1)
        whole = {"usual": 1, "short rows": short, "uneven": self.uneven, "far": far}
        return _with_parts(whole, threads)

    def _work(self) -> tuple[float, float, float, int]:
        """Entries and rows as if of float64, the share that is from memory, and useful threads."""
        entries, rows = self.nnz * (self.itemsize + 4) / 12, self.rows * self.itemsize / 8
        threads = max(1, min(self.threads, int(self.nnz + self.flops) // THREAD_ENTRIES))
        return entries, rows, min(_bytes(entries, rows) / cache_bytes(3), 1), threads


def _bytes(entries: float, rows: float) -> float:
    return 12 * entries + 24 * rows


def _saturated(count: float, most: float) -> float:
    """A smooth minimum, since the rows' lengths vary about their mean."""
    return count * most / max(count + most, 1)


def _with_parts(whole: dict[str, float], threads: int) -> dict[str, float]:
    return whole | {f"{name} / threads": count / threads for name, count in whole.items()}


class Prices:
    """The list for one size of matrix on one machine. It reads no clock, so choices replay.

    `readiness(name)` says where a set-up's code is.
    """

    def __init__(self, size: Size, rates: Rates, readiness: Callable[[str], str]) -> None:
        self.size, self.rates, self._readiness = size, rates, readiness
        self.terms = {name: count * rates.cycle for name, count in size.counts().items()}
        self.terms["calls"] = rates.call
        self._known: dict[tuple[str, str], float] = {}

    @classmethod
    def of(cls, matrix: Any, context: Context, vectors: int = 1, variant: object = None) -> Prices:
        """On this machine. Code is for the matrix's type, unless a `variant` says more."""
        return cls.sized(Size.of(matrix, context, vectors), context, variant or matrix.dtype.char)

    @classmethod
    def sized(cls, size: Size, context: Context, variant: object) -> Prices:
        readiness = CodeLocator(context, variant)
        return cls(size, calibration.rates(context), readiness)

    def operation(self, name: str) -> float:
        """The seconds that it takes each time."""
        return self._seconds("operations", name)

    def work(self, name: str) -> float:
        """The seconds of a set-up whose code is loaded. The disk is not looked at."""
        return self._seconds("set-ups", name)

    def setup(self, name: str) -> Price:
        """With its code, and that of the worker pool if this process has yet to start it."""
        seconds, kept = self.work(name), 0.0
        for part in (name, "runtime"):
            calls = table()["set-ups"][part]
            if term := CODE_TERMS[readiness := self._readiness(part)]:
                seconds += calls.get(term, 0) * self.rates.call
            if readiness == "absent":
                kept += max(calls.get("compile", 0) - calls.get("load", 0), 0) * self.rates.call
        return Price(seconds, kept)

    def share(self, name: str) -> float:
        """For this size. It is kept, since a solve asks in every review."""
        if ("shares", name) not in self._known:
            self._known["shares", name] = share(name, self.size)
        return self._known["shares", name]

    def _seconds(self, kind: str, name: str) -> float:
        if (kind, name) not in self._known:
            terms = table()[kind][name].items()
            self._known[kind, name] = sum(self.terms.get(t, 0) * factor for t, factor in terms)
        return self._known[kind, name]


def share(name: str, size: Size | None = None) -> float:
    """The usual share of an operation's time that is left after a set-up.

    Those of kernels are over plain CSR, but "general" is over scipy, and "measure" over "predict".
    One that depends on the matrix needs its `size`, for one vector.
    """
    traits, terms = size.traits() if size else {"usual": 1}, table()["shares"][name]
    left: float = sum(traits[trait] * factor for trait, factor in terms.items())
    return left if terms.keys() == {"usual"} else min(left, MOST_SHARE)


@functools.cache
def table() -> dict[str, Any]:
    return dict(json.loads(FILE.read_bytes()))


def note_code(context: Context, variant: object, *names: str) -> None:
    """Record that these set-ups have their code now, in this process and in the cache."""
    for name in names:
        told = _loaded.setdefault((name, variant, context.target), set())
        if (store := context.store) and store not in told:
            told.add(store)
            if not jit.stored(key := _key(context, variant, name), store):
                store.put("code", key, b"compiled")


class CodeLocator:
    """Says where a set-up's code is. A solve asks in every review, so the disk's answer is kept."""

    def __init__(self, context: Context, variant: object) -> None:
        self._context, self._variant, self._on_disk = context, variant, dict[str, str]()

    def __call__(self, name: str) -> str:
        if name == "runtime":
            found = pool.readiness(self._context)
            return self._absent() if found == "absent" else found
        if (name, self._variant, self._context.target) in _loaded:
            return "stored" if name in OWN_LOOPS else "loaded"
        if name not in self._on_disk:
            is_stored = jit.stored(_key(self._context, self._variant, name), self._context.store)
            self._on_disk[name] = "stored" if is_stored else self._absent()
        return self._on_disk[name]

    def _absent(self) -> str:
        store = self._context.store
        return "absent" if store and store.can_keep("code") else "unkept"


def _key(context: Context, variant: object, name: str) -> str:
    return repr(("code of", name, variant, portable(context.target)))
