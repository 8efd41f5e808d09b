"""How the loop of a packed layout finds, loads and prefetches rows of X."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from specspmv.formats.kernel import KernelContext, Loop, Pointers
from specspmv.formats.layout import narrowest
from specspmv.frozen import frozen
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Number, Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.target import LINE_BYTES
from specspmv.spmm.problem import SpMMProblem

MOST_AHEAD = 128  # rows or columns that a prefetch may read past the last
# How far ahead rows are prefetched, in bytes: enough to hide the next cache, or to hide memory.
NEAR_BYTES, FAR_BYTES = 1024, 4096


class Prefetch(NamedTuple):
    """Rows of X are fetched `entries` ahead into cache `level`; those of Y, `units` ahead."""

    entries: int = 0
    level: int = 1
    units: int = 0


@frozen
class RowsOfX:
    """X has `count` columns, taken `width` at a time. Index i means element `i * pitch` of X.

    Indices are stored multiplied where they still fit, which saves a shift for each entry.
    """

    count: int
    width: int
    pitch: int
    prefetch: Prefetch

    def load(self, k: KernelContext, index: Value, first: Index, lanes: int) -> Number:
        return (k.x + first + index * self.pitch).load(lanes)

    def fetch_ahead(self, k: KernelContext, columns: Pointer, first: Index, lanes: int) -> None:
        if ahead := self.prefetch.entries:
            prefetch_row(k.x + first + columns[ahead] * self.pitch, lanes, self.prefetch.level)


def prefetch_row(start: Pointer, lanes: int, level: int) -> None:
    """Each cache line of a row. A row shorter than a line is assumed to lie within one."""
    size = lanes * start.dtype.itemsize
    for offset in [*range(0, size, LINE_BYTES), size - 1] if size >= LINE_BYTES else [0]:
        start.prefetch(offset, level)


@frozen
class RowsLoop(Loop[Pointers]):
    """A loop whose work unit is `height` rows of the matrix."""

    X: RowsOfX
    height: int

    def prefetching(self, problem: SpMMProblem, fetch: str, y_too: bool) -> RowsLoop[Pointers]:
        """The same loop with a plan's `fetch`."""
        size = max(LINE_BYTES, min(problem.vectors, self.X.width) * problem.dtype.itemsize)
        near, far = max(4, NEAR_BYTES // size), max(8, FAR_BYTES // size)
        units = -(-near // self.height) if y_too and fetch != "nothing" else 0
        entries, level = {"near": (near, 1), "far": (far, 2)}.get(fetch, (0, 1))
        return replace(self, X=replace(self.X, prefetch=Prefetch(entries, level, units)))


def rows_of_x(problem: SpMMProblem, height: int, columns: Array) -> tuple[RowsOfX, Array]:
    """How a loop over `height` rows reads X, and the indices that it takes for `columns`."""
    pitch = math.gcd(problem.vectors, max(1, 8 // problem.dtype.itemsize))  # addressing scales to 8
    factor = problem.vectors // pitch
    if problem.cols <= 1 << 16 < problem.cols * factor:  # a shift costs less than wider indices
        pitch, factor = problem.vectors, 1
    indices = narrowest(np.pad(columns, (0, MOST_AHEAD)), problem.cols * factor)
    np.multiply(indices, np.int64(factor), out=indices, casting="unsafe")
    registers = 1 << (problem.sum_registers // height).bit_length() - 1
    width = min(registers, 8) * problem.register_bytes // problem.dtype.itemsize
    return RowsOfX(problem.vectors, width, pitch, Prefetch()), indices


def shuffled(vector: Number, picks: Sequence[int]) -> Number:
    return vector.map(lambda part: part.shuffle(picks))
