"""Windows, through its own interfaces: there is no fork, and a folder's mode bits say nothing."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.types import ADDRESS, I32
from specspmv.ir.values import Value
from specspmv.runtime.system.base import OperatingSystem

# SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as far as it describes a cache.
_PROCESSOR_FACT = struct.Struct("<8xi4xB3xI8x")
_IS_CACHE = 2
_FIRST_BUILD_ACROSS_GROUPS = 20348  # Server 2022; Windows 10 ends at 19045, and 11 starts at 22000
_MEM_RESET, _PAGE_READWRITE = 0x8_0000, 0x4
# Of an access mask: to add or delete files, to change who may, and the generic rights that do so.
_WRITES = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000
_ALLOWS = 0  # the type of an entry in an access list
_EVERYONE = (1, 0)
# The system, the administrators, and two names for whoever owns the file.
_TRUSTED = {(5, 18), (5, 32, 544), (3, 0), (3, 4)}

Identifier = tuple[int, ...]  # of a user or a group: S-1-5-18 is (5, 18)


@functools.cache
def _library(name: str = "kernel32") -> Any:
    return ctypes.CDLL(name)  # in 64 bits there is only one calling convention


@frozen
class Windows(OperatingSystem):
    def usable_cores(self) -> int:
        """The processors that this process's threads can use.

        The masks cover one processor group, of up to 64 logical processors. Before Windows 11 and
        Server 2022, new threads stay in their creator's group. Since then they run in all groups,
        unless the process's mask was narrowed.
        """
        this_process, own, every = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()
        _library().GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(every))
        if 0 < own.value < every.value:
            return own.value.bit_count()
        if sys.getwindowsversion().build >= _FIRST_BUILD_ACROSS_GROUPS:  # type: ignore[attr-defined]
            return os.cpu_count() or 1
        return own.value.bit_count() or _cores_of_this_thread()  # 0 with threads in several groups

    def cache_bytes(self, level: int) -> int | None:
        facts = _PROCESSOR_FACT.iter_unpack(_processor_facts())
        return next((size for *kind, size in facts if kind == [_IS_CACHE, level]), None)

    def memory_bytes(self) -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        _library().GlobalMemoryStatusEx(status)
        return int(status[1])

    def discard_pages(self, address: int, size: int) -> None:
        pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
        _library().VirtualAlloc(*pages, _MEM_RESET, _PAGE_READWRITE)
        _library().VirtualUnlock(*pages)  # on pages that are not locked, this evicts them

    def is_private(self, folder: Path) -> bool:
        """Whoever can write the user's own folder can already run code as that user."""
        return writers(_descriptor(folder)) <= _home_writers() | _TRUSTED

    def functions(self) -> Mapping[str, Any]:
        names = "CreateThread SwitchToThread QueryPerformanceCounter QueryPerformanceFrequency"
        found = {name: _library()[name] for name in names.split()}
        return found | {"__chkstk": _library("ntdll")["__chkstk"]}  # LLVM's, for a large frame

    def start_thread(self, b: Builder, body: Builder, argument: Pointer, cores: Pointer) -> None:
        null, flags = b.pointer_to(None), b.constant(0, np.int32)
        b.call("CreateThread", null, 0, b.pointer_to(body), argument, flags, null, returns=ADDRESS)

    def clock(self, b: Builder) -> Value:
        ticks = b.buffer(np.int64, 2)  # so far, and in a second
        b.call("QueryPerformanceCounter", ticks, returns=I32)
        b.call("QueryPerformanceFrequency", ticks + 1, returns=I32)
        return ticks[0].to("d") / ticks[1].to("d")

    def yield_core(self, b: Builder) -> None:
        b.call("SwitchToThread", returns=I32)

    def sleep(self, b: Builder, seconds: Value) -> None:
        """`Sleep` may take 16 ms, and this already gives way to a thread of any priority."""
        self.yield_core(b)


def _cores_of_this_thread() -> int:
    affinity = (ctypes.c_uint64 * 2)()  # GROUP_AFFINITY, which starts with the mask
    _library().GetThreadGroupAffinity(ctypes.c_void_p(-2), affinity)
    return int(affinity[0]).bit_count() or 1


def _processor_facts() -> bytes:
    size = ctypes.c_uint32()
    _library().GetLogicalProcessorInformation(None, ctypes.byref(size))
    facts = ctypes.create_string_buffer(size.value)
    _library().GetLogicalProcessorInformation(facts, ctypes.byref(size))
    return facts.raw


def _descriptor(folder: Path) -> bytes:
    """The folder's SECURITY_DESCRIPTOR_RELATIVE, with its owner and its access list."""
    read, size, owner_and_list = _library("advapi32").GetFileSecurityW, ctypes.c_uint32(), 1 | 4
    read(str(folder), owner_and_list, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    if not read(str(folder), owner_and_list, descriptor, size, ctypes.byref(size)):
        raise PermissionError(f"cannot tell who may write {folder}")
    return descriptor.raw


@functools.cache
def _home_writers() -> set[Identifier]:
    return writers(_descriptor(Path(os.environ.get("USERPROFILE", "~")))) - {_EVERYONE}


def writers(descriptor: bytes) -> set[Identifier]:
    """The owner, and all whom the access list lets write. Without a list, that is everyone."""

    def identifier(start: int) -> Identifier:
        parts = struct.unpack_from(f"<{descriptor[start + 1]}I", descriptor, start + 8)
        return int.from_bytes(descriptor[start + 2 : start + 8], "big"), *parts

    owner, entries = struct.unpack_from("<4xI8xI", descriptor)
    if not owner or not entries:
        return {_EVERYONE}
    found, start = {identifier(owner)}, entries + 8
    for _ in range(*struct.unpack_from("<4xH", descriptor, entries)):
        kind, size, mask = struct.unpack_from("<BxHI", descriptor, start)
        if kind == _ALLOWS and mask & _WRITES:
            found.add(identifier(start + 8))
        start += size
    return found
