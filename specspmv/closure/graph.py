"""A matrix as the edges that leave each vertex, and vectors as one row of labels for each source.

Entry (i, j) carries `x[j]` to `x[i]`, so the edges that leave j are column j.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.semiring import OPERATIONS
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import parallel
from specspmv.tuned.matrix import TunedMatrix

SQUARE = 128  # the side of a piece of a transpose, whose lines all stay in a core's own cache


@frozen
class Graph:
    """The graph as CSC arrays. If `skips_zero`, vertices labelled zero need no visit."""

    starts: Array
    targets: Array
    weights: Array
    skips_zero: bool

    @classmethod
    def of(cls, tuned: TunedMatrix) -> Graph:
        return tuned.remembered("graph", lambda: cls._by_columns(tuned.problem), cls._arrays)

    @classmethod
    def _by_columns(cls, problem: Problem) -> Graph:
        columns, semiring = problem.matrix.tocsc(), problem.semiring
        with np.errstate(invalid="ignore"):
            carried = OPERATIONS[semiring.multiply].ufunc(columns.data, semiring.zero)
        skips_zero = bool((carried == semiring.zero).all())
        return cls(columns.indptr, columns.indices, columns.data, skips_zero)

    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.starts, self.targets, self.weights


def transposed(context: Context, block: Array, dtype: np.dtype[Any]) -> Array:
    """A copy of `block.T` in C order. numpy's would read all of a tall block for each column."""
    if block.T.flags.c_contiguous:
        return block.T.astype(dtype)
    block, (rows, cols) = np.require(block, dtype, ["C", "A"]), block.shape
    result, across = np.empty((cols, rows), dtype), -(-cols // SQUARE)
    _transpose(context, across * -(-rows // SQUARE), block, result, rows, cols, across)
    return result


@parallel
def _transpose(
    b: Builder,
    square: Value,
    block: Pointer,
    result: Pointer,
    rows: Value,
    cols: Value,
    across: Value,
) -> None:
    top, left = square // across * SQUARE, square % across * SQUARE
    with b.loop(left, cols.minimum(left + SQUARE)) as col:
        source, goal = block + col, result + col * rows
        with b.loop(top, rows.minimum(top + SQUARE)) as row:
            goal[row] = source[row * cols]
