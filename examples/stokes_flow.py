"""Solve for slow viscous flow in a closed box: a saddle point, with zeros on its diagonal.

python examples/stokes_flow.py [SIDE]     the cells along each edge of the box
"""

from __future__ import annotations

import sys
from functools import reduce

import numpy as np
import scipy.sparse as sp

import specspmv


def along(axis: int, line: sp.sparray, shape: list[int]) -> sp.sparray:
    """A one-dimensional operator, applied along one axis of a grid."""
    return reduce(sp.kron, [line if k == axis else sp.eye_array(n) for k, n in enumerate(shape)])


def stokes(side: int) -> tuple[sp.csr_array, sp.csr_array]:
    """The viscous term and the gradient, with velocities on faces and pressures in cells."""
    difference = side * (sp.eye_array(side - 1, side, k=1) - sp.eye_array(side - 1, side))
    walls = sp.diags_array(np.r_[2.0, np.zeros(side - 2), 2.0] * side**2)  # half a cell away
    normal, tangential = difference @ difference.T, difference.T @ difference + walls
    viscous, gradient = [], []
    for axis in range(3):
        faces = [side - (k == axis) for k in range(3)]
        viscous.append(sum(along(k, normal if k == axis else tangential, faces) for k in range(3)))
        gradient.append(along(axis, difference, [side] * 3))
    return sp.csr_array(sp.block_diag(viscous)), sp.csr_array(sp.vstack(gradient))


def exact_flow(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A vortex about the third axis, its pressure, and the force that sustains them."""
    centres, faces = np.pi * (np.arange(side) + 0.5) / side, np.pi * np.arange(1, side) / side
    velocity, force = [], []
    for axis, sign in enumerate((1, -1, 0)):
        at = np.meshgrid(*[faces if k == axis else centres for k in range(3)], indexing="ij")
        own, across, height = at[axis], at[1 - axis], at[2]
        swirl = sign * np.sin(2 * across) * np.sin(height)
        velocity.append(np.sin(own) ** 2 * swirl)
        viscous = np.pi**2 * (5 * np.sin(own) ** 2 - 2 * np.cos(2 * own)) * swirl
        force.append(viscous - 10 * np.pi * np.sin(own))
    pressure = 10 * sum(map(np.cos, np.meshgrid(centres, centres, centres)))
    return np.concatenate(velocity, axis=None), pressure.ravel(), np.concatenate(force, axis=None)


def main(side: int = 12) -> None:
    K, G = stokes(side)
    G = G[:, 1:]  # only differences of pressure matter, so the first cell's is set to zero
    A = sp.block_array([[K, G], [G.T, None]], format="csr")
    velocity, pressure, force = exact_flow(side)
    b = np.r_[force, np.zeros(G.shape[1])]

    solver = specspmv.Solver(A)
    x = solver.solve(b).x

    u, p = x[: len(force)], np.r_[0, x[len(force) :]]
    residual = np.linalg.norm(b - A @ x) / np.linalg.norm(b)
    errors = abs(u - velocity).max(), abs(p - p.mean() - pressure).max() / abs(pressure).max()
    print(f"{A.shape[0]:,} unknowns, residual {residual:.0e}")
    print("errors of the grid: {:.1e} in velocity, {:.1e} in pressure".format(*errors))
    assert residual < 1e-5 and max(errors) < 5 / side**2


if __name__ == "__main__":
    main(*[int(word) for word in sys.argv[1:2] if word.isdigit()])
