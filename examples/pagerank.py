"""Rank the nodes of a graph by the power method, with one `apply` for each iteration."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

import specspmv


def main(nodes: int = 20_000, damping: float = 0.85) -> None:
    links = specspmv.gallery.graph(nodes, 8)  # entry (i, j) is a link from i to j
    degrees = links.sum(axis=1)
    follow = links.T @ sp.diags_array(1 / np.maximum(degrees, 1))
    op, dead_ends = specspmv.tune(follow), np.flatnonzero(degrees == 0)

    rank, previous, iterations = np.full(nodes, 1 / nodes), np.zeros(nodes), 0
    while abs(rank - previous).sum() > 1e-12:
        rank, previous, iterations = previous, rank, iterations + 1
        # A surfer jumps to any node when bored, and always from a node without links.
        rank.fill((1 - damping + damping * previous[dead_ends].sum()) / nodes)
        op.apply(previous, out=rank, alpha=damping, beta=1)

    print(f"{iterations} iterations; the top nodes are {np.argsort(-rank)[:5].tolist()}")
    jumps = rank - damping * (follow @ rank)
    assert abs(rank.sum() - 1) < 1e-10 and np.ptp(jumps) < 1e-10


if __name__ == "__main__":
    main()
