"""The kernels that an adaptive product moves through, and what each is expected to cost.

| Tier                | Kernel                            | Works on                            |
|---------------------|-----------------------------------|-------------------------------------|
| SCIPY               | scipy's own                       | the matrix's arrays                 |
| GENERAL             | threaded CSR, or SpMM             | those if they are CSR, else a copy  |
| PACKED              | a packing that needs no search    | its own packed copy                 |
| PREDICTED, MEASURED | what a search finds               | its own packed copy                 |

Integers and booleans are converted, so all their tiers but scipy's work on a copy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from specspmv.adaptive.matrices import (
    arrays_of,
    check_indices,
    checksum,
    floating,
    floating_type,
    has_kernels,
    transpose_of,
    unchecked,
)
from specspmv.adaptive.tiers import Multiply, Tier, Work
from specspmv.analysis.hypersparse import has_mostly_empty_rows, is_hypersparse
from specspmv.analysis.problem import Problem
from specspmv.analysis.values import all_equal
from specspmv.backends import cpu
from specspmv.backends.product import Product, build, pack
from specspmv.backends.reference import Reference
from specspmv.matrix.assemble import VALUE_TYPES
from specspmv.matrix.canonical import borrowed, canonical
from specspmv.methods import named
from specspmv.operator import operands
from specspmv.operator.inside import transposes_of
from specspmv.operator.operator import Operator
from specspmv.plan import NotApplicable
from specspmv.program.language import Columns
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.spmm import many_vectors as layouts
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.product import many_vectors
from specspmv.spmm.tunable import TunableSpMM
from specspmv.tuned.duplicates import in_double
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuned.orientation import AS_GIVEN
from specspmv.tuned.transposes import Origin, TransposeCache
from specspmv.tuning.calibration import ENTRY_CYCLES, rates
from specspmv.tuning.general import (
    SELL_FROM,
    has_long_rows,
    packed_plan,
    plain_plan,
)
from specspmv.tuning.prices import CODE_TERMS, CodeLocator, Price, Prices, Size, note_code, share
from specspmv.tuning.tuner import Tuner

EFFORTS = {Tier.PREDICTED: "predict", Tier.MEASURED: "measure"}
SET_UPS = {Tier.GENERAL: "general", Tier.PACKED: "packing", **EFFORTS}  # in the price list
# What scipy can multiply must not fail because a faster way was tried.
REFUSALS = NotApplicable, ArithmeticError, MemoryError, ValueError


class MatrixKernels:
    """The `TierKernels` of a matrix that `has_kernels`. Each tier sets the tuner's effort."""

    def __init__(self, matrix: Any, context: Context, tuner: Tuner) -> None:
        self.matrix, self._context, self._tuner = matrix, context, tuner
        self._fingerprint: str | None = None
        self.forget()

    def forget(self) -> None:
        self._converted: dict[bool, Any] = {}
        self._operators: dict[bool, tuple[Tier, Operator]] = {}
        self._begun: set[tuple[Tier, Work]] = set()
        self._sizes: dict[bool, Size] = {}
        self._gains: dict[tuple[Tier, Work], float] = {}
        self._lent: dict[bool, Operator] = {}
        self._prices: dict[tuple[Tier, Work], Price] = {}

    def has_changed(self) -> bool:
        before, self._fingerprint = self._fingerprint, checksum(self.matrix)
        if before is None:
            self._prices = {}  # the cache can now be asked about this matrix
        return before not in (None, self._fingerprint)

    def comparison(self) -> Callable[[], bool]:
        matrix, fingerprint = self.matrix, self._fingerprint
        return lambda: checksum(matrix) == fingerprint

    def tiers(self, work: Work) -> Sequence[Tier]:
        if work.dtype not in VALUE_TYPES or work.vectors == 0:
            return ()
        if len(work.shape) > 1:
            has_layouts = work.vectors > 1 and layouts.suits_search(
                self.matrix, work.vectors, work.dtype
            )
            return (Tier.GENERAL, *EFFORTS) if has_layouts else (Tier.GENERAL,)
        return (Tier.GENERAL, Tier.PACKED, *EFFORTS) if self._can_pack else (Tier.GENERAL, *EFFORTS)

    def is_live(self, tier: Tier, work: Work) -> bool:
        if tier is not Tier.GENERAL or not self._is_csr(work.transposed):
            return False
        # DCSR, which one vector gets then, keeps its own list of the rows that have entries.
        problem = Problem(self._oriented(work.transposed), self._context)
        return work.vectors > 1 or not has_mostly_empty_rows(problem)

    def gain(self, tier: Tier, work: Work) -> float:
        if (found := self._gains.get((tier, work))) is None:
            found = self._gains[tier, work] = 1 - self._share(tier, work)
        return found

    def price(self, tier: Tier, work: Work, limit: float) -> Price:
        if tier in EFFORTS and work.vectors > 1:
            return self._layout_price(tier, work, limit)
        if tier in EFFORTS and tier <= self._tuned(work.transposed):
            return Price(0.0)
        if (tier, work) not in self._prices:
            prices = self._price_list(self._loop_variant(work) if tier is Tier.GENERAL else None)
            if (least := prices.work("recall" if tier in EFFORTS else SET_UPS[tier])) > limit:
                return Price(least)  # without a look at the disk
            seconds, kept = prices.setup(
                self._tuning(tier, work) if tier in EFFORTS else SET_UPS[tier]
            )
            if not (self._is_csr(work.transposed) or work.transposed in self._converted):
                seconds += prices.work("to csr")
            self._prices[tier, work] = Price(seconds, kept)
        return self._prices[tier, work]

    def scipy_forecast(self) -> float:
        return float(max(self.matrix.data.size, 1) * ENTRY_CYCLES * rates(self._context).cycle)

    def head_start(self, tier: Tier, work: Work) -> Callable[[], object] | None:
        """Compiling for many vectors, or a prediction. A search needs the cores to itself."""
        if self._context.threads == 1 or (tier, work) in self._begun:
            return None
        self._begun.add((tier, work))
        self._prices = {}
        if tier is Tier.GENERAL and work.vectors > 1:
            readiness = CodeLocator(self._context, self._loop_variant(work))("general")
            is_absent = CODE_TERMS[readiness] == "compile"
            return partial(self._compile_general, work) if is_absent else None
        if tier is Tier.PREDICTED and work.vectors == 1 and not self._operators:
            with suppress(*REFUSALS):
                tune, operators = self._tuning_of_copy(work.transposed, tier), self._operators
                # If the matrix has changed by then, `forget` has let go of this dictionary.
                return lambda: operators.setdefault(work.transposed, (tier, tune()))
        return None

    def build(self, tier: Tier, work: Work) -> Multiply | None:
        if tier is Tier.SCIPY:
            matrix = self._oriented(work.transposed)
            return matrix._matmul_vector if len(work.shape) == 1 else matrix._matmul_multivector
        self._prices = {}
        with suppress(*REFUSALS):
            if tier not in EFFORTS:
                return self._general(work) if tier is Tier.GENERAL else self._packed(work)
            if work.vectors > 1:
                return self._laid_out(tier, work)
            operator = self.operator(work.transposed, tier)
            operator @ np.zeros(work.shape, work.dtype)  # it builds some code on first use
            return operator.__matmul__
        return None

    def lend(self, transposed: bool) -> Operator:
        """The best operator so far, or a measured one, as a copy that its holder may update."""
        own = self.operator(transposed, self._tuned(transposed) or Tier.MEASURED)
        lent = self._lent.get(transposed)
        if lent is None or transposes_of(lent).given is not transposes_of(own).given:
            self._lent[transposed] = copy.copy(own)
        return self._lent[transposed]

    def operator(self, transposed: bool, tier: Tier) -> Operator:
        if self._tuned(transposed) < tier:
            if self._tuned(not transposed) >= tier:  # a symmetric matrix needs no second copy
                tier, other = self._operators[not transposed]
                self._operators[transposed] = tier, other.T
            else:
                self._operators[transposed] = tier, self._tuning_of_copy(transposed, tier)()
        return self._operators[transposed][1]

    def _tuning_of_copy(self, transposed: bool, tier: Tier) -> Callable[[], Operator]:
        """Copy the matrix now, and give the function that tunes that copy."""
        matrix, csr = self._oriented(transposed), self._converted.get(transposed)
        if matrix.format == "coo" or matrix.dtype not in VALUE_TYPES:
            matrix = self._csr(transposed)
        tuner, note = replace(self._tuner, effort=EFFORTS[tier]), self._note(tier, transposed)
        tune, store = _tuning(matrix, self._context, tuner, csr), self._context.store

        def tune_and_note() -> Operator:
            operator = tune()
            if store:
                store.put("decision", note, b"tuned")
            return operator

        return tune_and_note

    def _compile_general(self, work: Work) -> None:
        """By a stand-in with one entry, since the code depends only on the types."""
        values, index = floating_type(self.matrix), arrays_of(self.matrix)[1].dtype
        arrays = np.ones(1, values), np.zeros(1, index), np.arange(2, dtype=index)
        problem = Problem(unchecked("csr", arrays, (1, 1)), self._context)
        cpu.run(_general_product(problem, work), np.result_type(values, work.dtype))
        note_code(self._context, self._loop_variant(work), "general")

    @property
    def _can_pack(self) -> bool:
        return bool(self.matrix.data.size >= SELL_FROM)

    def _tuned(self, transposed: bool) -> Tier:
        return self._operators[transposed][0] if transposed in self._operators else Tier.SCIPY

    def _is_csr(self, transposed: bool) -> bool:
        """Whether the general loops can read the matrix's own arrays."""
        format = "csc" if transposed else "csr"
        return self.matrix.format == format and self.matrix.dtype in VALUE_TYPES

    def _oriented(self, transposed: bool) -> Any:
        return transpose_of(self.matrix) if transposed else self.matrix

    def _share(self, tier: Tier, work: Work) -> float:
        """Of the time on the tier below."""
        size = self._size(work.transposed)
        if tier is Tier.PREDICTED and work.vectors > 1:
            return share("many vectors", size)
        below = share("packing", size) if tier is Tier.PREDICTED and self._can_pack else 1
        return share(SET_UPS[tier], size) / below

    def _price_list(self, variant: object) -> Prices:
        dtype = floating_type(self.matrix)
        return Prices.sized(self._size(False), self._context, variant or dtype.char)

    def _size(self, transposed: bool) -> Size:
        if (size := self._sizes.get(transposed)) is None:
            size = Size.of(self._oriented(transposed), self._context)
            size = size._replace(itemsize=floating_type(self.matrix).itemsize)
            self._sizes[transposed] = size
        return size

    def _csr(self, transposed: bool) -> Any:
        """Unsorted columns and duplicates are kept, since the general loops do not mind them."""
        if transposed in self._converted:
            return self._converted[transposed]
        check_indices(self.matrix)
        matrix = self._oriented(transposed)
        if self._is_csr(transposed):
            return matrix
        return self._converted.setdefault(transposed, floating(matrix).tocsr())

    def _general(self, work: Work) -> Multiply | None:
        matrix = self._csr(work.transposed)
        if not has_kernels("csr", arrays_of(matrix), matrix.shape):
            return None
        product = _general_product(Problem(matrix, self._context), work)
        multiply = _multiply(product, matrix, work)
        note_code(self._context, self._loop_variant(work), "general")
        return multiply

    def _packed(self, work: Work) -> Multiply | None:
        given = self._csr(work.transposed)
        problem = Problem(borrowed(given), self._context, generic=True)
        if is_hypersparse(problem) or in_double(given, problem.matrix) is not None:
            return None
        plan = packed_plan(problem, plain_plan(problem).threads)
        if plan.method != "diagonal" and all_equal(problem):
            plan = plan.replace(values="fast")
        product = TunedMatrix.unchecked(problem, plan).product
        Reference(problem).check(product)
        multiply = _multiply(product, problem.matrix, work)
        note_code(self._context, problem.matrix.dtype.char, "packing")
        return multiply

    def _layout_price(self, tier: Tier, work: Work, limit: float) -> Price:
        if (tier, work) not in self._prices:
            name = layouts.SET_UPS[EFFORTS[tier]]
            prices = Prices.of(self.matrix, self._context, work.vectors, self._layout_variant(work))
            if prices.work(name) > limit:
                return Price(prices.work(name))
            self._prices[tier, work] = prices.setup(name)
        return self._prices[tier, work]

    def _laid_out(self, tier: Tier, work: Work) -> Multiply | None:
        """A search's layout for many vectors, on a copy that no change of the matrix reaches."""
        given, (dtype, block) = self._csr(work.transposed), self._layout_variant(work)
        problem = Problem(canonical(given), self._context)
        if is_hypersparse(problem) or in_double(given, problem.matrix) is not None:
            return None
        tunable = TunableSpMM(SpMMProblem.of(problem, block.vectors, dtype))
        product = replace(self._tuner, effort=EFFORTS[tier]).choose(tunable).built.product
        note_code(self._context, (dtype, block), *layouts.SET_UPS.values())
        return _multiply(product, problem.matrix, work)

    def _layout_variant(self, work: Work) -> layouts.Key:
        return np.result_type(floating_type(self.matrix), work.dtype), Columns(work.vectors)

    def _loop_variant(self, work: Work) -> object:
        """Equal for products that share their general loop, as far as the mean row tells."""
        (data, indices, _), values = arrays_of(self.matrix), floating_type(self.matrix)
        is_vectorised = has_long_rows(data.size, self.matrix.shape[work.transposed], self._context)
        loop = work.vectors if work.vectors > 1 else ("vectorised" if is_vectorised else "scalar")
        return values.char, indices.dtype.char, work.dtype.char, loop

    def _tuning(self, tier: Tier, work: Work) -> str:
        """The set-up that it would take. Until the matrix has a checksum, that is the cheapest."""
        store = self._context.store
        if store is None or not store.has_any("decision"):
            return EFFORTS[tier]
        notes = [self._note(other, work.transposed) for other in EFFORTS if other >= tier]
        is_known = not self._fingerprint or any(store.get("decision", note) for note in notes)
        return "recall" if is_known else EFFORTS[tier]

    def _note(self, tier: Tier, transposed: bool) -> str:
        """Says that a decision is cached. Its own key would take analysis to work out."""
        setting = self._context.target, self._context.threads, self.matrix.format
        return repr(("note", self._fingerprint, transposed, EFFORTS[tier], setting))


def tuned_operator(matrix: Any, context: Context, tuner: Tuner) -> Operator:
    """What `specspmv.tune` would give."""
    return _tuning(matrix, context, tuner, None)()


def _tuning(matrix: Any, context: Context, tuner: Tuner, csr: Any) -> Callable[[], Operator]:
    """All that reads the matrix happens now. `csr` is the same one, if it is already converted."""
    start = perf_counter()
    problem = Problem(canonical(matrix if csr is None else csr), context)
    origin = Origin.of(matrix, problem.matrix)

    def tune() -> Operator:
        tuned = TunedMatrix.chosen(problem, tuner, start)
        return Operator(TransposeCache.of(origin, tuned), AS_GIVEN)

    return tune


def _multiply(product: Product, matrix: Any, work: Work) -> Multiply:
    dtype = np.result_type(matrix.dtype, work.dtype)
    run, shape, empty = cpu.run(product, dtype), (matrix.shape[0], *work.shape[1:]), np.empty

    def multiply(x: Array) -> Array:
        y = empty(shape, dtype)
        if not (run(x, y) or run(operands.flat(x, dtype), y.reshape(-1))):
            raise RuntimeError("the operand changed during the call")
        return y

    return multiply


def _general_product(problem: Problem, work: Work) -> Product:
    if work.vectors > 1:
        return many_vectors(problem, work.vectors)
    plan = plain_plan(problem)
    plan = named(plan.method).complete(plan)
    return build(problem, plan, pack(problem, plan))
