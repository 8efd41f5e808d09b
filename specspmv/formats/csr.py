"""Layouts that keep the matrix in CSR, for the loops that take one row at a time."""

from __future__ import annotations

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.kernel import Loop
from specspmv.formats.layout import Layout, Part, Stream, Tiles, run_sums, tile_count
from specspmv.formats.row_loops import CsrArrays, CsrPointers
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import balanced

# Tiles start at one of about so many places, at most so many rows apart: that spares a pass.
PLACES, COARSEST = 2048, 64
HEAVY = 0.25  # of a thread's work, between two places: a tile may then start at any row there


def row_layout(
    problem: Problem, loop: Loop[CsrPointers], columns: Array, threads: int, work: int = 1
) -> Layout:
    """The layout for a loop over CSR's rows. `work` scales the estimated cost of an entry."""
    indptr, rows = problem.matrix.indptr, problem.rows
    step = min(rows // PLACES | 1, COARSEST)
    places = np.append(np.arange(0, rows, step), rows)

    def between(places: Array) -> Array:
        return np.diff(indptr[places] * (work * costs.SCALAR_ENTRY) + places * costs.SCALAR_ROW)

    cycles = between(places)
    if threads > 1 and step > 1 and cycles.max() > (limit := HEAVY * cycles.sum() / threads):
        within = places[:-1][cycles > limit, None] + np.arange(step)
        cycles = between(places := np.union1d(places, within[within < rows]))
    cuts = balanced(cycles, tile_count(cycles.sum(), rows, threads))
    tiles, arrays = Tiles(places[cuts]), CsrArrays(indptr, columns)
    part = Part("rows", loop, arrays, (Stream(None),), tiles.bounds, run_sums(cycles, cuts))
    return Layout([part], tiles)


def row_cycles(problem: Problem, stride: int) -> float:
    """The estimated cycles of a CSR loop that takes `stride` entries in each pass."""
    mean = problem.nnz / max(problem.rows, 1)
    per_row = costs.SCALAR_ROW + costs.SCALAR_ENTRY * mean
    if stride > 1 and (wide := mean - stride / 2) > 0:
        each = costs.indexed_step(problem.lanes, costs.weight(problem)) / problem.lanes + 0.1
        per_row += costs.REDUCE - (costs.SCALAR_ENTRY - each) * wide
    return problem.rows * per_row
