"""The first matrix of a file from PETSc's binary viewer. Every number is big-endian.

    class, rows, columns, entries      integers of the build's width
    the length of each row             the same
    the column of each entry           the same
    the values                         scalars of the build's type

A dense matrix declares -1 entries, and has only its values, row by row. The file names neither
type. The class shows the integers' width, and the place where the matrix ends the scalars' size.
"""

import re
from types import SimpleNamespace

import numpy as np

from specspmv.matrix import validate
from specspmv.matrix.formats import Stored, from_format, stored_entries

_MATRIX_CLASS = 1211216
_CLASSES = range(1211211, 1211226)  # vectors, index sets and all else that may follow
_DENSE = -1

# The smallest first: a larger one may end where a later object does.
_SCALARS = (">f4", ">f8", ">c16")

# These two have the sizes of the last two, and any bytes of theirs are also valid as those. So
# only a name can show them, as those of PETSc's own data files do.
_COMPLEX64 = re.compile(r"complex64|complex-int\d\d-float32")
_QUADRUPLE = "float128"
_DOUBLE = "float64"

# Unless the name says _DOUBLE, so many distinct values that look like complex64 refuse the file.
# Doubles get there by chance in under one file in 10^5; with a larger number, more are misread.
_WITNESSES = 8
_SAMPLE = 4096  # values looked at


def read_petsc(data: bytes, name: str) -> Stored:
    integer = np.dtype(">i4" if any(data[:4]) else ">i8")
    width = integer.itemsize
    if len(data) < 4 * width or int.from_bytes(data[:width]) != _MATRIX_CLASS:
        raise ValueError("the file does not start with the header of a PETSc binary matrix")
    _, rows, cols, entries = np.frombuffer(data, integer, 4).tolist()
    shape = validate.check_shape((rows, cols))
    if entries == _DENSE:
        return stored_entries(_values(data, 4 * width, rows * cols, width, name).reshape(shape))
    validate.check_entry_count(entries)
    values = _values(data, (4 + rows + entries) * width, entries, width, name)
    lengths, indices = np.split(np.frombuffer(data, integer, rows + entries, 4 * width), [rows])
    indptr = np.r_[0, np.cumsum(lengths, dtype=np.int64)]
    if indptr[-1] != entries:
        raise ValueError(f"the header declares {entries} entries, but the rows hold {indptr[-1]}")
    arrays = SimpleNamespace(shape=shape, data=values, indices=indices, indptr=indptr)
    return from_format("csr", arrays)


def _values(data: bytes, start: int, count: int, width: int, name: str) -> np.ndarray:
    """The scalars that end where the file does, or where its next object starts."""
    if _QUADRUPLE in name:
        raise ValueError("quadruple precision, which the name says, is not supported")
    for scalar in map(np.dtype, (">c8",) if _COMPLEX64.search(name) else _SCALARS):
        end = start + count * scalar.itemsize
        if end == len(data) or int.from_bytes(data[end : end + width]) in _CLASSES:
            values = np.frombuffer(data, scalar, count, start)
            if scalar == ">f8" and _DOUBLE not in name and _look_complex(values):
                raise ValueError(
                    "the values look like complex64, which PETSc's format cannot tell from "
                    "float64: put 'complex64' or 'float64' in the file's name"
                )
            if scalar.itemsize > 4 or not _are_halves(values):
                return values
    raise ValueError(
        f"the header declares {count} values, which do not end where the file or its next object "
        "does: it is cut short or damaged"
    )


def _are_halves(singles: np.ndarray) -> bool:
    """Whether these are doubles, in a file that is cut short halfway through them.

    Every other one is then the end of a mantissa, and so zero or of any magnitude at all, whereas
    most neighbouring singles are within each other's precision.
    """
    first, second = singles.view(">u4")[: len(singles) // 2 * 2].reshape(-1, 2).T
    alike = _are_alike(first, second)[_exponent(first) != 0]
    return bool(2 * alike.sum() <= len(alike))


def _look_complex(doubles: np.ndarray) -> bool:
    """Whether these are more likely to be pairs of singles.

    The second word of a double is the end of its mantissa, and alike in size to the first by
    chance only, less than one time in five. An imaginary part mostly is.
    """
    sample = np.ascontiguousarray(doubles[:: len(doubles) // _SAMPLE + 1])
    real, imag = sample.view(">u4").reshape(-1, 2).T
    has_imag = imag << 1 != 0
    if not has_imag.any():
        # Integers and other short doubles end in zeros too, but fill their first word to its last
        # bit only in their largest binade. Rounded singles do so in every one.
        filled = real[real & 1 == 1]
        binades, mantissas = map(np.unique, np.divmod(filled, 1 << 20))
        return min(len(binades), len(mantissas)) >= _WITNESSES
    # Doubles that differ by rounding, or by a power of two, make one witness between them.
    _, distinct = np.unique(imag[has_imag] >> 16, return_index=True)
    real, imag = real[has_imag][distinct], imag[has_imag][distinct]
    real = np.where(real << 1 == 0, imag, real)  # a purely imaginary value
    _, distinct = np.unique(real, return_index=True)
    alike = _are_alike(real[distinct], imag[distinct])
    return bool(alike.sum() - (~alike).sum() >= _WITNESSES)


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which of these words, taken as singles, are within each other's precision."""
    return np.asarray(abs(_exponent(first) - _exponent(second)) <= np.finfo(np.float32).nmant)


def _exponent(words: np.ndarray) -> np.ndarray:
    return (words >> 23 & 0xFF).astype(np.int32)
