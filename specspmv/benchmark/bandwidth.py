"""How fast this machine reads main memory: the roof over a product too large for the caches."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from timeit import repeat

import numpy as np

from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.passes import compiled
from specspmv.runtime.target import cache_bytes

CACHES_PER_THREAD = 8  # each thread reads this many last-level caches, so that few reads hit one
MOST_BYTES = 2 << 30
PASSES = 5
LINE_WORDS = 8
STREAMS = 4  # one stream alone keeps too few reads in flight
PREFETCH_BYTES = 4096


@functools.cache
def read_bandwidth(threads: int) -> float:
    """Bytes a second that so many threads read between them, in the fastest of a few passes."""
    words = min(CACHES_PER_THREAD * cache_bytes(3), MOST_BYTES // threads) // 8
    length = words // (STREAMS * LINE_WORDS) * LINE_WORDS
    with ThreadPoolExecutor(threads) as pool:
        # Written, since untouched pages all map to one page of zeros; and by the pool, which
        # spreads them over the memory of every socket.
        shares = list(pool.map(lambda _: np.ones(STREAMS * length, np.int64), range(threads)))
        passes = repeat(
            lambda: list(pool.map(_read, shares, [length] * threads)), number=1, repeat=PASSES
        )
    return sum(share.nbytes for share in shares) / min(passes)


@compiled
def _read(b: Builder, words: Pointer, length: Value) -> Value:
    """Sum a word of each cache line, which brings in the whole line."""
    total = b.variable(0)
    with b.loop(0, length, LINE_WORDS) as offset:
        for stream in range(STREAMS):
            line = words + (offset + length * stream)
            line.prefetch(PREFETCH_BYTES)
            total += line[0]
    return total
