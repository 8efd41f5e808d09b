"""MKL's PARDISO as a peer, from `pip install mkl`, with its default settings."""

from __future__ import annotations

import ctypes
from functools import cache
from importlib import metadata

import numpy as np
import scipy.sparse as sp

REAL_TYPES = {"definite": 2, "symmetric": -2, "general": 11}
COMPLEX_TYPES = {"definite": 4, "hermitian": -4, "symmetric": 6, "general": 13}
ANALYSE, FACTOR, SOLVE, RELEASE = 11, 22, 33, -1  # its phases
STEPS_TAKEN, MOST_STEPS, FACTOR_ENTRIES, FROM_ZERO = 6, 7, 17, 34  # places in `iparm`


def path() -> str | None:
    """That of MKL's library, if it is installed."""
    try:
        files = metadata.files("mkl") or []
    except metadata.PackageNotFoundError:
        return None
    return next((str(f.locate()) for f in files if f.name.startswith("libmkl_rt.so")), None)


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(path())


class Pardiso:
    """In double precision. Every kind but "general" keeps only the upper triangle."""

    def __init__(self, A: sp.csr_array, kind: str) -> None:
        self.is_whole = kind == "general"
        stored = A if self.is_whole else upper_triangle(A)
        self.values = stored.data.astype(np.promote_types(A.dtype, float))
        self.pattern = stored.indptr.astype(np.int32), stored.indices.astype(np.int32)
        self.type = (COMPLEX_TYPES if A.dtype.kind == "c" else REAL_TYPES)[kind]
        self.handle, self.iparm = np.zeros(64, np.uintp), np.zeros(64, np.int32)
        library().pardisoinit(self.handle.ctypes, _by_address(self.type), self.iparm.ctypes)
        self.iparm[FROM_ZERO], self.iparm[FACTOR_ENTRIES] = 1, -1

    def analyse(self) -> None:
        self._run(ANALYSE)

    def factor(self) -> None:
        self._run(FACTOR)

    def update(self, A: sp.csr_array) -> None:
        """New values in the same pattern, on the old analysis."""
        self.values = A.data if self.is_whole else upper_triangle(A).data
        self.factor()

    def solve(self, b: np.ndarray) -> np.ndarray:
        b = np.ascontiguousarray(b, self.values.dtype)
        self._run(SOLVE, b.ctypes, (x := np.empty_like(b)).ctypes)
        return x

    def release(self) -> None:
        self._run(RELEASE)

    def _run(self, phase: int, b: object = None, x: object = None) -> None:
        one, error, rows = _by_address(1), ctypes.c_int32(), len(self.pattern[0]) - 1
        problem = map(_by_address, (self.type, phase, rows))
        matrix = (array.ctypes for array in (self.values, *self.pattern))
        options = None, one, self.iparm.ctypes, _by_address(0)  # no order, one load, no messages
        library().pardiso(
            self.handle.ctypes, one, one, *problem, *matrix, *options, b, x, ctypes.byref(error)
        )
        if error.value:
            raise ArithmeticError(f"PARDISO gives error {error.value} in phase {phase}")


def _by_address(number: int) -> object:
    return ctypes.byref(ctypes.c_int32(number))


def upper_triangle(A: sp.csr_array) -> sp.csr_array:
    """With every entry of the diagonal stored, as PARDISO requires."""
    upper = sp.triu(A, format="csr")
    upper.setdiag(np.ones(A.shape[0]))
    upper.sort_indices()
    upper.data[upper.indptr[:-1]] = A.diagonal()
    return upper


def can_factor(A: sp.csr_array, kind: str) -> bool:
    peer = Pardiso(A, kind)
    try:
        peer.analyse()
        peer.factor()
    except ArithmeticError:
        return False
    finally:
        peer.release()
    return True


def start() -> None:
    """MKL loads most of its code, and starts its threads, on first use."""
    can_factor(sp.eye_array(10_000, format="csr"), "general")


def kind_of(A: sp.csr_array, is_changing: bool = False) -> str:
    """What its user would know. Definiteness is found by trying, so call this before the clock."""
    rounding = 1e-12 * abs(A).max()
    if is_changing:
        return "general"
    if abs(A - A.T.conj()).max() <= rounding:
        if (A.diagonal().real > 0).all() and can_factor(A, "definite"):
            return "definite"
        return "hermitian" if A.dtype.kind == "c" else "symmetric"
    return "symmetric" if abs(A - A.T).max() <= rounding else "general"
