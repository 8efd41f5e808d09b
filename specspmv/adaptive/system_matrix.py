"""The matrix of a solve, on the best kernels that its products repay.

It starts on plain CSR. Next comes a packing that needs no search, and then the tuned tiers of
`accelerate`. A run of a solver goes on with the new kernels from its next pause.
"""

from __future__ import annotations

import copy
from contextlib import suppress
from time import perf_counter
from typing import Any

import scipy.sparse as sp

from specspmv.adaptive.kernels import EFFORTS, MatrixKernels
from specspmv.adaptive.tiers import Work
from specspmv.analysis.problem import Problem
from specspmv.operator.inside import operator_of, tuned_of
from specspmv.operator.operator import Operator
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuned.new_values import has_pattern
from specspmv.tuned.orientation import with_data
from specspmv.tuning.general import SELL_FROM, packed_plan, plain_plan
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price, Prices, note_code
from specspmv.tuning.tuner import Tuner

TIERS = {effort: tier for tier, effort in EFFORTS.items()}
KERNELS = "csr", "packing", *TIERS  # in rising order, by their names in the price list
LOOK_AGAIN = 1.25  # the factor by which a solve's time grows between looks at the prices


def product_seconds(prices: Prices, kernels: str) -> float:
    if kernels == "measure":
        return prices.share(kernels) * product_seconds(prices, "predict")
    return prices.operation("csr") * (1 if kernels == "csr" else prices.share(kernels))


class SystemMatrix:
    """`matrix` is the canonical form of what was `given`. A tuned operator keeps its kernels."""

    matrix: sp.csr_array
    kernels: str
    _operator: Operator
    _is_outdated: bool

    def __init__(self, given: Any, matrix: sp.csr_array, context: Context) -> None:
        self.context = context
        self._start(given, matrix)

    @property
    def operator(self) -> Operator:
        """It takes new values only now, since a direct solve has no use for it."""
        if self._is_outdated:
            self._operator.update(self.matrix)
            self._take(self._operator, self.kernels)
        return self._operator

    @property
    def tuned(self) -> TunedMatrix:
        return tuned_of(self.operator)

    @cached_property
    def magnitudes(self) -> sp.csr_array:
        return with_data(self.matrix, abs(self.matrix.data))

    @cached_property
    def prices(self) -> Prices:
        return Prices.of(self.matrix, self.context)

    def update(self, given: Any, matrix: sp.csr_array) -> None:
        """Kernels are kept if the matrix has their pattern, or lies within that of packed ones."""
        for name in ("magnitudes", "_tiers"):
            vars(self).pop(name, None)
        may_keep = not isinstance(given, Operator) and matrix.dtype == self.matrix.dtype
        if may_keep and has_pattern(matrix, self.matrix):
            self.matrix, self._is_outdated = matrix, True
            return
        vars(self).pop("prices", None)
        if may_keep and self.kernels != "csr":
            with suppress(ValueError):
                self._operator.update(matrix)
                self._take(self._operator, self.kernels)
                return
        self._start(given, matrix)

    def move_up(self, done: float = 0, announced: float = 0) -> bool:
        """Make the best kernels that so many products repay, beyond the next best, if any do."""
        offered = [name for name in KERNELS if name != "packing" or self._can_pack]
        offered = offered[offered.index(self.kernels) :]
        for lower, name in zip(offered[-2::-1], offered[:0:-1], strict=True):
            saving = product_seconds(self.prices, lower) - product_seconds(self.prices, name)
            if self._repays(name, done * saving, announced * saving):
                self._make(name)
                return True
        return False

    def pack(self) -> None:
        """Leave plain CSR, unless that is done already or the matrix is small."""
        if self.kernels == "csr" and self._can_pack:
            self._make("packing")

    @property
    def _can_pack(self) -> bool:
        return self.kernels == "packing" or self.matrix.nnz >= SELL_FROM

    @cached_property
    def _tiers(self) -> MatrixKernels:
        """With the matrix's checksum, by which the cache may know its plan."""
        tiers = MatrixKernels(self.matrix, self.context, Tuner(progress=False))
        tiers.has_changed()
        return tiers

    def _start(self, given: Any, matrix: sp.csr_array) -> None:
        if isinstance(given, Operator) and tuned_of(given).context == self.context:
            self._take(copy.copy(given), KERNELS[-1])
        else:
            problem = Problem(matrix, self.context, generic=True)
            self._take(operator_of(TunedMatrix.unchecked(problem, plain_plan(problem))), "csr")

    def _take(self, operator: Operator, kernels: str) -> None:
        self._operator, self.kernels, self._is_outdated = operator, kernels, False
        self.matrix = tuned_of(operator).problem.matrix

    def _repays(self, name: str, past: float, future: float) -> bool:
        if name == "packing":
            return repays(self.prices.setup(name), past=past, future=future)
        if (limit := max(past, future)) < self.prices.work("recall"):  # which spares the checksum
            return False
        work = Work(False, self.matrix.shape[1:], self.matrix.dtype)
        # All its compiling counts, since the packing's code already serves later matrices.
        price = Price(self._tiers.price(TIERS[name], work, limit).seconds)
        return repays(price, past=past, future=future)

    def _make(self, name: str) -> None:
        if name == "packing":
            problem = self.tuned.problem
            plan = packed_plan(problem, self.tuned.product.plan.threads)
            self._take(operator_of(TunedMatrix.unchecked(problem, plan)), name)
            note_code(self.context, problem.matrix.dtype.char, name)
        else:
            self._take(self._tiers.operator(False, TIERS[name]), name)


class SolveClock:
    """Moves matrices up in a solve of unknown length, by its time since the first pause."""

    def __init__(self, *matrices: SystemMatrix) -> None:
        self._matrices, self._next_look = matrices, 0.0
        self._began: float | None = None

    def kernels(self) -> list[TunedMatrix]:
        """The best for each matrix. The time that making them takes is not counted as work."""
        now = perf_counter()
        self._began = now if self._began is None else self._began
        if (elapsed := now - self._began) > self._next_look:
            done = elapsed / sum(product_seconds(A.prices, A.kernels) for A in self._matrices)
            for A in self._matrices:
                A.move_up(done)
            self._began, self._next_look = perf_counter() - elapsed, LOOK_AGAIN * elapsed
        return [A.tuned for A in self._matrices]
