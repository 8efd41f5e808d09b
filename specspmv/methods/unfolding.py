"""unfolding: the whole matrix as straight-line code, with its values as constants.

    y[0] = 4 * x[0] - (x[1] + x[9])          equal values share one multiply, and ±1 needs none
    y[8:16] = 4 * x[8:16] - ...              rows that repeat one another, shifted, are vectors

Nothing is read but `x`. It wins on tiny matrices, and declines past MAX_ENTRIES.
"""

from __future__ import annotations

import cmath
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.analysis.values import kind
from specspmv.formats import costs
from specspmv.formats.general import general_parts
from specspmv.formats.kernel import KernelContext, Loop
from specspmv.formats.layout import Layout, Part, Tiles, offsets
from specspmv.formats.long_rows import combine_part
from specspmv.frozen import frozen
from specspmv.ir.semiring import PLUS_TIMES
from specspmv.ir.values import Number
from specspmv.methods.method import Estimate, Method
from specspmv.plan import NotApplicable, Plan

MAX_ENTRIES = 60_000
CACHED_ENTRIES = 5000  # whose code the decoded-instruction cache holds
FEW_VALUES = 16  # so few that most are factored out, or stay in registers
FUNCTION_ENTRIES = 500  # LLVM's time for each entry grows with the size of the function
ENTRY_SECONDS = 130e-6  # to emit and compile


class Statement(NamedTuple):
    """`lanes` rows from `target`, or one piece of a long row for `scratch[target]`.

    `terms` pairs the `repr` of a value with its columns: as text, NaN equals itself.
    """

    target: int
    terms: tuple[tuple[str, tuple[int, ...]], ...]
    lanes: int = 1
    is_piece: bool = False

    @property
    def size(self) -> int:
        return 1 + sum(len(columns) for _, columns in self.terms)


@frozen
class Unfolded(Loop[tuple[()]]):
    statements: tuple[Statement, ...]

    def emit(self, k: KernelContext, arrays: tuple[()]) -> None:
        for statement in self.statements:
            terms = [
                term for group in statement.terms for term in _terms(k, statement.lanes, *group)
            ]
            if not terms or k.algebra.semiring != PLUS_TIMES:
                terms.append(k.algebra.zero(k.b, statement.lanes))
            total = reduce(k.algebra.add, terms)
            if statement.is_piece:
                k.scratch[statement.target] = total
            else:
                k.finish(statement.target, total)


def _terms(k: KernelContext, lanes: int, text: str, columns: tuple[int, ...]) -> list[Number]:
    value = complex(text) if "j" in text else float(text)
    constant, xs = k.algebra.literal(k.b, value), [(k.x + j).load(lanes) for j in columns]
    if k.algebra.semiring != PLUS_TIMES or not cmath.isfinite(value):
        return [k.algebra.multiply(constant, x) for x in xs]
    total = reduce(k.algebra.add, xs)
    if value in (1, -1):
        return [total if value == 1 else total.map(lambda part: -part)]
    return [k.algebra.multiply(constant, total)]


def _grouped(problem: Problem, start: int, stop: int) -> tuple[tuple[str, tuple[int, ...]], ...]:
    groups: dict[str, list[int]] = {}
    A = problem.matrix
    for value, column in zip(A.data[start:stop].tolist(), A.indices[start:stop], strict=True):
        groups.setdefault(repr(value), []).append(int(column))
    return tuple((text, tuple(columns)) for text, columns in groups.items())


def _statements(problem: Problem, rows: list[int]) -> Iterator[Statement]:
    indptr, lanes = problem.matrix.indptr, problem.lanes
    terms = {row: _grouped(problem, indptr[row], indptr[row + 1]) for row in rows}
    for row in rows:
        if row in terms:
            first = terms[row]
            shifted = (
                tuple((v, tuple(j + i for j in js)) for v, js in first) for i in range(lanes)
            )
            repeats = all(terms.get(row + i) == copy for i, copy in enumerate(shifted))
            for i in range(lanes if repeats else 1):
                del terms[row + i]
            yield Statement(row, first, lanes if repeats else 1)


def _functions(statements: list[Statement], tiles: Tiles) -> Iterator[Part]:
    """Statements in functions of bounded size, which are dealt evenly to the tiles."""
    ends = np.cumsum([statement.size for statement in statements])
    count = len(tiles) * -(-int(ends[-1]) // (len(tiles) * FUNCTION_ENTRIES))
    cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), side="right")
    for i in np.flatnonzero(np.diff(cuts)):
        loop = Unfolded(tuple(statements[cuts[i] : cuts[i + 1]]))
        cycles = np.array([sum(statement.size for statement in loop.statements)])
        tile = np.array([i * len(tiles) // count])
        yield Part("unfolded", loop, (), (), *tiles.share_out(tile, cycles))


class Unfolding(Method):
    name = "unfolding"
    parameters = {}
    runs_on_gpu = False

    def estimate(self, problem: Problem, plan: Plan) -> Estimate:
        size = problem.nnz + problem.rows
        each = 0.45 if kind(problem).distinct <= FEW_VALUES else 1.1
        cycles = size * each * (1 if size < CACHED_ENTRIES else 2) + costs.CALL
        return Estimate(cycles * costs.SECONDS, size * ENTRY_SECONDS)

    def fits(self, plan: Plan, new: Problem) -> bool:
        return False

    def pack(self, problem: Problem, plan: Plan) -> Layout:
        if problem.changing:
            raise NotApplicable('unfolding compiles the values in, which values="changing" forbids')
        if problem.nnz > MAX_ENTRIES:
            raise NotApplicable(f"unfolding takes {MAX_ENTRIES:,} entries, not {problem.nnz:,}")
        indptr, lengths = problem.matrix.indptr, problem.lengths
        is_long = lengths > FUNCTION_ENTRIES
        # A few empty rows are a store each; many would be code without bound, and get a loop.
        looped = (lengths == 0) & ((lengths == 0).sum() > FUNCTION_ENTRIES)
        statements = list(_statements(problem, np.flatnonzero(~is_long & ~looped).tolist()))
        long_rows, slot = np.flatnonzero(is_long), 0
        for row in long_rows:
            for start in range(indptr[row], indptr[row + 1], FUNCTION_ENTRIES):
                terms = _grouped(problem, start, min(start + FUNCTION_ENTRIES, indptr[row + 1]))
                statements.append(Statement(slot, terms, is_piece=True))
                slot += 1
        tiles = Tiles.by_length(problem, plan.threads, rows=problem.rows + 1)
        parts = general_parts(problem, looped, tiles, narrow=False)
        parts += _functions(statements, tiles) if statements else ()
        starts = offsets(-(-lengths[long_rows] // FUNCTION_ENTRIES))
        return Layout(parts, None, combine_part(long_rows, starts) if slot else None)


METHOD = Unfolding()
