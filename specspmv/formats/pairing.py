"""Finding the sums that the rows of a tile share, in time linear in its entries.

A *term* is a value times an element of `x`, or a sum of two terms. Terms are numbered from 1 in
each tile, and each row is a list of them, sorted once by how many rows have each. A round is:

    for each term, the commonest first:
        count the terms that closely follow it in its rows
        each of those rows votes for the one that has the highest count
        a partner with enough votes makes a new term, which takes the place of both

Terms that go together are about equally common, so they lie close in a row however long that is.
Later rounds ask for fewer votes, and pair the new terms too.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.analysis.values import same_bits
from specspmv.formats.layout import Tiles, offsets
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value, vector
from specspmv.plan import NotApplicable
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import chunks, parallel

TERM = np.int32
GONE = 0  # in a row, where a term has joined its partner
RECALLED = 24  # values of one column, among which an entry looks for its own
RANKS = 1024  # terms in more rows than this count as equally common
ENTRIES_PER_PAIR = 4  # a tile makes at most this few pairs, which bounds the memory
VOTES = 256, 128, 64, 32, 16, 12, 8, 6, 4, 4, 3, 2, 2  # that a partner needs, round by round
# A term is compared with about so many in all its rows together, and in each with at least and at
# most these. A longer reach leaves a few percent fewer loads.
COMPARISONS, LEAST_REACH, REACH = 2048, 8, 16
REACH_BITS = 5  # of a listed place, that say how many terms follow it
BATCH = 8  # partners for each turn of a loop over them
AHEAD = 12  # places, whose work covers the wait for a row
STALE = 8  # the rows are listed anew once one of so many entries has gone


class Products(NamedTuple):
    """Tile t has `counts[t]` terms that are not sums. `entries` has one for each, tile by tile."""

    counts: Array
    entries: Array


class PairedRows(NamedTuple):
    """Row i is the `lengths[i]` `terms` from where its entries start.

    After its products, tile t has `sums[t]` more terms: those of the `pairs` from `starts[t]` on.
    """

    products: Products
    terms: Array
    lengths: Array
    pairs: Array
    starts: Array
    sums: Array


def paired(problem: Problem, tiles: Tiles, by_column: bool) -> PairedRows:
    """If `by_column`, all entries of a column give the same term, whatever their values."""
    A, context = problem.matrix, problem.context
    if (sizes := np.diff(A.indptr[tiles.bounds])).max() > np.iinfo(TERM).max >> REACH_BITS:
        raise NotApplicable("a row is too long for cse")
    work = chunks(context, len(tiles), A.nnz, context.threads)
    terms, places = np.empty(A.nnz + REACH, TERM), np.empty(A.nnz + AHEAD, TERM)  # read ahead
    products = _products(problem, A.indptr[tiles.bounds], work, by_column, terms)
    starts = offsets(sizes // ENTRIES_PER_PAIR)
    pairs, sums = np.empty((starts[-1], 2), TERM), np.zeros(len(tiles), np.int64)
    found = PairedRows(products, terms, problem.lengths.astype(TERM), pairs, starts, sums)
    words = _Rounds.words(products.counts + np.diff(starts), np.diff(tiles.bounds)).max()
    scratch = np.empty((len(work) - 1, words), TERM)
    arrays = tiles.bounds, A.indptr, places, products.counts, *found[1:]
    _pair(context, len(scratch), work, scratch, words, np.array(VOTES), *arrays)
    return found


def _products(
    problem: Problem, firsts: Array, work: Array, by_column: bool, terms: Array
) -> Products:
    """Give each entry its term. The tiles' entries start at `firsts`."""
    A, counts = problem.matrix, np.zeros(len(firsts) - 1, np.int64)
    entries, earlier = np.empty((2, A.nnz), TERM)
    latest = np.empty((len(work) - 1, problem.cols), TERM)
    arrays = work, firsts, A.indices, A.data, terms, entries, earlier, counts, latest
    _number_products(
        problem.context, len(latest), *arrays, problem.cols, RECALLED * (not by_column)
    )
    found = [first + entries[first:][:count] for first, count in zip(firsts, counts, strict=False)]
    return Products(counts, np.concatenate(found))


@parallel
def _number_products(b: Builder, chunk: Value, *arguments: Any) -> None:
    """`latest` has each column's last term, and `earlier` links it to the others of that column.

    It is never cleared: a term counts only if this tile has made it, and for this column.
    """
    work, firsts, indices, data, terms, entries, earlier, products, latest, cols, recalled = (
        arguments
    )
    latest = latest + chunk * cols
    with b.loop(work[chunk], work[chunk + 1]) as tile:
        first, count = firsts[tile], b.variable(0)
        own, links = entries + (first - 1), earlier + (first - 1)
        with b.loop(first, firsts[tile + 1]) as entry:
            column, head = indices[entry], b.variable(0)
            with b.when((latest[column] > 0) & (latest[column] <= count)):
                head.set((indices[first + own[latest[column]]] == column).select(latest[column], 0))
            term, tries = b.variable(head), b.variable(recalled)
            with b.when(recalled > 0), b.repeat() as leave_if:
                leave_if(term == 0)
                leave_if(same_bits(data + first + own[term], data + entry))
                tries -= 1
                term.set((tries > 0).select(links[term], 0))
            with b.when(term == 0):
                count += 1
                own[count], links[count], latest[column] = entry - first, head, count
                term.set(count)
            terms[entry] = term
        products[tile] = count


@parallel
def _pair(
    b: Builder,
    chunk: Value,
    work: Pointer,
    scratch: Pointer,
    words: Value,
    votes: Pointer,
    *arrays: Pointer,
) -> None:
    with b.loop(work[chunk], work[chunk + 1]) as index:
        tile = _Rounds(b, index, scratch + chunk * words, *arrays[:-1])
        with b.loop(0, len(VOTES) + 1) as turn:
            is_over = turn == len(VOTES)
            with b.when((turn == 0) | is_over | (tile.gone * STALE > tile.size)):
                tile.close_gaps()
                with b.when(~is_over):
                    tile.rank()
                    with b.when(turn == 0):
                        tile.sort_rows()
                    tile.list_places()
            with b.when(~is_over):
                tile.round(votes[turn])
        arrays[-1][index] = tile.count - tile.first_sum


class _Rounds:
    """Emits the rounds on one tile.

    `places` lists where each term stands in the rows, up to its place in `ends`, each with the
    number of terms that follow it there. `tallies` and `votes` are zero between terms. A term's
    `hope` is its best tally so far.
    """

    @staticmethod
    def words(terms: Any, rows: Any) -> Any:
        return 7 * (terms + 2) + 2 * (REACH + 1) * (rows + 1) + RANKS + 1

    def __init__(self, b: Builder, index: Value, scratch: Pointer, *arrays: Pointer) -> None:
        bounds, indptr, places, products, terms, lengths, pairs, starts = arrays
        self.b, top = b, bounds[index]
        self.rows, self.indptr, self.lengths = bounds[index + 1] - top, indptr + top, lengths + top
        self.base = base = indptr[top]
        self.terms, self.places = terms + base, places + base
        self.first_sum = products[index] + 1
        self.count, self.pairs = b.variable(self.first_sum), pairs + 2 * starts[index]
        self.room = room = self.first_sum + starts[index + 1] - starts[index]
        by_term = [scratch + i * (room + 1) for i in range(7)]
        self.counts, self.ends, self.ranked, self.tallies, self.votes, self.made = by_term[:6]
        self.hopes = by_term[6]
        self.voters, self.choices, self.ranks = (
            self.hopes + room + 1 + i * (self.rows + 1) for i in range(3)
        )
        self.partners = self.ranks + (RANKS + 1)
        self.scores = self.partners + REACH * (self.rows + 1)
        self.size, self.gone = b.variable(0), b.variable(0)
        with b.loop(0, self.first_sum) as term:
            self.hopes[term] = self.rows

    def close_gaps(self) -> None:
        """Drop what is gone from the rows, and count the rows that have each term."""
        b = self.b
        self.size.set(0)
        self.gone.set(0)
        with b.loop(0, self.count) as term:
            self.counts[term] = self.tallies[term] = self.votes[term] = self.made[term] = 0
        with self._each_row() as (row, start, stop):
            kept = b.variable(start)
            with b.loop(start, stop) as at:
                self.terms[kept] = term = self.terms[at]
                self.counts[term] += 1
                kept += (term != GONE).to(np.int64)
            self.lengths[row] = kept - start
            self.size += kept - start

    def rank(self) -> None:
        """Sort the terms by falling count. `ranks` ends up with the number down to each count."""
        b, ranks, listed = self.b, self.ranks, self.b.variable(0)

        def place(term: Value) -> Pointer:
            return ranks + (b.integer(RANKS) - self.counts[term].minimum(RANKS))

        with b.loop(0, RANKS + 1) as rank:
            ranks[rank] = 0
        with b.loop(1, self.count) as term:
            place(term)[0] += 1
        with b.loop(0, RANKS + 1) as rank:
            ranks[rank], size = listed, ranks[rank]
            listed += size
        with b.loop(1, self.count) as term:
            self.ranked[place(term)[0]] = term
            place(term)[0] += 1

    def sort_rows(self) -> None:
        """Put each row's terms in the order of their ranks."""
        b, cursors = self.b, self.voters
        self._start_lists()
        with self._each_row() as (row, start, stop):
            cursors[row] = start
            with b.loop(start, stop) as at:
                self._append(self.terms[at], row)
        with b.loop(0, self.count - 1) as rank, self._listed(term := self.ranked[rank]) as at:
            self.terms[cursors[row := self.places[at]]] = term
            cursors[row] += 1

    def list_places(self) -> None:
        self._start_lists()
        with self._each_row() as (_, start, stop), self.b.loop(start, stop) as at:
            self._append(self.terms[at], at << REACH_BITS | (stop - at - 1).minimum(REACH))

    def round(self, votes: Value) -> None:
        b = self.b
        with b.loop(0, self.ranks[b.integer(RANKS) - votes]) as rank:
            with b.when(self.hopes[term := self.ranked[rank]] >= votes):
                voters = self._list_voters(term)
                self.hopes[term] = most = self._tally(voters)
                with b.when(most >= votes):
                    self._vote(voters)
                    self._join(term, voters, votes)

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Value, Value, Value]]:
        with self.b.loop(0, self.rows) as row:
            start = self.indptr[row] - self.base
            yield row, start, start + self.lengths[row]

    def _start_lists(self) -> None:
        """In the order in which a round reads them."""
        listed = self.b.variable(0)
        with self.b.loop(0, self.count - 1) as rank:
            self.ends[term := self.ranked[rank]] = listed
            listed += self.counts[term]

    def _append(self, term: Value, item: Value) -> None:
        end = self.ends[term]
        self.places[end], self.ends[term] = item, end + 1

    def _listed(self, term: Value) -> AbstractContextManager[Value]:
        return self.b.loop(self.ends[term] - self.counts[term], self.ends[term])

    def _list_voters(self, term: Value) -> Value:
        """List the places where a term still stands before others, and those others end to end.

        A voter's `partners` start at its place in `choices`.
        """
        b, voters, listed = self.b, self.b.variable(0), self.b.variable(0)
        reach = (b.integer(COMPARISONS) // self.counts[term]).maximum(LEAST_REACH)
        with self._listed(term) as at:
            for offset in 0, REACH:
                (self.terms + (self.places[at + AHEAD] >> REACH_BITS) + offset).prefetch(0, level=1)
            place, following = self.places[at] >> REACH_BITS, self.places[at] & 2**REACH_BITS - 1
            count = (self.terms[place] == term).select(following.minimum(reach), 0)
            (self.partners + listed).store((self.terms + place + 1).load(REACH))
            self.voters[voters], self.choices[voters] = place, listed
            voters += (count > 0).to(np.int64)
            listed += count
        (self.partners + listed).store(b.constant(GONE, TERM, BATCH))
        self.choices[voters] = listed
        return voters.get()

    def _tally(self, voters: Value) -> Value:
        """Give each of the partners its count as a score, and return the highest.

        One loop that did all this would wait for its own stores, and take twice as long.
        """
        b, listed, most = self.b, self.choices[voters], self.b.variable(0)
        with b.loop(0, listed, BATCH) as at:
            for partner in self._batch(at):
                self.tallies[partner] += 1
        self.tallies[GONE] = 0
        with b.loop(0, listed, BATCH) as at:
            (self.scores + at).store(
                scores := vector([(self.tallies + p).load() for p in self._batch(at)])
            )
            most.set(most.maximum(_largest(scores)))
        with b.loop(0, listed, BATCH) as at:
            for partner in self._batch(at):
                self.tallies[partner] = 0
        return most.get()

    def _batch(self, at: Value) -> list[Value]:
        return [(self.partners + at)[i] for i in range(BATCH)]

    def _vote(self, voters: Value) -> None:
        """Among equal counts, all rows choose the nearest, and so the same one."""
        b = self.b
        lanes = b.constant(0, TERM, REACH).like(range(REACH))
        with b.loop(0, voters) as voter:
            start = self.choices[voter]
            is_own = lanes < (self.choices[voter + 1] - start).to(TERM)
            scores = (self.scores + start).load(REACH) * REACH + (lanes ^ REACH - 1)
            distance = ~_largest(is_own.select(scores, 0)) & REACH - 1
            self.choices[voter] = self.voters[voter] + 1 + distance
            self.partners[voter] = partner = self.partners[start + distance]
            self.votes[partner] += 1
        self.votes[GONE] = 0

    def _join(self, term: Value, voters: Value, votes: Value) -> None:
        b, before, new = self.b, self.count.get(), self.count
        with b.loop(0, voters) as voter:
            partner, choice = self.partners[voter], self.choices[voter]
            with b.when(self.votes[partner] >= votes):
                with b.when((self.made[partner] < before) & (new < self.room)):
                    pair = self.pairs + 2 * (new - self.first_sum)
                    pair[0], pair[1], self.made[partner] = term, partner, new
                    self.tallies[new] = self.votes[new] = self.made[new] = 0
                    self.hopes[new] = self.rows
                    new += 1
                with b.when(self.made[partner] >= before):
                    self.terms[self.voters[voter]], self.terms[choice] = self.made[partner], GONE
                    self.gone += 1
        with b.loop(0, voters) as voter:
            self.votes[self.partners[voter]] = 0


def _largest(numbers: Value) -> Value:
    while half := numbers.lanes // 2:
        numbers = numbers.shuffle(range(half)).maximum(numbers.shuffle(range(half, 2 * half)))
    return numbers.to(np.int64)
