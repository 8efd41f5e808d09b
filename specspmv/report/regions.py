"""Which loop and encoding each row got, and where its entries lie, on a grid of bounded size.

The product is asked, not the method: each kind of part is run alone, and owns the rows that it
writes. So nothing is packed again, and a new method is drawn by existing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.backends.product import Packed, Product
from specspmv.formats import encodings
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import compiled

CELLS = 300  # along a side: fewer than the picture has pixels, so that a browser drops none
UNWRITTEN = 0xFF  # in every byte, it makes a NaN that no arithmetic makes of its own
IN_CODE = "in the code"  # the values of a loop that reads no array of them
_VALUES: dict[type, str] = {
    encodings.Plain: "plain",
    encodings.Constant: "one constant",
    encodings.ByRow: "one for each row",
    encodings.ByDiagonal: "by diagonal",
    encodings.Dictionary: "dictionary",
    encodings.Vectors: "repeated vectors",
}


@dataclass(frozen=True, eq=False)
class Region:
    """The rows that share a kind of loop and of values. `counts` has their entries in each cell."""

    loop: str
    values: str
    rows: int
    nbytes: int
    counts: Array

    @property
    def nnz(self) -> int:
        return int(self.counts.sum())


def regions(problem: Problem, product: Product) -> list[Region]:
    """The regions that have entries, the largest first."""
    if not problem.nnz:
        return []
    kinds: dict[tuple[str, str], list[Packed]] = defaultdict(list)
    for part in product.parts:
        if _makes_pieces(part):
            kinds["split rows", ""].append(part)
        else:
            kinds[part.label, _values(product, [part])].append(part)
    # The first kind is left the rows that no other writes, which suits pieces: they write none.
    names = sorted(kinds, key=lambda name: name[0] != "split rows")
    owners = np.zeros(problem.rows, np.uint8)
    for index, name in enumerate(names[1:], 1):
        owners[_written(problem, product, kinds[name])] = index
    A, grid = problem.matrix, (min(problem.rows, CELLS), min(problem.cols, CELLS))
    counts = np.zeros((len(names), *grid), np.int64)
    _count(problem.context, A.indptr, A.indices, owners, problem.rows, problem.cols, *grid, counts)
    rows = np.bincount(owners, minlength=len(names))
    found = [
        Region(name[0], _values(product, kinds[name]), int(size), _nbytes(kinds[name]), cells)
        for name, size, cells in zip(names, rows, counts, strict=True)
    ]
    return sorted((region for region in found if region.nnz), key=lambda region: -region.nnz)


def _makes_pieces(part: Packed) -> bool:
    return getattr(part.loop, "placement", None) == "piece"


def _written(problem: Problem, product: Product, parts: Sequence[Packed]) -> Array:
    """The rows of `y` that these parts write."""
    dtype = problem.matrix.dtype
    marks = np.full((problem.rows, dtype.itemsize), UNWRITTEN, np.uint8)
    alone = replace(product, parts=parts)
    cpu.run(alone, dtype)(np.zeros(problem.cols, dtype), marks.view(dtype)[:, 0])
    words = marks.view(np.int32)
    written = (words[:, 0] & words[:, -1]) != -1
    if product.combine and any(map(_makes_pieces, product.parts)):
        written[product.combine.arrays.rows] = False
    return written


def _values(product: Product, parts: Sequence[Packed]) -> str:
    if product.plan.parameters.get("values") == "column":
        return "one for each column"
    if product.plan.parameters.get("values") == "factored" or getattr(parts[0].loop, "scaled", 0):
        return "row and column scales"
    names = (_name(encoding) for part in parts for encoding in part.encodings)
    return ", ".join(sorted(set(names))) or IN_CODE


def _name(encoding: encodings.Encoding) -> str:
    if isinstance(encoding, encodings.Narrow):
        return f"as {encoding.dtype}"
    return _VALUES.get(type(encoding), type(encoding).__name__.lower())


def _nbytes(parts: Sequence[Packed]) -> int:
    return sum(array.nbytes for part in parts for array in part.flat)


@compiled
def _count(
    b: Builder,
    indptr: Pointer,
    indices: Pointer,
    owners: Pointer,
    rows: Value,
    cols: Value,
    height: Value,
    width: Value,
    counts: Pointer,
) -> None:
    with b.loop(0, rows) as row:
        line = counts + (owners[row] * height + row * height // rows) * width
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            cell = indices[entry] * width // cols
            line[cell] = line[cell] + 1
