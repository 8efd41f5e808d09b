"""PETSc's CG with block ICC(0), for preconditioners.py. It needs only petsc4py and numpy.

mpiexec -n RANKS python benchmarks/petsc_icc.py SYSTEM.npz RTOL ITERATIONS ROUNDS

The file has the arrays `indptr`, `indices`, `data` and `b`. The first rank prints the iterations
that reach RTOL in the true norm, and the best seconds for one in runs of at most ITERATIONS.
"""

from __future__ import annotations

import math
import sys
from time import perf_counter

import numpy as np
from petsc4py import PETSc

WORLD = PETSc.COMM_WORLD


def solver(path: str) -> tuple[PETSc.KSP, PETSc.Vec, PETSc.Vec]:
    """Each rank takes an equal range of the rows, and factors its own diagonal block."""
    with np.load(path) as system:
        indptr, indices, data, b = (system[name] for name in ("indptr", "indices", "data", "b"))
    first, last = (len(b) * rank // WORLD.size for rank in (WORLD.rank, WORLD.rank + 1))
    entries, sizes = slice(indptr[first], indptr[last]), (last - first, len(b))
    pattern = indptr[first : last + 1] - indptr[first], indices[entries]
    own = *(array.astype(PETSc.IntType) for array in pattern), data[entries]
    A = PETSc.Mat().createAIJ((sizes, sizes), csr=own)
    x, right = A.createVecs()
    right.array[:] = b[first:last]
    PETSc.Options().insertString(
        "-ksp_type cg -ksp_norm_type unpreconditioned -pc_type bjacobi -sub_pc_type icc"
    )
    ksp = PETSc.KSP().create()
    ksp.setOperators(A)
    ksp.setFromOptions()
    return ksp, right, x


def main(path: str, rtol: float, iterations: int, rounds: int) -> None:
    ksp, b, x = solver(path)
    ksp.setTolerances(rtol=rtol)
    ksp.solve(b, x)
    if ksp.getConvergedReason() <= 0:
        sys.exit(f"PETSc did not converge, for reason {ksp.getConvergedReason()}")
    needed, best = ksp.getIterationNumber(), math.inf
    ksp.setTolerances(rtol=0, max_it=iterations)
    for _ in range(rounds):
        WORLD.barrier()
        start = perf_counter()
        ksp.solve(b, x)
        WORLD.barrier()
        best = min(best, (perf_counter() - start) / ksp.getIterationNumber())
    if WORLD.rank == 0:
        print(needed, best)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
