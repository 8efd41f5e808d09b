"""What the numerical factorisation's code works on: the factors, and one block of a panel.

A symmetric matrix is `L D Lᵀ` or `L D Lᴴ`, and any other `L D U`. The triangles have ones on their
diagonals, which are stored as zeros. `L` is *side* 0, and `Uᵀ` is side 1 in the same layout.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from specspmv.direct.graph import INDEX
from specspmv.direct.panels import SLICE, slice_start, slices_for
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Index, Value
from specspmv.runtime.arrays import record

BLOCK_ROWS = 384  # of a panel, which are summed together and stay in a core's own cache
# The addresses of a side. Its column j comes from the row `order[j]` of a CSR matrix, whose columns
# have these `ranks`. Scales are in the new order. A panel's row j is the one that was `swaps[j]`.
SIDE = record("indptr indices data order ranks row_scales column_scales values swaps")


class FactorArrays(NamedTuple):
    """The factors. `D` pairs a column with the one `mates` further on, or with itself.

    For each column, `diagonal` has D's entry on the diagonal and then that in the mate's row.
    `inverse` has those of D's inverse. `sign` points to that of `numbers.mirrored`.
    """

    columns: Value
    table: Pointer
    rows: Pointer
    updates: Pointer
    sides: Pointer
    side_count: Value
    diagonal: Pointer
    inverse: Pointer
    mates: Pointer
    sign: Pointer
    perturbed: Pointer

    def other(self, side: Value) -> Value:
        """The side that one is multiplied by."""
        return self.side_count - 1 - side

    def slice(self, panel: Pointer, side: Index, index: Value) -> Pointer:
        values = (self.sides + side).follow("values", self.diagonal.dtype)
        return values + (panel["values"] + slice_start(index, panel["width"]))

    def swaps(self, panel: Pointer, side: Index) -> Pointer:
        return (self.sides + side).follow("swaps") + panel["first"]

    def rows_of(self, panel: Pointer) -> Pointer:
        return self.rows.cast(INDEX) + panel["rows"]


class PanelBlock(NamedTuple):
    """A panel's rows from `begin` to `end`, column after column in scratch, for each side.

    The first block has the `square` on the diagonal, rounded up to whole slices. Each column has
    a spare slice, for what is discarded and for vectors that reach past its end.
    """

    panel: Pointer
    first: Value
    width: Value
    square: Value
    begin: Value
    end: Value
    pitch: Value
    scratch: Pointer

    @classmethod
    def of(cls, panel: Pointer, index: Value, scratch: Pointer) -> PanelBlock:
        height, width = panel["height"], panel["width"]
        step = (height - 1) // block_count(height) // (3 * SLICE) * (3 * SLICE) + 3 * SLICE
        begin, end = index * step, (index * step + step).minimum(height)
        pitch, square = (slices_for(end - begin) + 1) * SLICE, slices_for(width) * SLICE
        return cls(panel, panel["first"], width, square, begin, end, pitch, scratch + SLICE)

    def column(self, side: Index, index: Index) -> Pointer:
        return self.scratch + (self.square * side + index) * self.pitch


def block_count(height: Any) -> Any:
    return (height + (BLOCK_ROWS - 1)) // BLOCK_ROWS
