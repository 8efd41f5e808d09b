"""Reading the argument of `update` as values for an existing pattern."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.semiring import Semiring
from specspmv.ir.values import Value
from specspmv.matrix.canonical import canonical
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.passes import compiled


def new_values(context: Context, B: Any, matrix: sp.csr_array, semiring: Semiring) -> Array:
    """A private array with B's values in the order of `matrix.data`."""
    if is_flat(B):
        return _converted(B, matrix)
    if has_pattern(B, matrix):
        return _converted(B.data, matrix)
    B = canonical(B, matrix.dtype)
    if B.shape != matrix.shape:
        raise ValueError(f"cannot update a matrix of shape {matrix.shape} from one of {B.shape}")
    data = np.full(matrix.nnz, semiring.zero, matrix.dtype)
    stray = _spread(
        context, B.indptr, B.indices, B.data, B.shape[0], matrix.indptr, matrix.indices, data
    )
    if stray >= 0:
        row = np.searchsorted(B.indptr, stray, side="right") - 1
        raise ValueError(f"entry ({row}, {B.indices[stray]}) is outside the pattern: tune anew")
    if B.nnz < matrix.nnz and not semiring.zero_annihilates:
        raise ValueError(f"no value stands for an absent entry in {semiring}: give every entry")
    return data


def is_flat(B: Any) -> bool:
    """Whether B is an array of values alone, and not a matrix."""
    return not sp.issparse(B) and np.ndim(B) == 1


def prepare(context: Context, matrix: sp.csr_array) -> None:
    """Compile what `new_values` may need for this matrix."""
    pattern = matrix.indptr, matrix.indices
    _spread(context, *pattern, matrix.data, 0, *pattern, matrix.data)


def has_pattern(B: Any, matrix: sp.csr_array) -> bool:
    """Whether B is CSR with the very indices of `matrix`, which then need no validation."""
    return (
        sp.issparse(B)
        and B.format == "csr"
        and B.shape == matrix.shape
        and (B.indptr is matrix.indptr or np.array_equal(B.indptr, matrix.indptr))
        and (B.indices is matrix.indices or np.array_equal(B.indices, matrix.indices))
    )


def _converted(values: Any, matrix: sp.csr_array) -> Array:
    if np.ma.is_masked(values):
        raise TypeError("the values have masked elements: say what they stand for with filled")
    values = np.asarray(values)
    if values.shape != matrix.data.shape:
        raise ValueError(
            f"the pattern has {matrix.nnz} entries, not values of shape {values.shape}"
        )
    if values.dtype.char in "gG" or not np.can_cast(values.dtype, matrix.dtype, "same_kind"):
        raise TypeError(f"cannot put {values.dtype} values in an operator of {matrix.dtype}")
    try:
        with np.errstate(all="ignore", over="raise"):
            return values.astype(matrix.dtype, order="C")
    except FloatingPointError:
        raise ValueError(f"some of the values are too large for {matrix.dtype}") from None


@compiled
def _spread(
    b: Builder,
    indptr: Pointer,
    indices: Pointer,
    data: Pointer,
    rows: Value,
    pattern_indptr: Pointer,
    pattern_indices: Pointer,
    out: Pointer,
) -> int:
    """Merge each row into the pattern's; give the first entry that has no place there, or -1."""
    with b.loop(0, rows) as row:
        place = b.variable(pattern_indptr[row])
        with b.loop(indptr[row], indptr[row + 1]) as entry:
            with b.repeat() as leave_if:
                with b.when(place == pattern_indptr[row + 1]):
                    b.ret(entry)
                leave_if(pattern_indices[place] == indices[entry])
                place += 1
            out[place] = data[entry]
    return -1
