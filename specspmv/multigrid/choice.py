"""Choosing the block size, and between aggregation and classical multigrid, from samples."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.blocks import fill
from specspmv.analysis.problem import Problem
from specspmv.runtime.arrays import Array

SAMPLES = 500  # entries
NODE_SIZES = (6, 5, 4, 3, 2)
COMPONENTS = (3, 2)  # of a vector field
# The rows of a node share this much of their columns. Neighbours in a 27-point grid share 0.75.
NODE_FILL = 0.85
# Doubling the radius of a ball in the graph multiplies its size by 3.4 in a plane and 6 in space.
RADIUS, PLANAR_GROWTH, LARGEST_PLANAR_BALL = 3, 4.7, 2000
# The share of the off-diagonal weight that may have the diagonal's sign in a near M-matrix.
WRONG_SIGNS = 0.25
# Aggregation takes a third more cycles, each a third cheaper, after little over half the set-up.
# It falls behind once these shares of the off-diagonal weight are skew or have the diagonal's
# sign, or this share of the entries is below WEAK times the diagonal.
CONVECTIVE, OBLIQUE, UNEVEN, WEAK = 0.35, 0.1, 0.3, 0.02


def node_size(problem: Problem) -> int:
    """The unknowns at each node: how many consecutive rows have the same columns."""
    fills = {size: fill(problem, size, 1) for size in NODE_SIZES if problem.rows % size == 0}
    least = max(NODE_FILL, max(fills.values(), default=0) - 0.02)
    return next((size for size, share in fills.items() if share >= least), 1)


def order_by_node(A: sp.csr_array) -> Array | None:
    """The order that puts each node's unknowns together, if A lists coupled components in turn."""
    for size in COMPONENTS:
        nodes, left_over = divmod(A.shape[0], size)
        if left_over or not nodes:
            continue
        order = np.arange(A.shape[0]).reshape(size, nodes).T
        sample = A[order[:: 1 + nodes // SAMPLES].ravel()].tocoo()
        blocks = np.unique(sample.row.astype(np.int64) // size * nodes + sample.col % nodes)
        if sample.nnz >= NODE_FILL * size**2 * len(blocks):
            return order.ravel()
    return None


def suits_classical(A: sp.csr_array, hermitian: bool) -> bool:
    """Whether a scalar problem is like an M-matrix, and convective, or uneven and planar.

    In three dimensions, the coarse matrices of a C/F splitting fill in too much.
    """
    entries = np.random.default_rng(0).integers(len(A.data), size=SAMPLES).astype(A.indptr.dtype)
    rows = np.searchsorted(A.indptr, entries, "right") - 1
    cols, values = A.indices[entries], A.data[entries]
    diagonal = A[rows, rows]
    is_used = (rows != cols) & (diagonal != 0)
    ratios = values[is_used] / diagonal[is_used]
    sizes = abs(ratios[ratios != 0])
    wrong_signs = abs(ratios + abs(ratios)).sum() / 2
    if wrong_signs > WRONG_SIGNS * sizes.sum():
        return False
    if not hermitian:
        own, mirrored = values[is_used], A[cols, rows][is_used].conj()
        return bool(abs(own - mirrored).sum() > CONVECTIVE * (abs(own) + abs(mirrored)).sum())
    if wrong_signs <= OBLIQUE * sizes.sum() and (sizes < WEAK).sum() <= UNEVEN * len(sizes):
        return False
    centres = [int(share * A.shape[0]) for share in (0.29, 0.53, 0.77)]
    return sum(_is_planar_at(A, centre) for centre in centres) >= 2


def _is_planar_at(A: sp.csr_array, centre: int) -> bool:
    ball, frontier, sizes = {centre}, {centre}, []
    for _ in range(2 * RADIUS):
        reached: set[int] = set()
        for row in frontier:
            reached.update(A.indices[A.indptr[row] : A.indptr[row + 1]].tolist())
            if len(reached) > LARGEST_PLANAR_BALL:
                return False
        frontier = reached - ball
        ball |= frontier
        sizes.append(len(ball))
    return sizes[-1] < PLANAR_GROWTH * sizes[RADIUS - 1]
