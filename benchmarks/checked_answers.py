"""How many real systems `Solver` answers, beside scipy's solvers.

python benchmarks/checked_answers.py FILE or FOLDER... [--every 3] [--seconds 20]

Each square matrix gets the right-hand side `A @ x` for a random x, so even a singular one has a
solution. An answer counts if scipy's own product finds its residual within the goal. "false" counts
claims of success that fail this check. scipy's methods get Jacobi, with ones for zeros on the
diagonal. Each contender runs on one thread, in a process of its own, which is stopped at a limit of
processor time. So a busy machine changes the counts little. The cache starts empty.
"""

from __future__ import annotations

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before numpy loads it

import argparse
import multiprocessing
import signal
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

import specspmv
from specspmv.tuning.training.collect import matrix_files

RTOL, SLACK = 1e-8, 1.01  # the check rounds differently from the solver's own
ITERATIONS = 10_000  # for scipy's methods
RESTART = 30
OUTCOMES = "solved", "unsolved", "false", "timed out", "crashed"

Claim = tuple[np.ndarray, bool, str]  # x, whether it is said to be a solution, and a remark


def by_solver(A: sp.csr_array, b: np.ndarray) -> Claim:
    solver = specspmv.Solver(A, rtol=RTOL, threads=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = solver.solve(b)
    stage = solver.explain().splitlines()[1].removeprefix("Using: ").partition(",")[0]
    return result.x, result.converged, stage if result.converged else str(caught[-1].message)


def by_krylov(method: Callable[..., tuple], A: sp.csr_array, b: np.ndarray, **limits: int) -> Claim:
    diagonal = A.diagonal()
    M = sp.diags_array(1 / np.where(diagonal == 0, 1, diagonal))
    x, info = method(A, b, rtol=RTOL, M=M, **limits)
    return x, info == 0, ""


def by_spsolve(A: sp.csr_array, b: np.ndarray) -> Claim:
    x = linalg.spsolve(A.tocsc(), b)
    return x, bool(np.isfinite(x).all()), ""


CONTENDERS = {
    "Solver": by_solver,
    "cg": partial(by_krylov, linalg.cg, maxiter=ITERATIONS),
    "bicgstab": partial(by_krylov, linalg.bicgstab, maxiter=ITERATIONS),
    "gmres": partial(by_krylov, linalg.gmres, restart=RESTART, maxiter=ITERATIONS // RESTART),
    "spsolve": by_spsolve,
}


def check(name: str, A: sp.csr_array, b: np.ndarray, seconds: float, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    signal.setitimer(signal.ITIMER_PROF, seconds)  # which ends the process
    try:
        x, is_claimed, remark = CONTENDERS[name](A, b)
    except (ValueError, RuntimeError) as refusal:
        return pipe.send(("unsolved", str(refusal), time.process_time()))
    is_right = np.linalg.norm(b - A @ x) <= SLACK * RTOL * np.linalg.norm(b)
    result = ("solved" if is_right else "false") if is_claimed else "unsolved"
    pipe.send((result, remark, time.process_time()))


def outcome(name: str, A: sp.csr_array, b: np.ndarray, seconds: float) -> tuple[str, str, float]:
    """One of `OUTCOMES`, a remark, and the seconds taken."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=check, args=(name, A, b, seconds, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        process.join()
        return "timed out" if process.exitcode == -signal.SIGPROF else "crashed", "", seconds
    finally:
        process.kill()
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, help="matrix files, or their folders")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--every", type=int, default=1, help="take every so many files")
    parser.add_argument(
        "--seconds", type=float, default=20, help="of processor time, for one solve"
    )
    arguments = parser.parse_args()
    counts = {name: Counter[str]() for name in arguments.only}
    stages = Counter[str]()
    print(f"{'':32}" + "".join(f"{name:11}" for name in counts))
    for path in list(matrix_files(arguments.paths))[:: arguments.every]:
        A = specspmv.read(path)
        if A.shape[0] != A.shape[1] or not A.nnz:
            continue
        A = A.astype(np.promote_types(A.dtype, np.float64))
        b = A @ np.random.default_rng(0).standard_normal(A.shape[0])
        found = {name: outcome(name, A, b, arguments.seconds) for name in counts}
        for name, (result, *_) in found.items():
            counts[name][result] += 1
        result, remark, seconds = found.get("Solver", ("", "", 0.0))
        stages[remark] += result == "solved"
        results = "".join(f"{result:11}" for result, *_ in found.values())
        remark = f"{seconds:4.1f} s  {remark}" if result else ""
        print(f"{path.name.partition('.')[0][:31]:32}{results}{remark}", flush=True)
    print(f"\n{'':10}" + "".join(f"{result:>11}" for result in OUTCOMES))
    for name, count in counts.items():
        print(f"{name:10}" + "".join(f"{count[result]:11}" for result in OUTCOMES))
    for stage, count in (+stages).most_common():
        print(f"Solver answered {count} by {stage}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SPECSPMV_CACHE_DIR"] = cache  # or a solve would start where the last run ended
        main()
