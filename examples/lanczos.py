"""Find the lowest eigenvalues of a rectangular membrane by scipy's Lanczos solver, `eigsh`."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import eigsh

import specspmv


def main(sides: tuple[int, int] = (60, 47), count: int = 4) -> None:
    op = specspmv.tune(specspmv.gallery.poisson(*sides))
    start = np.random.default_rng(0).standard_normal(op.shape[0])

    values, modes = eigsh(op, k=count, which="SA", v0=start)  # op is a LinearOperator

    print("lowest eigenvalues:", values)
    along, across = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in sides)
    assert np.allclose(values, np.sort(np.add.outer(along, across), axis=None)[:count])
    assert np.allclose(op @ modes, modes * values)


if __name__ == "__main__":
    main()
