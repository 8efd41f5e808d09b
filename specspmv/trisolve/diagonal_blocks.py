"""The dense values of each block of rows: its pivots, and its diagonal part or the inverse."""

from __future__ import annotations

import numpy as np

from specspmv.formats.source import selected
from specspmv.ir.algebra import Algebra
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value, number
from specspmv.plan import NotApplicable
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.passes import compiled
from specspmv.runtime.target import cache_bytes
from specspmv.trisolve.packed import SolveLayout
from specspmv.trisolve.row_blocks import RowBlockArrays, RowBlockLoop
from specspmv.trisolve.triangle import Triangle, magnitude

# A block's square of dense values: its carried columns, its own from OWN, and two more.
OWN, PIVOT, GROWTH, PITCH = 8, 24, 25, 32
BYTES_PER_CYCLE = 16  # that reach a core from beyond its second cache


def table_cycles(triangle: Triangle, height: int) -> float:
    """What reading the blocks' dense tables adds to a solve that the second cache cannot hold."""
    itemsize = triangle.values.itemsize
    is_far = (itemsize + 4) * triangle.entries + 2 * itemsize * triangle.rows > cache_bytes(2)
    return is_far * height * triangle.rows * itemsize / BYTES_PER_CYCLE


def block_values(triangle: Triangle, layout: SolveLayout, inverts: bool) -> tuple[Array, ...]:
    """The block loop's three value arrays: the steps', each block's dense table, and the CSR's.

    In the table, row i and column OWN + j are by positions in the block. That is the scaled entry;
    or if it `inverts`, what `x[i]` gains from element j of the sums, or from `x[j]` if j < 0.
    """
    if triangle.divides:
        raise NotApplicable("scaling the rows by their pivots would leave the range of the type")
    assert isinstance(layout.loop, RowBlockLoop) and isinstance(layout.arrays, RowBlockArrays)
    diagonal, blocks = layout.loop.diagonal, layout.arrays.blocks
    cells = diagonal.table(triangle.lower, min(diagonal.height, triangle.lanes))
    table = np.array([row * PITCH + column for row, column in cells])
    dense = aligned_empty(len(blocks) * len(table), triangle.values.dtype)
    source = triangle.starts, triangle.columns, triangle.values, triangle.entries
    sizes = len(blocks), diagonal.height, diagonal.carry, len(table)
    _dense(triangle.context, *source, blocks, table, *sizes, dense, inverts=inverts)
    return selected(triangle.context, triangle.values, layout.orders[0]), dense, triangle.values


@compiled
def _dense(
    b: Builder,
    starts: Pointer,
    columns: Pointer,
    values: Pointer,
    entries: Value,
    blocks: Pointer,
    table: Pointer,
    count: Value,
    height: Value,
    carry: Value,
    size: Value,
    out: Pointer,
    *,
    inverts: bool,
) -> None:
    """Fill in each block's dense values.

    A row's growth is its sum in `|D| |D⁻¹|` without the diagonal, D being the block.
    """
    algebra, span = Algebra(values.dtype), 2 * OWN
    square, norms = b.buffer(values.dtype, span * PITCH), b.buffer(values.dtype.char.lower(), span)
    nothing = b.constant(0, values.dtype)
    one = algebra.literal(b, 1 + 0j if out.parts == 2 else 1.0)
    with b.loop(0, count) as block:
        top = blocks[block] >> 1
        edge = top - (blocks[block] & 1) * carry
        with b.loop(0, height) as i:
            own, entry = square + i * PITCH, b.variable(starts[top + i + 1])
            own.store(algebra.zero(b, span if inverts else PIVOT))
            own[PIVOT], growth = values[entries + top + i], b.variable(nothing)
            with b.repeat() as leave_if:
                entry += -1
                leave_if(entry < starts[top + i])
                leave_if(columns[entry] < edge)
                j, value = columns[entry] - top, values[entry]
                if not inverts:
                    own[j + OWN] = value
                else:
                    with b.either(j >= 0) as (inside, carried):
                        with inside:
                            earlier = (square + j * PITCH).load(span)
                            own.store(algebra.multiply_add(value, earlier, own.load(span)))
                            growth += magnitude(value) * norms[j]
                        with carried:
                            own[j + OWN] = algebra.add(own[j + OWN], value)
            if inverts:
                (others,) = algebra.reduce(magnitude(own.load(span))).parts
                own[i + OWN], norms[i] = one, others + 1
                own[GROWTH] = number([growth + others, nothing][: out.parts])
        with b.loop(0, size) as cell:
            out[block * size + cell] = square[table[cell]]
