"""Aligned arrays, and record types, for generated code to read."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from specspmv.runtime import heap
from specspmv.runtime.target import LINE_BYTES

Array = NDArray[Any]
HUGE_PAGE_BYTES = 2 << 20
_word_at = ctypes.c_int64.from_address


def record(fields: str) -> np.dtype[np.void]:
    """A struct of 64-bit integers and addresses."""
    return np.dtype([(name, np.int64) for name in fields.split()])


def address(array: Array) -> int:
    """`array.ctypes.data`, several times sooner: it is the first field after the object's head."""
    return _word_at(id(array) + object.__basicsize__).value


def aligned_slice(count: int, dtype: DTypeLike) -> Array:
    """A slice that starts on a cache line, so that no vector load straddles two.

    A large one gets the huge pages that it would fill at least half of: they are several times
    quicker to touch for the first time. numpy asks for them from 4 MiB, whatever is then used.
    """
    itemsize = np.dtype(dtype).itemsize
    pages = (count * itemsize + HUGE_PAGE_BYTES // 2) // HUGE_PAGE_BYTES
    alignment = HUGE_PAGE_BYTES if pages else LINE_BYTES
    memory = np.empty(
        max(count, pages * HUGE_PAGE_BYTES // itemsize) + alignment // itemsize, dtype
    )
    return memory[-address(memory) % alignment // itemsize :][:count]


def aligned_empty(count: int, dtype: DTypeLike) -> Array:
    """Like `aligned_slice`, but not a slice, which scipy would copy to free the rest."""
    return np.frombuffer(aligned_slice(count * np.dtype(dtype).itemsize, np.uint8).data, dtype)


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    copy = aligned_empty(len(array), dtype)
    if copy.nbytes in heap.ON_SMALL_PAGES:
        heap.map_small_pages(copy)
    copy[:] = array
    return copy


def inverted(permutation: Array) -> Array:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation), dtype=permutation.dtype)
    return inverse
