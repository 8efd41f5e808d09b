"""Solve Poisson's equation in a cube, with each rank assembling only its own rows.

mpiexec -n 2 python examples/petsc_poisson.py -side 64 -ksp_type cg -pc_type gamg
"""

from __future__ import annotations

import sys

import numpy as np
import petsc4py

import specspmv

petsc4py.init(sys.argv)  # before PETSc is imported, so that it sees the command line
from petsc4py import PETSc  # noqa: E402


def laplacian(side: int) -> PETSc.Mat:
    """The 7-point stencil on `side`³ unknowns, with zeros on the boundary."""
    mat = PETSc.Mat().createAIJ((side**3, side**3), nnz=(7, 6))
    rows = np.arange(*mat.getOwnershipRange())
    x, y, z = rows % side, rows // side % side, rows // side**2
    last = side - 1
    offsets = np.array([-(side**2), -side, -1, 0, 1, side, side**2])
    present = np.stack([z > 0, y > 0, x > 0, rows >= 0, x < last, y < last, z < last], axis=1)
    indptr = np.append(0, np.cumsum(present.sum(axis=1)))
    columns = (rows[:, None] + offsets)[present]
    values = np.broadcast_to(np.where(offsets == 0, 6.0, -1.0), present.shape)[present]
    mat.setValuesCSR(indptr.astype(PETSc.IntType), columns.astype(PETSc.IntType), values)
    mat.assemble()
    return mat


def main() -> None:
    side = PETSc.Options().getInt("side", 48)
    mat = laplacian(side)
    fast = specspmv.petsc.accelerate(mat)

    ksp = PETSc.KSP().create()
    ksp.setOperators(fast, mat)  # multiply by the first, precondition from the second
    ksp.setType("cg")
    ksp.getPC().setType("jacobi")
    ksp.setTolerances(rtol=1e-8)
    ksp.setErrorIfNotConverged(True)
    ksp.setFromOptions()

    u, b = mat.createVecs()
    b.set(1 / (side + 1) ** 2)
    ksp.solve(b, u)

    residual = (b - mat @ u).norm() / b.norm()  # by PETSc's own product
    PETSc.Sys.Print(f"{side**3} unknowns on {mat.getComm().size} ranks")
    PETSc.Sys.Print(f"{ksp.getIterationNumber()} iterations, relative residual {residual:.1e}")


if __name__ == "__main__":
    main()
