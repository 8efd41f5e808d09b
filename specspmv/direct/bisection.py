"""Multilevel bisection of each part of a graph by a vertex separator, after Karypis and Kumar.

Nodes are paired along heavy edges until few are left. Several separators are grown in that graph,
and the best is refined on each level on the way back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from specspmv.analysis.distinct import mix
from specspmv.direct import separators
from specspmv.direct.graph import WeightedGraph
from specspmv.direct.parts import Subgraph, claimed_parts, reorder
from specspmv.direct.separators import SEPARATOR, GraphLevel
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.types import DOUBLE
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import parallel

COARSEST_NODES = 80
MOST_LEVELS = 64
STALLED = 0.9  # a level with this share of the nodes is the last
ROOM = 4  # for all the levels, in units of the finest
TRIALS = 6  # separators that are grown on the coarsest level


def bisect_parts(context: Context, graph: WeightedGraph, order: Array, parts: Array) -> None:
    """Order each part as its two sides and then its separator, and give the sides' sizes."""
    nodes = parts["stop"] - parts["start"]
    words = (separators.NODE_WORDS + 1) * nodes + ROOM * _level_words(nodes, parts["edges"])
    reorder(context, _bisect_parts, graph, order, parts, int(words.max()))


def _level_words(nodes: Any, edges: Any) -> Any:
    return 3 * nodes + 2 * edges + 4


@parallel
def _bisect_parts(b: Builder, thread: Value, *arrays: Pointer) -> None:
    separators.emit_refine(b.code.module)
    with claimed_parts(b, thread, *arrays) as part:
        scratch = part.arena.take(separators.NODE_WORDS * part.size)
        spare, words = part.arena.take(part.size), part.arena.rest
        offsets, depth = b.buffer(np.int64, MOST_LEVELS), b.variable(0)
        total, offsets[0] = _copy_part(b, part, words), 0
        with b.repeat() as leave_if:
            fine = GraphLevel.at(words + offsets[depth])
            size = _level_words(fine.nodes, fine.starts[fine.nodes])
            is_full = (words + offsets[depth] + 2 * size).address > part.end_of_arena.address
            leave_if((fine.nodes <= COARSEST_NODES) | (depth == MOST_LEVELS - 1) | is_full)
            nodes = _pair_nodes(b, fine, 3 * total // (2 * COARSEST_NODES), scratch)
            leave_if(nodes.to("d") > fine.nodes.to("d") * STALLED)
            offsets[depth + 1] = following = offsets[depth] + size
            words[following] = nodes
            _contract(b, fine, GraphLevel.at(words + following), scratch, spare)
            depth += 1
        _first_separator(b, words + offsets[depth], total, scratch, spare)
        with b.loop(0, depth) as step:
            fine_words = words + offsets[depth - 1 - step]
            fine, coarse = GraphLevel.at(fine_words), GraphLevel.at(words + offsets[depth - step])
            with b.loop(0, fine.nodes) as node:
                fine.sides[node] = coarse.sides[fine.sides[node]]
            b.call("refine", fine_words, scratch, returns=DOUBLE)
        _sort_by_side(b, part, GraphLevel.at(words).sides, spare)


def _copy_part(b: Builder, part: Subgraph, words: Pointer) -> Value:
    """Make the finest level, and return its weight."""
    words[0], edges, total = part.size, b.variable(0), b.variable(0)
    level = GraphLevel.at(words)
    with b.loop(0, part.size) as node:
        name = part.nodes[node]
        level.starts[node], level.weights[node] = edges, part.weights[name]
        total += part.weights[name]
        with b.loop(part.starts[name], part.starts[name + 1]) as edge:
            other = part.ranks[part.neighbours[edge]] - part.start
            level.edges[2 * edges], level.edges[2 * edges + 1] = other, 1
            edges += ((other >= 0) & (other < part.size)).to(np.int64)
    level.starts[part.size] = edges
    return total.get()


def _pair_nodes(b: Builder, level: GraphLevel, heaviest: Value, pairs: Pointer) -> Value:
    """List the `pairs`, and count them. Until the way back, a node's side is its pair's number."""
    count = b.variable(0)
    with b.loop(0, level.nodes) as node:
        level.sides[node] = -1
    with b.loop(0, level.nodes) as node, b.when(level.sides[node] < 0):
        mate, best = b.variable(node), b.variable(b.constant(0, "f"))
        room = heaviest - level.weights[node]
        with level.edges_of(b, node) as (other, strength):
            weight = level.weights[other]
            rating = strength.to("f") / weight.to("f")
            is_better = (level.sides[other] < 0) & (weight <= room) & (rating > best)
            mate.set(is_better.select(other, mate))
            best.set(is_better.select(rating, best))
        level.sides[node] = level.sides[mate] = count
        pairs[2 * count], pairs[2 * count + 1] = node, mate
        count += 1
    return count.get()


def _contract(
    b: Builder, fine: GraphLevel, coarse: GraphLevel, pairs: Pointer, places: Pointer
) -> None:
    """Join the edges of each pair. `places` says where a neighbour was last listed."""
    edges, discarded = b.variable(0), fine.starts[fine.nodes]
    with b.loop(0, coarse.nodes) as node:
        places[node] = -1
    with b.loop(0, coarse.nodes) as node:
        coarse.starts[node] = start = edges.get()
        places[node], weight = discarded, b.variable(0)
        with b.loop(0, (pairs[2 * node] != pairs[2 * node + 1]).to(np.int64) + 1) as which:
            member = pairs[2 * node + which]
            weight += fine.weights[member]
            with fine.edges_of(b, member) as (neighbour, strength):
                other = fine.sides[neighbour]
                is_new = places[other] < start
                coarse.edges[2 * edges + 1] = 0
                places[other] = place = is_new.select(edges, places[other])
                coarse.edges[2 * place] = other
                coarse.edges[2 * place + 1] += strength
                edges += is_new.to(np.int64)
        places[node], coarse.weights[node] = -1, weight
    coarse.starts[coarse.nodes] = edges


def _first_separator(
    b: Builder, words: Pointer, total: Value, scratch: Pointer, kept: Pointer
) -> None:
    level, least = GraphLevel.at(words), b.variable(b.constant(math.inf, "d"))
    with b.loop(0, TRIALS) as trial:
        _grow(b, level, (mix(trial << 32, ~total) >> 1) % level.nodes, total, scratch)
        cost = b.call("refine", words, scratch, returns=DOUBLE)
        with b.when(cost <= least):
            least.set(cost)
            with b.loop(0, level.nodes) as node:
                kept[node] = level.sides[node]
    with b.loop(0, level.nodes) as node:
        level.sides[node] = kept[node]


def _grow(b: Builder, level: GraphLevel, origin: Value, total: Value, queue: Pointer) -> None:
    """Search breadth first until half is reached. The nodes still in the queue separate it."""
    with b.loop(0, level.nodes) as node:
        level.sides[node] = 1
    head, tail, unseen = b.variable(0), b.variable(0), b.variable(origin)
    inside, outside = b.variable(0), b.variable(total)

    def enqueue(node: Value) -> None:
        queue[tail], level.sides[node] = node, SEPARATOR
        tail.set(tail + 1)
        outside.set(outside - level.weights[node])

    with b.repeat() as leave_if:
        leave_if(inside >= outside)
        with b.when(head == tail):  # a component has ended
            with b.repeat() as is_found:
                is_found(level.sides[unseen] == 1)
                unseen.set((unseen + 1) % level.nodes)
            enqueue(unseen.get())
        node = queue[head]
        head += 1
        inside += level.weights[node]
        level.sides[node] = 0
        with level.edges_of(b, node) as (other, _), b.when(level.sides[other] == 1):
            enqueue(other)


def _sort_by_side(b: Builder, part: Subgraph, sides: Pointer, names: Pointer) -> None:
    (first, second, separator), places = map(b.variable, [0] * 3), b.buffer(np.int64, 3)
    with b.loop(0, part.size) as node:
        names[node] = part.nodes[node]
        first += (sides[node] == 0).to(np.int64)
        second += sides[node] & 1
        separator += (sides[node] >> 1) * part.weights[names[node]]
    part.fields["first_side"], part.fields["second_side"] = first, second
    part.fields["separator"] = separator
    places[0], places[1], places[SEPARATOR] = 0, first, first + second
    with b.loop(0, part.size) as node:
        part.nodes[places[sides[node]]] = names[node]
        places[sides[node]] += 1
