"""`minres`, `lsqr`, `lsmr`, `eigsh` and `expm_multiply` against scipy's, and `gmres(steps=5)`.

    python benchmarks/krylov.py iterations [symmetric.npz ...]
    python benchmarks/krylov.py eigsh spin_chain.npz
    python benchmarks/krylov.py modes
    python benchmarks/krylov.py expm spin_chain.npz --time 5
    python benchmarks/krylov.py gmres diffusion_7pt.npz

Without files, each takes a small matrix of the gallery. `iterations` and `gmres` time a fixed
number of iterations on a tuned operator. `eigsh` and `expm` start from the scipy matrix, so their
set-up counts. So does `modes`, which finds ten vibration modes of its own elastic beam. The two
sides take turns, and the speed-up is the median over the rounds.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.sparse as sp
from job_systems import Mesh, beam
from scipy.sparse import linalg

import specspmv
from specspmv import solvers
from specspmv.runtime import timing
from specspmv.tuned.explain import duration

GOALS = {"minres": 5, "lsqr": 5, "lsmr": 5, "eigsh": 4, "expm_multiply": 8, "gmres": 1.5}
ITERATIONS, RESTART, STEPS = 120, 30, 5
BEAM_SIZE, BEAM_WIDTH = 0.17, 11  # for 19,602 rows


def compare(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> Any:
    """Prints a row, and gives both results. Our first call, which may compile, is shown apart."""
    results = {}
    calls = {
        "theirs": lambda: results.update(theirs=theirs()),
        "ours": lambda: results.update(ours=ours()),
    }
    first = timing.seconds(calls["ours"])
    times = timing.interleave(calls, rounds, timing.seconds)
    ratio, goal = median(np.divide(times["theirs"], times["ours"])), GOALS[name]
    print(
        f"  {name:14}{duration(median(times['ours'])):>8} against "
        f"{duration(median(times['theirs']))}: {ratio:.2f}x; "
        f"goal {goal}, {'met' if ratio >= goal else 'MISSED'}; first call {duration(first)}",
        flush=True,
    )
    return results["ours"], results["theirs"]


def note(text: str) -> None:
    print(f"  {'':14}{text}", flush=True)


def iterations(A: sp.csr_array, b: np.ndarray, options: argparse.Namespace) -> None:
    op, never = specspmv.tune(A), {"atol": 0, "btol": 0, "conlim": 0}
    for name, settings in {
        "minres": {"rtol": 0, "maxiter": ITERATIONS},
        "lsqr": never | {"iter_lim": ITERATIONS},
        "lsmr": never | {"maxiter": ITERATIONS},
    }.items():
        ours = partial(getattr(solvers, name), op, b, **settings)
        theirs = partial(getattr(linalg, name), A, b, **settings)
        found, expected = compare(name, ours, theirs, options.rounds)
        place = 1 if name == "minres" else 2
        if not found[place] == expected[place] == ITERATIONS:
            note("a solve ended early, so this row does not compare equal work")


def eigsh(A: sp.csr_array, b: np.ndarray, options: argparse.Namespace) -> None:
    calls = (partial(home.eigsh, A, 6, which="SA", v0=b) for home in (solvers, linalg))
    note_pairs(A, sp.eye_array(len(b)), compare("eigsh", next(calls), next(calls), options.rounds))


def modes(options: argparse.Namespace) -> None:
    K = beam(np.random.default_rng(0), BEAM_SIZE)["A"]
    mesh = Mesh(np.random.default_rng(0), 5 * BEAM_WIDTH, BEAM_WIDTH, BEAM_WIDTH)  # the beam's own
    M = sp.kron(mesh.mass(), sp.eye_array(3), "csr")[-K.shape[0] :, -K.shape[0] :]
    print(f"beam: {K.shape[0]:,} rows", flush=True)
    calls = (partial(home.eigsh, K, 10, M=M, sigma=0) for home in (solvers, linalg))
    note_pairs(K, M, compare("eigsh", next(calls), next(calls), options.rounds))


def note_pairs(A: Any, M: Any, found: Any) -> None:
    ours, theirs = (np.linalg.norm(A @ X - M @ X * values, axis=0).max() for values, X in found)
    gap = abs(found[0][0] - found[1][0]).max()
    note(f"residuals {ours:.1e} against {theirs:.1e}; the eigenvalues differ by {gap:.1e}")


def expm(A: sp.csr_array, b: np.ndarray, options: argparse.Namespace) -> None:
    exponent, psi = -1j * options.time * A, b / np.linalg.norm(b)
    for kind, start in ("real", psi), ("complex", psi * np.exp(1j * np.arange(len(b)))):
        calls = (partial(home.expm_multiply, exponent, start) for home in (solvers, linalg))
        ours, theirs = compare("expm_multiply", next(calls), next(calls), options.rounds)
        note(f"from a {kind} state; the results differ by {np.linalg.norm(ours - theirs):.1e}")


def gmres(A: sp.csr_array, b: np.ndarray, options: argparse.Namespace) -> None:
    cycles = ITERATIONS // RESTART
    solve = partial(solvers.gmres, specspmv.tune(A), b, rtol=0, restart=RESTART, maxiter=cycles)
    found = compare("gmres", partial(solve, steps=STEPS), solve, options.rounds)
    blocks, plain = (np.linalg.norm(b - A @ x) / np.linalg.norm(b) for x, _ in found)
    note(f"residual {blocks:.4e} against {plain:.4e} after {ITERATIONS} iterations")


def main() -> None:
    rows = {row.__name__: row for row in (iterations, eigsh, expm, gmres)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("row", choices=[*rows, "modes"])
    parser.add_argument("files", nargs="*", type=Path, help="symmetric matrices, but for gmres")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--time", type=float, default=1.0, help="the t of exp(-i t A)")
    options = parser.parse_args()
    if options.row == "modes":
        return modes(options)
    for path in options.files or [None]:
        A = specspmv.read(path) if path else specspmv.gallery.diffusion(20, 20, 20)
        print(f"{path.name if path else 'diffusion'}: {A.shape[0]:,} rows", flush=True)
        rows[options.row](A, np.random.default_rng(0).standard_normal(A.shape[0]), options)


if __name__ == "__main__":
    main()
