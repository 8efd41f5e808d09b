"""cse: common subexpressions. A sum that several rows share is added up once.

    rows  a b c d . and . b c d e  become  s = b + c + d,  a + s  and  s + e

    for each tile:
        scratch[i] = values[i] * x[columns[i]]      each distinct product, once
        scratch[j] = sum(scratch[terms[j]])         the shared sums, level by level
        y[row]     = sum(scratch[terms[row]])

Only additions are regrouped, so it serves every semiring. Values that are a row's scale times a
column's give one product for each column, and each row's sum is then scaled.

It wins on matrices with one value or a few, whose rows have many columns in common: graphs with
communities, and the patterns of finite elements.
"""

from __future__ import annotations

import numpy as np

from specspmv.analysis.overlaps import overlaps
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.scales import RankOne, scales
from specspmv.analysis.values import kind, palette, row_constants
from specspmv.formats import costs
from specspmv.formats.layout import Layout, Tiles
from specspmv.formats.pairing import paired
from specspmv.formats.shared_sums import shared_layout
from specspmv.formats.term_lists import term_lists
from specspmv.ir.semiring import PLUS_TIMES
from specspmv.methods.method import GATHER, Estimate, Method
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.target import cache_bytes

TILE_ENTRIES = 1 << 20  # a larger tile shares more, but its scratch leaves the second cache
LEAST_ENTRIES, LEAST_ROW = 10_000, 6  # in all and in the mean row, to be worth a sample
MOST_LOADS = 0.9  # for each entry, to be worth a try
# The share of a sample's entries that goes, for those that it has in common with its second and its
# sixth nearest row, less two. Over 95 real patterns it errs by 0.08 of the entries.
SAVINGS, UNSAVED = {1: 0.53, 5: 0.4}, 2
# Measured times over those that the sampled loads suggest, where few are left and where all are.
BIAS = (0.25, 1.0), (0.7, 1.5)
SUMS = 0.12  # for each term that is left
LOAD_COSTS = 1.0, 1.35, 2.5  # from the first cache, the second and the third
FIRST_CACHE_BYTES = 40 << 10  # between the two usual sizes
PAIRING_CYCLES = 240  # for each entry


def _tile_count(problem: Problem, threads: int) -> int:
    return threads * max(1, round(problem.nnz / (threads * TILE_ENTRIES)))


@fact
def _scales(problem: Problem) -> RankOne | None:
    """One value for each row is an exact scale, unless it is not finite."""
    values = kind(problem)
    if values.by_column or problem.semiring != PLUS_TIMES:
        return None
    if values.by_row and (rows := row_constants(problem)) is not None and np.isfinite(rows).all():
        return RankOne(rows, np.ones(problem.cols, rows.dtype))
    return scales(problem) if values.factors else None


def _has_one_term_for_a_column(problem: Problem) -> bool:
    return kind(problem).distinct == 1 or kind(problem).by_column or _scales(problem) is not None


@fact
def _loads(problem: Problem) -> tuple[float, float]:
    """The terms that are left in the sums, from a sample, and the products: each for an entry."""
    by_column = _has_one_term_for_a_column(problem)
    few = None if by_column else palette(problem)
    if not (problem.nnz and (by_column or few)):
        return 1.0, 1.0
    tiles, indptr = _tile_count(problem, problem.threads), problem.matrix.indptr
    bounds = indptr.searchsorted(np.linspace(0, problem.nnz, tiles + 1, dtype=indptr.dtype))
    shared, lengths = overlaps(problem, bounds, few and few.codes)
    shares = np.maximum(shared - UNSAVED, 0) / np.maximum(lengths, 1)[:, None]
    saved = sum(weight * shares[:, rank].mean() for rank, weight in SAVINGS.items())
    some = np.bincount(few.codes[:: problem.nnz // 1024 | 1]) if few else np.ones(1)
    room = problem.cols * tiles / problem.nnz  # as if the entries fell at random
    return float(1 - saved), float(-room * np.expm1(-some / some.sum() / room).sum())


def _load_cost(nbytes: float) -> float:
    return LOAD_COSTS[(nbytes > FIRST_CACHE_BYTES) + (nbytes > cache_bytes(2))]


class CommonSubexpressions(Method):
    name = "cse"
    parameters = {**GATHER}
    runs_on_gpu, layout_follows_values = False, True

    def has_own_loop(self, problem: Problem) -> bool:
        is_ample = problem.nnz >= max(LEAST_ENTRIES, LEAST_ROW * problem.rows)
        return is_ample and not problem.changing and sum(_loads(problem)) < MOST_LOADS

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        (terms, products), itemsize = _loads(problem), problem.matrix.dtype.itemsize
        scratch = (products + SUMS * terms) * min(problem.nnz / problem.threads, TILE_ENTRIES)
        farther = _load_cost(scratch * itemsize) / _load_cost(problem.cols * itemsize)
        loads = (terms + products) * np.interp(terms + products, *BIAS)
        mean = loads * max(farther, 1) * problem.nnz / max(problem.rows, 1)
        found = Estimate.of(
            problem, float(problem.rows * costs.listed(mean, problem.lanes, 0)), loops=1
        )
        pairing = PAIRING_CYCLES * problem.nnz * costs.SECONDS / plan.threads
        return found._replace(build=found.build + pairing)

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        if problem.changing:
            raise NotApplicable('cse follows the values, which values="changing" forbids')
        tiles = Tiles.even(problem.lengths + 1.5, _tile_count(problem, plan.threads))
        by_column = _has_one_term_for_a_column(problem)
        rows = paired(problem, tiles, by_column)
        products, lists = rows.products, term_lists(problem, tiles, rows)
        del rows  # before packing needs the room
        return shared_layout(problem, tiles, products, lists, by_column, _scales(problem))


METHOD = CommonSubexpressions()
