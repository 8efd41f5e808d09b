"""Chebyshev smoothing: a level's diagonal and row sums, and the weights of its sweeps.

A Chebyshev polynomial is applied as Jacobi sweeps whose weights are the reciprocals of its roots.
At these low degrees that is stable, and it needs one vector fewer than the recurrence.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value, number
from specspmv.multigrid.block_rows import BlockRows, magnitude, split, squared
from specspmv.program.row_factors import RowFactors
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import parallel

DEGREE = 2  # of the smoother, which balances the work of a cycle against the number of cycles


@frozen(eq=False)
class JacobiSweep:
    """Weighted Jacobi: it multiplies a residual by `weight * factors`, in the residual's pass."""

    weight: complex
    factors: RowFactors

    def apply(self, x: Symbol) -> Symbol:
        return self.weight * self.factors.like(x) * x

    def arrays(self) -> list[Array]:
        return self.factors.arrays()


def chebyshev_sweeps(factors: Array, lowest: float) -> tuple[JacobiSweep, ...]:
    """Sweeps that damp the eigenvalues of `diag(factors) @ A` from `lowest` to one."""
    angles = np.pi * (np.arange(DEGREE) + 0.5) / DEGREE
    roots = (1 + lowest) / 2 + (1 - lowest) / 2 * np.cos(angles)
    shared = RowFactors(factors)
    return tuple(JacobiSweep(float(1 / root), shared) for root in roots)


class RowSums(NamedTuple):
    """A matrix's diagonal, and each row's 1-norm and plain sum."""

    diagonal: Array
    l1: Array
    total: Array


def row_sums(context: Context, A: BlockRows) -> RowSums:
    rows = A.rows * A.block[0]
    sums = RowSums(np.zeros(rows, A.data.dtype), np.empty(rows), np.empty(rows, A.data.dtype))
    _sum_rows(context, *A.chunks(context), *A.arrays, *sums, side=A.block[0])
    return sums


@parallel
def _sum_rows(b: Builder, chunk: Value, bounds: Pointer, *arrays: Pointer, side: int) -> None:
    (A, diagonal, l1, total), zero = split(arrays, 1), b.constant(0.0, np.float64)
    with b.loop(bounds[chunk], bounds[chunk + 1]) as node:
        sums = [[b.variable(zero) for _ in range(1 + A.data.parts)] for _ in range(side)]
        found = b.variable(-1)
        with A.entries(b, node) as (entry, column):
            found.set((column == node).select(entry, found))
            for i, j in np.ndindex(side, side):
                value = A.data[(entry * side + i) * side + j]
                for running, term in zip(sums[i], (magnitude(value), *value.parts), strict=True):
                    running += term
        for i, (size, *parts) in enumerate(sums):
            l1[node * side + i], total[node * side + i] = size, number(parts)
        with b.when(found >= 0):
            for i in range(side):
                diagonal[node * side + i] = A.data[(found * side + i) * side + i]


def restricted_diagonal(context: Context, R: BlockRows, diagonal: Array, lumped: bool) -> Array:
    """The diagonal of `R @ diag(diagonal) @ R.H`.

    Or, `lumped`, its row sums, provided that each column of R is a set of weights with sum one.
    """
    coarse = np.empty(R.rows * R.block[0])
    _sum_weighted(
        context, *R.chunks(context), *R.arrays, diagonal, coarse, block=R.block, lumped=lumped
    )
    return coarse


@parallel
def _sum_weighted(
    b: Builder,
    chunk: Value,
    bounds: Pointer,
    *arrays: Pointer,
    block: tuple[int, int],
    lumped: bool,
) -> None:
    (R, fine, coarse), (height, width) = split(arrays, 1), block
    with b.loop(bounds[chunk], bounds[chunk + 1]) as node, b.loop(0, height) as i:
        total = b.variable(b.constant(0.0, np.float64))
        with R.entries(b, node) as (entry, column):
            for j in range(width):
                value = R.data[(entry * height + i) * width + j]
                total += (magnitude if lumped else squared)(value) * fine[column * width + j]
        coarse[node * height + i] = total
