"""From validated entries to canonical CSR: choose the types, copy, sort and sum."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from specspmv.matrix.formats import Stored
from specspmv.runtime.arrays import aligned_copy

VALUE_TYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))

# Kernels add a vector's width or an unroll factor to an index before they compare it.
INDEX_MARGIN = 64

# float64 holds every integer up to this one.
EXACT_INTEGERS = 2**53


def assemble(entries: Stored, dtype: DTypeLike | None = None) -> sp.csr_array:
    """A canonical CSR array that shares no memory with `entries`."""
    target = value_type(entries.dtype, dtype)
    if _sums_may_round(entries.data):
        matrix = _sum_large_integers(entries, must_be_exact=dtype is None)
    else:
        # Duplicates are summed in the wider of the two types, so that values are rounded once.
        wider = np.promote_types(value_type(entries.dtype, None), target)
        matrix = _sum_duplicates(entries, aligned_copy(entries.data, wider))

    index = index_type(matrix.shape, matrix.nnz)
    # Summing leaves views of the longer arrays, which would keep all their memory alive.
    shrank = matrix.nnz < entries.nnz
    matrix.data = _rounded(matrix.data, target, copy=shrank)
    matrix.indices = matrix.indices.astype(index, copy=shrank)
    matrix.indptr = matrix.indptr.astype(index, copy=False)
    return matrix


def is_assembled(entries: Stored) -> bool:
    """Whether `assemble` would only copy them."""
    if entries.format != "csr" or entries.dtype not in VALUE_TYPES:
        return False
    arrays = entries.data, entries.indices, entries.indptr
    return (
        all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
        and entries.indices.dtype == entries.indptr.dtype == index_type(entries.shape, entries.nnz)
        and indices_ascend(entries.indices, entries.indptr)
    )


def indices_ascend(indices: np.ndarray, indptr: np.ndarray) -> bool:
    """Whether they do in each row. It is several times quicker than scipy's own test."""
    in_order = np.empty(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=in_order[1:-1])
    in_order[indptr] = in_order[-1] = True
    return bool(in_order.all())


def index_type(shape: tuple[int, ...], nnz: int) -> np.dtype:
    return np.dtype(np.int32 if max(*shape, nnz) < 2**31 - INDEX_MARGIN else np.int64)


def value_type(own: np.dtype, requested: DTypeLike | None) -> np.dtype:
    """The type to compute in, for a matrix stored as `own`."""
    if requested is None:
        return own if own in VALUE_TYPES else np.dtype(np.float64)
    target = np.dtype(requested).newbyteorder("=")
    if target not in VALUE_TYPES:
        raise TypeError(f"dtype must be float32, float64, complex64 or complex128, not {target}")
    if own.kind == "c" and target.kind != "c":
        raise TypeError(
            f"dtype={target} would discard the imaginary part of a complex matrix; "
            "pass A.real if that is meant"
        )
    return target


def _sum_duplicates(entries: Stored, values: np.ndarray) -> sp.csr_array:
    """A CSR array with the pattern of `entries` and these `values`, which may be overwritten."""
    if entries.format == "coo":
        matrix = sp.coo_array((values, entries.coords), shape=entries.shape).tocsr()
    else:
        index = index_type(entries.shape, entries.nnz)
        arrays = values, aligned_copy(entries.indices, index), entries.indptr.astype(index)
        matrix = sp.csr_array(arrays, shape=entries.shape)
        if indices_ascend(matrix.indices, matrix.indptr):
            matrix.has_canonical_format = True
    matrix.sum_duplicates()
    return matrix


def _sums_may_round(values: np.ndarray) -> bool:
    if values.dtype.kind not in "iu" or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) * values.size > EXACT_INTEGERS


def _sum_large_integers(entries: Stored, must_be_exact: bool) -> sp.csr_array:
    """Sum the upper and lower 32 bits apart, where neither can overflow, then round once."""
    wide = entries.data.astype(f"{entries.dtype.kind}8", copy=False)
    matrix = _sum_duplicates(entries, (wide >> 32).astype(np.int64))
    low = _sum_duplicates(entries, (wide & 0xFFFFFFFF).astype(np.int64)).data
    high, low = matrix.data + (low >> 32), low & 0xFFFFFFFF
    scaled = high * 2.0**32
    matrix.data = scaled + low
    rounded = matrix.data - scaled != low
    if must_be_exact and rounded.any():
        at = int(rounded.argmax())
        raise ValueError(
            f"the integer {(int(high[at]) << 32) + int(low[at])} would lose digits as float64; "
            "pass dtype='float64' to round it"
        )
    return matrix


def _rounded(values: np.ndarray, target: np.dtype, copy: bool) -> np.ndarray:
    try:
        with np.errstate(all="ignore", over="raise"):
            return values.astype(target, copy=copy)
    except FloatingPointError:
        raise ValueError(f"the matrix has values too large for dtype={target}") from None
