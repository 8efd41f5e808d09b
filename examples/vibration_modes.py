"""Find the lowest modes of a free cube of bars: six rigid motions, and then its vibrations."""

from __future__ import annotations

import itertools

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from specspmv.solvers import eigsh


def cube(side: int) -> tuple[sp.csr_array, sp.csr_array]:
    """The stiffness and mass of a lattice in which bars join each joint to all its neighbours."""
    shape = (side,) * 3
    joints, identity = np.indices(shape).reshape(3, -1).T, sp.eye_array(side**3, format="csr")
    stiffness = mass = 0
    for step in itertools.product((-1, 0, 1), repeat=3):
        if step > (0, 0, 0):
            starts = np.flatnonzero(((joints + step >= 0) & (joints + step < side)).all(axis=1))
            ends = np.ravel_multi_index((joints[starts] + step).T, shape)
            a, b, length = identity[starts], identity[ends], np.linalg.norm(step)
            stretch = sp.kron(b - a, [np.array(step) / length])
            stiffness += stretch.T @ stretch / length
            mass += (a.T @ a + b.T @ b + (a + b).T @ (a + b)) * length / 6
    return sp.csr_array(stiffness), sp.kron(mass, sp.eye_array(3), "csr")


def main(side: int = 7, count: int = 14) -> None:
    K, M = cube(side)

    # K is singular, so the shift lies a little below zero, where K - sigma M is definite.
    values, modes = eigsh(K, count, M=M, sigma=-1e-6, rng=0)

    # The cube's symmetry repeats most frequencies, and every copy is found.
    frequencies, copies = np.unique(np.sqrt(abs(values)).round(6), return_counts=True)
    for frequency, repeats in zip(frequencies, copies, strict=True):
        print(f"angular frequency {frequency:.6f}: {repeats} modes")
    assert frequencies[0] == 0 and copies[0] == 6
    assert np.allclose(K @ modes, M @ modes * values, rtol=0, atol=1e-12)
    assert np.allclose(modes.T @ M @ modes, np.eye(count), rtol=0, atol=1e-12)
    assert np.allclose(values, scipy.linalg.eigvalsh(K.toarray(), M.toarray())[:count])


if __name__ == "__main__":
    main()
