"""Step the heat equation implicitly while its conductivity changes: tune once, then `update`."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

import specspmv


def main(side: int = 100, steps: int = 20, dt: float = 5.0) -> None:
    laplacian, identity = specspmv.gallery.poisson(side, side), sp.eye_array(side * side)
    op = specspmv.tune(identity + dt * laplacian, values="changing")

    # Two modes of the Laplacian, each of which every step shrinks by a known factor.
    angles = np.pi * np.array([1, 4]) / (side + 1)
    lines = np.sin(np.outer(angles, np.arange(1, side + 1)))
    modes, eigenvalues = np.array([np.kron(line, line) for line in lines]), 4 - 4 * np.cos(angles)
    heat, amplitudes = modes.sum(axis=0), np.ones(2)

    for step in range(steps):
        conductivity = 1 + 0.5 * np.sin(step / 3)
        op.update(identity + dt * conductivity * laplacian)  # no search, and no compile
        heat, info = specspmv.solvers.cg(op, heat, x0=heat, rtol=1e-10)
        assert info == 0
        amplitudes /= 1 + dt * conductivity * eigenvalues

    error = abs(heat - amplitudes @ modes).max()
    print(f"after {steps} steps the peak is {heat.max():.4f}, with an error of {error:.1e}")
    assert error < 1e-7


if __name__ == "__main__":
    main()
