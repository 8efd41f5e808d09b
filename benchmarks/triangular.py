"""Triangular solves beside MKL's, on the pattern of each square matrix's incomplete factor.

python benchmarks/triangular.py FILE_OR_FOLDER...

`--min-nnz` counts the triangle's nonzeros.
"""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean

import inputs
import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv.matrix.canonical import canonical
from specspmv.runtime.arrays import Array
from specspmv.runtime.target import default_threads
from specspmv.tools.benchmark import mkl
from specspmv.tools.benchmark.race import Contender, overwriting, placed, race

MEAN_GOAL, WORST_GOAL = 1.8, 0.9
TOLERANCE = 1e-11  # of the solution's largest element


class Solution:
    """What every contender must find. As in a product's reference, the input is `x`."""

    def __init__(self, T: sp.csr_array) -> None:
        self.x = placed(T.shape[0], T.dtype)
        self.x[:] = np.random.default_rng(0).standard_normal(T.shape[0])
        self.expected = sp.linalg.spsolve_triangular(T, self.x)

    def fault(self, found: Array) -> str | None:
        error = abs(found - self.expected).max() / abs(self.expected).max()
        return None if error <= TOLERANCE else f"is wrong by {error:.1e}"


def lower_factor(A: sp.csr_array) -> sp.csr_array:
    """The lower triangle under a dominant diagonal."""
    below = sp.tril(A, -1, format="csr")
    return canonical(below + sp.diags_array(1 + abs(below).sum(axis=1)), np.float64)


def lead(name: str, T: sp.csr_array, options: argparse.Namespace) -> float:
    """Our speed-up over the fastest of MKL's variants."""
    solution, x = Solution(T), placed(T.shape[0], T.dtype)
    tuned = specspmv.triangular(
        T, effort=options.effort, method=options.method, threads=options.threads, cache=False
    )
    solve = partial(tuned.solve, solution.x, x)
    ours = Contender("specspmv", "", solve, overwriting(x, solve))
    with ExitStack() as disposal:
        peers = [
            peer
            for threads in sorted({1, options.threads})
            for peer in mkl.solvers(T, solution.x, threads, disposal)
        ]
        seconds = race([ours, *peers], solution)
    own, theirs = (1e9 * s / T.nnz for s in (seconds[ours], min(seconds[p] for p in peers)))
    print(
        f"{name:26}{T.nnz:>9}{theirs:7.2f}{own:7.2f}{theirs / own:7.2f}×  {tuned.plan.method}, "
        f"threads={tuned.plan.threads}, tuned in {tuned.tuning.seconds:.2f} s",
        flush=True,
    )
    return theirs / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    inputs.add_matrices(parser, min_nnz=10_000)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--effort", default="measure")
    parser.add_argument("--method")
    options = parser.parse_args()
    if not mkl.is_installed():
        parser.error("MKL is not installed: pip install mkl")
    print(f"{'ns per nonzero':26}{'nonzeros':>9}{'MKL':>7}{'ours':>7}")
    leads = []
    for name, A in inputs.matrices(options):
        is_suitable = A.shape[0] == A.shape[1] and A.dtype.kind != "c"
        if is_suitable and (T := lower_factor(A)).nnz >= options.min_nnz:
            leads.append(lead(name, T, options))
    if not leads:
        parser.error("none of the matrices is real, square and large enough")
    for name, found, goal in (
        (f"mean of {len(leads)}", geometric_mean(leads), MEAN_GOAL),
        ("worst", min(leads), WORST_GOAL),
    ):
        print(f"{name}: {found:.2f}× MKL; goal {goal}, {'met' if found >= goal else 'MISSED'}")


if __name__ == "__main__":
    main()
