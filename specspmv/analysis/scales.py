"""Values that are a scale for their row times one for their column, as in normalised adjacency.

Each entry fixes the ratio of two columns' scales, which a union-find forest keeps. Rounding builds
up along its paths, so a few sweeps then spread the error evenly over the entries.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem, fact
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.semiring import PLUS_TIMES
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import compiled

EPSILONS = 3  # by which a value may differ, of the 8 that a product's error has to spare
ROUGHLY = 500  # epsilons, before the sweeps
SWEEPS = 8
# The rows' scales are from 1 to this, so a partial sum neither overflows early nor loses digits.
SPREAD = 2.0**20


class RankOne(NamedTuple):
    rows: Array
    columns: Array


@fact
def scales(problem: Problem) -> RankOne | None:
    """Those of a float64 matrix without zeros, over plus_times, if its values factor.

    One in single precision has none, since it also multiplies vectors in double.
    """
    A, context = problem.matrix, problem.context
    if A.dtype != np.float64 or problem.semiring != PLUS_TIMES or problem.cols > problem.nnz:
        return None
    given = problem.rows, problem.cols, A.indptr, A.indices, A.data
    columns, parents = np.ones(problem.cols), np.arange(problem.cols, dtype=A.indices.dtype)
    if not problem.nnz or not _relate_columns(context, *given, parents, columns):
        return None
    rows, gaps = np.zeros(problem.rows), np.zeros((problem.cols, 2))
    if not any(_sweep(context, *given, rows, columns, gaps) for _ in range(SWEEPS)):
        return None
    sizes, limits = abs(rows[problem.lengths > 0]), np.finfo(A.dtype)
    with np.errstate(all="ignore"):
        unit = 2.0 ** np.floor(np.log2(sizes.min()))
        found = RankOne(rows / unit, columns * unit)
    is_normal = limits.tiny <= abs(found.columns).min() <= abs(found.columns).max() <= limits.max
    return found if is_normal and sizes.max() / SPREAD < unit else None


def _is_within(error: Value, value: Value, epsilons: int) -> Value:
    """Never for zero, infinity or NaN."""
    return abs(error) < abs(value) * (epsilons * float(np.finfo(float).eps))


@compiled
def _relate_columns(b: Builder, rows: Value, cols: Value, *arrays: Pointer) -> int:
    """`ratios` has each column's scale over its parent's, and in the end over its root's."""
    indptr, indices, data, parents, ratios = arrays

    def root_of(column: Value) -> tuple[Value, Value]:
        node, ratio = b.variable(column), b.variable(b.constant(1, "d"))
        with b.repeat() as leave_if:
            leave_if((parent := parents[node]) == node)
            ratios[node], parents[node] = ratios[node] * ratios[parent], parents[parent]
            ratio.set(ratio * ratios[node])
            node.set(parents[node])
        return node.get(), ratio.get()

    with b.loop(0, rows) as row, b.when(indptr[row] < indptr[row + 1]):
        own, ratio = root_of(indices[indptr[row]])
        scale = data[indptr[row]] / ratio
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            (root, ratio), value = root_of(indices[entry]), data[entry]
            with b.either(root == own) as (known, new):
                with known, b.when(~_is_within(scale * ratio - value, value, ROUGHLY)):
                    b.ret(0)
                with new:
                    parents[root], ratios[root] = own, value / (scale * ratio)
    with b.loop(0, cols) as column:
        parents[column], ratios[column] = root_of(column)
    return 1


@compiled
def _sweep(b: Builder, count: Value, cols: Value, *arrays: Any) -> Value:
    """Move the columns' scales by their mean `gaps`, and fit the rows'. True if all are near."""
    indptr, indices, data, rows, columns, gaps = arrays
    with b.loop(0, cols) as column:
        total, entries = gaps + 2 * column, gaps + 2 * column + 1
        columns[column] = columns[column] + total[0] / entries[0].maximum(1.0)
        total[0] = entries[0] = b.constant(0, "d")
    are_near = b.variable(1)
    with b.loop(0, count) as row, b.when((start := indptr[row]) < (stop := indptr[row + 1])):
        first, gap = data[start] / columns[indices[start]], b.variable(b.constant(0, "d"))
        with b.loop(start, stop) as entry:
            gap += data[entry] / columns[indices[entry]] - first
        rows[row] = scale = first + gap / (stop - start).to("d")
        inverse = scale.like(1.0) / scale
        with b.loop(start, stop) as entry:
            column, value = indices[entry], data[entry]
            error = value - scale * columns[column]
            are_near.set(are_near & _is_within(error, value, EPSILONS).to(np.int64))
            gaps[2 * column] += error * inverse
            gaps[2 * column + 1] += 1.0
    return are_near
