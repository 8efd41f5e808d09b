"""Hearing Ctrl-C during native code that does not pause for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from specspmv.runtime import jit

T = TypeVar("T")

LONG_FROM = 20_000  # entries, below which no work on a matrix is worth a thread
POLL_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait


def interruptible(work: Callable[[], T], entries: int) -> T:
    """Wait for work on a thread of its own. After Ctrl-C it runs on, so it must change nothing."""
    if entries < LONG_FROM or threading.current_thread() is not threading.main_thread():
        return work()
    outcome: Future[tuple[T, float]] = Future()

    def run() -> None:
        try:
            outcome.set_result((work(), jit.compile_seconds()))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not outcome.done():
        wait([outcome], POLL_SECONDS)
    result, compiling = outcome.result()
    jit.add_compile_seconds(compiling)
    return result
