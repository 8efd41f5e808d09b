"""Packed products in the disk cache, so that the same matrix is not packed or checked again."""

from __future__ import annotations

import scipy.sparse as sp
import xxhash

from specspmv.analysis.problem import Problem
from specspmv.backends.product import Product
from specspmv.plan import Plan
from specspmv.runtime import snapshots
from specspmv.runtime.arrays import Array
from specspmv.runtime.store import Store

_OWN = ("data", "indices", "indptr")  # which a product may share with its matrix
_STORED = ("stage", "parts", "combine", "tiles", "scratch")


def digest(matrix: sp.csr_array) -> str:
    """Of the whole matrix, values included."""
    found = xxhash.xxh3_128(repr((matrix.shape, matrix.dtype.str)).encode())
    for name in _OWN:
        found.update(getattr(matrix, name))
    return found.hexdigest()


def save(store: Store, key: str, problem: Problem, product: Product) -> None:
    if product.nbytes <= snapshots.MOST_BYTES:
        parts = [getattr(product, name) for name in _STORED]
        snapshots.save(store, "packed", key, parts, _own(problem))


def load(store: Store, key: str, problem: Problem, plan: Plan) -> Product | None:
    if (stored := snapshots.load(store, "packed", key, _own(problem))) is None:
        return None
    return Product(plan, problem.context, problem.semiring, (problem.rows, problem.cols), *stored)


def _own(problem: Problem) -> dict[str, Array]:
    return {name: getattr(problem.matrix, name) for name in _OWN}
