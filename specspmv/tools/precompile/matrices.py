"""Small matrices that between them take every usual loop and width of indices."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.load_patterns import LoadPattern
from specspmv.matrix import gallery
from specspmv.matrix.canonical import canonical
from specspmv.runtime.arrays import Array

Matrix: TypeAlias = sp.csr_array
WIDE = 70_000  # more than 16 bits can number
GROUP = 8  # rows, the most that share a vector
KEPT = 0.9  # the share of a regular pattern that is left, so that its loop needs masks
UNEVEN = range(3, 24)  # lengths of rows
GRIDS = [
    *(((120, 120), neighbours) for neighbours in ("faces", "box", "simplices")),
    *(((20, 20, 24), neighbours) for neighbours in ("faces", "box", "simplices")),
    ((4000,), "faces"),
]


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def _of_columns(columns: Array, kept: Array | float, cols: int) -> Matrix:
    """Row i has the entries `columns[i]` where `kept` is true, or that share of them."""
    if isinstance(kept, float):
        kept = _random().random(columns.shape) < kept
    places = np.nonzero(kept)[0], columns[kept]
    return canonical(sp.coo_array((np.ones(len(places[0])), places), (len(columns), cols)))


def of_lengths(lengths: Sequence[int], repeats: int = 60, height: int = 1) -> Matrix:
    """Rows of these lengths without structure, each `height` times with the same columns."""
    each, spacing = np.tile(lengths, repeats), 32
    steps = np.arange(max(lengths))
    columns = steps * spacing + _random().integers(0, spacing, (len(each), len(steps)))
    kept = steps < each[:, None]
    return _of_columns(columns.repeat(height, 0), kept.repeat(height, 0), spacing * len(steps))


def of_loads(load: LoadPattern, steps: int, groups: int = 48) -> Matrix:
    """Groups of consecutive rows that this load pattern serves in so many steps."""
    spacing, shape = 64, (groups, GROUP, steps)
    bases = np.arange(steps) * spacing + _random().integers(0, spacing // 2, (groups, 1, steps))
    lanes = load.slope * np.arange(GROUP)[:, None] + _random().integers(0, load.span, shape)
    return _of_columns((bases + lanes).reshape(-1, steps), KEPT, spacing * steps)


def dense_rows(length: int) -> Matrix:
    return _of_columns(np.tile(np.arange(length), (16, 1)), KEPT, length)


def grid(sides: Sequence[int], neighbours: str) -> Matrix:
    """A Laplacian that couples a node with those across its "faces", with those of its
    "simplices" in a grid that is cut along one diagonal, or with all in its "box"."""
    if neighbours == "faces":
        return gallery.poisson(*sides)

    def product(*offsets: int) -> Matrix:
        bands = (sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n)) for n in sides)
        return functools.reduce(sp.kron, bands)

    links = product(-1, 0, 1) if neighbours == "box" else product(0, 1) + product(-1, 0)
    links = canonical(links).sign()
    links.eliminate_zeros()
    return canonical(sp.eye_array(links.shape[0]) * np.diff(links.indptr).max() - links)


def elastic(nodes: Matrix, size: int) -> tuple[Matrix, Array]:
    """A definite matrix with `size` unknowns at each node, and as many modes as a rigid body."""
    coupling = np.eye(size) + 0.1
    modes = _random().random((nodes.shape[0] * size, size * (size + 1) // 2))
    return canonical(sp.kron(nodes, coupling)), modes


def unsymmetric(A: Matrix) -> Matrix:
    return canonical(A + 0.3 * (sp.triu(A, 1) - sp.tril(A, -1)))


def varied(A: Matrix) -> Matrix:
    """Rows and columns scaled alike, so that hardly two values of a triangle are equal."""
    sizes, rows = 1 + 0.1 * _random().random(max(A.shape)), A.tocoo().row
    return Matrix((A.data * (sizes[rows] * sizes[A.indices]), A.indices, A.indptr), A.shape)


def with_few_values(A: Matrix) -> Matrix:
    """As many as a byte can number, which no narrower type holds."""
    values = _random().integers(1, 30, A.nnz) / np.pi
    return Matrix((values.astype(A.dtype), A.indices, A.indptr), A.shape)


def widths(A: Matrix) -> Iterator[Matrix]:
    """With narrow indices; with columns that fit 16 bits from an origin; and with wide ones."""
    yield A
    yield Matrix((A.data, A.indices, A.indptr), (A.shape[0], WIDE))
    yield spread(A, 3 * WIDE)


def spread(A: Matrix, cols: int) -> Matrix:
    """With its columns evenly spaced among so many."""
    return Matrix((A.data, A.indices * (cols // A.shape[1]), A.indptr), (A.shape[0], cols))


def tall(A: Matrix) -> Matrix:
    """With empty rows below, so that only the rows need wide indices."""
    return Matrix(
        (A.data, A.indices, np.pad(A.indptr, (0, WIDE), "edge")), (A.shape[0] + WIDE, A.shape[1])
    )
