"""Iterative solvers with scipy's signatures and results, on fused kernels.

x, info = specspmv.solvers.cg(op, b, rtol=1e-8, M="jacobi")
"""

from specspmv.solvers.conjugate_gradient import cg
from specspmv.solvers.minimal_residual import gmres
from specspmv.solvers.stabilised_biconjugate import bicgstab

__all__ = ["bicgstab", "cg", "gmres"]
