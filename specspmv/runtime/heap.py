"""Taking memory from the operating system, and giving it back."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specspmv.runtime.system import SYSTEM

# The bytes of a copy that is worth a call to the system, and whose products need no huge pages.
ON_SMALL_PAGES = range(1 << 20, 32 << 20)
REUSED_BYTES = 16 << 20

trim = SYSTEM.trim_heap


def reuse_freed_blocks() -> None:
    """Have temporaries of up to REUSED_BYTES take the pages of earlier ones, and not fresh ones.

    glibc maps each block anew that is over 128 kB, and larger than any that it has had back.
    """
    np.empty(REUSED_BYTES, np.uint8)


def discard(array: NDArray[Any]) -> None:
    """Give up the whole pages of a contiguous array whose contents are no longer needed."""
    _on_whole_pages(SYSTEM.discard_pages, array)


def map_small_pages(array: NDArray[Any]) -> None:
    """Prepare a new array for writing, in a time that can be foreseen.

    Huge pages are quicker as a rule. But a virtual machine hands its free ones to the host, and
    then takes many times as long as this to have them back.
    """
    _on_whole_pages(SYSTEM.map_small_pages, array)


def _on_whole_pages(action: Callable[[int, int], None], array: NDArray[Any]) -> None:
    assert array.flags.c_contiguous
    start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    size = (array.ctypes.data + array.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0:
        action(start, size)
