"""Write the generated part of the training set: what collections of real matrices tend to lack.

python tuning/generate.py FOLDER
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from specspmv import gallery


def unsymmetric(A: sp.csr_array) -> sp.csr_array:
    A.data = np.random.default_rng(0).standard_normal(A.nnz)
    return A


def stochastic(A: sp.csr_array) -> sp.csr_array:
    """Each column scaled to sum to one, as PageRank has it."""
    return sp.csr_array(A @ sp.diags_array(1 / np.maximum(A.sum(axis=0), 1)))


def normalised(A: sp.csr_array) -> sp.csr_array:
    """The adjacency that a graph convolution multiplies by."""
    links = (abs(A) + abs(A.T) + sp.eye_array(A.shape[0])).sign()
    roots = sp.diags_array(links.sum(axis=1) ** -0.5)
    return sp.csr_array(roots @ links @ roots)


def cliques(rows: int, size: int) -> sp.csr_array:
    """Who has worked with whom, in teams of up to this size."""
    rng, teams = np.random.default_rng(0), 3 * rows // size
    team = np.repeat(np.arange(teams), rng.integers(2, size + 1, teams))
    members = sp.csr_array((np.ones(len(team)), (rng.integers(rows, size=len(team)), team)))
    return (members @ members.T).sign()


def matrices() -> Iterator[tuple[str, sp.csr_array]]:
    """Each family from tiny to beyond the caches. A name's first word is its family."""
    grids = [(12,), (6, 6), (12, 12), (20, 20), (64, 64), (20, 20, 20), (300, 300), (100, 100, 100)]
    for sides in grids:
        shape = "x".join(map(str, sides))
        yield f"grid_poisson_{shape}", gallery.poisson(*sides)
        yield f"diffusion_{shape}", gallery.diffusion(*sides)
    for sides in ((5, 5, 5), (30, 30, 30), (70, 70, 70), (1200, 1200)):
        heat = sp.csr_array(gallery.diffusion(*sides, seed=1))
        yield f"heat_{'x'.join(map(str, sides))}", heat
    for side in (4, 8, 40, 90):
        yield f"convection_{side}", unsymmetric(gallery.poisson(side, side, side))
    for rows, width in ((50, 2), (3000, 8), (200_000, 12)):
        yield f"band_{rows}", gallery.banded(rows, range(-width, width + 1))
    for nodes, size in ((20, 3), (2000, 2), (500, 4), (10_000, 3), (3000, 6), (80_000, 3)):
        yield f"blocks_{nodes}_{size}", gallery.blocks(nodes, size)
    for nodes, size in ((20_000, 3), (100_000, 3), (150_000, 2)):
        A = sp.kron(gallery.mesh(nodes), np.ones((size, size)), format="csr")
        A.data = np.random.default_rng(0).standard_normal(A.nnz)
        yield f"elasticity_{nodes}_{size}", sp.csr_array(A + A.T)
    for nodes in (8, 30, 100, 300, 600_000):
        yield f"mesh_{nodes}", gallery.mesh(nodes)
    for nodes in (25, 100, 20_000, 400_000):
        yield f"pagerank_{nodes}", stochastic(gallery.graph(nodes, 12))
    for name, A in {"graph": gallery.graph(30_000, 14), "mesh": gallery.mesh(40_000)}.items():
        yield f"normalised_{name}", normalised(A)
    for size, rows in ((8, 2000), (24, 4000), (40, 12_000)):
        A = cliques(rows, size)
        yield f"cliques_{size}", A
        yield f"cliques_normalised_{size}", normalised(A)
    for rows, density in ((10, 0.3), (25, 0.2), (60, 0.1), (200, 0.6), (50_000, 2e-4)):
        yield f"scattered_{rows}", gallery.scattered(rows, rows, density)
    for rows in (200, 100_000):
        yield f"arrow_{rows}", gallery.arrow(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, A in matrices():
        sp.save_npz(folder / name, A, compressed=False)
        print(f"{name}: {A.nnz:,} nonzeros")


if __name__ == "__main__":
    main()
