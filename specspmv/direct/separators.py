"""Improving a vertex separator by the moves of Fiduccia and Mattheyses, towards one side at a time.

A node that leaves the separator for one side pulls its neighbours on the other side into it. A pass
makes the cheapest such moves, uphill too, and then goes back to the best separator that it saw.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from specspmv.direct.graph import INDEX
from specspmv.direct.scratch import Arena, BinaryHeap
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.types import DOUBLE
from specspmv.ir.values import Index, Value

SEPARATOR = 2  # the other sides are 0 and 1
NODE_WORDS = BinaryHeap.WORDS + 3  # of scratch
MOST_PASSES = 10
LARGEST_SIDE = 0.7  # of the weight
# A pass gives up after so many moves without a gain: for each node of the separator, and at most.
UPHILL_MOVES, MOST_UPHILL_MOVES = 3, 300


class GraphLevel(NamedTuple):
    """A weighted graph with a side for each node. `edges` has pairs of a neighbour and a weight."""

    nodes: Value
    starts: Pointer
    weights: Pointer
    sides: Pointer
    edges: Pointer

    @classmethod
    def at(cls, words: Pointer) -> GraphLevel:
        """Laid out from a word that holds the number of nodes."""
        nodes, starts = words[0], words + 1
        weights = starts + nodes + 1
        return cls(nodes, starts, weights, weights + nodes, weights + 2 * nodes)

    @contextmanager
    def edges_of(self, b: Builder, node: Index) -> Iterator[tuple[Value, Value]]:
        with b.loop(self.starts[node], self.starts[node + 1]) as edge:
            yield self.edges[2 * edge], self.edges[2 * edge + 1]


def emit_refine(module: Module) -> None:
    """`refine(level, scratch)`, which returns the cost of the separator that it leaves."""
    b = Builder(module, "refine", [INDEX, INDEX], DOUBLE)
    refinement = _Refinement(b, GraphLevel.at(b.arguments[0]), Arena(b, b.arguments[1]))
    side, failures = (
        b.variable((refinement.loads[1] < refinement.loads[0]).to(np.int64)),
        b.variable(0),
    )
    with b.loop(0, MOST_PASSES), b.when(failures < 2):
        failures.set(refinement.improve(side.get()).select(0, failures + 1))
        side.set(side ^ 1)
    b.ret(refinement.cost())


class _Refinement:
    """`log` has the nodes that a pass has moved, and the complements of those that it pulled."""

    def __init__(self, b: Builder, level: GraphLevel, arena: Arena) -> None:
        self.b, self.level, self.heap = b, level, BinaryHeap(b, arena, level.nodes)
        self.members, self.log = arena.take(level.nodes), arena.take(2 * level.nodes)
        self.size, self.logged, self.loads = b.variable(0), b.variable(0), b.buffer(np.int64, 3)
        total, second, separator = (b.variable(0) for _ in range(3))
        with b.loop(0, level.nodes) as node:
            side, weight = level.sides[node], level.weights[node]
            total += weight
            second += weight * (side & 1)
            separator += weight * (side >> 1)
            self._keep_if_member(node)
        self.loads[0], self.loads[1], self.loads[2] = total - second - separator, second, separator
        self.largest = (total.to("d") * LARGEST_SIDE).to(np.int64)

    def cost(self) -> Value:
        """The ratio cut: infinite if a side is empty."""
        first, second, separator = (self.loads[side].to("d") for side in range(3))
        return (separator + 0.5) / (first * second)

    def improve(self, side: Value) -> Value:
        """One pass, and whether it gained."""
        b, heap, level = self.b, self.heap, self.level
        heap.size.set(0)
        self.logged.set(0)
        with b.loop(0, self.size) as at:
            self._offer(self.members[at], side ^ 1, is_new=False)
        best, kept, uphill = b.variable(self.cost()), b.variable(0), b.variable(0)
        patience = (self.size * UPHILL_MOVES).minimum(MOST_UPHILL_MOVES)
        with b.repeat() as leave_if:
            leave_if((heap.size == 0) | (uphill > patience))
            node = heap.pop()
            leave_if(self.loads[side] + level.weights[node] > self.largest)
            self._move(node, side)
            uphill += 1
            with b.when((cost := self.cost()) < best):
                best.set(cost)
                kept.set(self.logged)
                uphill.set(0)
        self._go_back_to(kept, side)
        return kept > 0

    def _move(self, node: Value, side: Value) -> None:
        b, other = self.b, side ^ 1
        self._put(node, SEPARATOR, side)
        self._note(node)
        with self.level.edges_of(b, node) as (pulled, _), b.when(self.level.sides[pulled] == other):
            self._put(pulled, other, SEPARATOR)
            self._note(~pulled)
            self._offer(pulled, other, is_new=True)

    def _offer(self, node: Value, other: Value, is_new: bool) -> None:
        """Queue it by what its move would add. Among equals the newest goes first."""
        b, level, heap = self.b, self.level, self.heap
        weight, pulled = level.weights[node], b.variable(0)
        with level.edges_of(b, node) as (neighbour, _):
            side = level.sides[neighbour]
            pulled += (side == other).select(level.weights[neighbour], 0)
            if is_new:
                with b.when(side == SEPARATOR):
                    heap.lower(neighbour, heap.key(neighbour) - (weight << 32))
        heap.push(node, (pulled - weight << 32) - self.logged)

    def _go_back_to(self, kept: Value, side: Value) -> None:
        b = self.b
        with b.loop(kept, self.logged) as turn:
            entry = self.log[self.logged - 1 - turn + kept]
            is_pull = entry < 0
            now, before = is_pull.select(SEPARATOR, side), is_pull.select(side ^ 1, SEPARATOR)
            self._put(entry.maximum(~entry), now, before)
        earlier = self.size.get()
        self.size.set(0)
        with b.loop(0, earlier) as at:
            self._keep_if_member(self.members[at])
        with b.loop(0, kept) as at, b.when(self.log[at] < 0):
            self._keep_if_member(~self.log[at])

    def _put(self, node: Value, source: Index, goal: Index) -> None:
        self.level.sides[node] = goal
        self.loads[source] -= self.level.weights[node]
        self.loads[goal] += self.level.weights[node]

    def _note(self, entry: Value) -> None:
        self.log[self.logged] = entry
        self.logged += 1

    def _keep_if_member(self, node: Value) -> None:
        with self.b.when(self.level.sides[node] == SEPARATOR):
            self.members[self.size] = node
            self.size += 1
