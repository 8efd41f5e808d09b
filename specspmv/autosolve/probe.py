"""A look at the lower end of a definite matrix's spectrum, before multigrid is paid for.

A few iterations with Jacobi remove all of a random error but its slow modes. What is left of its
square is therefore their share of all modes. Multigrid needs that to be small, since its coarse
levels must hold them all. Diffusion and elasticity leave about a hundredth, and a line or a
strong anisotropy 0.07. Plates, edge elements and nearly incompressible solids leave 0.12 to 0.4.
"""

from __future__ import annotations

import numpy as np

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve.iteration import Iteration
from specspmv.runtime.arrays import Array
from specspmv.solvers.driver import Column

ITERATIONS = 8
CROWDED = 0.09  # a share from which multigrid seldom converges


def slow_share(A: SystemMatrix, reciprocals: Array) -> float:
    """The share of the modes that are slow under Jacobi. `reciprocals` are the diagonal's."""
    units = np.sqrt(abs(reciprocals))
    x = np.where(np.random.default_rng(0).random(len(units)) < 0.5, units, -units)
    found = Iteration(A, "cg", reciprocals).run(Column(A.operator @ x, 0.0, 0.0), None, ITERATIONS)
    return float(np.mean(abs((x - found.x) / units) ** 2))
