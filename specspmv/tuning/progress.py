"""A progress display on standard error, for searches and solves that take long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any

PATIENCE_SECONDS, REDRAW_SECONDS = 1.0, 0.1


@contextmanager
def progress(wanted: bool | None, total: int | None = None) -> Iterator[Callable[[str], None]]:
    """A function to call with each step. If `wanted` is None: on a terminal, after a second."""
    if not is_shown(wanted):
        yield lambda step: None
        return
    # Redrawn only between steps: a drawing thread would disturb the timings.
    bar = _bar(wanted, "{task.completed}" + (f" of {total}" if total else " tried"))
    task = bar.add_task("", total=total)
    due = perf_counter() + (0 if wanted else PATIENCE_SECONDS)
    with ExitStack() as stack:

        def advance(step: str) -> None:
            if perf_counter() >= due and not bar.live.is_started:
                stack.enter_context(bar)
            bar.update(task, description=step, advance=1, refresh=bar.live.is_started)

        yield advance


@contextmanager
def live_progress(wanted: bool | None, state: Callable[[], tuple[str, float]]) -> Iterator[None]:
    """A bar that another thread keeps drawing. `state` gives its text and its share."""
    has_ended = threading.Event()

    def draw() -> None:
        if not wanted and has_ended.wait(PATIENCE_SECONDS):
            return
        with _bar(wanted) as bar:
            task, is_last = bar.add_task("", total=1), False
            while not is_last:
                is_last = has_ended.wait(REDRAW_SECONDS)
                text, share = state()
                bar.update(task, description=text, completed=share, refresh=True)

    (thread := threading.Thread(target=draw, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def is_shown(wanted: bool | None) -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted


def _bar(wanted: bool | None, *counter: str) -> Any:
    from rich import progress as bars  # here, because it is slow to import
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
    after = *map(bars.TextColumn, counter), bars.TimeElapsedColumn()
    console = Console(stderr=True)
    return bars.Progress(
        *columns,
        *after,
        console=console,
        auto_refresh=False,
        transient=not wanted,
        redirect_stdout=False,  # or what the program prints would go to standard error
    )
