"""The input of tuning: a matrix, a semiring, and the context to generate code in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.ir.semiring import PLUS_TIMES, Semiring
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.target import Target

P = ParamSpec("P")
T = TypeVar("T")


@frozen(eq=False)
class Problem:
    """`matrix` is canonical CSR. If `changing`, a plan must not depend on its values.

    One that is `generic` takes too few multiplies to repay compiling. It is packed as a larger
    matrix would be, so that all sizes share their loops.
    """

    matrix: sp.csr_array
    context: Context
    semiring: Semiring = PLUS_TIMES
    changing: bool = False
    generic: bool = False
    facts: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def target(self) -> Target:
        return self.context.target

    @property
    def threads(self) -> int:
        return self.context.threads

    @property
    def rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def cols(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def nnz(self) -> int:
        return len(self.matrix.data)

    @property
    def lanes(self) -> int:
        return self.target.simd.lanes

    @property
    def nbytes(self) -> int:
        return int(self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes)

    def limit(self, size: int) -> int:
        """The bound by which to choose the index type for `size` rows or columns."""
        return max(size, 1 << 17) if self.generic else size

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.matrix.indptr)

    def forget(self) -> None:
        """Free what has been worked out about the matrix."""
        self.facts.clear()
        vars(self).pop("lengths", None)


def fact(find: Callable[Concatenate[Problem, P], T]) -> Callable[Concatenate[Problem, P], T]:
    """Remember a function's results for as long as the problem lives."""

    @functools.wraps(find)
    def recall(problem: Problem, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = find, args, tuple(kwargs.items())
        if key not in problem.facts:
            problem.facts[key] = find(problem, *args, **kwargs)
        return problem.facts[key]

    return recall
