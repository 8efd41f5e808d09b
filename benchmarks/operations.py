"""Other types, transposes, min_plus and updates, each against its peer.

python benchmarks/operations.py FILE_OR_FOLDER...

Each figure is the peer's time over ours, except for `update`, which is our time in scipy
multiplies. Both sides are timed in interleaved rounds, and every round's result is checked.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import inputs
import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv.analysis.problem import Problem
from specspmv.backends.reference import Reference
from specspmv.ir.semiring import as_semiring
from specspmv.runtime import target
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.tools.benchmark import graphblas
from specspmv.tools.benchmark.race import Contender, race

tune = partial(specspmv.tune, cache=False, progress=False)


def reference_for(A: sp.csr_array) -> Reference:
    return Reference(Problem(A, Context()))


def with_values(A: sp.csr_array, data: Array) -> sp.csr_array:
    return sp.csr_array((data, A.indices.copy(), A.indptr.copy()), shape=A.shape)


def random_values(A: sp.csr_array) -> Array:
    return np.random.default_rng(0).standard_normal(A.nnz)


def lead(ours: Contender, peers: list[Contender], reference: Reference) -> float:
    seconds = race([ours, *peers], reference)
    return min(seconds[peer] for peer in peers) / seconds[ours]


def matmul(name: str, A: Any, x: Array) -> Contender:
    """`A @ x`, allocation included."""
    return Contender(name, "@", lambda: A @ x, lambda: A @ x)


def lead_over_scipy(op: Any, A: Any, reference: Reference) -> float:
    return lead(matmul("specspmv", op, reference.x), [matmul("scipy", A, reference.x)], reference)


def float32(A: sp.csr_array) -> float | None:
    if A.dtype.kind == "c" or abs(A.data).max() > np.finfo(np.float32).max:
        return None
    A = A.astype(np.float32)
    return lead_over_scipy(tune(A), A, reference_for(A))


def complex128(A: sp.csr_array) -> float | None:
    if A.dtype.kind != "c":
        A = with_values(A, A.data + 1j * random_values(A))
    return lead_over_scipy(tune(A), A, reference_for(A))


def complex_x(A: sp.csr_array) -> float | None:
    if A.dtype.kind == "c":
        return None
    return lead_over_scipy(tune(A), A, reference_for(A.astype(complex)))


def transposed(A: sp.csr_array) -> float | None:
    return lead_over_scipy(tune(A).T, A.T, reference_for(A.T.tocsr()))


def min_plus(A: sp.csr_array) -> float | None:
    """Against GraphBLAS at its better thread count, less the cost of its Python call."""
    if A.dtype.kind == "c" or not graphblas.is_installed():
        return None
    problem = Problem(A, Context(), semiring=as_semiring("min_plus"))
    reference, op = Reference(problem), tune(A, semiring="min_plus")
    x, y = reference.x, np.empty(A.shape[0])
    ours = Contender("specspmv", "apply", partial(op.apply, x, y), lambda: op @ x)
    with ExitStack() as disposal:
        counts = sorted({1, target.default_threads()})
        peers = [peer for n in counts for peer in graphblas.contenders(problem, x, n, disposal)]
        return lead(ours, peers, reference)


def update(A: sp.csr_array) -> float | None:
    """An update and the multiply after it, less a multiply alone."""
    B, op = with_values(A, random_values(A).astype(A.dtype)), tune(A, values="changing")
    reference = reference_for(B)
    multiply = partial(op.apply, reference.x, np.empty(A.shape[0], A.dtype))

    def step() -> Array:
        op.update(B)
        return multiply()

    ours = Contender("specspmv", "update", step, step, bare_call=multiply)
    return 1 / lead(ours, [matmul("scipy", B, reference.x)], reference)


class Work(NamedTuple):
    """`measure` gives None for a matrix that the work does not apply to."""

    measure: Callable[[sp.csr_array], float | None]
    goal: float
    unit: str = "× scipy"
    is_cost: bool = False


WORK = {
    "float32": Work(float32, 3.5),
    "complex128": Work(complex128, 3.5),
    "complex-x": Work(complex_x, 3.5),
    "transposed": Work(transposed, 3.5),
    "min_plus": Work(min_plus, 2, "× graphblas"),
    "update": Work(update, 10, " scipy multiplies", is_cost=True),
}


def summary(name: str, ratios: list[float]) -> str:
    work, mean = WORK[name], geometric_mean(ratios)
    met = mean <= work.goal if work.is_cost else mean >= work.goal
    verdict = f"goal {work.goal}, {'met' if met else 'MISSED'}"
    return f"{name:11}{mean:6.2f}{work.unit}, geometric mean of {len(ratios)}; {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    inputs.add_matrices(parser, min_nnz=100_000)
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK), help="kinds of work")
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {name: [] for name in options.only}
    print(f"{'matrix':24}{'nonzeros':>10}", *(f"{name:>10}" for name in ratios))
    for matrix, A in inputs.matrices(options):
        print(f"{matrix:24}{A.nnz:10}", end="")
        for name, found in ratios.items():
            if (ratio := WORK[name].measure(A)) is not None:
                found.append(ratio)
            print(f"{'-':>11}" if ratio is None else f"{ratio:11.2f}", end="", flush=True)
        print()
    print("", *(summary(name, found) for name, found in ratios.items() if found), sep="\n")


if __name__ == "__main__":
    main()
