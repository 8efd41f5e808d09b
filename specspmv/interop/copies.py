"""Private copies of a user's arrays. That of a read-only mapped file takes no memory at first."""

from __future__ import annotations

import mmap
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from specspmv.interop.addresses import owner_of
from specspmv.runtime.arrays import Array, address, aligned_slice
from specspmv.runtime.heap import ON_SMALL_PAGES, map_small_pages

LARGE_BYTES = ON_SMALL_PAGES.start  # a smaller array is not worth an open file either


class _CopyOnWrite(mmap.mmap):
    """A mapping of ours. Writes to it stay in this process, but the file's changes may show."""


def private_copy(array: Array) -> Array:
    """An equal, writable array, whose changes reach neither the original nor its file."""
    if array.nbytes >= LARGE_BYTES:
        with suppress(OSError, ValueError):  # the file has gone, or is shorter
            if (mapped := _mapped_again(array)) is not None:
                return mapped
    return in_memory(array)


def in_memory(array: Array) -> Array:
    """A copy, returned as a view: that cannot be resized, and so never moves under a kernel."""
    if array.nbytes < LARGE_BYTES:
        return array.copy().view()
    if array.nbytes in ON_SMALL_PAGES:
        map_small_pages(copied := np.empty(array.shape, array.dtype).view())
    else:
        copied = aligned_slice(array.size, array.dtype).reshape(array.shape)
    copied[...] = array
    return copied


def is_mapped(array: Array) -> bool:
    """Whether it is a `private_copy` that still reads a file."""
    return isinstance(getattr(owner_of(array), "base", None), _CopyOnWrite)


def _mapped_again(array: Array) -> Array | None:
    """A writable `memmap` is left out, as writes to it would show in the copy."""
    whole = owner_of(array)
    if not (isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename):
        return None
    if not (array.flags.c_contiguous and array.flags.aligned):
        return None
    start = whole.offset + address(array) - address(whole)
    skipped = start % mmap.ALLOCATIONGRANULARITY
    with Path(whole.filename).open("rb") as file:
        memory = _CopyOnWrite(
            file.fileno(), skipped + array.nbytes, access=mmap.ACCESS_COPY, offset=start - skipped
        )
    mapped: Array = np.ndarray(array.shape, array.dtype, memory, skipped)
    # The name may have passed to another file since the user opened it.
    is_same = xxhash.xxh3_128_digest(mapped.data) == xxhash.xxh3_128_digest(array.data)
    return mapped.view() if is_same else None
