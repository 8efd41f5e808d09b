"""What `Solver` measures before it iterates: symmetry, scaling and a guess at the conditioning."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry
from specspmv.multigrid.block_rows import from_csr
from specspmv.multigrid.smoothers import row_sums
from specspmv.preconditioners.saddle import constraints
from specspmv.runtime.arrays import Array

CONTRAST_DECADES = 3  # a diagonal that spans so many decades about doubles Jacobi's iterations
SAMPLED_ROWS, OUTLIERS = 1000, 50
# Waves, as in Helmholtz's equation, make so many of the scaled rows sum to below minus this.
MOST_ROWS, WAVES = 0.8, 1e-4
# Over the rows, this stands in for the least eigenvalue of an indefinite matrix.
INDEFINITE_GAP = 0.25
SMALL_SUM = 0.1  # of the diagonal
DOMINANT = 2.5  # times the diagonal, which a row of a diffusion problem stays below in its 1-norm


class MatrixSurvey(NamedTuple):
    """`kind` is "general", complex "symmetric", "Hermitian", or "definite" if the diagonal also has
    one sign. The diagonal says whether it `is_saddle`. That, or waves, make it `is_indefinite`.

    `eigenvalue` is a guess at the least of the Jacobi-scaled matrix. `reciprocals` are those of
    the diagonal, with the row's size in place of a zero. `largest` is the greatest 1-norm of a row,
    and the sizes of all rows and columns are within about the factor `spread`. If the usual
    row `has_small_sums`, constants are nearly null vectors, as multigrid takes them to be. If
    it `is_dominant`, or nearly, the slow modes are smooth ones.
    """

    kind: str
    eigenvalue: float
    reciprocals: Array
    largest: float
    spread: float
    is_saddle: bool = False
    is_indefinite: bool = False
    has_small_sums: bool = True
    is_dominant: bool = True

    @property
    def is_hermitian(self) -> bool:
        return self.kind in ("definite", "Hermitian")


def survey(problem: Problem) -> MatrixSurvey:
    context = problem.context
    diagonal, sizes, sums = row_sums(context, from_csr(context, problem.matrix, 1))
    has_one_sign = bool(diagonal.real.min() > 0 or diagonal.real.max() < 0)
    is_symmetric, is_hermitian, _ = symmetry(problem, diagonal)
    kind = "definite" if has_one_sign else "Hermitian"
    kind = kind if is_hermitian else "symmetric" if is_symmetric else "general"
    is_saddle = not has_one_sign and constraints(diagonal) is not None
    largest, least = float(sizes.max()), float(abs(diagonal).min())
    if not has_one_sign:
        diagonal = np.where(diagonal != 0, diagonal, np.where(sizes > 0, sizes, 1))
    with np.errstate(all="ignore"):  # a solve reports what is not finite
        reciprocals = np.reciprocal(diagonal, out=diagonal)
        sums *= reciprocals
        sampled = sums[some := slice(0, None, max(1, len(sums) // SAMPLED_ROWS))]
        is_dominant = bool(np.mean(abs(sizes[some] * reciprocals[some]) < DOMINANT) > 0.5)
        has_waves = np.mean(sampled.real < -WAVES) > MOST_ROWS
        has_small_sums = bool(np.mean(abs(sampled) < SMALL_SUM) > 0.5)
        eigenvalue = _least_eigenvalue(np.abs(sums, out=sizes), reciprocals)
    is_indefinite = bool(has_waves or is_saddle)
    eigenvalue = min(eigenvalue, INDEFINITE_GAP / len(sums)) if is_indefinite else eigenvalue
    spread = largest / least if least else math.inf
    traits = is_saddle, is_indefinite, has_small_sums, is_dominant
    return MatrixSurvey(kind, eigenvalue, reciprocals, largest, spread, *traits)


def _least_eigenvalue(sums: Array, reciprocals: Array) -> float:
    """Guess it from the scaled row sums, as if A were a discretised elliptic operator.

    What the usual row sums to is a mass term, which shifts the spectrum. The rest comes from fixed
    boundaries: on a grid of side N, in any dimension, it is 1 / N on average, and the least
    eigenvalue is π² / 2 N². Coefficients that jump make it less, as if the grid were larger.
    """
    rows = len(sums)
    sample = np.random.default_rng(0).integers(rows, size=SAMPLED_ROWS)
    shift = np.sort(sums[sample])[SAMPLED_ROWS // 2]
    decades = np.ptp(np.log10(np.sort(abs(reciprocals[sample]))[[OUTLIERS, -OUTLIERS]]))
    sums -= shift
    boundary = min(float(np.abs(sums, out=sums).mean()), 1.0) / (
        1 + float(decades) / CONTRAST_DECADES
    )
    guess = float(shift) + math.pi**2 / 2 * boundary**2
    return min(max(guess, rows**-2.0), 1.0) if math.isfinite(guess) else 1.0
