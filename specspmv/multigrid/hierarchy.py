"""The set-up: from a matrix to the levels of a cycle.

It is done in double precision, so that rounding does not pile up from level to level. Only the
copies that the cycle multiplies by are rounded to single.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.backends.product import Product
from specspmv.frozen import frozen
from specspmv.multigrid.aggregation import tentative
from specspmv.multigrid.block_rows import BlockRows, from_csr, to_csr
from specspmv.multigrid.coarsening import aggregates, splitting
from specspmv.multigrid.coarsest import dense_inverse, solved_level
from specspmv.multigrid.cycle import Cycle, Level
from specspmv.multigrid.interpolation import direct, truncated
from specspmv.multigrid.smoothers import RowSums, chebyshev_sweeps, restricted_diagonal, row_sums
from specspmv.multigrid.spectrum import extreme_eigenvalues
from specspmv.multigrid.spgemm import adjoint, product
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.spmm.packed_matrix import PackedMatrix, prepared
from specspmv.tuning.general import BLOCK_PLAN, SELL_PLAN

DENSE_ROWS = 150  # up to which a dense inverse is cheaper than another level
STALLED = 0.8  # a coarse level with more than this share of the rows is not worth having
LANCZOS_STEPS, LANCZOS_MARGIN = 6, 1.1  # the margin is for underestimating the largest eigenvalue
PROLONGATOR_DAMPING = 4 / 3  # Jacobi's weight, times the spectral radius
# Single precision errs by its epsilon times the root of the condition number, in the energy norm.
SINGLE_CONDITION = 1e10
SINGLE_SPREAD = 1e16  # of the diagonal, beyond which values could leave single precision's range
SQUARABLE = 1e60  # a diagonal above this or below 1 / this is scaled, so that squares stay finite
# Replaces `lowest` if eigenvalues may be complex: a wider polynomial would amplify them.
UNSYMMETRIC_LOWEST = 0.35
INDEX_BYTES = 5  # for each load of x in SELL-C-σ, with its share of the rows and the padding
NULL = {"f": 2e-7, "d": 1e-14}  # a Jacobi-scaled eigenvalue up to this counts as zero


class MethodSettings(NamedTuple):
    """The settings of a method, which balance the work of a cycle against the number of cycles."""

    truncation: float  # interpolation weights up to this share of their row's largest are dropped
    lowest: float  # the share of the spectrum below which smoothing is left to coarser levels
    overshoot: float  # multiplies the coarse correction, which a V-cycle leaves a little short


SETTINGS = {
    "classical": MethodSettings(0.25, 0.25, 1.0),
    "aggregation": MethodSettings(0.1, 0.15, 1.1),
}


@frozen(eq=False)
class Setup:
    """How to build a hierarchy. `modes` has the shape (nodes, unknowns of a node, vectors).

    They span the near null space, for aggregation. `coarsenings` come from an earlier hierarchy on
    the same pattern: for each level, the aggregate or coarse number of each node.
    """

    context: Context
    method: str
    hermitian: bool
    modes: Array
    coarsenings: Sequence[Array] = ()

    def cycle(self, matrix: sp.csr_array, tuned: Product | None) -> tuple[Cycle, list[Array]]:
        """Build the V-cycle, and return its coarsenings too. The finest level may reuse `tuned`."""
        A = from_csr(self.context, matrix, self.modes.shape[1])
        sums = row_sums(self.context, A)
        sizes = abs(sums.diagonal)
        scale = math.ldexp(1.0, -max(math.frexp(sizes.max())[1], -1000))
        finest = None if tuned is None else PackedMatrix(tuned, matrix, scale)
        unapplied = scale
        if not 1 / SQUARABLE < scale < SQUARABLE:
            A, unapplied, finest = replace(A, data=A.data * scale), 1.0, None
            sums = row_sums(self.context, A)
        dtypes = "FD" if matrix.dtype.kind == "c" else "fd"
        null, setup = NULL[matrix.dtype.char.lower()], self
        for dtype in dtypes if sizes.min() > sizes.max() / SINGLE_SPREAD else dtypes[1]:
            builder = LevelBuilder(setup, dtype, unapplied, null)
            builder.run(A, sums, finest)
            if builder.condition < SINGLE_CONDITION:
                break
            setup = replace(self, coarsenings=builder.coarsenings)
        return Cycle(self.context, builder.levels, scale), builder.coarsenings


class LevelBuilder:
    """Makes the `levels` of `scale` times a matrix, with values of `dtype`.

    It also estimates the `condition` of the Jacobi-scaled matrix. For that it carries the finest
    diagonal down the levels, as `sizes`: a coarse matrix is small beside them by as much as its
    unknowns are near the null space.
    """

    def __init__(self, setup: Setup, dtype: str, scale: float, null: float) -> None:
        self.setup, self.context, self.settings = setup, setup.context, SETTINGS[setup.method]
        self.dtype, self.scale, self.null = dtype, scale, null
        self.levels: list[Level] = []
        self.coarsenings: list[Array] = []
        self.condition, self.is_classical = 1.0, setup.method == "classical"
        self._estimates: list[tuple[Array, float]] = []  # each level's sizes, and its condition

    def run(self, A: BlockRows, sums: RowSums, tuned: PackedMatrix | None) -> None:
        context, sizes, modes = self.context, abs(sums.diagonal), self.setup.modes
        while (rows := len(sizes)) > DENSE_ROWS:
            inverse = self._inverse_diagonal(sums, sizes)
            self._estimates.append((sizes, float((sizes * abs(inverse)).max())))
            matrix = self._kernels(A, self.scale) if self.levels else self._finest(A, tuned)
            factors = self._jacobi_weights(matrix, sums, inverse)
            dtype = np.promote_types(matrix.dtype, self.dtype).char
            lowest = self.settings.lowest if self.setup.hermitian else UNSYMMETRIC_LOWEST
            sweeps = chebyshev_sweeps((factors / self.scale).astype(dtype), lowest)
            level = Level(rows, A.nnz, dtype, matrix, sweeps, sweeps)
            coarsening = self._coarsening(A, inverse, modes)
            if not 0 < (int(coarsening.max()) + 1) * modes.shape[2] <= STALLED * rows:
                self.levels.append(level)
                break
            R, P, modes = self._transfers(A, coarsening, inverse, factors, modes)
            transfers = self._kernels(R), self._kernels(P, self.settings.overshoot)
            self.levels.append(replace(level, transfers=transfers))
            A = product(context, R, product(context, A, P))
            sums = row_sums(context, A)
            sizes = restricted_diagonal(context, R, sizes, self.is_classical)
        else:
            self._solve_directly(A, sizes)
        self.condition = self._corrected_condition(modes[..., 0].ravel())

    def _solve_directly(self, A: BlockRows, sizes: Array) -> None:
        dense = to_csr(self.context, A, A.data.dtype, self.scale).toarray()
        inverse, norm = dense_inverse(
            self.context, dense, sizes * self.scale, self.null, self.setup.hermitian
        )
        self._estimates.append((sizes, norm))
        self.levels.append(solved_level(self.context, inverse, A.nnz))

    def _corrected_condition(self, smooth: Array) -> float:
        """The largest of the levels' estimates, given a `smooth` vector of the last level.

        A level's sizes are only the diagonal of `R diag(sizes) P`. They miss the overlap of P's
        columns, and that compounds from level to level. So the vector is prolonged to the finest,
        and each estimate is raised by as much as its level's sizes understate that one's length.
        """
        x, shares = smooth.astype(self.dtype), []
        for level, (sizes, estimate) in zip(self.levels[::-1], self._estimates[::-1], strict=True):
            if level.transfers:
                x = level.transfers[1].matrix @ (x / self.settings.overshoot)
            square = float(np.einsum("i,i,i", sizes, x.conj(), x).real)
            shares.append((estimate, square))
        return max(estimate * (square / own if square and own else 1) for estimate, own in shares)

    def _kernels(self, A: BlockRows, scale: float = 1.0) -> PackedMatrix:
        matrix = to_csr(self.context, A, self.dtype, scale)
        return prepared(self.context, matrix, SELL_PLAN if A.block == (1, 1) else BLOCK_PLAN)

    def _finest(self, A: BlockRows, tuned: PackedMatrix | None) -> PackedMatrix:
        """The finest level's kernels: the caller's, rounded or as they are, or else new ones."""
        is_wider = tuned and tuned.dtype.itemsize > np.dtype(self.dtype).itemsize
        if tuned and is_wider and _is_compact(tuned, A) and (rounded := tuned.rounded(self.dtype)):
            return rounded
        if tuned and self._is_reused(tuned, A):
            return tuned
        if A.block != (1, 1):
            return self._kernels(A, self.scale)
        return prepared(self.context, to_csr(self.context, A, self.dtype, self.scale))

    def _is_reused(self, tuned: PackedMatrix, A: BlockRows) -> bool:
        """Whether the caller's product reads no more bytes than a copy for the cycle would."""
        dtype = np.dtype(self.dtype)
        in_range = 1 / SINGLE_SPREAD < self.scale < SINGLE_SPREAD
        is_small = tuned.product.nbytes <= A.nnz * (dtype.itemsize + 2)
        return in_range and (is_small or tuned.dtype == dtype)

    def _inverse_diagonal(self, sums: RowSums, sizes: Array) -> Array:
        """`1 / diagonal`, or zero for an unknown in the null space, such as a graph's component."""
        size = abs(sums.diagonal)
        is_nonzero = size > self.null * sizes
        return np.divide(1, sums.diagonal, out=np.zeros_like(sums.diagonal), where=is_nonzero)

    def _jacobi_weights(self, matrix: PackedMatrix, sums: RowSums, inverse: Array) -> Array:
        """Weights w for the rows, such that `diag(w) @ A` has a spectral radius of at most one."""
        size = abs(inverse)
        discs = np.maximum(sums.l1 * size, 1.0)  # the outer edge of each Gershgorin disc
        if self.is_classical or not self.setup.hermitian:
            return inverse / discs
        diagonal = np.where(size > 0, sums.diagonal * self.scale, 1).astype(self.dtype)
        has_one_sign = bool((sums.diagonal.real * sums.diagonal[size.argmax()].real >= 0).all())
        _, largest = extreme_eigenvalues(
            matrix, diagonal, has_one_sign, self.context, LANCZOS_STEPS
        )
        radius = LANCZOS_MARGIN * largest
        return inverse / min(max(radius, 1.0), discs.max())

    def _coarsening(self, A: BlockRows, inverse: Array, modes: Array) -> Array:
        earlier = self.setup.coarsenings
        if len(self.levels) < len(earlier):
            coarsening = earlier[len(self.levels)]
        elif self.is_classical:
            coarsening = splitting(self.context, A, inverse, self.setup.hermitian)
        else:
            is_positive = modes.shape[1:] == (1, 1) and modes.real.min() > 0
            coarsening = aggregates(self.context, A, inverse if is_positive else None)
        self.coarsenings.append(coarsening)
        return coarsening

    def _transfers(
        self, A: BlockRows, coarsening: Array, inverse: Array, factors: Array, modes: Array
    ) -> tuple[BlockRows, BlockRows, Array]:
        """R, P, and the modes of the next level."""
        context = self.context
        if self.is_classical:
            simple, weights = direct(context, A, inverse, coarsening), inverse * (coarsening < 0)
            modes = np.ones((simple.cols, 1, 1), A.data.dtype)
        else:
            simple, modes = tentative(context, coarsening, modes)
            weights = PROLONGATOR_DAMPING * factors

        def smoothed(by: BlockRows, weights: Array) -> BlockRows:
            P = product(context, by, simple, weights)
            return truncated(context, P, modes, self.settings.truncation)

        P = smoothed(A, weights)
        if self.is_classical or self.setup.hermitian:
            return adjoint(context, P), P, modes
        # Smoothing shifts P downwind, and with its adjoint for R the coarse matrix is unstable.
        return adjoint(context, smoothed(adjoint(context, A), weights.conj())), P, modes


def _is_compact(tuned: PackedMatrix, A: BlockRows) -> bool:
    """Whether the caller's matrix is packed, with no more indices than a new packing would have."""
    room = A.nnz * (tuned.dtype.itemsize + INDEX_BYTES / A.block[0])
    return tuned.product.plan.method != "csr" and tuned.product.nbytes <= room
