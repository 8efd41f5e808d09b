"""Approximate minimum degree, after Amestoy, Davis and Duff, on each part of a graph.

Eliminating a *variable* makes it an *element*, which stands for the clique of its neighbours, so
the graph never grows. A variable lists its elements and then the variables that no element joins
it to. Variables whose lists become equal are merged.

A part's *halo* is its neighbours in the separators around it. They count towards degrees, and are
never eliminated. The degree is lessened by the newest clique, in which nothing is left to fill, and
by the variable's weight: that is Rothberg and Eisenstat's approximate mean fill.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from specspmv.direct.graph import WeightedGraph, scrambled
from specspmv.direct.parts import Subgraph, claimed_parts, reorder
from specspmv.ir.builder import Builder
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import parallel

NODE_WORDS = 24  # of scratch, with a node's share of both halves of the lists
EDGE_WORDS = 4
HASH_SLOTS = 8192  # which stay in cache. Two variables that meet in one may miss a merger.


def order_parts(
    context: Context, graph: WeightedGraph, order: Array, parts: Array, visible: int
) -> None:
    """Reorder each of the parts. Nodes from the position `visible` on are left out of halos."""
    counts, total = parts["stop"] - parts["start"], int(graph.weights.sum())
    nodes = np.minimum(counts + parts["edges"], visible)
    words = NODE_WORDS * nodes + EDGE_WORDS * parts["edges"]
    room = int(words.max()) + graph.nodes + 2 * total + 16
    reorder(context, _order_parts, graph, order, parts, room, graph.nodes, visible)


@parallel
def _order_parts(b: Builder, thread: Value, *arguments: Any) -> None:
    *arrays, nodes, visible = arguments
    with claimed_parts(b, thread, *arrays) as part:
        quotient = QuotientGraph(b, part, nodes, visible)
        with b.repeat() as leave_if:
            leave_if(quotient.ordered == part.size)
            quotient.eliminate(quotient.cheapest())


class QuotientGraph:
    """Emits the elimination of one part. Its own nodes have the first numbers, and then its halo.

    weight   Of a variable; negated while it is in the newest clique, and zero for any other node.
    degree   A bound on the weight of a variable's neighbours; the weight of an element's clique.
    mark     Zero for a node that is gone. Above `stamp`, an element's weight outside that clique.
    ring     Links the variables that have been merged.
    """

    def __init__(self, b: Builder, part: Subgraph, nodes: Value, visible: Value) -> None:
        self.b, self.part, self.own, arena = b, part, part.size, part.arena
        edges = part.fields["edges"]
        most = (part.size + edges).minimum(visible)
        self.mark, self.hashes = (arena.take(most, np.int64) for _ in range(2))
        self.names, self.start, self.length, self.elements = (arena.take(most) for _ in range(4))
        self.weight, self.degree, self.ring, self.slots = (arena.take(most) for _ in range(4))
        self.half, self._local = 2 * edges + 3 * most, arena.take(nodes)
        self.lists = arena.take(2 * self.half)
        self.count, self.free, self.end = (
            b.variable(part.size),
            b.variable(0),
            b.variable(self.half),
        )
        self.left, self.ordered, self.stamp = b.variable(0), b.variable(0), b.variable(2)
        self._copy_part(visible)
        self._copy_halo()
        # Each score has a circular list of variables, whose head is the node `count + score`.
        self.total, self.least = self.left.get(), b.variable(0)
        self.after, self.before = (arena.take(self.count + self.total + 1) for _ in range(2))
        with b.loop(0, self.count + self.total + 1) as node:
            self.after[node] = self.before[node] = node
        with b.loop(0, self.own) as node:
            self._enqueue(node, self.degree[node], b.integer(0), self.weight[node])

    def cheapest(self) -> Value:
        with self.b.repeat() as leave_if:
            head = self.count + self.least
            leave_if(self.after[head] != head)
            self.least += 1
        self._dequeue(pivot := self.after[head])
        return pivot

    def eliminate(self, pivot: Value) -> None:
        b = self.b
        with b.when(self.free + self.count > self.end):
            self._collect_garbage()
        self._output(pivot, self.weight[pivot])
        first, clique = self.free.get(), b.variable(0)
        self._form_clique(pivot, clique)
        with b.loop(first, self.free) as at:
            self._measure_elements(self.lists[at])
        with b.loop(first, self.free) as at:
            self._prune(self.lists[at], pivot, clique)
        last = self.free.get()
        self.free.set(first)
        with b.loop(first, last) as at:
            self._rescore(self.lists[at], clique)
        self.start[pivot], self.length[pivot] = first, self.free - first
        self.degree[pivot], self.mark[pivot] = clique, 1
        self.stamp += self.total + 1

    def _copy_part(self, visible: Value) -> None:
        b, part = self.b, self.part
        with b.loop(0, self.own) as node:
            self._add(node, name := part.nodes[node])
            self.start[node], degree = self.free, b.variable(0)
            with b.loop(part.starts[name], part.starts[name + 1]) as edge:
                other = part.neighbours[edge]
                with b.when(part.ranks[other] < visible):
                    self.lists[self.free] = self._number_of(other)
                    self.free += 1
                    degree += part.weights[other]
            self.length[node], self.degree[node] = self.free - self.start[node], degree

    def _number_of(self, name: Value) -> Value:
        """`_local` is never cleared: an entry counts if `names` agrees with it."""
        b = self.b
        number = b.variable(self.part.ranks[name] - self.part.start)
        with b.when((number < 0) | (number >= self.own)):
            number.set(self._local[name].maximum(self.own).minimum(self.count))
            with b.when((number == self.count) | (self.names[number] != name)):
                number.set(self.count)
                self._local[name] = self.count
                self._add(self.count, name)
                self.count += 1
            self.length[number] += 1
        return number

    def _add(self, node: Value, name: Value) -> None:
        self.names[node], self.weight[node], self.ring[node] = name, self.part.weights[name], node
        self.length[node] = self.elements[node] = self.degree[node] = 0
        self.mark[node], self.hashes[node], self.slots[node] = 1, 0, 0
        self.left += self.weight[node]

    def _copy_halo(self) -> None:
        """A node of the halo lists only its neighbours in the part."""
        b = self.b
        with b.loop(self.own, self.count) as node:
            self.free += self.length[node]
            self.start[node] = self.free
        with b.when(self.own < self.count), b.loop(0, self.own) as node:
            with self._listed(node, 0, self.length[node]) as other, b.when(other >= self.own):
                self.start[other] -= 1
                self.lists[self.start[other]] = node

    @contextmanager
    def _listed(self, node: Value, first: Value | int, last: Value) -> Iterator[Value]:
        start = self.start[node]
        with self.b.loop(start + first, start + last) as at:
            yield self.lists[at]

    def _form_clique(self, pivot: Value, clique: Any) -> None:
        """List the variables of the pivot's elements, which it absorbs, and then its own."""
        b, elements = self.b, self.elements[pivot]
        with b.loop(0, elements + 1) as turn:
            is_own = turn == elements
            source = is_own.select(pivot, self.lists[self.start[pivot] + turn])
            with self._listed(source, is_own.select(elements, 0), self.length[source]) as node:
                weight = self.weight[node]
                with b.when(weight > 0):
                    self.weight[node], self.lists[self.free] = -weight, node
                    self.free += 1
                    clique += weight
                    self._dequeue(node)
            self.mark[source] = 0

    def _measure_elements(self, node: Value) -> None:
        """Take a variable of the clique from the weight that each of its elements has outside."""
        weight = self.weight[node]
        with self._listed(node, 0, self.elements[node]) as element:
            mark = self.mark[element]
            outside = (mark >= self.stamp).select(mark, self.stamp + self.degree[element])
            self.mark[element] = (mark != 0).select(outside + weight, 0)

    def _prune(self, node: Value, pivot: Value, clique: Any) -> None:
        """Drop all that the clique covers from a variable's list. That makes room for the pivot."""
        b, lists, start = self.b, self.lists, self.start[node]
        kept, degree = b.variable(start), b.variable(0)
        digest = b.variable(scrambled(pivot + self.count))  # unlike any of an earlier step

        def keep_if_weighty(other: Value, weight: Value) -> None:
            lists[kept], stays = other, weight > 0
            kept.set(kept + stays.to(np.int64))
            degree.set(degree + weight.maximum(0))
            digest.set(digest + stays.select(scrambled(other), 0))

        with self._listed(node, 0, self.elements[node]) as element:
            mark = self.mark[element]
            keep_if_weighty(element, mark - self.stamp)
            self.mark[element] = (mark > self.stamp).select(mark, 0)
        variables = kept.get()
        with self._listed(node, self.elements[node], self.length[node]) as other:
            keep_if_weighty(other, self.weight[other])
        with b.either((kept == start) & (node < self.own)) as (is_covered, otherwise):
            with is_covered:  # so it goes with the pivot at no cost
                clique += self.weight[node]
                self._output(node, -self.weight[node])
            with otherwise:
                lists[kept] = lists[variables]
                lists[variables] = lists[start]
                lists[start] = pivot
                self.elements[node], self.length[node] = variables - start + 1, kept - start + 1
                self.degree[node] = degree.minimum(self.degree[node])
                with b.when(node < self.own):
                    self._merge_with_twin(node, digest)

    def _merge_with_twin(self, node: Value, digest: Value) -> None:
        slot = self.slots + ((digest >> 32) * self.count.minimum(HASH_SLOTS) >> 32)
        twin = slot[0]
        with self.b.either((self.hashes[twin] == digest) & (self.weight[twin] < 0)) as (same, new):
            with same:
                self.weight[twin] += self.weight[node]
                self.weight[node] = self.mark[node] = 0
                self.ring[twin], self.ring[node] = self.ring[node], self.ring[twin]
            with new:
                slot[0], self.hashes[node] = node, digest

    def _rescore(self, node: Value, clique: Value) -> None:
        """Give a variable that is left its new degree, and its place in the element."""
        weight = -self.weight[node]
        with self.b.when(weight > 0):
            self.weight[node], self.lists[self.free] = weight, node
            self.free += 1
            with self.b.when(node < self.own):
                self.degree[node] = degree = (self.degree[node] + clique).minimum(
                    self.left
                ) - weight
                self._enqueue(node, degree, clique - weight, weight)

    def _enqueue(self, node: Value, degree: Value, filled: Value, weight: Value) -> None:
        fill = ((degree - filled) * (degree + filled)).to(np.float32) / weight.to(np.float32)
        score = fill.sqrt().to(np.int64).minimum(self.total)
        head = self.count + score
        following = self.after[head]
        self.after[node], self.before[node] = following, head
        self.after[head] = self.before[following] = node
        self.least.set(self.least.minimum(score))

    def _dequeue(self, node: Value) -> None:
        """A node of the halo is in a list of its own, which this leaves as it is."""
        before, after = self.before[node], self.after[node]
        self.after[before], self.before[after] = after, before

    def _output(self, variable: Value, weight: Value) -> None:
        self.left -= weight
        self.weight[variable] = self.mark[variable] = 0
        node = self.b.variable(variable)
        with self.b.repeat() as leave_if:
            self.part.nodes[self.ordered] = self.names[node]
            self.ordered += 1
            node.set(self.ring[node])
            leave_if(node == variable)

    def _collect_garbage(self) -> None:
        """Move the lists that are in use to the other half."""
        self.free.set((self.end == self.half).select(self.half, 0))
        self.end.set(self.free + self.half)
        with self.b.loop(0, self.count) as node, self.b.when(self.mark[node] != 0):
            moved = self.free.get()
            with self._listed(node, 0, self.length[node]) as other:
                self.lists[self.free] = other
                self.free += 1
            self.start[node] = moved
