"""compressed: SELL-C-σ with the narrowest indices and values that the matrix allows.

    for each slice of sorted rows, and each step:
        sum += table[codes[step]] * x[origin + offsets[step]]      8 or 16 bits each

With `reorder`, `x` is first copied with its most used elements side by side, which turns many
misses into hits on a large graph with hubs. It wins on graphs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.analysis.values import sampled_entries
from specspmv.formats import costs
from specspmv.formats.general import general_parts
from specspmv.formats.layout import Layout, Tiles, longest_first, narrowest
from specspmv.formats.source import take
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.methods.method import GATHER, STREAMING, Estimate, Method, Settings
from specspmv.plan import Plan
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import compiled
from specspmv.runtime.target import cache_bytes

FIRST_CACHE_ELEMENTS = 4096
HUB_SHARE = 0.35  # of the entries, in the most used tenth of the columns


def _uses(problem: Problem, every: int = 1) -> Array:
    """How many of the entries, or of every so many of them, each column has."""
    indices = problem.matrix.indices
    uses = np.zeros(problem.cols, indices.dtype)
    _count_uses(problem.context, -(-problem.nnz // every), every, indices, uses)
    return uses


@compiled
def _count_uses(b: Builder, count: Value, every: Value, indices: Pointer, uses: Pointer) -> None:
    with b.loop(0, count) as sample:
        uses[indices[sample * every]] += 1


def _has_hubs(problem: Problem) -> bool:
    # Threads would have to exchange their parts of the copy, which only a large x repays.
    cached = 2 * FIRST_CACHE_ELEMENTS if problem.threads == 1 else cache_bytes(2) // 8
    if not cached < problem.cols < problem.nnz / 4:
        return False
    rows, columns, _ = sampled_entries(problem)
    is_near = abs(columns - rows * (problem.cols / problem.rows)) < cached / 2
    if np.count_nonzero(is_near) > (1 - HUB_SHARE) * len(rows):  # a band of x stays in cache
        return False
    uses = np.sort(_uses(problem, every=problem.nnz // (4 * problem.cols) | 1))
    return bool(uses[-problem.cols // 10 :].sum() > HUB_SHARE * uses.sum())


def _hubs_first(problem: Problem) -> tuple[Problem, Array]:
    """The problem with its columns renumbered by use, and the old number of each."""
    A = problem.matrix
    sources = longest_first(np.zeros(problem.cols, np.uint8), _uses(problem))
    renumbered = np.empty(problem.cols, A.indices.dtype)
    renumbered[sources] = np.arange(problem.cols)
    indices = take(problem.context, renumbered, A.indices, np.empty_like(A.indices))
    matrix = sp.csr_array(A)
    matrix.indices = indices  # no longer sorted, which the general loops do not mind
    return replace(problem, matrix=matrix), narrowest(sources, problem.cols)


class Compressed(Method):
    name = "compressed"
    parameters = {
        "reorder": (False, True),
        "values": ("small", "plain", "fast", "column", "factored"),
        **GATHER,
        **STREAMING,
    }

    def candidates(self, problem: Problem) -> Iterator[Settings]:
        yield {"reorder": _has_hubs(problem)}

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        factor = 1.0 if plan["reorder"] else 1.1
        return Estimate.of(problem, factor * costs.all_listed(problem), loops=4)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        problem, sources = _hubs_first(problem) if plan["reorder"] else (problem, None)
        tiles = Tiles.by_length(problem, plan.threads)
        parts = general_parts(problem, np.ones(problem.rows, np.bool_), tiles, narrow=True)
        return Layout(parts, tiles, sources=sources)


METHOD = Compressed()
