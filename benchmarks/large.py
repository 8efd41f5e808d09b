"""Write seven matrices of 10 to 25 million nonzeros, which no cache holds.

python benchmarks/large.py FOLDER
"""

from __future__ import annotations

import argparse
import itertools
from functools import partial, reduce
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from job_systems import beam
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

from specspmv import gallery

SPINS = 20


def poisson_7pt(rng: np.random.Generator) -> sp.csr_array:
    return gallery.poisson(150, 150, 150)


def diffusion_7pt(rng: np.random.Generator) -> sp.csr_array:
    return gallery.diffusion(145, 145, 145)


def convection_27pt(rng: np.random.Generator) -> sp.csr_array:
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(96, 96))
    A = reduce(partial(sp.kron, format="csr"), [line] * 3)
    A.data = rng.standard_normal(A.nnz)
    return A


def elasticity_tets(rng: np.random.Generator) -> sp.csr_array:
    return beam(rng, 2)["A"]


def laplace_p2_triangles(rng: np.random.Generator) -> sp.csr_array:
    """On random points, in the order of reverse Cuthill-McKee."""
    corners = Delaunay(points := rng.random((260_000, 2))).simplices
    sides = points[corners[:, 1:]] - points[corners[:, :1]]
    slopes = np.linalg.inv(sides).mT
    slopes = np.concatenate([-slopes.sum(axis=1, keepdims=True), slopes], axis=1)
    pairs, unit = list(itertools.combinations(range(3), 2)), np.eye(3)
    ends = np.sort(corners[:, pairs]).astype(np.int64) @ [len(points), 1]
    edges = np.unique(ends, return_inverse=True)[1].reshape(-1, 3)
    nodes, local = np.hstack([corners, len(points) + edges]), 0
    for at in (1 - unit) / 2:  # the midpoints of the sides integrate a quadratic exactly
        weights = [
            *np.diag(4 * at - 1),
            *(4 * (at[i] * unit[j] + at[j] * unit[i]) for i, j in pairs),
        ]
        gradients = np.array(weights) @ slopes
        local += gradients @ gradients.mT * abs(np.linalg.det(sides))[:, None, None] / 6
    places = np.repeat(nodes, 6, axis=1).ravel(), np.tile(nodes, 6).ravel()
    A = sp.csr_array((np.ravel(local), places))
    order = reverse_cuthill_mckee(A, symmetric_mode=True)
    return A[order][:, order]


def pagerank(rng: np.random.Generator) -> sp.csr_array:
    links = gallery.graph(1_000_000, 14)
    return links @ sp.diags_array(1 / np.maximum(links.sum(axis=0), 1))


def spin_chain(rng: np.random.Generator) -> sp.csr_array:
    """The Heisenberg Hamiltonian of a ring in a random field."""
    states = np.arange(1 << SPINS)
    spins = [(states >> site & 1) - 0.5 for site in range(SPINS)]
    energies = sum(own * (spins[i - 1] + rng.uniform(-1, 1)) for i, own in enumerate(spins))
    rows = [states[own != spins[i - 1]] for i, own in enumerate(spins)]
    columns = [some ^ (1 << i | 1 << (i - 1) % SPINS) for i, some in enumerate(rows)]
    places = np.concatenate(rows), np.concatenate(columns)
    return sp.diags_array(energies) + sp.csr_array(
        (np.full(len(places[0]), 0.5), places), (len(states),) * 2
    )


MATRICES = (
    *(poisson_7pt, diffusion_7pt, convection_27pt),
    *(elasticity_tets, laplace_p2_triangles, pagerank, spin_chain),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for make in MATRICES:
        A = sp.csr_array(make(np.random.default_rng(0))).sorted_indices()
        A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
        sp.save_npz(folder / make.__name__, A, compressed=False)
        print(f"{make.__name__}: {A.nnz:,} nonzeros", flush=True)


if __name__ == "__main__":
    main()
