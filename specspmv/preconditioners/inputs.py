"""The matrix that a preconditioner is made for, and the checks on it."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from specspmv.ir.semiring import PLUS_TIMES
from specspmv.matrix.canonical import canonical
from specspmv.operator.inside import entries_of, for_vectors, transposes_of
from specspmv.operator.operator import Operator
from specspmv.runtime.context import Context
from specspmv.tuned.duplicates import in_double
from specspmv.tuned.new_values import has_pattern

CacheChoice: TypeAlias = bool | str | os.PathLike[str]


def context_for(A: Any, threads: int | None, cache: CacheChoice) -> Context:
    """The threads and cache to work with. A tuned operator's own stand in for the defaults."""
    asked = Context.of(threads, cache)
    if not isinstance(A, Operator):
        return asked
    own = transposes_of(A).given.context
    return Context(
        own.target,
        own.threads if threads is None else asked.threads,
        own.store if cache is True else asked.store,
    )


def entries(
    A: Any, name: str, shape: tuple[int, int] | None = None, dtype: DTypeLike | None = None
) -> sp.csr_array:
    """A square, finite matrix as canonical CSR that nobody will change."""
    if isinstance(A, Operator):
        if A.semiring != PLUS_TIMES:
            raise ValueError(f"{name} needs plus_times, and A is over {A.semiring}")
        matrix = entries_of(A)
    elif isinstance(A, LinearOperator):
        raise TypeError(f"{name} needs the entries of A, which {type(A).__name__} does not give")
    else:
        matrix = canonical(A, dtype)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} needs a square matrix, not one of shape {matrix.shape}")
    if shape not in (None, matrix.shape):
        raise ValueError(f"cannot update {name} of shape {shape} from a matrix of {matrix.shape}")
    return finite(matrix, name)


def finite(matrix: sp.csr_array, name: str) -> sp.csr_array:
    with np.errstate(all="ignore"):
        is_suspect = not np.isfinite(matrix.data.sum())  # which needs no array of answers
    if is_suspect and not (is_finite := np.isfinite(matrix.data)).all():
        entry = int(is_finite.argmin())
        place = f"entry {position(matrix, entry)} is {matrix.data[entry]}"
        raise ValueError(f"{name} needs finite values, and {place}")
    return matrix


def unrounded(A: Any, checked: Any, dtype: DTypeLike = float) -> Any:
    """What to multiply vectors of this type by: the `checked` form of A, as a rule.

    If they are in double precision, and summing duplicates in single rounded A, it is the matrix
    or the tuned operator that has those sums in double.
    """
    if np.dtype(dtype).char in "fF":
        return checked
    if isinstance(A, Operator):
        precise = for_vectors(A, np.dtype(dtype))
        return checked if precise is A else precise
    return checked if (double := in_double(A, checked)) is None else double


def is_like(matrix: sp.csr_array, other: sp.csr_array) -> bool:
    """Whether two matrices have the same type and pattern."""
    return matrix.dtype == other.dtype and has_pattern(matrix, other)


def position(matrix: sp.csr_array, entry: int) -> tuple[int, int]:
    row = np.searchsorted(matrix.indptr, entry, side="right") - 1
    return int(row), int(matrix.indices[entry])
