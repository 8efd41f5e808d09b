"""Converting any matrix to validated, canonical CSR. Every input passes through here."""

import os
from typing import Any

import scipy.sparse as sp
from numpy.typing import DTypeLike

from specspmv.matrix.assemble import assemble, is_assembled
from specspmv.matrix.formats import stored_entries
from specspmv.matrix.read import read


def canonical(A: Any, dtype: DTypeLike | None = None) -> sp.csr_array:
    """Return a private, validated copy of `A` in canonical CSR form.

    `A` is a scipy sparse array or matrix, a dense 2-D array, or the path of a file that `read`
    opens. In the result:

    - every array is native-endian and contiguous, and shares no memory with `A`;
    - columns are sorted within each row, duplicates are summed and stored zeros are kept;
    - `data` and `indices` are exactly `nnz` long;
    - `indices` and `indptr` are both int32 where that leaves a margin of 64, else both int64;
    - values have the type `dtype`: float32, float64, complex64 or complex128. The default is the
      matrix's own, or float64 for integers and booleans provided that it holds them exactly.

    A matrix that cannot be put in this form raises `ValueError` or `TypeError`.
    """
    if isinstance(A, str | os.PathLike):
        return read(A, dtype)
    return assemble(stored_entries(A), dtype)


def borrowed(A: Any) -> sp.csr_array:
    """The same for use within one call: it shares the arrays of `A` if they are canonical."""
    if not sp.issparse(A):
        return canonical(A)
    entries = stored_entries(A)
    return entries if is_assembled(entries) else assemble(entries)
