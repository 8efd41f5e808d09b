"""The factors of a solve's matrix: what they would cost, and the ways to make them.

A singular matrix is made regular by a small shift of its diagonal. Refinement then removes that
from every part of the residual but those with eigenvalues below it. One that is not Hermitian is
shifted within the Hermitian matrix `[[0, A], [Aᴴ, 0]]`, up in one half and down in the other.
Refinement with that is iterated Tikhonov regularisation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.analysis.blocks import repeated_entries
from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry
from specspmv.autosolve.diagnosis import ALONG, EPS, NULL
from specspmv.autosolve.stages import DirectCosts
from specspmv.direct.estimate import guessed_size
from specspmv.direct.solver import DirectSolver
from specspmv.matrix.canonical import canonical
from specspmv.preconditioners.complete import Factorization, SavedArguments, padded
from specspmv.preconditioners.inputs import is_like
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.system import SYSTEM
from specspmv.tuned.orientation import AS_GIVEN, with_data
from specspmv.tuning.prices import Prices, Size, note_code

# The shifts are these shares of a row's size. The greater is for a matrix that the lesser leaves
# singular to working precision.
SHIFTS = 1e-13, 1e-7
# A singular matrix that is not Hermitian is usually a mistake, of which its user should hear soon.
AUGMENTED_SECONDS = 30.0  # the most for the factors that might solve with it all the same
NULL_STEPS = 6  # of inverse iteration, in search of a null vector
LEVEL_PRODUCTS = 1000  # for each entry, from which each doubling takes a level of dissection
# SuperLU is more accurate than a shift, but can take a hundred times the price of our own factors.
SUPERLU_SECONDS = 0.005  # the most of that price at which it comes first unasked
MEMORY = 0.5  # the share of the machine's that factors may take, unless the user asks for them


def factor_size(
    context: Context, rows: int, dtype: np.dtype, entries: int, products: float
) -> Size:
    """A complex product is four real ones, of which the size of its numbers counts two."""
    flops = products * (2 if dtype.kind == "c" else 1)
    return Size(rows, entries, dtype.itemsize, context.threads, flops)


def analysis_size(problem: Problem, products: float) -> Size:
    """The more `products` the factors take, the more often the ordering goes over the entries.

    A row that repeats the one before is no part of its graph. With no `products` yet, the entries
    are not looked at, and the size is a lower bound.
    """
    levels = 1 + math.log2(1 + products / (LEVEL_PRODUCTS * max(problem.nnz, 1)))
    edges = problem.nnz - repeated_entries(problem) if products else 0
    return Size(problem.rows, problem.nnz, 8, problem.context.threads, levels * edges)


class ExactFactors:
    def __init__(self, solver: DirectSolver) -> None:
        self._solver = solver.factored()
        self.inverse = Factorization(solver, AS_GIVEN, SavedArguments())

    def __repr__(self) -> str:
        return repr(self.inverse)

    def solve(self, b: Array) -> Array:
        """For one vector, or for each column. It is NaN if no pivots give an accurate one."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return self.inverse.solve(b).astype(b.dtype, copy=False)
        return np.full_like(b, np.nan)

    def substitute(self, b: Array) -> Array:
        """Without the check of the backward error, for one vector or one block of them."""
        columns = b.reshape(len(b), -1)
        block = padded(columns, np.promote_types(b.dtype, self.inverse.dtype))
        with np.errstate(all="ignore"):
            x = self._solver.factors.solve(block, False)[:, : columns.shape[1]]
            return x.reshape(b.shape).astype(b.dtype, copy=False)

    def is_out_of_range(self, r: Array) -> bool:
        """Whether they show that A cannot remove a residual."""
        return False


class ShiftedFactors(ExactFactors):
    """Those of `hermitian` with a shift. That is `A`, or has A as its upper right block."""

    def __init__(self, A: sp.csr_array, hermitian: sp.csr_array, solver: DirectSolver) -> None:
        self._A, self._hermitian = A, hermitian
        super().__init__(solver)

    def __repr__(self) -> str:
        return super().__repr__().replace(">", ", with a shift>")

    def solve(self, b: Array) -> Array:
        return self._solve_whole(b)[-len(b) :]

    substitute = solve

    def is_out_of_range(self, r: Array) -> bool:
        """Whether inverse iteration takes it to a vector that Aᴴ takes to rounding."""
        sizes = _sizes(self._A)
        with np.errstate(all="ignore"):
            whole = self._solve_whole(r.astype(np.promote_types(r.dtype, "d")))
            for _ in range(NULL_STEPS):
                whole /= norm(whole[: len(r)], check_finite=False)
                z = whole[: len(r)]
                image, terms = (
                    norm(v, check_finite=False) for v in (z.conj() @ self._A, sizes * z)
                )
                if image < NULL * EPS * terms:
                    return bool(abs((z.conj() * r).sum()) > ALONG * norm(r))
                whole -= self._solve_whole(self._hermitian @ whole)
        return False

    def _solve_whole(self, b: Array) -> Array:
        whole = np.zeros((self._hermitian.shape[0], *b.shape[1:]), b.dtype)
        whole[: len(b)] = b
        return super().solve(whole)


class Factorings:
    """The ways to factor a matrix, and what is known of their `costs`, which new values keep.

    Iterating gives a function for each way, the likeliest first, which may raise ValueError.
    The costs come from a guess until they are exact. `single` has those in single precision.
    A direct solve that `is_named` by the user has exact factors at any price.
    """

    costs: DirectCosts
    single: DirectCosts
    is_priced: bool
    is_exact: bool
    _solver: DirectSolver | None
    _factors: ExactFactors | None  # they are kept, and so is a program that iterates on them

    def __init__(self, A: SystemMatrix) -> None:
        self._A, self._matrix, self.is_named = A, A.matrix, False
        self._forget()

    def follow(self, is_alike: bool = False) -> None:
        """A has new values, and perhaps a new pattern."""
        if not (is_alike or is_like(self._A.matrix, self._matrix)):
            self._forget()
        self._matrix, self._is_outdated = self._A.matrix, True

    def release(self) -> None:
        """Free the factors. Without a cache, their analysis goes too."""
        self._solver = self._factors = None
        if self._A.context.store is None and not self.costs.analysis:
            self.costs = self.costs._replace(analysis=self._analysis_prices.work("analysis"))

    @cached_property
    def least(self) -> float:
        """The seconds of factors without any fill."""
        costs = self._costs(self._matrix.nnz // 2, 0, self._dtype)
        return costs.analysis + costs.factors

    def guess(self) -> None:
        if not self.is_priced:
            sides = 1 if self._is_symmetric() else 2
            entries, products = guessed_size(self._A.context, self._matrix)
            self._price(sides * entries, sides * products)

    def analyse(self) -> None:
        """Make the costs exact. If the analysis fails, making the factors will say why."""
        if self.is_exact:
            return
        self.is_exact, self._solver = True, self._new_solver(self._dtype)
        self._is_outdated = False
        try:
            symbolic, sides = self._solver.analysed()
        except MemoryError:
            self.is_priced, self.costs, self.single = True, DirectCosts(), DirectCosts()
        except ValueError:
            self.guess()
        else:
            self._is_sparse = symbolic.is_sparse
            self._price(sides * symbolic.entries, sides * symbolic.products)

    def in_single(self) -> ExactFactors:
        """They take the analysis from the cache."""
        return ExactFactors(self._new_solver(self._single_dtype))

    def __iter__(self) -> Iterator[Callable[[], ExactFactors]]:
        yield self._exact
        if symmetry(self._A.tuned.problem).is_hermitian:
            # A replaced pivot is only one more shift, and other pivots may take minutes to find.
            yield from (partial(self._shifted, self._matrix, shift, False) for shift in SHIFTS)
            yield partial(self._shifted, self._matrix, SHIFTS[-1])
            if self._solver and self._solver.needs_superlu:
                yield lambda: ExactFactors(self._new_solver(self._dtype))
        else:
            yield self._augmented

    @property
    def _dtype(self) -> np.dtype:
        return np.promote_types(self._matrix.dtype, float)

    @property
    def _single_dtype(self) -> np.dtype:
        return np.dtype("F" if self._dtype.kind == "c" else "f")

    @property
    def _analysis_prices(self) -> Prices:
        size = analysis_size(self._A.tuned.problem, self._products)
        return Prices.sized(size, self._A.context, self._matrix.dtype.char)

    def _forget(self) -> None:
        self.costs = self.single = DirectCosts()
        self.is_priced = self.is_exact = self._is_outdated = self._is_sparse = False
        self._solver = self._factors = None
        self._products = 0.0
        vars(self).pop("least", None)

    def _is_symmetric(self) -> bool:
        return any(symmetry(self._A.tuned.problem)[:2])

    def _price(self, entries: int, products: float) -> None:
        dtypes, self._products = (self._dtype, self._single_dtype), products
        self.costs, self.single = (self._costs(entries, products, dtype) for dtype in dtypes)
        self.is_priced = True

    def _costs(self, entries: int, products: float, dtype: np.dtype) -> DirectCosts:
        context = self._A.context
        analysis = 0.0 if self.is_exact else self._analysis_prices.setup("analysis").seconds
        if entries * dtype.itemsize > MEMORY * SYSTEM.memory_bytes():
            return DirectCosts(analysis)
        size = factor_size(context, self._matrix.shape[0], dtype, entries, products)
        prices = Prices.sized(size, context, dtype.char)
        factors = prices.operation("replay") if self._is_sparse else prices.work("factors")
        return DirectCosts(analysis, factors, prices.operation("factors"))

    def _new_solver(self, dtype: np.dtype) -> DirectSolver:
        return DirectSolver(self._A.context, self._converted(dtype))

    def _converted(self, dtype: np.dtype) -> sp.csr_array:
        matrix = self._matrix
        with np.errstate(over="ignore"):  # which is refused as a pivot that is not finite
            return matrix if matrix.dtype == dtype else with_data(matrix, matrix.data.astype(dtype))

    def _exact(self) -> ExactFactors:
        self.analyse()
        if self._solver is None:
            self._solver, self._is_outdated = self._new_solver(self._dtype), False
        self._solver.defers_superlu = self.costs.factors > SUPERLU_SECONDS and not self.is_named
        if self._is_outdated:
            self._solver.update(self._converted(self._dtype), is_alike=True)
        self._is_outdated = False
        if self._factors is None:
            self._factors = ExactFactors(self._solver)
            note_code(self._A.context, self._matrix.dtype.char, "analysis")
        return self._factors

    def _augmented(self) -> ExactFactors:
        A = self._matrix
        hermitian = sp.block_array([[None, A], [A.T.conj(), None]], format="csr")
        return self._shifted(hermitian, SHIFTS[-1] * np.repeat([1, -1], A.shape[0]))

    def _shifted(
        self, hermitian: sp.csr_array, shares: Array | float, is_strict: bool = True
    ) -> ExactFactors:
        """Equal shifts would cancel exactly between rows that are alike."""
        rows, A = hermitian.shape[0], self._matrix
        shifts = shares * _sizes(hermitian) * np.random.default_rng(0).uniform(1, 2, rows)
        shifts *= -1 if hermitian.diagonal().real.sum() < 0 else 1
        shifted = canonical(hermitian + sp.diags_array(shifts), self._dtype)
        solver = DirectSolver(self._A.context, shifted, is_strict)
        if hermitian is not A:
            symbolic, _ = solver.analysed()
            seconds = self._costs(symbolic.entries, symbolic.products, self._dtype).factors
            if seconds > AUGMENTED_SECONDS:
                raise ValueError(f"shifted factors would take over {AUGMENTED_SECONDS:.0f} s")
        return ShiftedFactors(A, hermitian, solver)


def _sizes(matrix: sp.csr_array) -> Array:
    """The 1-norms of the rows. An empty one has that of the largest."""
    sizes = abs(matrix) @ np.ones(matrix.shape[1])
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)
