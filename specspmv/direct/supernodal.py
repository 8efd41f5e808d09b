"""Factors in dense panels, with pivots chosen anew within each whenever they are computed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.direct import left_looking
from specspmv.direct.factors import OwnFactors, require_memory
from specspmv.direct.fronts import SIDE
from specspmv.direct.panels import SLICE
from specspmv.direct.scaling import Pivoting, Scales
from specspmv.direct.substitution import Backward, Forward
from specspmv.direct.symbolic import Symbolic
from specspmv.direct.units import find_units
from specspmv.formats.source import selected
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array, address, aligned_empty, inverted
from specspmv.runtime.context import Context
from specspmv.runtime.tasks import Phase, Pipeline, Task

VALUE_CYCLES = 1.0  # of a solve, for each value that it reads


class Supernodal(OwnFactors):
    def __init__(
        self, context: Context, pivoting: Pivoting, dtype: np.dtype[Any], symbolic: Symbolic
    ) -> None:
        super().__init__(context, pivoting, dtype, symbolic)
        panels, rows = symbolic.panels, self.rows
        require_memory(self.sides * panels.size * dtype.itemsize)
        size = panels.size + SLICE * SLICE  # a last tile's columns past its width are read
        self._values = [aligned_empty(size, dtype) for _ in range(self.sides)]
        self._diagonal, self._inverse = np.empty((2, rows, 2), dtype)
        self._mates, self._ranks = (
            np.zeros(rows, np.int8),
            [*map(inverted, self.orders[-self.sides :])],
        )
        self._firsts = np.repeat(panels.table["first"], panels.table["width"]).astype(np.int32)
        self._swaps = [(np.arange(rows) - self._firsts).astype(np.uint8) for _ in self._values]
        self._schedule = left_looking.TaskList(panels, context.threads)
        self._units = find_units(context, panels)
        self._transposed: sp.csc_array | None = None

    def compute(self, matrix: sp.csr_array, scales: Scales) -> float:
        self.keep_scales(scales)
        ordered = self.ordered_scales[0], self.ordered_scales[-1]
        given = [
            (matrix.indptr, matrix.indices, matrix.data, self.orders[0], self._ranks[-1], *ordered)
        ]
        if self.sides == 2:
            given.insert(
                0, (*self._columns(matrix), self.orders[1], self._ranks[0], *ordered[::-1])
            )
        stored = zip(given, self._values, self._swaps, strict=True)
        sides = np.array([(*map(address, (*source, *own)),) for source, *own in stored], SIDE)
        sign = np.array([-1 if self.is_conjugated else 1], np.finfo(self.dtype).dtype)
        pivots, perturbed = (self._diagonal, self._inverse, self._mates), np.zeros(1, np.int64)
        storage = *self.symbolic.panels[1:], sides, self.sides, *pivots, sign, perturbed
        left_looking.factor(self.context, self._schedule, self.dtype, *storage)
        self.perturbed, parts = int(perturbed[0]), self._inverse.view(sign.dtype)
        with np.errstate(all="ignore"):
            return float(1 / np.maximum(parts.max(), -parts.min()))

    def _columns(self, matrix: sp.csr_array) -> tuple[Array, Array, Array]:
        """The matrix as CSC. Where its entries come from is kept for the next values."""
        if self._transposed is None:
            arrays = np.arange(matrix.nnz, dtype=np.int32), matrix.indices, matrix.indptr
            self._transposed = sp.csr_array(arrays, matrix.shape).tocsc()
        found = self._transposed
        return found.indptr, found.indices, selected(self.context, matrix.data, found.data)

    def pipeline(self, dtype: str, columns: int, forward: int, backward: int) -> Pipeline:
        units, panels, form = self._units, self.symbolic.panels, (self.dtype.char, dtype, columns)
        shared = units.table, units.sequence, panels.table
        there = (
            *shared,
            units.slots,
            units.targets,
            *self._side(forward),
            self._inverse,
            self._mates,
        )
        tasks = (
            (Forward(*form, False), (*there, np.array([self.rows]))),
            (Backward(*form, self.is_conjugated), (*shared, panels.rows, *self._side(backward))),
        )
        costs, phases = units.values * VALUE_CYCLES * columns, []
        for (kernel, arrays), step in zip(tasks, (1, -1), strict=True):
            code = jit.load(kernel, self.context)
            for first, last in list(pairwise(units.levels))[::step]:
                task = Task(code, arrays, np.arange(first, last + 1))
                phases.append(Phase([task], costs[first:last], units.threads))
        length, scratch = self.rows * columns, (self.rows + len(units.targets)) * columns
        return Pipeline(phases, (length, length), dtype, scratch=scratch)

    def _side(self, side: int) -> tuple[Array, ...]:
        return self._values[side], self._swaps[side], self.orders[side], self.ordered_scales[side]

    def determinant(self) -> tuple[Array, list[Array]]:
        """A 2 x 2 pivot counts at its first column."""
        own, across = self._diagonal.T.astype(np.promote_types(self.dtype, float))
        pairs = np.flatnonzero(self._mates > 0)
        own[pairs] = own[pairs] * own[pairs + 1] - across[pairs] * across[pairs + 1]
        swaps = [self._firsts + self._swaps[0]] if self.sides == 2 else []
        return own[self._mates >= 0], self.permutations() + swaps

    def arrays(self) -> Iterator[Array]:
        yield from super().arrays()
        yield from (*self._values, *self._swaps, *self._ranks, *self._units[:4], self._firsts)
        yield from (self._diagonal, self._inverse, self._mates)
        if (found := self._transposed) is not None:
            yield from (found.indptr, found.indices, found.data)

    def describe(self) -> str:
        panels, threads = self.symbolic.panels.number, self._schedule.threads
        return (
            f"{panels:,} dense panel{'s' * (panels > 1)}, on {threads} thread{'s' * (threads > 1)}"
        )
