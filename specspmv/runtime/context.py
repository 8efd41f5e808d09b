"""What all code generation needs to know, passed along as one argument."""

from __future__ import annotations

import os
from dataclasses import field

from specspmv.frozen import frozen
from specspmv.runtime.counts import check_count
from specspmv.runtime.limit import most_threads
from specspmv.runtime.store import Store
from specspmv.runtime.target import Target, current, default_threads, host


@frozen
class Context:
    """The processor to generate for, an upper bound on threads, and the disk cache, if any."""

    target: Target = field(default_factory=host)
    threads: int = 1
    store: Store | None = None

    @classmethod
    def of(cls, threads: int | None = None, cache: bool | str | os.PathLike[str] = True) -> Context:
        """For this machine, from a user's `threads` and `cache` arguments."""
        if threads is None:
            threads = default_threads()
        threads = check_count("threads", threads, 1, allow_bool=False, type_error=ValueError)
        return cls(current(), min(threads, most_threads()), Store.open(cache))
