"""The iterations of MINRES with the saddle-point preconditioner, on Stokes flow in a cube.

python benchmarks/saddle.py [ROWS...]

The goal is at most 1.5 times the iterations for ten times the rows. Nothing is timed.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import specspmv
from specspmv.preconditioners.saddle import saddle

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from saddle_points import joined, load, staggered, taylor_hood

RTOL, MAXITER, GROWTH_GOAL = 1e-8, 1000, 1.5
# Each generator, and its unknowns in a cell.
DISCRETISATIONS = {"staggered": (staggered, 4), "Q2-Q1": (taylor_hood, 23)}


def iterations(A, velocities: int) -> int:
    calls: list[None] = []
    b, M = load(A, velocities), saddle(A)
    _, info = specspmv.solvers.minres(
        A, b, rtol=RTOL, maxiter=MAXITER, M=M, callback=lambda _: calls.append(None)
    )
    if info:
        raise SystemExit(f"no convergence with {M}")
    return len(calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int, nargs="*", default=[40_000, 130_000, 400_000])
    sizes = sorted(parser.parse_args().rows)
    print(f"{'':10}{'rows':>10}{'free':>8}{'pinned':>8}")
    for name, (generate, unknowns) in DISCRETISATIONS.items():
        counts = []
        for rows in sizes:
            K, B = generate(*[max(3, round((rows / unknowns) ** (1 / 3)))] * 3)
            free, pinned = (iterations(joined(K, kept), K.shape[0]) for kept in (B, B[1:]))
            counts.append(max(free, pinned))
            print(f"{name:10}{sum(B.shape):10,}{free:8}{pinned:8}", flush=True)
        print(f"{name}: {counts[-1] / counts[0]:.2f} times the iterations (goal {GROWTH_GOAL})")


if __name__ == "__main__":
    main()
