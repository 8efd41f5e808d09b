"""From pairs of terms to the lists that are worth adding up once.

A pair is kept as a sum of its own if that saves loads. Otherwise its terms go back to its users, so
rows that have ten terms in common share one list of ten. A long list is cut into pieces, which are
sums too. A sum's *level* is above those of its terms.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.formats.layout import Tiles, offsets
from specspmv.formats.pairing import TERM, PairedRows
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, parallel

LONGEST = 64  # terms of a list: longer ones would pad their slices, and shorter add more pieces
SUM_LOADS = 1  # what storing a sum costs, beside the load of each use
LIST = np.dtype([(name, TERM) for name in ("start", "length", "level", "row")])


class TermLists(NamedTuple):
    """Tile t has `counts[t]` `lists` from `starts[t]` on, with `terms` from `origins[t]` on.

    A term is a product's number, or the complement of a list's in the tile. A list that is a sum
    has the `row` -1; the others count their rows from the top of the tile.
    """

    lists: Array
    starts: Array
    counts: Array
    terms: Array
    origins: Array


def term_lists(problem: Problem, tiles: Tiles, rows: PairedRows) -> TermLists:
    context, indptr = problem.context, problem.matrix.indptr
    sizes = np.diff(indptr[tiles.bounds])
    work = chunks(context, len(tiles), problem.nnz, context.threads)
    pieces = 2 * sizes // (LONGEST - 2) + 1
    starts, origins = offsets(np.diff(tiles.bounds) + rows.sums + pieces), offsets(sizes + pieces)
    counts = np.empty(len(tiles), np.int64)
    found = TermLists(
        np.empty(starts[-1], LIST), starts, counts, np.empty(origins[-1], TERM), origins
    )
    longest = int(problem.lengths.max(initial=0)) + 2
    words = 3 * int((rows.products.counts + rows.sums).max() + 1) + 2 * longest
    scratch = np.empty((len(work) - 1, words), TERM)
    given = tiles.bounds, indptr, rows.products.counts, *rows[1:]
    _list_terms(context, len(scratch), work, scratch, words, longest, *given, *found)
    return found


@parallel
def _list_terms(
    b: Builder,
    chunk: Value,
    work: Pointer,
    scratch: Pointer,
    words: Value,
    longest: Value,
    *arrays: Any,
) -> None:
    bounds, indptr, products, terms, lengths, pairs, first_pairs, sums, *found = arrays
    lists, starts, counts, listed, origins = found
    with b.loop(work[chunk], work[chunk + 1]) as tile:
        first_sum, top = products[tile] + 1, bounds[tile]
        known, halves = first_sum + sums[tile], pairs + 2 * (first_pairs[tile] - first_sum)
        uses, sizes, names, rest = (scratch + chunk * words + i * known for i in range(4))
        with b.loop(0, known) as term:
            uses[term], sizes[term], names[term] = 0, 1, (term < first_sum).select(term, 0)
        with b.loop(top, bounds[tile + 1]) as row, b.loop(0, lengths[row]) as at:
            uses[terms[indptr[row] + at]] += 1
        with b.loop(2 * first_sum, 2 * known) as at:
            uses[halves[at]] += 1
        writer = _Writer(
            b, halves, names, rest, rest + longest, lists + starts[tile], listed + origins[tile]
        )
        # The sums come first, and then the rows, so that one copy of the code writes both.
        with b.loop(first_sum, known + bounds[tile + 1] - top) as item:
            is_row, wanted = item >= known, b.variable(0)
            with b.either(is_row) as (for_row, for_sum):
                with for_row:
                    wanted.set(lengths[row := top + item - known])
                    with b.loop(0, wanted) as at:
                        writer.stack[at] = terms[indptr[row] + at]
                with for_sum:
                    left, right = halves[2 * item], halves[2 * item + 1]
                    size = sizes[left] + sizes[right]
                    is_kept = (uses[item] - 1) * (size - 1) > 1 + SUM_LOADS
                    sizes[item] = is_kept.select(1, size)
                    writer.stack[0], writer.stack[1] = left, right
                    wanted.set(is_kept.select(2, -1))
            with b.when(wanted >= 0):
                name = writer.write(wanted.get(), is_row.select(item - known, -1))
                with b.when(~is_row):
                    names[item] = name
        counts[tile] = writer.count


class _Writer:
    """Emits the writing of one tile's lists. `names` is zero for a pair that is not kept."""

    def __init__(self, b: Builder, *arrays: Pointer) -> None:
        self.b, self.count, self._filled = b, b.variable(0), b.variable(0)
        self._halves, self._names, self.stack, self._whole, self._lists, self._terms = arrays

    def write(self, depth: Value, row: Value) -> Value:
        """Write the sum of the terms on the `stack`, in pieces if it is long, and give its name."""
        b, whole, length = self.b, self._whole, self.b.variable(self._expanded(depth))
        with b.repeat() as leave_if:
            pieces = ((length + (LONGEST - 1)) // LONGEST).maximum(1)
            with b.loop(0, pieces) as piece:
                start, stop = length * piece // pieces, length * (piece + 1) // pieces
                whole[piece] = self._list(
                    whole + start, stop - start, (pieces == 1).select(row, -1)
                )
            length.set(pieces)
            leave_if(pieces == 1)
        return whole[0]

    def _expanded(self, given: Value) -> Value:
        b, depth, length = self.b, self.b.variable(given), self.b.variable(0)
        with b.repeat() as leave_if:
            leave_if(depth == 0)
            term = self.stack[depth - 1]
            with b.either(self._names[term] == 0) as (opened, named):
                with opened:
                    self.stack[depth - 1] = self._halves[2 * term]
                    self.stack[depth] = self._halves[2 * term + 1]
                    depth += 1
                with named:
                    self._whole[length] = self._names[term]
                    depth -= 1
                    length += 1
        return length.get()

    def _list(self, terms: Pointer, length: Value, row: Value) -> Value:
        b, new, level = self.b, self._lists + self.count, self.b.variable(0)
        new["level"] = -1  # which stands in for that of a product
        with b.loop(0, length) as at:
            self._terms[self._filled + at] = term = terms[at]
            level.set(
                level.maximum((self._lists + (term < 0).select(~term, self.count))["level"] + 1)
            )
        new["start"], new["length"], new["level"], new["row"] = self._filled, length, level, row
        self._filled += length
        self.count += 1
        return -self.count.get()
