"""Products with many vectors in C order, beside scipy's and MKL's `mkl_sparse_?_mm`.

python benchmarks/vectors.py FILE_OR_FOLDER... [--vectors 4 8 32] [--dtypes float64 float32]

The rules are those of `specspmv bench`: MKL has its fastest variant and thread count, less the cost
of calling it, and every round's result is checked. scipy allocates its result; the others do not.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import product

import inputs
import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv.analysis.problem import Problem
from specspmv.backends.reference import Reference
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.target import default_threads
from specspmv.tools.benchmark import mkl
from specspmv.tools.benchmark.race import Contender, overwriting, placed, race
from specspmv.tools.benchmark.results import BEST_PEER, DEFAULT, Comparison, Measurement, means
from specspmv.tools.cli.bench_tables import print_means


class Columns:
    """A reference whose `x` has one vector in every column, times a power of two."""

    def __init__(self, problem: Problem, count: int) -> None:
        dtype, self._single = problem.matrix.dtype, Reference(problem)
        self._scales = (2 ** (np.arange(count) % 8)).astype(dtype)
        self.x = placed((problem.cols, count), dtype)
        self.x[:] = self._single.x[:, None] * self._scales

    def fault(self, Y: Array) -> str | None:
        return self._single.fault((Y / self._scales).T)


def compare(A: sp.csr_array, count: int) -> Comparison:
    problem = Problem(A, Context())
    reference, Y = Columns(problem, count), placed((problem.rows, count), A.dtype)
    X, op = reference.x, specspmv.tune(A, cache=False, progress=False)
    multiply = partial(op.apply, X, Y)
    for _ in range(2):  # the second product searches
        multiply()
    contenders = [
        Contender("scipy", "", lambda: A @ X, lambda: A @ X),
        Contender(DEFAULT, "", multiply, overwriting(Y, multiply)),
    ]
    with ExitStack() as disposal:
        for threads in sorted({1, default_threads()}) if mkl.is_installed() else ():
            contenders += mkl.contenders(problem, X, threads, disposal)
        times = race(contenders, reference)
    slowest_first = sorted(times, key=times.__getitem__, reverse=True)
    fastest = {c.name: Measurement(c.variant, times[c], 0, None, None) for c in slowest_first}
    return Comparison.of(A, fastest, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    inputs.add_matrices(parser, min_nnz=10_000)
    parser.add_argument("--vectors", nargs="+", type=inputs.positive, default=[4, 8, 32])
    types = ["float64", "float32"]
    parser.add_argument("--dtypes", nargs="+", choices=types, default=types)
    options = parser.parse_args()
    cases = {f"{t} × {k}": (t, k) for t, k in product(options.dtypes, options.vectors)}
    found: dict[str, dict[str, Comparison]] = defaultdict(dict)
    print(f"{'Over the best peer':32}", *(f"{case:>13}" for case in cases))
    for name, A in inputs.matrices(options):
        if A.dtype.kind == "c":
            continue
        print(f"{name:32.32}", end="")
        for case, (dtype, count) in cases.items():
            if abs(A.data).max() > np.finfo(dtype).max:
                print(f"{'-':>14}", end="")
                continue
            found[case][name] = compare(A.astype(dtype), count)
            print(f"{found[case][name].speedup(DEFAULT, BEST_PEER):14.2f}", end="", flush=True)
        print()
    if not found:
        parser.error("none of the matrices is real and large enough")
    print("\nGeometric means")
    print_means({case: means(compared)[DEFAULT] for case, compared in found.items()})


if __name__ == "__main__":
    main()
