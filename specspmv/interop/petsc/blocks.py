"""One rank's rows, as two tuned operators. Nothing here sends a message.

              columns of other ranks | own columns | columns of other ranks
    own rows       off-diagonal      |  diagonal   |      off-diagonal

The off-diagonal block keeps only the columns that it uses, which are the ghosts, and only the rows
on the rank's boundary. Most rows have no ghosts, and a pass over them all would read and write
the whole of `y` a second time.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import xxhash

from specspmv.api import tune
from specspmv.frozen import frozen
from specspmv.operator.operator import Operator
from specspmv.plan import NotApplicable
from specspmv.runtime.arrays import Array

# Copying a row of y out and back costs about as much as passing over this many empty rows.
ROWS_PER_COPY = 3


class LocalRows(NamedTuple):
    """A rank's rows in CSR, with global columns, and the columns whose `x` it owns."""

    indptr: Array
    indices: Array
    data: Array
    own: range

    def pattern(self) -> bytes:
        digest = xxhash.xxh3_128(self.indptr.data)
        digest.update(self.indices.data)
        return digest.digest()

    def inside(self) -> Array:
        return (self.indices >= self.own.start) & (self.indices < self.own.stop)


@frozen
class LocalBlocks:
    """A rank's diagonal and off-diagonal blocks, as tuned operators.

    Row i of `off_diagonal` is local row `boundary[i]`; column j is global column `ghosts[j]`.
    """

    diagonal: Operator
    off_diagonal: Operator | None
    boundary: Array | slice
    ghosts: Array
    pattern: bytes

    @classmethod
    def tuned(cls, rows: LocalRows, options: Mapping[str, Any]) -> LocalBlocks:
        inside = rows.inside()
        outside = np.flatnonzero(~inside)
        outside_indptr = np.searchsorted(outside, rows.indptr).astype(rows.indptr.dtype)
        block = sp.csr_array(
            (
                rows.data[inside],
                rows.indices[inside] - rows.own.start,
                rows.indptr - outside_indptr,
            ),
            shape=(len(rows.indptr) - 1, len(rows.own)),
        )
        diagonal = tune(block, **options) if block.nnz else _tune_loosely(block, options)
        ghosts, columns = np.unique(rows.indices[outside], return_inverse=True)
        if len(ghosts) == 0:
            return cls(diagonal, None, slice(0), ghosts, rows.pattern())
        boundary = _boundary(np.flatnonzero(np.diff(outside_indptr)))
        indptr = np.append(outside_indptr[:-1][boundary], np.int64(len(outside)))
        block = sp.csr_array(
            (rows.data[outside], columns, indptr), shape=(len(indptr) - 1, len(ghosts))
        )
        return cls(diagonal, _tune_loosely(block, options), boundary, ghosts, rows.pattern())

    def update(self, rows: LocalRows) -> None:
        """Take the values of rows with the same pattern. AIJ sorts each row, as `tune` does."""
        inside = rows.inside()
        self.diagonal.update(rows.data[inside])
        if self.off_diagonal is not None:
            self.off_diagonal.update(rows.data[~inside])


def _boundary(occupied: Array) -> Array | slice:
    """The rows to keep. Those of a slice are updated in place, without a copy."""
    first, last = int(occupied[0]), int(occupied[-1]) + 1
    return slice(first, last) if last - first <= ROWS_PER_COPY * len(occupied) else occupied


def _tune_loosely(block: sp.csr_array, options: Mapping[str, Any]) -> Operator:
    """Tune the off-diagonal block. A forced method is meant for the diagonal block."""
    try:
        return tune(block, **options)
    except NotApplicable:
        return tune(block, **{name: options[name] for name in options if name != "method"})
