"""Plans that need no search, on loops that all matrices share."""

from __future__ import annotations

import numpy as np

from specspmv.analysis.diagonals import diagonal_coverage
from specspmv.analysis.problem import Problem
from specspmv.analysis.rows import LEARNT_ROWS, uneven_share
from specspmv.analysis.symmetry import is_symmetric
from specspmv.formats import costs, shared_columns
from specspmv.formats.csr import row_cycles
from specspmv.formats.general import LONG_ROW
from specspmv.formats.row_loops import WINDOW
from specspmv.ir.simd import WARP
from specspmv.plan import Plan
from specspmv.runtime.context import Context
from specspmv.tuning.candidates import threads_for

# From this many entries a matrix is packed by this plan: SELL-C-σ, with loops that all matrices
# share. Below it, the few multiplies of a solve do not repay the packing.
SELL_FROM, SELL_PLAN = 100_000, Plan("compressed", values="plain")
# A node's rows share their loads of x, which leaves the loop waiting for its values unless it
# prefetches. Sweeps, and the runs of long rows, would need sorted rows.
BLOCK_PLAN = Plan(
    "hybrid", sweeps="none", long=0, unrolled=0, indices="narrow", values="plain", prefetch=32
)
# The flat loop reads nothing while it adds up, so the processor stops fetching ahead by itself.
STREAMED_PLAN = Plan("csr", flat=True, prefetch=128)
DIA_FROM, DIA_COVERAGE = 300_000, 0.97
RAGGED_SHARE = 0.5  # of the rows, that are uneven
PROBED_ENTRIES = 32


def plain_plan(problem: Problem) -> Plan:
    """CSR as it is: nothing to analyse or pack, and the same kernel for every matrix."""
    threads = threads_for(problem, row_cycles(problem, stride=1) * costs.SECONDS)
    if has_ragged_rows(problem):
        is_streamed = costs.beyond_caches(problem) and problem.lanes != WARP
        return (STREAMED_PLAN if is_streamed else Plan("csr", flat=True)).replace(threads=threads)
    vectorised = has_long_rows(problem.nnz, problem.rows, problem.context)
    return Plan("csr", threads, vectorised=vectorised or is_mostly_in_long_rows(problem))


def is_mostly_in_long_rows(problem: Problem) -> bool:
    """Whether most of a sample of its entries are, however short the mean row is."""
    indptr = problem.matrix.indptr
    entries = np.arange(0, problem.nnz, problem.nnz // PROBED_ENTRIES + 1, dtype=indptr.dtype)
    ends = np.searchsorted(indptr, entries, "right")
    long = int(np.count_nonzero(indptr[ends] - indptr[ends - 1] >= LONG_ROW))
    return 2 * long > len(entries)


def has_ragged_rows(problem: Problem) -> bool:
    """Whether they are short, and so uneven that a loop along each would mispredict its end."""
    rows = problem.rows
    if rows < LEARNT_ROWS or not 2 * rows <= problem.nnz <= WINDOW * rows:
        return False
    return uneven_share(problem.matrix.indptr) >= max(RAGGED_SHARE, LEARNT_ROWS / rows)


def has_long_rows(nnz: int, rows: int, context: Context) -> bool:
    """Whether the mean row is long enough for plain CSR to be summed in vectors."""
    return nnz > 2 * context.target.simd.lanes * rows


def suits_dia(problem: Problem) -> bool:
    """Whether it is a matrix on a grid, and large enough to repay a loop of its own."""
    return problem.nnz >= DIA_FROM and diagonal_coverage(problem) >= DIA_COVERAGE


def packed_plan(problem: Problem, threads: int) -> Plan:
    """DIA if that suits, else SELL-C-σ."""
    if not suits_dia(problem):
        has_stacks = shared_columns.heights(problem) is not None
        return (BLOCK_PLAN if has_stacks else SELL_PLAN).replace(threads=threads)
    return Plan("diagonal", threads, symmetric=is_symmetric(problem), values="plain")
