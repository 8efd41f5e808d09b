"""The text of a factorisation's `explain`."""

from __future__ import annotations

from collections.abc import Iterator

from specspmv.direct.factors import OwnFactors
from specspmv.direct.solver import DirectSolver
from specspmv.tuned.explain import duration

NAMES = {"cholesky": "Cholesky", "ldl": "LDLᵀ", "lu": "LU", "superlu": "handed over to SuperLU"}


def explain(solver: DirectSolver, nbytes: int) -> str:
    matrix, factors, counts = solver.matrix, solver.factors, solver.counts
    rows = matrix.shape[0]
    lines = [f"{rows:,} × {rows:,}, {matrix.nnz:,} nonzeros, {matrix.dtype}: {NAMES[factors.kind]}"]
    if isinstance(factors, OwnFactors):
        lines += _analysis(factors, solver.was_cached)
    lines.append(f"Factors: {factors.nnz:,} entries; {factors.describe()}")
    lines.append(f"Memory: {nbytes / 1e6:,.1f} MB, with the matrix")
    if factors.perturbed:
        lines.append(f"Pivots that were too small, and were replaced: {factors.perturbed:,}")
    lines.append(
        "So far: " + ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
    )
    times = (
        f"  {name}: {duration(seconds)}" for name, seconds in solver.seconds.items() if seconds
    )
    return "\n".join([*lines, "Time:", *times])


def _analysis(factors: OwnFactors, was_cached: bool) -> Iterator[str]:
    symbolic, (_, rows, partners) = factors.symbolic, factors.pivoting
    if rows is not None:
        yield "Rows: matched, to put large entries on the diagonal"
    if partners is not None:
        yield f"Rows with a weak diagonal, each after a partner: {(partners >= 0).sum():,}"
    yield f"Ordering: {symbolic.ordering}{', from the cache' * was_cached}"
    flops = 2 * symbolic.products * factors.sides * (4 if factors.dtype.kind == "c" else 1)
    yield f"Work: {flops / 1e6:,.1f} Mflop, for {symbolic.entries:,} entries in each triangle"
