"""A solver's A and M as its listing sees them: kernels, a diagonal, or a Python function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.program.symbols import LinearMap, Symbol
from specspmv.runtime.arrays import Array

Function = Callable[[Array], Any]


@frozen(eq=False)
class Diagonal:
    """Multiplication by a vector, within whichever passes use the result; or, for None, by one."""

    factors: Symbol | None

    def apply(self, x: Symbol) -> Symbol:
        return x if self.factors is None else self.factors * x


@frozen(eq=False)
class Rounded:
    """A map whose result has the type of its argument, however precise its own values are."""

    inner: LinearMap

    def apply(self, x: Symbol) -> Symbol:
        return self.inner.apply(x).astype(x.dtype)


@frozen(eq=False)
class Shifted:
    """`inner - shift I`."""

    inner: LinearMap
    shift: Symbol

    def apply(self, x: Symbol) -> Symbol:
        return self.inner.apply(x) - self.shift * x


def is_identity(M: LinearMap) -> bool:
    return isinstance(M, Diagonal) and M.factors is None


def is_elementwise(M: LinearMap) -> bool:
    return isinstance(M, Diagonal)


def adapted(function: Function, own: np.dtype[Any], dtype: np.dtype[Any], rounds: bool) -> Function:
    """A linear function of vectors of type `own`, for those of a solve in `dtype`.

    A real one gets the parts of a complex vector one by one. If it `rounds`, one in single
    precision gets no other, which SuperLU would refuse.
    """
    if rounds and own.char in "fF" and dtype.char in "dD":
        function = partial(_in_single_precision, function)
    return partial(_by_parts, function) if dtype.kind == "c" and own.kind != "c" else function


def _in_single_precision(function: Function, x: Array) -> Any:
    scale = abs(x).max() or 1.0  # so that nothing leaves the narrower range
    single = (x / scale).astype("F" if x.dtype.kind == "c" else "f")
    return np.asarray(function(single)) * np.float64(scale)


def _by_parts(function: Function, x: Array) -> Any:
    real = np.array(function(x.real.copy()))  # a copy, in case the function reuses its result
    return real + 1j * function(x.imag.copy())
