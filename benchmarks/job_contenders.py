"""One contender on one job of `jobs.py`, as a process: it prints its seconds.

python benchmarks/job_contenders.py FILE LIBRARY SETTING...

PETSc's interpreter runs this too, so each library is imported only by its own contender, before
the clock starts. A contender takes a job and gives `solve(b, previous)`. In a job with
"values", the matrix has a step's own when that is called.
"""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

RTOL, SLACK = 1e-8, 2  # the peers stop on a recurrence's residual, which drifts
SETTLE_SECONDS = 0.2  # BLAS's threads spin for a while after they start

Solve = Callable[[np.ndarray, Any], np.ndarray]


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.line_up: Callable[[], object] = lambda: None

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self.seconds:
            time.sleep(SETTLE_SECONDS)
        self.line_up()
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


def following(job: dict[str, Any], update: Callable[[Any], object], solve: Solve) -> Solve:
    """Where the values change, `update` precedes each solve but the first."""
    steps = itertools.count()

    def step(b: np.ndarray, previous: Any) -> np.ndarray:
        if next(steps):
            update(job["A"])
        return solve(b, previous)

    return step if "values" in job else solve


def specspmv_solve(job: dict[str, Any], watch: Stopwatch, M: str, order: str = "in-turn") -> Solve:
    """In the `order` "together", it solves for all loads at once, and hands out the columns."""
    import specspmv

    choice = {"method": "direct"} if M == "direct" else {"M": M, "near_nullspace": job.get("modes")}
    with watch.running():
        solver = specspmv.Solver(job["A"], rtol=job["rtol"], **choice)
    if order == "together":
        B = np.ascontiguousarray(job["loads"].T)
        with watch.running():
            solutions = iter(solver.solve(B).x.T)
        return lambda b, previous: next(solutions)
    return following(job, solver.update, lambda b, previous: solver.solve(b, previous).x)


def factorize_solve(job: dict[str, Any], watch: Stopwatch) -> Solve:
    from specspmv import factorize

    with watch.running():
        factors = factorize(job["A"])
    return following(job, factors.update, lambda b, previous: factors.solve(b))


def pardiso_solve(job: dict[str, Any], watch: Stopwatch, kind: str) -> Solve:
    """It is given the triangle that it wants, and its library is loaded, before the clock."""
    from pardiso import Pardiso, start

    start()
    peer = Pardiso(job["A"], kind)
    with watch.running():
        peer.analyse()
        peer.factor()
    return following(job, peer.update, lambda b, previous: peer.solve(b))


def scipy_solve(job: dict[str, Any], watch: Stopwatch, method: str) -> Solve:
    A, factors = job["A"], {}
    # Where the diagonal has zeros, an order for A + Aᵀ is ruined by the exchanges of rows.
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    options = options | {"diag_pivot_thresh": 0.01} if A.diagonal().all() else {}

    def factor(A: Any) -> None:
        factors["lu"] = linalg.splu(A.tocsc(), **options)

    with watch.running():
        if method == "splu":
            factor(A)
            return following(job, factor, lambda b, previous: factors["lu"].solve(b))
        return _krylov(method, A, sp.diags_array(1 / A.diagonal()), job["rtol"])


def pyamg_solve(job: dict[str, Any], watch: Stopwatch, method: str, coarsening: str) -> Solve:
    import pyamg

    A, modes = job["A"], job.get("modes")
    with watch.running():
        if coarsening == "classical":
            hierarchy = pyamg.ruge_stuben_solver(A, max_coarse=300)
        else:
            A = A if modes is None else A.tobsr((3, 3))
            options = {"improve_candidates": None, "max_coarse": 100}
            hierarchy = pyamg.smoothed_aggregation_solver(A, modes, **options)
        return _krylov(method, A, hierarchy.aspreconditioner(), job["rtol"])


def _krylov(method: str, A: Any, M: Any, rtol: float) -> Solve:
    return lambda b, previous: getattr(linalg, method)(A, b, previous, rtol=rtol, M=M)[0]


def petsc_solve(job: dict[str, Any], watch: Stopwatch, *options: str) -> Solve:
    """Every rank has the whole job, and takes its share of the rows."""
    from petsc4py import PETSc

    world, block = PETSc.COMM_WORLD, 3 if "modes" in job else 1
    layout = PETSc.Vec().createMPI(job["A"].shape[0], block)
    own, sizes = slice(*layout.getOwnershipRange()), layout.getSizes()
    share, watch.line_up = job["A"][own], world.barrier
    settings = f"-ksp_rtol {job['rtol']} -ksp_norm_type unpreconditioned {' '.join(options)}"
    PETSc.Options().insertString(settings)
    with watch.running():
        arrays = share.indptr, share.indices, share.data
        matrix = PETSc.Mat().createAIJ((sizes, sizes), block, csr=arrays)
        if "points" in job:
            layout.array[:] = job["points"].ravel()[own]
            matrix.setNearNullSpace(PETSc.NullSpace().createRigidBody(layout))
        ksp, solution, load = PETSc.KSP().create(), layout.duplicate(), layout.duplicate()
        ksp.setOperators(matrix)
        ksp.setFromOptions()
        to_all, everywhere = PETSc.Scatter.toAll(solution)

    def solve(b: np.ndarray, previous: Any) -> np.ndarray:
        load.array[:] = b[own]
        ksp.solve(load, solution)
        to_all.scatter(solution, everywhere)
        return everywhere.array.copy()

    return solve


def klu_solve(job: dict[str, Any], watch: Stopwatch) -> Solve:
    """Through PETSc on one rank, which keeps the analysis while the pattern stays."""
    from petsc4py import PETSc

    A = job["A"]
    PETSc.Options().insertString("-pc_type lu -pc_factor_mat_solver_type klu")
    with watch.running():
        matrix = PETSc.Mat().createAIJ(A.shape, csr=(A.indptr, A.indices, A.data))
        factors, (solution, load) = PETSc.PC().create(), matrix.createVecs()
        factors.setOperators(matrix)
        factors.setFromOptions()
        factors.setUp()

    def update(A: Any) -> None:
        matrix.setValuesCSR(A.indptr, A.indices, A.data)
        matrix.assemble()
        factors.setOperators(matrix)
        factors.setUp()

    def solve(b: np.ndarray, previous: Any) -> np.ndarray:
        load.array[:] = b
        factors.apply(load, solution)
        return solution.array.copy()

    return following(job, update, solve)


LIBRARIES: dict[str, Callable[..., Solve]] = {
    "specspmv": specspmv_solve,
    "factorize": factorize_solve,
    "pardiso": pardiso_solve,
    "klu": klu_solve,
    "scipy": scipy_solve,
    "pyamg": pyamg_solve,
    "petsc": petsc_solve,
}


def save(job: dict[str, Any], file: str) -> None:
    """As plain arrays, which any version of scipy can read."""
    arrays = dict(job)
    for name in job.keys() & {"A", "mass"}:
        matrix = sp.csr_array(arrays.pop(name)).sorted_indices()
        arrays[f"{name}_data"] = matrix.data
        arrays[f"{name}_indices"] = matrix.indices.astype(np.int32)
        arrays[f"{name}_indptr"] = matrix.indptr.astype(np.int32)
    np.savez(file, **arrays)


def load(file: str) -> dict[str, Any]:
    job = dict(np.load(file))
    job["rtol"] = float(job.get("rtol", RTOL))
    for name in ("A", "mass"):
        if f"{name}_data" in job:
            arrays = (job.pop(f"{name}_{part}") for part in ("data", "indices", "indptr"))
            job[name] = sp.csr_array(tuple(arrays))
    if "values" in job:
        job["A"].data[:] = job["values"][0]
    return job


def main(file: str, library: str, *settings: str) -> None:
    job, watch = load(file), Stopwatch()
    solve, state = LIBRARIES[library](job, watch, *settings), None
    for step, source in enumerate(job["loads"]):
        if "values" in job:
            job["A"].data[:] = job["values"][step]
        b = source if state is None else source + job["mass"] @ state
        with watch.running():
            x = solve(b, state)
        # Not by BLAS, whose threads would spin into the next solve.
        residual = np.sqrt(np.sum(abs(b - job["A"] @ x) ** 2) / np.sum(abs(b) ** 2))
        if not residual <= SLACK * job["rtol"]:
            sys.exit(f"its residual is {residual:.1e}")
        state = x if "mass" in job else None
    sys.stdout.write(f"{watch.seconds}\n")  # in one piece, since every rank writes


if __name__ == "__main__":
    main(*sys.argv[1:])
