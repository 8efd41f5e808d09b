"""Find the distances from one node of a directed graph, by multiplies in the min-plus semiring."""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import dijkstra

import specspmv


def main(nodes: int = 20_000) -> None:
    roads = specspmv.gallery.graph(nodes, 6)  # entry (i, j) is the length of the road from i to j
    roads.data = np.random.default_rng(0).uniform(1, 10, roads.nnz)
    source = int(np.diff(roads.indptr).argmax())

    # Row j of the transpose has the roads that arrive at j, and takes the best of them.
    op = specspmv.tune(roads.T, semiring="min_plus")
    start = np.full(nodes, np.inf)
    start[source] = 0
    distances = op.closure(start)

    reached = distances[np.isfinite(distances)]
    print(f"{len(reached)} nodes can be reached, the farthest at {reached.max():.1f}")
    assert np.allclose(distances, dijkstra(roads, indices=source))


if __name__ == "__main__":
    main()
