"""An order under construction, whose ranges of nodes are worked on independently."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from specspmv.direct.graph import INDEX, WeightedGraph
from specspmv.direct.scratch import Arena
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array, inverted, record
from specspmv.runtime.context import Context
from specspmv.runtime.passes import CHUNK_VALUES

# The positions from `start` to `stop` in the order. A bisection gives the nodes of its two sides,
# and the weight of its separator.
PART = record("start stop edges first_side second_side separator")
_CLAIMED, _PARTS, _WORDS = range(3)


def parts_between(bounds: Array, graph: WeightedGraph, order: Array) -> Array:
    """PART records for rows of a start and a stop, the largest first."""
    starts, stops = bounds.T
    parts, ends = np.zeros(len(starts), PART), np.append(0, np.diff(graph.starts)[order].cumsum())
    parts["start"], parts["stop"], parts["edges"] = starts, stops, ends[stops] - ends[starts]
    return parts[np.argsort(-parts["edges"], kind="stable")]


def reorder(
    context: Context,
    work: Callable[..., None],
    graph: WeightedGraph,
    order: Array,
    parts: Array,
    *rest: int,
) -> None:
    """Run a parallel pass that reorders each part. `rest` starts with a thread's scratch words."""
    threads = max(1, min(context.threads, len(parts), int(parts["edges"].sum()) // CHUNK_VALUES))
    words = rest[0] + rest[0] % 2
    queue, scratch = np.array([0, len(parts), words]), np.empty(threads * words, INDEX)
    work(context, threads, queue, parts, scratch, *graph, inverted(order), order, *rest[1:])


class Subgraph(NamedTuple):
    """A part, as such a pass sees it. It reorders the `nodes`, and leaves the `ranks`."""

    fields: Pointer
    start: Value
    size: Value
    nodes: Pointer
    ranks: Pointer
    starts: Pointer
    neighbours: Pointer
    weights: Pointer
    arena: Arena
    end_of_arena: Pointer


@contextmanager
def claimed_parts(b: Builder, thread: Value, *arrays: Pointer) -> Iterator[Subgraph]:
    """Loop over the parts that this thread is the first to claim."""
    queue, parts, scratch, starts, neighbours, weights, ranks, order = arrays
    with b.repeat() as leave_if:
        index = (queue + _CLAIMED).update("add", 1)
        leave_if(index >= queue[_PARTS])
        fields, own = parts + index, scratch + thread * queue[_WORDS]
        start, graph = fields["start"], (starts, neighbours, weights)
        count, arena = fields["stop"] - start, Arena(b, own)
        yield Subgraph(
            fields, start, count, order + start, ranks, *graph, arena, own + queue[_WORDS]
        )
