"""Checking and converting what users pass to a multiply, before generated code sees any of it."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.runtime.program import Array


def vectors(x: Any, shape: tuple[int, int]) -> Array:
    """`x` as an array of one vector, or of one in each column, that fits a matrix of `shape`."""
    if sp.issparse(x):
        raise TypeError("x must be dense: use x.toarray(), or op.tocsr() @ x for a sparse result")
    if np.ma.is_masked(x):
        raise TypeError("x has masked elements: say what they stand for with x.filled(value)")
    x = np.asarray(x)
    if x.dtype.kind not in "biufc" or x.dtype.char in "gG":
        raise TypeError(f"x must hold numbers of at most double precision, not {x.dtype}")
    if x.ndim not in (1, 2) or x.shape[0] != shape[1]:
        raise ValueError(f"cannot multiply a matrix of shape {shape} by x of shape {x.shape}")
    return x


def scalar(value: Any, name: str) -> float | complex:
    if isinstance(value, np.ndarray | np.bool_) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def check_output(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"{name} must be a numpy array, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"{name} must have the product's type, {dtype}, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"{name} must have the product's shape, {shape}, not {out.shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")


def flat(array: Array, dtype: np.dtype[Any]) -> Array:
    """Row by row in one aligned stretch of `dtype`: a view if the array is that, else a copy."""
    array = np.asarray(array, dtype, order="C")
    return (array if array.flags.aligned else array.copy()).reshape(-1)
