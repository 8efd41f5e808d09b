"""The parts of `factorize`, beside PARDISO, SuperLU and LAPACK.

python benchmarks/direct.py parts [SYSTEM...] [--size 1]
python benchmarks/direct.py answers FILE or FOLDER... [--seconds 20]
python benchmarks/direct.py dense [--rows 1000 3000]

`parts` needs `pip install mkl`. It gives PARDISO's time over ours for a solve, with its refinement
and without, and for new values; our entries over its; and our peak memory in a new process.

`answers` counts the square matrices that `factorize` and scipy's `splu` solve, each in a process of
its own. The right-hand side is `A @ x` for a random x.

`dense` gives the rate of the numerical factorisation on a matrix without zeros.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import fresh
import inputs
import numpy as np
import pardiso
import scipy.sparse as sp
from job_systems import Job, find_job
from jobs import FACTORED
from scipy.linalg import lapack
from scipy.sparse.linalg import splu
from setup_cost import resident

import specspmv

SOLVES = 5  # in each round
GOAL = 1e-14  # of the backward error
SOLVERS = {"factorize": specspmv.factorize, "splu": lambda A: splu(A.tocsc())}
OUTCOMES = "solved", "singular", "wrong", "out of time", "failed"
RATIOS = "solve", "unrefined", "refactor", "entries", "peak/held", "peak/values"


def backward_error(A: sp.csr_array, x: np.ndarray, b: np.ndarray) -> float:
    """Normwise, in the maximum norm."""
    with np.errstate(all="ignore"):
        residual = abs(b - A @ x).max()
        return residual and residual / (abs(A).sum(axis=1).max() * abs(x).max() + abs(b).max())


def least_seconds(call: Callable[[], object], count: int = 1) -> float:
    """After a pause, in which the other side's threads go to sleep."""
    fresh.settle()
    least = math.inf
    for _ in range(count):
        start = perf_counter()
        call()
        least = min(least, perf_counter() - start)
    return least


def peak_ratios(file: Path) -> tuple[float, float]:
    """What factoring and a solve add to the process, over `nbytes` and over the factors' values."""
    A = sp.load_npz(file)
    b, before = np.ones(A.shape[0], A.dtype), resident("VmRSS")
    (factors := specspmv.factorize(A)).solve(b)
    peak = resident("VmHWM") - before
    return peak / factors.nbytes, peak / (factors.nnz * A.dtype.itemsize)


def compare(job: Job, rounds: int) -> tuple[list[float], list[float], int]:
    """The RATIOS, the errors of the three solves, and the steps that PARDISO took unasked."""
    A, b = sp.csr_array(job["A"]).sorted_indices(), job["loads"][0]
    ours, peer = specspmv.factorize(A), pardiso.Pardiso(A, pardiso.kind_of(A, "values" in job))
    peer.analyse()
    peer.factor()
    usual = int(peer.iparm[pardiso.MOST_STEPS])

    def solve(steps: int) -> np.ndarray:
        peer.iparm[pardiso.MOST_STEPS] = steps
        return peer.solve(b)

    solves = [lambda: ours.solve(b), lambda: solve(usual), lambda: solve(0)]
    errors = [backward_error(A, each(), b) for each in solves]
    forced_steps = int(peer.iparm[pardiso.STEPS_TAKEN])
    calls = [*solves, lambda: ours.update(A), peer.factor]
    times = [[least_seconds(call, SOLVES) for call in calls] for _ in range(rounds)]
    own, refined, unrefined, update, refactor = np.min(times, axis=0)
    entries = ours.nnz / peer.iparm[pardiso.FACTOR_ENTRIES]
    peer.release()
    with fresh.processes() as processes:
        sp.save_npz(file := processes.folder / "A.npz", A, compressed=False)
        peaks = processes.run("empty", peak_ratios, file)
    return (
        [refined / own, unrefined / own, refactor / update, entries, *peaks],
        errors,
        forced_steps,
    )


def parts(options: argparse.Namespace) -> None:
    if not pardiso.path():
        raise SystemExit("PARDISO is missing: pip install mkl")
    print(f"{'':22}{'PARDISO over ours':^36}{'ours over':^36}{'backward errors':^30}")
    titles = "".join(f"{title:>12}" for title in RATIOS)
    print(f"{'':12}{'rows':>10}{titles}{'ours':>10}{'PARDISO':>10}{'unrefined':>10}")
    table = []
    for name in options.systems:
        job = find_job(name, options.size)
        ratios, errors, steps = compare(job, options.rounds)
        table.append(ratios)
        figures = [f"{ratio:12.2f}" for ratio in ratios] + [f"{error:10.1e}" for error in errors]
        remark = f"  (it replaced pivots, and still took {steps} steps)" if steps else ""
        rows = job["A"].shape[0]
        print(f"{Path(name).name:12}{rows:10,}{''.join(figures)}{remark}", flush=True)
    means = (geometric_mean(column) if all(column) else 0 for column in np.transpose(table))
    print(f"{'mean':22}" + "".join(f"{mean:12.2f}" for mean in means))


def attempt(solver: str, A: sp.csr_array, pipe: Connection) -> None:
    b = A @ np.random.default_rng(0).standard_normal(A.shape[0])
    try:
        error = backward_error(A, SOLVERS[solver](A).solve(b), b)
    except (np.linalg.LinAlgError, RuntimeError, MemoryError) as refusal:
        pipe.send("singular" if "singular" in str(refusal) else "failed")
    else:
        pipe.send("solved" if error < GOAL else "wrong")


def outcome(solver: str, A: sp.csr_array, seconds: float) -> str:
    context = multiprocessing.get_context("fork")
    answers, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=attempt, args=(solver, A, theirs))).start()
    theirs.close()
    try:
        return answers.recv() if answers.poll(seconds) else "out of time"
    except EOFError:
        return "failed"
    finally:
        process.kill()
        process.join()


def answers(options: argparse.Namespace) -> None:
    counts = {solver: Counter[str]() for solver in SOLVERS}
    print(f"{'Where they differ':32}" + "".join(f"{solver:>13}" for solver in SOLVERS))
    for name, A in inputs.matrices(options):
        if A.shape[0] != A.shape[1]:
            continue
        found = [outcome(solver, A, options.seconds) for solver in SOLVERS]
        for count, result in zip(counts.values(), found, strict=True):
            count[result] += 1
        if len(set(found)) > 1:
            print(f"{name[:31]:32}" + "".join(f"{result:>13}" for result in found), flush=True)
    print(f"\n{'':10}" + "".join(f"{result:>13}" for result in OUTCOMES))
    for solver, count in counts.items():
        print(f"{solver:10}" + "".join(f"{count[result]:13}" for result in OUTCOMES))


def dense_seconds(matrix: np.ndarray, routine: Any, rounds: int) -> tuple[float, float]:
    """Ours without scaling or analysis, and LAPACK's in place."""
    solver = specspmv.factorize(sp.csr_array(matrix), cache=False)._solver
    factors, times = solver.factors, []
    for _ in range(rounds):
        copy = np.array(matrix, order="F")
        ours = least_seconds(partial(factors.compute, solver.matrix, factors.scales))
        times.append((ours, least_seconds(partial(routine, copy, overwrite_a=True))))
    return tuple(np.min(times, axis=0))


def dense(options: argparse.Namespace) -> None:
    print(f"{'Gflop/s':10}{'rows':>8}{'ours':>9}{'LAPACK':>9}{'ratio':>9}")
    for rows in options.rows:
        general = np.random.default_rng(0).uniform(-1, 1, (rows, rows)) + rows * np.eye(rows)
        cases = {
            "potrf": (general + general.T, partial(lapack.dpotrf, lower=True, clean=False), 1 / 3),
            "getrf": (general, lapack.dgetrf, 2 / 3),
        }
        for name, (matrix, routine, share) in cases.items():
            times = dense_seconds(matrix, routine, options.rounds)
            ours, theirs = (share * rows**3 / seconds / 1e9 for seconds in times)
            print(f"{name:10}{rows:8,}{ours:9.1f}{theirs:9.1f}{ours / theirs:9.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands, parsers = parser.add_subparsers(required=True), {}
    for command in (parts, answers, dense):
        parsers[command] = commands.add_parser(command.__name__)
        parsers[command].set_defaults(command=command)
    inputs.add_systems(parsers[parts], FACTORED)
    parsers[parts].add_argument("--rounds", type=inputs.positive, default=2)
    inputs.add_matrices(parsers[answers], min_nnz=1)
    parsers[answers].add_argument("--seconds", type=float, default=20, help="for each solve")
    parsers[dense].add_argument("--rows", nargs="+", type=inputs.positive, default=[1000, 3000])
    parsers[dense].add_argument("--rounds", type=inputs.positive, default=5)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
