"""Solve a diffusion problem with pyamg's multigrid as the preconditioner. Needs pyamg."""

from __future__ import annotations

import numpy as np
import pyamg

import specspmv


def main(side: int = 150) -> None:
    A = specspmv.gallery.diffusion(side, side)
    op, b = specspmv.tune(A), np.ones(A.shape[0])
    multigrid = pyamg.smoothed_aggregation_solver(A).aspreconditioner()

    iterations = {}
    for name, M in (("Jacobi", "jacobi"), ("multigrid", multigrid)):
        calls: list[object] = []
        x, info = specspmv.solvers.cg(op, b, rtol=1e-8, M=M, callback=calls.append)
        iterations[name] = len(calls)
        residual = np.linalg.norm(b - A @ x) / np.linalg.norm(b)
        print(f"{name}: {iterations[name]} iterations, relative residual {residual:.1e}")
        assert info == 0 and residual < 2e-8
    assert iterations["multigrid"] < iterations["Jacobi"]


if __name__ == "__main__":
    main()
