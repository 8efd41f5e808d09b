"""A guess at the size of a matrix's factors, from one breadth-first search.

The rows of a level that lead on to the next are a separator. Eliminating level after level would
take the sum of their cubes. Dissection divides that by about the domain's thickness, which is the
number of levels that the search takes to fill its cross-section. Hubs would bring all rows into a
few levels, so the search passes them by, as the orderings do. Their own fill is left out: a guess
that is too low costs only the exact analysis.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from specspmv.direct.graph import INDEX, prefetch_lists
from specspmv.direct.orderings import are_hubs
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled

# Over meshes in two and three dimensions, the multiply-adds are from a quarter to three times the
# guess with this factor. The entries of a triangle go with the root of those times the rows.
PRODUCTS, ENTRIES = 2.5, 0.85
FILLED = 0.8  # of the usual separator


def guessed_size(context: Context, matrix: sp.csr_array) -> tuple[int, float]:
    """The entries of one triangle, and the multiply-adds that it takes."""
    rows, is_hub = matrix.shape[0], are_hubs(np.diff(matrix.indptr))
    levels, (queue, widths) = np.full(rows, -1, INDEX), np.zeros((2, rows + 1), INDEX)
    levels[is_hub], others = 0, rows - np.count_nonzero(is_hub)
    deepest = _search(context, others, matrix.indptr, matrix.indices, levels, queue, widths)
    sizes = widths[: deepest + 1] + 1.0
    cubes = float((sizes**3).sum())
    thickness = 1 + int(np.argmax(sizes >= FILLED * cubes / (sizes**2).sum()))
    products = PRODUCTS * cubes / thickness
    return max(int(ENTRIES * (products * rows) ** 0.5), matrix.nnz // 2), products


@compiled
def _search(b: Builder, rows: Value, *arrays: Pointer) -> Value:
    """Count each level's rows that have a neighbour in the next. Components follow one another.

    It takes so many `rows`: those whose level is negative.
    """
    indptr, indices, levels, queue, widths = arrays
    tail, level, origin = b.variable(0), b.variable(-1), b.variable(0)
    with b.loop(0, rows) as head:
        with b.when(head == tail):
            with b.repeat() as leave_if:
                leave_if(levels[origin] < 0)
                origin += 1
            queue[tail], levels[origin] = origin, level + 1
            tail += 1
        prefetch_lists(queue, head, tail, indptr, indices)
        row, leads_on = queue[head], b.variable(0)
        level.set(levels[row])
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            queue[tail] = column = indices[entry]
            known = levels[column]
            levels[column] = found = (known < 0).select(level + 1, known)
            tail += (known < 0).to(np.int64)
            leads_on.set(leads_on | (found > level).to(np.int64))
        widths[level] += leads_on
    return level
