"""Data structures for generated code to keep in scratch memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from specspmv.direct.graph import INDEX
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Value


class Arena:
    """Hands out consecutive arrays of a block of 32-bit words, whose size its caller ensures."""

    def __init__(self, b: Builder, words: Pointer) -> None:
        self._b, self.rest = b, words

    def take(self, count: Index, dtype: DTypeLike = INDEX) -> Pointer:
        """Uninitialised elements. Wide ones must be taken first, to be aligned."""
        taken = self.rest.cast(dtype)
        self.rest = (taken + count).cast(INDEX)
        return taken

    def filled(self, count: Index, value: int, dtype: DTypeLike = INDEX) -> Pointer:
        taken = self.take(count, dtype)
        with self._b.loop(0, count) as i:
            taken[i] = value
        return taken


class BinaryHeap:
    """A binary heap of items below `count`, with the least key on top. Keys can only fall."""

    WORDS = 4  # for each item

    def __init__(self, b: Builder, arena: Arena, count: Value) -> None:
        self._b, self.size = b, b.variable(0)
        self._keys, self._items = arena.take(count, np.int64), arena.take(count)
        self._places = arena.take(count)

    @property
    def least_key(self) -> Value:
        return self._keys[0]

    def key(self, item: Value) -> Value:
        return self._keys[self._places[item]]

    def push(self, item: Value, key: Value) -> None:
        self._sift_up(self.size, item, key)
        self.size += 1

    def lower(self, item: Value, key: Value) -> None:
        self._sift_up(self._places[item], item, key)

    def pop(self) -> Value:
        """The hole sinks to the bottom, with no test to mispredict, and the last item fills it."""
        b, keys, top = self._b, self._keys, self._items[0]
        self.size -= 1
        last, hole = self.size.get(), b.variable(0)
        with b.repeat() as leave_if:
            left = 2 * hole + 1
            leave_if(left >= last)
            child = left + ((keys[left + 1] < keys[left]) & (left + 1 < last)).to(np.int64)
            self._put(hole, self._items[child], keys[child])
            hole.set(child)
        self._sift_up(hole, self._items[last], keys[last])
        return top

    def _sift_up(self, start: Value, item: Value, key: Value) -> None:
        hole = self._b.variable(start.get())
        with self._b.repeat() as leave_if:
            leave_if(hole == 0)
            parent = hole - 1 >> 1
            leave_if(self._keys[parent] <= key)
            self._put(hole, self._items[parent], self._keys[parent])
            hole.set(parent)
        self._put(hole, item, key)

    def _put(self, place: Value, item: Value, key: Value) -> None:
        self._keys[place], self._items[place], self._places[item] = key, item, place
