"""csr: the matrix as it is, so that one cached kernel serves every matrix and nothing is packed.

    for each row:
        for each entry, or each vector of entries:
            sum += values[entry] * x[columns[entry]]

It wins when there are too few multiplies to repay any set-up. If nearly all rows are empty, it
lists only the others (DCSR). Short rows of uneven lengths would mispredict the end of each, so the
`flat` loop makes the products first, and then adds up each row's under a mask.
"""

from __future__ import annotations

from collections.abc import Iterator

from specspmv.analysis.hypersparse import has_mostly_empty_rows
from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.formats.csr import row_cycles, row_layout
from specspmv.formats.dcsr import dcsr_layout
from specspmv.formats.layout import Layout
from specspmv.formats.row_loops import CsrLoop, FlatLoop
from specspmv.ir.simd import WARP
from specspmv.methods.method import GATHER, LOOP_SECONDS, STREAMING, Estimate, Method, Settings
from specspmv.plan import Plan


class Csr(Method):
    name = "csr"
    parameters = {"vectorised": (False, True), "flat": (False, True), **GATHER, **STREAMING}

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        yield {"vectorised": problem.nnz > 2 * problem.lanes * problem.rows}

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        cycles = row_cycles(problem, problem.lanes if plan["vectorised"] else 1)
        return Estimate(cycles * costs.SECONDS, LOOP_SECONDS)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        loop = CsrLoop(vectorised=plan["vectorised"])
        is_cpu, columns = problem.lanes != WARP, problem.matrix.indices  # a GPU has a thread a row
        if is_cpu and has_mostly_empty_rows(problem):
            return dcsr_layout(problem, loop, plan.threads)
        is_flat = is_cpu and plan["flat"]
        return row_layout(problem, FlatLoop() if is_flat else loop, columns, plan.threads)


METHOD = Csr()
