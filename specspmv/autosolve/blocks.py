"""Solving for a block of columns at once, on the kernels for many vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import norm, qr

from specspmv.autosolve.direct import DirectSolve
from specspmv.autosolve.guesses import BASIS
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.staged import StagedSolve
from specspmv.autosolve.stages import BLOCK_COLUMNS
from specspmv.operator.operands import flat
from specspmv.runtime.arrays import Array
from specspmv.solvers.restarts import NOT_FINITE
from specspmv.tuning.prices import note_code

PATIENCE = 3  # a block gets so many times the iterations that one column took
SAMPLED_ROWS = 256  # so few that LAPACK wakes no threads


class Start(NamedTuple):
    """One column's iterate after so many `iterations` on a block. It is yet to be checked."""

    x: Array
    iterations: int


def independence(B: Array, rtol: float) -> float:
    """The share of its digits that a column has yet to gain from a guess by those before it.

    A block has no such guesses, so columns that nearly depend on each other are better in turn.
    """
    sample = B[:: max(1, len(B) // SAMPLED_ROWS), :BASIS].astype(complex)
    with np.errstate(all="ignore"):
        sample /= abs(sample).max(axis=0)
    sample = sample[:, np.isfinite(sample).all(axis=0)]
    if sample.shape[1] < 2 or len(sample) < 2 or not rtol < 1:
        return 1.0
    (R,) = qr(sample / norm(sample, axis=0), mode="r")
    left = abs(R.diagonal()[1:])
    goal = max(rtol, float(np.finfo(float).eps))
    return float(1 - np.log(np.maximum(left, goal)).mean() / math.log(goal))


def solved_in_block(
    staged: StagedSolve,
    B: Array,
    X0: Array | None,
    dtype: np.dtype[Any],
    tolerances: tuple[float, float],
    maxiter: int,
) -> Iterator[Start]:
    """Nearly final iterates for the leading columns, if the stage gains by taking them at once."""
    if not (count := staged.ledger.block_columns(staged.stage, staged.iterations, B.shape[1])):
        return
    runner, activity = staged.setups[staged.stage], f"{staged.stage}, on blocks of columns"
    with staged.journal.timing(activity):
        if isinstance(runner, DirectSolve):
            X, iterations = runner.factors.substitute(B[:, :count].astype(dtype, copy=False)), 1
            X[~np.isfinite(X)] = 0
        else:
            given = B[:, :count], None if X0 is None else X0[:, :count]
            runner.announce_blocks(dtype, staged.iterations * B.shape[1] / BLOCK_COLUMNS)
            X, iterations = _iterated(staged, runner, *given, dtype, tolerances, maxiter)
    staged.journal.iterations[activity] += iterations
    yield from (Start(flat(x, dtype), iterations) for x in X.T)


def _iterated(
    staged: StagedSolve,
    runner: Iteration,
    B: Array,
    X0: Array | None,
    dtype: np.dtype[Any],
    tolerances: tuple[float, float],
    maxiter: int,
) -> tuple[Array, int]:
    """X, which has no columns if any is not finite, and the iterations spent.

    Each column is divided by its goal, so all have met theirs once the block's residual is 1 long.
    The block is padded to one width, so that one kernel serves every count.
    """
    (rtol, atol), (rows, count) = tolerances, B.shape
    goals = np.array([max(rtol * norm(flat(b, dtype), check_finite=False), atol) for b in B.T])
    if not (goals < math.inf).all() or not rtol + atol:
        return B[:, :0], 0
    goals[goals == 0] = 1

    def scaled(columns: Array) -> Array:
        block = np.zeros((rows, BLOCK_COLUMNS), dtype)
        with np.errstate(all="ignore"):
            np.divide(columns, goals, out=block[:, :count])
        return block

    guesses = None if X0 is None else scaled(X0)
    X, iterations, info, *_ = runner.run_block(scaled(B), guesses, maxiter)
    note_code(staged.A.context, staged.A.matrix.dtype.char, "block")
    if info == NOT_FINITE:
        return B[:, :0], iterations
    with np.errstate(all="ignore"):
        return np.multiply(X[:, :count], goals, out=np.empty(B.shape, dtype, "F")), iterations
