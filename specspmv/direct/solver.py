"""A matrix with its factors. The ways to pivot are tried in turn, until one is accurate."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError

from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry as tested_symmetry
from specspmv.direct import scaling
from specspmv.direct.factors import Factors, require_indices, require_memory
from specspmv.direct.pivots import replacement
from specspmv.direct.refinement import (
    in_range,
    is_null,
    meets_every_row,
    null_vector,
    random_column,
    refined,
    shifted,
)
from specspmv.direct.replay import Replayed
from specspmv.direct.scaling import Pivoting, Scales
from specspmv.direct.superlu import HandedOver
from specspmv.direct.supernodal import Supernodal
from specspmv.direct.symbolic import Symbolic, analysis
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.forks import watch_forks
from specspmv.runtime.interrupts import interruptible
from specspmv.runtime.jit import compile_seconds

# One triangle stands for both only if they agree as closely as an assembly's rounding leaves them.
ASYMMETRY = {"d": 1e-11, "f": 1e-6}
EVEN_OCTAVES = 10  # scales within so many cannot make a regular matrix look singular
INACCURATE = "the matrix is singular to working precision: no pivots give an accurate solution"


class PivotAttempt(NamedTuple):
    make: Callable[[], Factors]
    scales: Scales
    symbolic: Symbolic | None = None
    sides: int = 2


class DirectSolver:
    """For a square, finite matrix in canonical form, which nobody will change.

    `steps` of refinement follow a solve with factors whose pivots were small. `seconds` says where
    the time went. Threads may solve at once. Unless it `is_strict`, its first factors serve however
    inaccurate they are, for a caller that checks the residual. SuperLU is the last attempt. One
    that `defers_superlu` stops before that on a Hermitian matrix, and then `needs_superlu`.
    """

    def __init__(self, context: Context, matrix: sp.csr_array, is_strict: bool = True) -> None:
        self._is_strict, self.defers_superlu, self.needs_superlu = is_strict, False, False
        self.context, self.matrix, self.steps, self.was_cached = context, matrix, 0, False
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self.counts: Counter[str] = Counter()
        self._factors: Factors | None = None
        self._transposed: tuple[sp.csr_array, sp.csr_array] | None = None
        self._lock = threading.Lock()
        self.mark: list[None] = []  # by which those that are pickled together are known again
        watch_forks(self)
        require_indices(matrix)
        self._begun: Iterator[PivotAttempt] | None = None

    def analysed(self) -> tuple[Symbolic, int]:
        """The analysis and the sides of the factors that will be tried first, before they are."""
        attempts = self._attempts(self.matrix)
        self._begun = chain([first := next(attempts)], attempts)
        assert first.symbolic
        return first.symbolic, first.sides

    def factored(self) -> DirectSolver:
        """Make the factors now, so that a refusal comes now."""
        self._factors = self.factors
        return self

    @property
    def factors(self) -> Factors:
        """They are made on first use, and again after an update that failed."""
        if (found := self._factors) is None:
            with self._lock:
                found = self._factors = self._factors or self._first_accurate(self.matrix)
        return found

    def update(self, matrix: sp.csr_array, is_alike: bool) -> None:
        """If it raises, the earlier matrix is kept. One that `is_alike` has the same pattern."""
        require_indices(matrix)
        with self._lock:
            factors, self._factors = self._factors if is_alike else None, None
            if not (factors and self._refactor(factors, matrix)):
                del factors
                factors = self._first_accurate(matrix)
            self.matrix, self._factors = matrix, factors

    def solve(self, b: Array, transposed: bool) -> Array:
        """As `Factors.solve`, with a backward error that has been checked."""
        with self._timing("solves"):
            found = refined(self.factors, self._oriented(self.matrix, transposed), b, transposed)
        if self._is_strict and not found.is_accurate:
            return self._solve_anew(b, transposed)
        self.counts["refinements"] += found.steps
        return found.x

    def unperturbed(self) -> Factors:
        """Factors with no replaced pivot, as the determinant needs. They take the others' place."""
        if self.factors.perturbed:
            with self._lock:
                self._factors = None
                self._factors = self._first_accurate(self.matrix, lambda found: not found.perturbed)
        return self.factors

    def arrays(self) -> Iterator[Array]:
        yield from self.factors.arrays()
        for matrix in (self.matrix, *(self._transposed or ())):
            yield from (matrix.data, matrix.indices, matrix.indptr)

    def _solve_anew(self, b: Array, transposed: bool) -> Array:
        """The present factors come first: overflow or another thread's update may be the cause."""
        (b, exponents), solutions = in_range(b, self.factors.scales[transposed]), []
        with self._lock:
            matrix = self._oriented(self.matrix, transposed)

            def solves(factors: Factors) -> bool:
                solutions.append(refined(factors, matrix, b, transposed))
                return solutions[-1].is_accurate

            if not (self._factors and solves(self._factors)):
                self._factors = None
                self._factors = self._first_accurate(self.matrix, solves)
        return shifted(solutions[-1].x, -exponents)

    def _oriented(self, matrix: sp.csr_array, transposed: bool) -> sp.csr_array:
        if not transposed:
            return matrix
        if (known := self._transposed) is None or known[0] is not matrix:
            self._transposed = known = matrix, matrix.T.tocsr()
        return known[1]

    def _refactor(self, factors: Factors, matrix: sp.csr_array) -> bool:
        """Whether the same order and matching serve."""
        with self._timing("scaling and matching"):
            if factors.pivoting.sides == 2:
                scales = scaling.row_scales(self.context, matrix, factors.scales.columns)
            elif self._symmetry(matrix, diagonal := matrix.diagonal()) == factors.pivoting.symmetry:
                scales, _ = scaling.symmetric_scales(self.context, matrix, diagonal)
            else:
                return False
        if isinstance(factors, HandedOver):
            return False
        try:
            return self._is_accurate(factors, matrix, scales)
        except LinAlgError:  # it may only seem singular under the old scales
            return False

    def _first_accurate(
        self, matrix: sp.csr_array, solves: Callable[[Factors], bool] = bool
    ) -> Factors:
        begun, self._begun = self._begun if matrix is self.matrix else None, None
        for make, scales, *_ in begun or self._attempts(matrix):
            with self._timing("analysis"):
                factors = make()
            is_accurate = self._is_accurate(factors, matrix, scales)
            if (is_accurate and solves(factors)) or not self._is_strict:
                return factors
            del factors  # before the next are made
            self.counts["refused"] += 1
        raise LinAlgError(INACCURATE)

    def _attempts(self, matrix: sp.csr_array) -> Iterator[PivotAttempt]:
        context = self.context
        with self._timing("scaling and matching"):
            symmetry = self._symmetry(matrix, diagonal := matrix.diagonal())
            scales, weak = scaling.symmetric_scales(context, matrix, diagonal)
            pivoting = scaling.with_partners(context, matrix, symmetry, scales, weak)
        if pivoting:
            yield from self._own(matrix, pivoting, scales)
        with self._timing("scaling and matching"):
            pivoting, scales = interruptible(partial(scaling.matched, context, matrix), matrix.nnz)
        yield from self._own(matrix, pivoting, scales)
        self.needs_superlu = self.defers_superlu and symmetry == "hermitian"
        if not self.needs_superlu:
            yield PivotAttempt(partial(HandedOver, context, pivoting, matrix.dtype), scales)

    def _own(
        self, matrix: sp.csr_array, pivoting: Pivoting, scales: Scales
    ) -> Iterator[PivotAttempt]:
        def check(entries: int) -> None:
            require_memory(pivoting.sides * entries * matrix.dtype.itemsize)

        with self._timing("analysis"):
            permuted = matrix if pivoting.rows is None else matrix[pivoting.rows]
            analyse = partial(analysis, self.context, permuted, pivoting.partners, check)
            symbolic, self.was_cached = interruptible(analyse, matrix.nnz)
            del permuted, analyse
        for cls in (Replayed, Supernodal)[not symbolic.is_sparse :]:
            make = partial(cls, self.context, pivoting, matrix.dtype, symbolic)
            yield PivotAttempt(make, scales, symbolic, pivoting.sides)

    def _symmetry(self, matrix: sp.csr_array, diagonal: Array) -> str:
        problem, within = Problem(matrix, self.context), ASYMMETRY[matrix.dtype.char.lower()]
        found = tested_symmetry(problem, diagonal, within)
        return (
            "hermitian" if found.is_hermitian else "symmetric" if found.is_symmetric else "general"
        )

    def _is_accurate(self, factors: Factors, matrix: sp.csr_array, scales: Scales) -> bool:
        """Compute them. With a small pivot, try them on a random b, and see if A is singular."""
        with self._timing("numerical factors"):
            least, self.steps = factors.compute(matrix, scales), 0
        self.counts["factorisations"] += 1
        rows, dtype = matrix.shape[0], matrix.dtype
        if least > max(2 * replacement(dtype), rows * np.finfo(dtype).eps) or np.isnan(least):
            return not np.isnan(least)
        with self._timing("testing small pivots"):
            scaling.refuse_zero_rows(matrix, scales)
            found = refined(factors, matrix, b := random_column(scales.rows, dtype), False)
            if (null := null_vector(factors, matrix, found.x)) is not None:
                if not self._is_null_when_matched(factors, matrix, null):
                    return False
                raise LinAlgError(
                    "the matrix is singular: it takes a vector to zero, within rounding"
                )
            if factors.perturbed and not meets_every_row(matrix, b, found.x):
                return False
        self.steps = found.steps
        return found.is_accurate

    def _is_null_when_matched(self, factors: Factors, matrix: sp.csr_array, null: Array) -> bool:
        """The scales of weak rows depend on their units, and those of a matching do not."""
        if (
            factors.pivoting.partners is None
            or np.ptp(np.log2(factors.scales.columns)) < EVEN_OCTAVES
        ):
            return True
        return is_null(factors, matrix, null, scaling.matched(self.context, matrix)[1].columns)

    @contextmanager
    def _timing(self, activity: str) -> Iterator[Any]:
        start, compiled = perf_counter(), compile_seconds()
        yield
        self.seconds["compiling"] += (compiling := compile_seconds() - compiled)
        self.seconds[activity] += perf_counter() - start - compiling
