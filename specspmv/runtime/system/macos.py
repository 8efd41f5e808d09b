"""macOS, which describes its processor through `sysctl`."""

from __future__ import annotations

import ctypes
import functools

from specspmv.frozen import frozen
from specspmv.runtime.system.posix import Posix, libc


@functools.cache
def sysctl(name: str) -> bytes:
    """The value of a system variable, or no bytes if there is no such name."""
    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    failed = libc().sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(sysctl(name), "little")


@frozen
class MacOS(Posix):
    """Apple's processors have several kinds of core. Level 0 is the fastest."""

    DISCARD = "MADV_FREE"  # here MADV_DONTNEED keeps the contents

    def usable_cores(self) -> int:
        """The performance cores only: all would wait for an efficiency core at every barrier."""
        levels = (f"hw.perflevel{level}" for level in range(_number("hw.nperflevels")))
        fast = (level for level in levels if not sysctl(f"{level}.name").startswith(b"Efficiency"))
        return sum(_number(f"{level}.logicalcpu") for level in fast) or super().usable_cores()

    def cache_bytes(self, level: int) -> int | None:
        """Apple's level 2 cache is shared by a cluster of cores, and is the last that it lists."""
        if last := _number("hw.l3cachesize"):
            return last if level == 3 else _number("hw.l2cachesize") or None
        sharers = 1 if level == 3 else max(1, _number("hw.perflevel0.cpusperl2"))
        return _number("hw.perflevel0.l2cachesize") // sharers or None
