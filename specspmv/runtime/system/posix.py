"""What Linux and macOS have in common, which is also all that any other Unix gets."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.types import I32
from specspmv.ir.values import Value
from specspmv.runtime.system.base import OperatingSystem


@functools.cache
def libc() -> Any:
    return ctypes.CDLL(None)


@frozen
class Posix(OperatingSystem):
    FUNCTIONS = "pthread_create clock_gettime sched_yield usleep"
    DISCARD = "MADV_DONTNEED"

    def usable_cores(self) -> int:
        return os.cpu_count() or 1

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def discard_pages(self, address: int, size: int) -> None:
        libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), getattr(mmap, self.DISCARD))

    def is_private(self, folder: Path) -> bool:
        status = folder.stat()
        return status.st_uid == os.geteuid() and not status.st_mode & 0o022

    def at_fork(self, **hooks: Callable[[], Any]) -> None:
        os.register_at_fork(**hooks)

    def functions(self) -> Mapping[str, Any]:
        return {name: libc()[name] for name in self.FUNCTIONS.split()}

    def start_thread(self, b: Builder, body: Builder, argument: Pointer, cores: Pointer) -> None:
        thread, start = b.buffer(np.intp), (b.pointer_to(None), b.pointer_to(body), argument)
        error = b.call("pthread_create", thread, *start, returns=I32)
        with b.when((error == 0) & (cores.address != 0)):
            self._confine(b, thread[0], cores)

    def _confine(self, b: Builder, thread: Value, cores: Pointer) -> None:
        """Restrict a thread to `cores`. POSIX has no call for it, and so no `worker_cores`."""

    def clock(self, b: Builder) -> Value:
        now = b.buffer(np.int64, 2)  # seconds and nanoseconds
        b.call("clock_gettime", b.constant(time.CLOCK_MONOTONIC, np.int32), now, returns=I32)
        return now[0].to("d") + now[1].to("d") * 1e-9

    def yield_core(self, b: Builder) -> None:
        b.call("sched_yield", returns=I32)

    def sleep(self, b: Builder, seconds: Value) -> None:
        b.call("usleep", (seconds * 1e6).to(np.int32), returns=I32)
