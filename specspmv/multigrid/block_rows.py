"""The matrices of the set-up: BCSR with unsorted rows, which may have gaps between them.

A pass gives each chunk of rows as much room as it could need, and the chunk fills it from the
start. So nothing is counted beforehand or moved afterwards, and unused pages are never mapped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.formats.layout import offsets
from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Complex, Number, Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.passes import chunks, parallel


@frozen(eq=False)
class BlockRows:
    """Block row i has the entries `begin[i]` to `end[i]`, and `data[entry]` is a dense block."""

    begin: Array
    end: Array
    indices: Array
    data: Array
    cols: int

    @classmethod
    def with_room(cls, shape: tuple[int, int], room: int, block: Sequence[int], dtype: Any) -> Any:
        """An uninitialised matrix that can hold `room` blocks."""
        begin, end = np.empty((2, shape[0]), np.int64)
        return cls(begin, end, np.empty(room, np.int32), np.empty((room, *block), dtype), shape[1])

    @property
    def rows(self) -> int:
        return len(self.begin)

    @property
    def block(self) -> tuple[int, int]:
        return self.data.shape[1], self.data.shape[2]

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.begin, self.end, self.indices, self.data

    @cached_property
    def nnz(self) -> int:
        """The number of stored values. A graph, whose blocks are empty, counts its edges."""
        return int(self.end.sum() - self.begin.sum()) * max(1, self.block[0] * self.block[1])

    def chunks(self, context: Context, most: int | None = None) -> tuple[int, Array]:
        """The number of chunks of rows and their bounds: a parallel pass's first arguments."""
        bounds = chunks(context, self.rows, self.nnz, most)
        return len(bounds) - 1, bounds


class RowPointers(NamedTuple):
    """`BlockRows.arrays` as generated code sees them."""

    begin: Pointer
    end: Pointer
    indices: Pointer
    data: Pointer

    @contextmanager
    def entries(self, b: Builder, row: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over a row, giving each entry's position and column."""
        with b.loop(self.begin[row], self.end[row]) as entry:
            yield entry, self.indices[entry]


def split(arrays: Sequence[Pointer], matrices: int) -> Any:
    """Group a pass's first arguments into `matrices` RowPointers, and leave the rest as is."""
    leading = [RowPointers(*arrays[4 * i : 4 * i + 4]) for i in range(matrices)]
    return *leading, *arrays[4 * matrices :]


def squared(value: Number) -> Value:
    """The square of the magnitude, in each lane."""
    first, *others = (part * part for part in value.parts)
    return sum(others, first)


def conjugate(value: Number) -> Number:
    return Complex(value.real, -value.imag) if isinstance(value, Complex) else value


def magnitude(value: Number) -> Value:
    return abs(value) if isinstance(value, Value) else squared(value).sqrt()


def block_norm(block: Pointer, size: int) -> Value:
    """The Frobenius norm of `size` consecutive values."""
    if size == 1:
        return magnitude(block[0])
    first, *others = (squared(block[i]) for i in range(size))
    return sum(others, first).sqrt()


def from_csr(context: Context, A: sp.csr_array, side: int) -> BlockRows:
    """A square matrix in blocks of `side` × `side`, and in double precision."""
    indptr, dtype = A.indptr.astype(np.int64), np.promote_types(A.dtype, np.float64)
    data = A.data.astype(dtype, copy=False).reshape(-1, 1, 1)
    plain = BlockRows(indptr[:-1], indptr[1:], A.indices, data, A.shape[1])
    if side == 1:
        return plain
    nodes = plain.rows // side
    blocks = BlockRows.with_room((nodes, nodes), len(data), (side, side), dtype)
    count, bounds = plain.chunks(context)
    slots = np.zeros((count, nodes), np.int64)
    _gather(context, count, bounds // side, *plain.arrays, *blocks.arrays, slots, nodes, side=side)
    return blocks


@parallel
def _gather(b: Builder, chunk: Value, bounds: Pointer, *arrays: Any, side: int) -> None:
    A, out, slots, nodes = split(arrays, 2)
    slots += chunk * nodes  # one past where each block column was last put
    zeros = Algebra(out.data.dtype).zero(b, side)
    with b.when(bounds[chunk] < bounds[chunk + 1]):
        count = b.variable(A.begin[bounds[chunk] * side])
        with b.loop(bounds[chunk], bounds[chunk + 1]) as node:
            out.begin[node] = first = count.get()
            with b.loop(0, side) as i, A.entries(b, node * side + i) as (entry, column):
                other = column // side
                with b.when(slots[other] <= first):
                    out.indices[count] = other
                    for k in range(side):
                        (out.data + (count * side + k) * side).store(zeros)
                    count += 1
                    slots[other] = count
                out.data[((slots[other] - 1) * side + i) * side + column % side] = A.data[entry]
            out.end[node] = count


def to_csr(context: Context, A: BlockRows, dtype: Any, scale: float = 1.0) -> sp.csr_array:
    """`scale * A` as CSR with unsorted rows."""
    height, width = A.block
    indptr = offsets(np.repeat((A.end - A.begin) * width, height))
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 - 64 else np.int64)
    csr = sp.csr_array((1, 1))  # filled in afterwards, so that scipy makes no pass to check it
    csr._shape, csr.indptr = (A.rows * height, A.cols * width), indptr
    csr.indices, csr.data = np.empty(indptr[-1], indptr.dtype), np.empty(indptr[-1], dtype)
    out = indptr, csr.indices, csr.data, np.array([scale])
    _spread(context, *A.chunks(context), *A.arrays, *out, block=A.block)
    return csr


@parallel
def _spread(
    b: Builder, chunk: Value, bounds: Pointer, *arrays: Pointer, block: tuple[int, int]
) -> None:
    (A, indptr, indices, data, scale), (height, width) = split(arrays, 1), block
    factor = scale[0]
    with b.loop(bounds[chunk], bounds[chunk + 1]) as node, b.loop(0, height) as i:
        at = b.variable(indptr[node * height + i])
        with A.entries(b, node) as (entry, column):
            values = (A.data + (entry * height + i) * width).load(width)
            (data + at).store(values.map(lambda part: part * factor))
            for j in range(width):
                indices[at + j] = column * width + j
            at += width
