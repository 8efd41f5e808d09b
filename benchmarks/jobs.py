"""Whole jobs, from a matrix in memory to a checked answer: `Solver` against configured peers.

python benchmarks/jobs.py [--only strata FOLDER] [--petsc ENVIRONMENT] [--forced | --factorize]

pyamg and MKL's PARDISO are peers if they are installed. `--petsc` names a conda environment with
petsc4py, hypre, scipy and mpiexec; PETSc then runs on one rank for each core, and its KLU on one.
The systems are those of job_systems.py, or folders with A.npz, b.npy and a job's other parts.

Each time is the least of some rounds in new processes, and includes every set-up but no import.
"new" is on an empty cache, and "again" on the cache that this left. `--forced` also times `Solver`
with each preconditioner by name and with `method="direct"`, on that cache. `--factorize` times
`factorize` in place of `Solver`, against the direct peers alone.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import job_contenders
import pardiso
from job_systems import USUAL, Job, find_job, job_or_folder

from specspmv.runtime.target import default_threads

NEW_OVER_AGAIN_GOAL = 1.3  # in the mean
LIMIT_SECONDS = 120

CG, GMRES = "petsc -ksp_type cg", "petsc -ksp_type gmres"
ICC, BOOMER = "-pc_type bjacobi -sub_pc_type icc", "-pc_type hypre"
# Aggressive coarsening and short interpolation, which keep the levels sparse in three dimensions.
LEAN = BOOMER + "".join(
    f" -pc_hypre_boomeramg_{name} {value}"
    for name, value in {
        "agg_nl": 1,
        "coarsen_type": "HMIS",
        "interp_type": "ext+i",
        "P_max": 4,
        "no_CF": "true",
        "relax_type_down": "l1-Gauss-Seidel",
        "relax_type_up": "backward-l1-Gauss-Seidel",
    }.items()
)
FISCHER = "-ksp_guess_type fischer -ksp_guess_fischer_model 1,10"
CONTENDERS = {
    "scipy cg": "scipy cg",
    "scipy splu": "scipy splu",
    "PARDISO": "pardiso {kind}",
    "PETSc KLU": "klu",
    "pyamg classical": "pyamg cg classical",
    "pyamg aggregation": "pyamg cg aggregation",
    "pyamg bicgstab": "pyamg bicgstab classical",
    "PETSc Jacobi": f"{CG} -pc_type jacobi",
    "PETSc ICC": f"{CG} {ICC}",
    "PETSc GAMG": f"{CG} -pc_type gamg",
    "PETSc hypre": f"{CG} {BOOMER}",
    "PETSc lean hypre": f"{CG} {LEAN}",
    "PETSc gmres hypre": f"{GMRES} {BOOMER}",
    "PETSc Jacobi, guesses": f"{CG} -pc_type jacobi {FISCHER}",
    "PETSc ICC, guesses": f"{CG} {ICC} {FISCHER}",
}
PEERS = {
    "potential": ("scipy cg", "pyamg aggregation", "PETSc ICC", "PETSc lean hypre"),
    "strata": ("scipy splu", "PARDISO", "pyamg classical", "PETSc hypre", "PETSc lean hypre"),
    "beam": ("PARDISO", "pyamg aggregation", "PETSc GAMG", "PETSc ICC"),
    "eddies": ("scipy splu", "PARDISO", "pyamg bicgstab", "PETSc gmres hypre"),
    "loads": ("scipy splu", "PARDISO", "pyamg classical", "PETSc hypre"),
    "welding": ("scipy cg", "PETSc Jacobi, guesses", "PETSc ICC, guesses"),
    "stokes": ("PARDISO",),
    "stokes-3d": ("PARDISO",),
    "flow": ("PARDISO",),
    "waves": ("scipy splu", "PARDISO"),
    "plate": ("PARDISO",),
    "rubber": ("PARDISO",),
    "induction": ("PARDISO", "PETSc Jacobi"),
    "circuit": ("PARDISO", "PETSc KLU"),
}
DIRECT = "scipy splu", "PARDISO", "PETSc KLU"
FACTORED = [name for name in USUAL if "PARDISO" in PEERS[name]]
FORCED = {  # the other jobs take only `method="direct"`
    **dict.fromkeys(USUAL[:6], ("jacobi", "ichol", "amg")),
    "eddies": ("jacobi", "ilu", "amg"),
    "induction": ("jacobi", "ichol"),
}


def seconds(file: Path, contender: str, petsc: Path | None = None, cache: str = "") -> float:
    """Infinity if it fails, which is reported."""
    launcher, environment = [sys.executable], {**os.environ, "SPECSPMV_CACHE_DIR": cache}
    if petsc and contender.startswith("petsc"):
        launcher = [f"{petsc}/bin/mpiexec", "-n", str(default_threads()), f"{petsc}/bin/python"]
        environment["OMP_NUM_THREADS"] = "1"
    elif petsc and contender == "klu":
        launcher = [f"{petsc}/bin/python"]
    command = [*launcher, job_contenders.__file__, str(file), *contender.split()]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=LIMIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        reason = f"it takes over {LIMIT_SECONDS} s"
    else:
        if not done.returncode:
            return max(map(float, done.stdout.split()))
        reason = done.stderr.strip().rpartition("\n")[2]
    print(f"{file.stem}: {contender} failed: {reason}", file=sys.stderr)
    return math.inf


def absent_peers(petsc: Path | None) -> tuple[str, ...]:
    found = {"PETSc": petsc, "pyamg": importlib.util.find_spec("pyamg"), "PARDISO": pardiso.path()}
    return tuple(library for library in found if not found[library])


def peers_for(name: str, job: Job, options: argparse.Namespace) -> dict[str, str]:
    """Each one's arguments for job_contenders.py. A folder gets the direct peers."""
    is_real_sequence = "values" in job and job["A"].dtype.kind == "f"
    wanted = PEERS.get(name, DIRECT if is_real_sequence else DIRECT[:2])
    if options.factorize:
        wanted = [peer for peer in wanted if peer in DIRECT] or ["PARDISO"]
    absent = absent_peers(options.petsc)
    present = [peer for peer in wanted if not peer.startswith(absent)]
    plain = "scipy cg" if name == "beam" and not options.factorize else "scipy splu"
    kind = pardiso.kind_of(job["A"], "values" in job) if "PARDISO" in present else ""
    return {peer: CONTENDERS[peer].format(kind=kind) for peer in present or [plain]}


def one_round(
    name: str, file: Path, peers: dict[str, str], options: argparse.Namespace
) -> dict[str, float]:
    times = {peer: seconds(file, peers[peer], options.petsc) for peer in peers}
    ours = "factorize" if options.factorize else "specspmv auto"
    forced = {f"M={M}": M for M in FORCED.get(name, ())}
    if name in FACTORED or name not in USUAL:
        forced["method=direct"] = "direct"
    with tempfile.TemporaryDirectory() as cache:
        times |= {run: seconds(file, ours, cache=cache) for run in ("new", "again")}
        for label, choice in forced.items() if options.forced else ():
            times[label] = min(seconds(file, f"specspmv {choice}", cache=cache) for _ in range(2))
    return times


def measure(name: str, options: argparse.Namespace) -> tuple[int, dict[str, float]]:
    """The job's rows, and the best time of each contender."""
    job = find_job(name, options.size, options.seed)
    peers = peers_for(name, job, options)
    with tempfile.TemporaryDirectory() as folder:
        job_contenders.save(job, str(file := Path(folder, f"{Path(name).name}.npz")))
        rounds = [one_round(name, file, peers, options) for _ in range(options.rounds)]
    return job["A"].shape[0], {who: min(times[who] for times in rounds) for who in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", type=job_or_folder, help="jobs, or folders")
    parser.add_argument("--size", type=float, default=1, help="a factor on the unknowns")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--petsc", type=Path, metavar="ENVIRONMENT", help="one with petsc4py")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--forced", action="store_true", help="also time each choice by name")
    mode.add_argument("--factorize", action="store_true", help="compare direct solvers alone")
    options = parser.parse_args()
    if options.rounds < 1 or not options.size >= 0.01:
        parser.error("--rounds must be at least 1, and --size at least 0.01")
    leads: dict[str, dict[str, float]] = {"new": {}, "again": {}}
    slowdowns: list[float] = []
    print(f"{'':12}{'rows':>10}  {'best peer':23}{'':8}{'new':>16}{'again':>16}")
    for name in options.only or (FACTORED if options.factorize else USUAL):
        rows, times = measure(name, options)
        slowdowns.append(times["new"] / times["again"])
        peer = min((who for who in times if who in CONTENDERS), key=times.__getitem__)
        line = f"{Path(name).name:12}{rows:10,}  {peer:23}{times[peer]:6.2f} s"
        for run, found in leads.items():
            found[name] = times[peer] / times[run]
            line += f"{times[run]:7.2f} s{found[name]:6.2f}x"
        others = [f"{who} {times[who]:.2f} s" for who in times if who not in (peer, *leads)]
        print(line + (f"\n{'':24}{'; '.join(others)}" if others else ""), flush=True)
    for run, found in leads.items():
        worst = min(found, key=found.__getitem__)
        mean = geometric_mean(found.values()) if found[worst] else 0
        print(
            f"{run}: {mean:.2f}x the best peer in the mean; least {found[worst]:.2f}x, on {worst}"
        )
    slowdown = geometric_mean(slowdowns) if all(slowdowns) else math.nan
    goal = "" if options.factorize else f"; goal {NEW_OVER_AGAIN_GOAL}"
    print(f"new takes {slowdown:.2f} times as long as again{goal}")
    unused = ("pyamg",) if options.factorize else ()
    if absent := [peer for peer in absent_peers(options.petsc) if peer not in unused]:
        print(f"Left out, though often the best peer: {' and '.join(absent)}.")


if __name__ == "__main__":
    main()
