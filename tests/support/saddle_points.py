"""Saddle points on boxes of square cells, from Kronecker products."""

from functools import partial, reduce

import numpy as np
import scipy.sparse as sp


def _product(along, others, axis):
    factors = [along if k == axis else other for k, other in enumerate(others)]
    return sp.csr_array(reduce(partial(sp.kron, format="csr"), factors))


def staggered(*cells):
    """The vector Laplacian K and the divergence B of a staggered grid with solid walls."""

    def second_differences(size, end):
        diagonal = np.r_[end, np.full(size - 2, 2.0), end]
        return sp.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(size, size))

    laplacians, differences = [], []
    for axis, count in enumerate(cells):
        faces = [size - (k == axis) for k, size in enumerate(cells)]
        eyes = [sp.eye_array(size) for size in faces]
        lines = [second_differences(size, 2 if k == axis else 3) for k, size in enumerate(faces)]
        laplacians.append(sum(_product(line, eyes, k) for k, line in enumerate(lines)))
        step = sp.eye_array(count, count - 1) - sp.eye_array(count, count - 1, k=-1)
        differences.append(_product(step, eyes, axis))
    return _tidy(sp.block_diag(laplacians)), _tidy(sp.hstack(differences))


def taylor_hood(*cells):
    """The same for quadratic velocities and linear pressures (Q2-Q1)."""

    def assembled(element, count):
        element, step = np.array(element), len(element) - 1
        line = np.zeros((step * count + 1, 2 * count + 1))
        for k in range(count):
            line[step * k : step * (k + 1) + 1, 2 * k : 2 * k + 3] += element
        return sp.csr_array(line[1:-1, 1:-1] if step == 2 else line[:, 1:-1])

    stiffness = [assembled([[7, -8, 1], [-8, 16, -8], [1, -8, 7]], n) / 3 for n in cells]
    mass = [assembled([[4, 2, -1], [2, 16, 2], [-1, 2, 4]], n) / 30 for n in cells]
    slope = [assembled([[-5, 4, 1], [-1, -4, 5]], n) / 6 for n in cells]
    overlap = [assembled([[1, 2, 0], [0, 2, 1]], n) / 6 for n in cells]
    laplacian = sum(_product(line, mass, k) for k, line in enumerate(stiffness))
    divergence = sp.hstack([_product(line, overlap, k) for k, line in enumerate(slope)])
    return _tidy(sp.block_diag([laplacian] * len(cells))), _tidy(divergence)


def joined(K, B, C=None):
    """`[[K, B.H], [B, -C]]`."""
    return _tidy(sp.block_array([[K, B.conj().T], [B, None if C is None else -C]]))


def load(A, rows):
    """A random force on the first so many rows, which every such system can balance."""
    return np.r_[np.random.default_rng(0).standard_normal(rows), np.zeros(A.shape[0] - rows)]


def _tidy(matrix):
    matrix = sp.csr_array(matrix)
    matrix.eliminate_zeros()
    return matrix
