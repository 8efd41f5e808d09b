"""Checking a generated product against scipy's result, or numpy's for another semiring."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from specspmv.analysis.hypersparse import occupied
from specspmv.analysis.problem import Problem
from specspmv.backends.backend import backend_of
from specspmv.backends.product import Product
from specspmv.formats.layout import offsets
from specspmv.ir.semiring import OPERATIONS, PLUS_TIMES
from specspmv.runtime.arrays import Array

# Work is done in batches, so that the temporaries stay small: fresh pages are slow to map.
BATCH_ENTRIES, BATCH_ROWS = 1 << 18, 1 << 13


class WrongProduct(RuntimeError):
    """A product disagrees with the reference. For a generated kernel, that is a bug of ours."""


class Reference:
    """A random `x` with its reference product, to compare kernels with up to rounding."""

    def __init__(self, problem: Problem) -> None:
        A, precision = problem.matrix, np.finfo(problem.matrix.dtype)
        parts = A.dtype.itemsize // precision.dtype.itemsize
        self.x = _uniform(problem.cols * parts, precision.dtype).view(A.dtype)
        if {problem.semiring.add, problem.semiring.multiply} & {"or", "and"}:
            self.x[self.x < 0] = 0
        self._problem = problem
        with np.errstate(all="ignore"):
            if problem.semiring == PLUS_TIMES:
                self.expected = A @ self.x
            else:
                self.expected = np.empty(problem.rows, A.dtype)
                for rows in self._batches(np.arange(problem.rows)):
                    self.expected[rows] = _by_row(problem.semiring.add, *self._terms(rows)[2:])

    def check(self, product: Product, y: Array | None = None) -> None:
        """Run a product on `x`, into `y` if given, and raise WrongProduct unless it is right."""
        y = np.empty_like(self.expected) if y is None else y
        y.fill(np.nan)
        _run(product, self.x, y)
        _require(product, self.fault(y))

    def fault(self, y: Array, numbers: Array | None = None) -> str | None:
        """How `y` differs from the product by more than rounding, or None if it does not.

        Each row of a 2-D `y` is held to the same product. `numbers` renames rows in the message.
        """
        is_close, lengths = np.empty(y.shape, np.bool_), self._problem.lengths
        with np.errstate(all="ignore"):
            # A row's error may be relative to the sum of its terms' sizes. Most are so close that
            # the size of their sum will do, which is never more and costs no pass over the matrix.
            for start in range(0, len(self.expected), BATCH_ROWS):
                some = slice(start, start + BATCH_ROWS)
                found, expected = y[..., some], self.expected[some]
                least = abs(expected) * (self._problem.semiring.add == "plus")
                is_near = abs(found - expected) < _allowed(least, lengths[some])
                is_close[..., some] = is_near | (found == expected)
            for rows in self._batches(np.flatnonzero(~np.atleast_2d(is_close).all(axis=0))):
                found, expected, scale = y[..., rows], self.expected[rows], self._scale(rows)
                is_close[..., rows] |= abs(found - expected) <= _allowed(scale, lengths[rows])
                is_void = ~np.isfinite(2 * scale)  # overflow voids the promise
                is_close[..., rows] |= is_void | (np.isnan(found) & np.isnan(expected))
        if is_close.all():
            return None
        wrong = np.nonzero(~is_close)
        rows, found, expected = wrong[-1], y[wrong], self.expected[wrong[-1]]
        rows = rows if numbers is None else numbers[rows]
        shown = ", ".join(
            f"row {rows[i]}: {found[i]} for {expected[i]}" for i in range(len(rows))[:3]
        )
        return f"is wrong in {len(rows)} rows ({shown})"

    def _batches(self, rows: Array) -> list[Array]:
        ends = np.cumsum(self._problem.lengths[rows] + 1)
        cuts = np.searchsorted(ends, range(BATCH_ENTRIES, ends[-1:].sum(), BATCH_ENTRIES))
        return [some for some in np.split(rows, cuts) if len(some)]

    def _terms(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """For some rows: their values, the matching elements of `x`, the products, and `indptr`."""
        A, indptr = self._problem.matrix, offsets(self._problem.lengths[rows])
        entries = np.repeat(A.indptr[rows] - indptr[:-1], np.diff(indptr)) + np.arange(indptr[-1])
        data, x = A.data[entries], self.x[A.indices[entries]]
        multiply = OPERATIONS[self._problem.semiring.multiply].ufunc
        return data, x, multiply(data, x).astype(A.dtype, copy=False), indptr

    def _scale(self, rows: Array) -> Array:
        """The size that the rounding errors of some rows are relative to."""
        (data, x, terms, indptr), semiring = self._terms(rows), self._problem.semiring
        if semiring == PLUS_TIMES:
            return _by_row("plus", abs(terms), indptr)
        if semiring.add == "plus":
            return _by_row("plus", abs(data) + abs(x) + abs(terms), indptr)
        if semiring.add == "times":  # void wherever some order of factors could leave the range
            extreme = np.exp(_by_row("plus", abs(np.log(abs(terms))), indptr))
            return np.where(np.isfinite(8 * extreme), abs(self.expected[rows]), np.inf)
        return np.zeros(len(rows), terms.dtype)


def _uniform(count: int, dtype: np.dtype[Any]) -> Array:
    """The same numbers between -2 and 2 each time."""
    numbers: Array = np.random.default_rng(0).random(count, dtype)
    numbers *= 4
    numbers -= 2
    return numbers


def _allowed(scale: Array, lengths: Array) -> Array:
    """The error allowed in each row: twice the promised bound, as the reference rounds too."""
    precision = np.finfo(scale.dtype)
    return (2 * precision.eps * scale + precision.tiny) * (lengths + 8.0)


def check_hypersparse(problem: Problem, product: Product) -> None:
    """`Reference.check`, with nothing but `y` as large as the matrix's shape."""
    small, rows, columns = occupied(problem)
    reference, dtype = Reference(small), problem.matrix.dtype
    x, y = _untouched_zeros(problem.cols, dtype), np.full(problem.rows, np.nan, dtype)
    x[columns] = reference.x
    _run(product, x, y)
    _require(product, reference.fault(y[rows], rows))
    y[rows] = zero = OPERATIONS[problem.semiring.add].identity
    for start in range(0, len(y), BATCH_ROWS):
        if (wrong := y[start : start + BATCH_ROWS] != zero).any():
            row = start + int(wrong.argmax())
            _require(product, f"is wrong in an empty row (row {row}: {y[row]} for {zero})")


def _untouched_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that take a small page for each one written. numpy would ask for huge pages."""
    memory = mmap.mmap(-1, max(1, count * dtype.itemsize), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # where there are no huge pages to turn off
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype, count)


def _run(product: Product, x: Array, y: Array) -> None:
    if not backend_of(product.target).run(product, y.dtype)(x, y):
        _require(product, "refuses its vectors")


def _require(product: Product, fault: str | None) -> None:
    if fault:
        raise WrongProduct(
            f"{product.plan} on {product.target.cpu} {fault}. "
            "This is a bug in specspmv: please report it, with the matrix."
        )


def _by_row(operation: str, terms: Array, indptr: Array) -> Array:
    _, ufunc, identity, _ = OPERATIONS[operation]
    result, occupied = np.full(len(indptr) - 1, identity, terms.dtype), np.diff(indptr) > 0
    if len(terms):
        result[occupied] = ufunc.reduceat(terms, indptr[:-1][occupied])
    return result
