"""The matching of rows to columns with the largest product of entries, as in MC64.

An entry costs minus its exponent. Each free row is matched along a shortest augmenting path. The
columns' duals then give scales under which each matched entry is about the largest of its row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.direct.graph import INDEX
from specspmv.direct.numbers import converted, magnitude
from specspmv.direct.scratch import Arena, BinaryHeap
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

DIAGONAL_BONUS = 3  # octaves: a row that keeps its place keeps the pattern symmetric
NEVER = 1 << 29  # the cost of a zero


def matching(context: Context, matrix: sp.csr_array) -> tuple[Array, Array]:
    """Each column's row, and the exponent of its scale. Raises LinAlgError if there is no such."""
    count = matrix.shape[0]
    rows, columns = np.full((2, count), -1, INDEX)
    duals, costs = np.zeros((2, count), INDEX), np.empty(matrix.nnz, INDEX)
    state = matrix.indptr, matrix.indices, costs, *duals, rows, columns
    _match_greedily(context, count, matrix.data, *state)
    if (
        row := _augment(context, count, np.empty((BinaryHeap.WORDS + 4) * count, INDEX), *state)
    ) >= 0:
        raise np.linalg.LinAlgError(
            f"the matrix is singular: row {row} is among some whose nonzeros lie in too few columns"
        )
    return rows, duals[1]


class _State(NamedTuple):
    """`rows` has each column's row, and `columns` each row's column, or -1."""

    indptr: Pointer
    indices: Pointer
    costs: Pointer
    row_duals: Pointer
    column_duals: Pointer
    rows: Pointer
    columns: Pointer

    def slack(self, row: Value, entry: Value) -> Value:
        """Never negative, and zero for a matched entry."""
        return self.costs[entry] - self.row_duals[row] - self.column_duals[self.indices[entry]]

    def entries(self, b: Builder, row: Value) -> Any:
        return b.loop(self.indptr[row], self.indptr[row + 1])


@compiled
def _match_greedily(b: Builder, count: Value, data: Pointer, *arrays: Pointer) -> None:
    """Take the least cost of each row and then of each column as duals, and match what is tight."""
    s = _State(*arrays)
    with b.loop(0, count) as column:
        s.column_duals[column] = NEVER // 2
    with b.loop(0, count) as row:
        least = b.variable(NEVER // 4)
        with s.entries(b, row) as entry:
            size = magnitude(converted(data[entry], "d"))
            bonus = (s.indices[entry] == row).select(DIAGONAL_BONUS, 0)
            s.costs[entry] = cost = (size > 0.0).select(-(size.as_integer() >> 52) - bonus, NEVER)
            least.set(least.minimum(cost))
        s.row_duals[row] = least
        with s.entries(b, row) as entry:
            dual = s.column_duals + s.indices[entry]
            dual[0] = dual[0].minimum(s.costs[entry] - least)
    for on_diagonal in (True, False):
        with b.loop(0, count) as row, b.when(s.columns[row] < 0), s.entries(b, row) as entry:
            column = s.indices[entry]
            with b.when(column == row if on_diagonal else s.columns[row] < 0):
                with b.when((s.slack(row, entry) == 0) & (s.rows[column] < 0)):
                    s.rows[column], s.columns[row] = row, column


@compiled
def _augment(b: Builder, count: Value, scratch: Pointer, *arrays: Pointer) -> Value:
    """Dijkstra's search from each free row. Returns one that reaches no free column, or -1."""
    s, arena = _State(*arrays), Arena(b, scratch)
    heap, visitors = BinaryHeap(b, arena, count), arena.filled(count, -1)
    distances, sources, settled = (arena.take(count) for _ in range(3))
    with b.loop(0, count) as origin, b.when(s.columns[origin] < 0):
        row, reached, found = b.variable(origin), b.variable(0), b.variable(0)
        goal, shortest = b.variable(-1), b.variable(NEVER // 8)
        heap.size.set(0)
        with b.repeat() as leave_if:
            with s.entries(b, row) as entry:
                column, distance = s.indices[entry], reached + s.slack(row, entry)
                is_new = visitors[column] != origin
                is_nearer = (distance < shortest) & (is_new | (distance < distances[column]))
                with b.when(is_nearer & (s.costs[entry] != NEVER)):
                    visitors[column], distances[column], sources[column] = origin, distance, row
                    key = (distance << 32) + found  # among equals, the first that was seen
                    with b.when(s.rows[column] < 0):
                        goal.set(column)
                        shortest.set(distance)
                    with b.when(s.rows[column] >= 0), b.either(is_new) as (new, known):
                        with new:
                            heap.push(column, key)
                        with known:
                            heap.lower(column, key)
            leave_if((heap.size == 0) | (heap.least_key >= shortest << 32))
            settled[found] = column = heap.pop()
            found += 1
            row.set(s.rows[column])
            reached.set(distances[column])
        with b.when(goal < 0):
            b.ret(origin)
        s.row_duals[origin] += shortest
        with b.loop(0, found) as turn:
            gain = shortest - distances[column := settled[turn]]
            s.column_duals[column] -= gain
            s.row_duals[s.rows[column]] += gain
        with b.repeat() as leave_if:
            s.rows[goal] = source = sources[goal]
            freed, s.columns[source] = s.columns[source], goal
            goal.set(freed)
            leave_if(goal < 0)
    return b.integer(-1)
