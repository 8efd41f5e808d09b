"""Linux: affinity, control groups, and what sysfs says of caches and memory nodes."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.types import I32, I64
from specspmv.ir.values import Value
from specspmv.runtime.system.posix import Posix, libc

MADV_NOHUGEPAGE, MADV_POPULATE_WRITE = 15, 23
CORE_SET_BYTES = 128  # a `cpu_set_t`
# With any of these, OpenMP's runtime pins the thread that loads or first calls it.
BINDING_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"
_OPENMP_LIBRARY = re.compile(rb" (/.*/lib[gi]?omp[^/\n]*\.so[^/\n]*)$", re.MULTILINE)
_MOVE_PAGES = {"x86_64": 279, "aarch64": 239}  # a system call that the C library does not wrap


@frozen
class Linux(Posix):
    """`root` is where /proc and /sys are."""

    root: str = "/"

    FUNCTIONS = Posix.FUNCTIONS + (
        " pthread_setaffinity_np sched_getaffinity sched_setaffinity sched_getcpu syscall"
    )

    def usable_cores(self) -> int:
        return min([len(self._cores()), *_quotas(self.root)])

    def worker_cores(self) -> bytes | None:
        if not _may_be_pinned():
            return None
        bits = sum(1 << core for core in self._cores() if core < 8 * CORE_SET_BYTES)
        return bits.to_bytes(CORE_SET_BYTES, "little")

    def _cores(self) -> frozenset[int]:
        own = frozenset(os.sched_getaffinity(0))
        return _before_pinning(self.root, own) if _may_be_pinned() else own

    def cache_bytes(self, level: int) -> int | None:
        size = _words(Path(self.root, f"sys/devices/system/cpu/cpu0/cache/index{level}/size"))
        return int(size[0].rstrip("K")) << 10 if size else None

    def memory_bytes(self) -> int:
        return min([super().memory_bytes(), *_memory_limits(self.root)])

    def memory_nodes(self) -> Mapping[int, int]:
        return _nodes(self.root)

    def trim_heap(self) -> None:
        """glibc keeps freed blocks of up to 32 MB resident. Other C libraries lack this call."""
        with suppress(AttributeError):
            libc().malloc_trim(ctypes.c_size_t(0))

    def map_small_pages(self, address: int, size: int) -> None:
        for advice in (MADV_NOHUGEPAGE, MADV_POPULATE_WRITE):  # before Linux 5.14 the last fails
            libc().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), advice)

    def _confine(self, b: Builder, thread: Value, cores: Pointer) -> None:
        b.call("pthread_setaffinity_np", thread, CORE_SET_BYTES, cores, returns=I32)

    def core(self, b: Builder) -> Value:
        return b.call("sched_getcpu", returns=I32).to(np.int64)

    def leave_core(self, b: Builder, core: Value) -> None:
        """Leave the core by dropping it from the affinity for a moment. With no other, that fails.

        A busy Linux wakes a thread beside its waker, and may leave it there for many milliseconds.
        """
        allowed, this_thread = b.buffer(np.uint8, CORE_SET_BYTES), b.constant(0, np.int32)
        request = this_thread, CORE_SET_BYTES, allowed
        with b.when((self.core(b) == core) & (core >= 0)):
            with b.when(b.call("sched_getaffinity", *request, returns=I32) == 0):
                before = allowed[core >> 3]
                for bits in (before & ~(b.integer(1) << (core & 7)), before):
                    allowed[core >> 3] = bits
                    b.call("sched_setaffinity", *request, returns=I32)

    def move_pages(self, b: Builder, count: Value, pages: Pointer, nodes: Pointer) -> None:
        this_process, unshared_only, number = 0, 2, _MOVE_PAGES[os.uname().machine]
        request = this_process, count, pages, nodes, nodes + count, unshared_only
        b.call("syscall", number, *request, returns=I64)


def _words(path: Path) -> list[str]:
    """The words of a file, or none if it is absent or hidden, as many are in a container."""
    try:
        return path.read_text().split()
    except OSError:
        return []


def _groups(root: str, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it, whose limits all apply.

    A container may show its own group as the top one, and then the deeper folders do not exist.
    """
    memberships = Path(root, "proc/self/cgroup")
    for line in os.fsdecode(memberships.read_bytes() if memberships.exists() else b"").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            top = Path(root, "sys/fs/cgroup", controllers and controller)
            group = PurePosixPath(name.lstrip("/"))
            yield from (top / above for above in (group, *group.parents))


@functools.cache
def _memory_limits(root: str) -> list[int]:
    groups, names = _groups(root, "memory"), ("memory.max", "memory.limit_in_bytes")
    limits = (word for group in groups for name in names for word in _words(group / name))
    return [int(limit) for limit in limits if limit.isdecimal()]


@functools.cache
def _quotas(root: str) -> list[int]:
    """The CPU quotas of the control groups, in cores. A file says "max" or -1 for no quota."""
    found = []
    for group in _groups(root, "cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        words = [word for name in names for word in _words(group / name)]
        if len(words) == 2 and words[0].isdecimal():
            found.append(math.ceil(int(words[0]) / int(words[1])))
    return found


@functools.cache
def _nodes(root: str) -> dict[int, int]:
    links = Path(root, "sys/devices/system/node").glob("node[0-9]*/cpu[0-9]*")
    nodes = {int(link.name[3:]): int(link.parent.name[4:]) for link in links}
    return nodes if len(set(nodes.values())) > 1 else {}


def _may_be_pinned() -> bool:
    return any(name in os.environ for name in BINDING_VARIABLES)


@functools.cache
def _before_pinning(root: str, own: frozenset[int]) -> frozenset[int]:
    """The cores that a thread had before OpenMP pinned it to `own`, if it did.

    OpenMP divides the cores that it found into places, and pins the thread to the first. So cores
    that `taskset`, MPI or a batch system withheld are in no place, and stay out of bounds.
    """
    maps, cores = Path(root, "proc/self/maps"), set(own)
    for path in set(_OPENMP_LIBRARY.findall(maps.read_bytes() if maps.exists() else b"")):
        with suppress(OSError, AttributeError):  # it has been deleted, or predates OpenMP 4.5
            places = list(_places(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)))
            if places[:1] == [own]:
                cores.update(*places)
    return frozenset(cores)


def _places(openmp: ctypes.CDLL) -> Iterator[frozenset[int]]:
    for place in range(openmp.omp_get_num_places()):
        cores = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cores)
        yield frozenset(cores)
