"""Solve Poisson's equation on the unit square by conjugate gradients."""

from __future__ import annotations

import numpy as np

import specspmv


def main(side: int = 127) -> None:
    spacing = 1 / (side + 1)
    op = specspmv.tune(specspmv.gallery.poisson(side, side) / spacing**2)

    # -Δu = f has the solution u = x (1 - x) sin(π y), which is zero on the boundary.
    x, y = (np.mgrid[1 : side + 1, 1 : side + 1] * spacing).reshape(2, -1)
    exact = x * (1 - x) * np.sin(np.pi * y)
    f = 2 * np.sin(np.pi * y) + np.pi**2 * exact

    u, info = specspmv.solvers.cg(op, f, rtol=1e-8)

    error = abs(u - exact).max()
    print(f"{op.shape[0]} unknowns, largest error {error:.1e}")
    assert info == 0 and error < spacing**2  # the five-point stencil is of second order


if __name__ == "__main__":
    main()
