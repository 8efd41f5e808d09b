"""Facts about the stored values. Each test stops early if the first few values contradict it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.distinct import bits, distinct
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.scales import scales
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.arrays import Array
from specspmv.runtime.passes import compiled

_SAMPLE = 256  # values that are checked first, so that a test can fail early
_BATCH = 1 << 16  # values compared at once, so that the temporaries stay in cache
COUNTED_VALUES = 256  # distinct values are counted up to what a byte can number
FEW_VALUES = 16  # which a table in registers holds


class Kind(NamedTuple):
    """How a matrix's values can be compressed.

    `distinct` counts them, up to COUNTED_VALUES + 1. `itemsize` is that of the narrowest exact
    type. `by_row` and `by_column` say whether each row, or each column, has a single value. If
    neither has, and they are many, `factors` says whether they have `scales`.
    """

    distinct: int
    itemsize: int
    by_row: bool
    by_column: bool
    factors: bool = False


class Palette(NamedTuple):
    """The values are `table[codes]`, with a byte for each code."""

    table: Array
    codes: Array


@fact
def palette(problem: Problem) -> Palette | None:
    data = problem.matrix.data
    few = distinct(problem.context, data, COUNTED_VALUES)
    return few and Palette(data[few.firsts], few.codes)


@fact
def kind(problem: Problem) -> Kind:
    data = problem.matrix.data
    if problem.changing:
        return Kind(COUNTED_VALUES + 1, data.itemsize, False, False)
    if all_equal(problem):
        return Kind(1, 0, False, False)
    few = palette(problem)
    sample = few.table if few else data
    exact = (dtype for dtype in narrower_types(data.dtype) if narrowed(sample, dtype) is not None)
    found = Kind(
        len(sample) if few else COUNTED_VALUES + 1,
        next(exact, data.dtype).itemsize,
        row_constants(problem) is not None,
        column_constants(problem) is not None,
    )
    # Short values, such as integers, often give exact products, which rounded scales would spoil.
    is_long = found.itemsize == data.itemsize and found.distinct > FEW_VALUES
    is_open = is_long and not (found.by_row or found.by_column)
    is_dense = problem.nnz > problem.rows + problem.cols  # or it may factor for want of cycles
    return found._replace(factors=is_open and is_dense and scales(problem) is not None)


@fact
def mostly_repeated(problem: Problem) -> bool:
    """Whether a few values make up most entries, so that whole vectors of them will repeat."""
    sample = problem.matrix.data[:: problem.nnz // (4 * _SAMPLE) | 1]
    counts = np.sort(np.unique(sample, return_counts=True)[1])
    return bool(counts[-16:].sum() > 0.85 * len(sample))


@fact
def all_equal(problem: Problem) -> bool:
    return is_constant(problem.matrix.data)


def is_constant(values: Array) -> bool:
    words = bits(values).reshape(-1, max(1, values.itemsize // 8))
    return all((batch == words[0]).all() for batch in batches(words))


def narrower_types(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    types = (np.complex64,) if dtype.kind == "c" else (np.int8, np.int16, np.float32)
    return [np.dtype(narrow) for narrow in types if np.dtype(narrow).itemsize < dtype.itemsize]


def narrowed(values: Array, dtype: np.dtype[Any]) -> Array | None:
    """The values in a narrower type, if it holds every one of them to the last bit."""
    with np.errstate(all="ignore"):
        for batch in batches(values):
            if not np.array_equal(bits(batch.astype(dtype).astype(values.dtype)), bits(batch)):
                return None
        return values.astype(dtype)


def batches(values: Array) -> list[Array]:
    """Views of the values: a short one, for a test to fail early, then cache-sized ones."""
    return (
        np.split(values, range(_SAMPLE, len(values), _BATCH // values[0].size + 1))
        if len(values)
        else []
    )


def same_bits(a: Pointer, b: Pointer) -> Value:
    """Whether two stored values have the same bits."""
    word = np.dtype(f"u{min(a.dtype.itemsize, 8)}")
    same = a.cast(word)[0] == b.cast(word)[0]
    return same & (a.cast(word)[1] == b.cast(word)[1]) if a.dtype.itemsize > 8 else same


@fact
def row_constants(problem: Problem) -> Array | None:
    """The one value of each row, if no row has two."""
    A, constants = problem.matrix, np.zeros(problem.rows, problem.matrix.dtype)
    return (
        constants if _by_row(problem.context, A.indptr, A.data, problem.rows, constants) else None
    )


@compiled
def _by_row(b: Builder, indptr: Pointer, data: Pointer, rows: Value, constants: Pointer) -> int:
    with b.loop(0, rows) as row, b.loop(indptr[row], indptr[row + 1]) as entry:
        with b.when(~same_bits(data + entry, data + indptr[row])):
            b.ret(0)
        constants[row] = data[entry]
    return 1


@fact
def column_constants(problem: Problem) -> Array | None:
    """The one value of each column, if no column has two."""
    A = problem.matrix
    if problem.cols > problem.nnz:  # scaling x would cost more than reading the values
        return None
    constants, seen = np.zeros(problem.cols, A.dtype), np.zeros(problem.cols, np.uint8)
    return (
        constants
        if _by_column(problem.context, A.indices, A.data, problem.nnz, constants, seen)
        else None
    )


@compiled
def _by_column(
    b: Builder, indices: Pointer, data: Pointer, nnz: Value, constants: Pointer, seen: Pointer
) -> int:
    with b.loop(0, nnz) as entry:
        column = indices[entry]
        with b.when(seen[column] == 0):
            constants[column], seen[column] = data[entry], 1
        with b.when(~same_bits(data + entry, constants + column)):
            b.ret(0)
    return 1


@fact
def sampled_entries(problem: Problem) -> tuple[Array, Array, Array]:
    """The rows, columns and values of a few evenly spaced entries."""
    A = problem.matrix
    entries = np.arange(0, problem.nnz, problem.nnz // _SAMPLE | 1, dtype=A.indptr.dtype)
    return np.searchsorted(A.indptr, entries, side="right") - 1, A.indices[entries], A.data[entries]
