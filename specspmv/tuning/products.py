"""The product of a matrix and a vector, as something to tune on any back end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from specspmv import methods
from specspmv.analysis.hypersparse import is_hypersparse
from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import seems_symmetric
from specspmv.analysis.values import kind
from specspmv.backends.backend import backend_of
from specspmv.backends.product import Product, build, pack
from specspmv.backends.reference import Reference, check_hypersparse
from specspmv.formats import costs
from specspmv.formats.gathered import gathered
from specspmv.formats.layout import Layout
from specspmv.methods.method import AFTER_PACKING, Estimate, Settings
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime import heap
from specspmv.runtime.arrays import Array
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.timing import Call
from specspmv.tuning import candidates, model, packed_cache
from specspmv.tuning.features import STRUCTURAL, features
from specspmv.tuning.general import plain_plan
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Prices, note_code
from specspmv.tuning.shipped_loops import on_shipped_loops
from specspmv.tuning.tunable import CacheKey, Tunable

# A product over both limits is freed while another is packed. That bounds the memory of a search,
# at the price of packing the winner again.
BULKY_BYTES, BULKY_SHARE = 48 << 20, 0.5  # the share is of the CSR arrays


class BuiltProduct(NamedTuple):
    """A product with its layout, which other plans may reuse, but other values may not.

    One from the cache has none, and was checked before it was stored.
    """

    layout: Layout | None
    product: Product


class TunableProduct(Tunable[BuiltProduct]):
    """`model_file` is None for the user's own model if there is one, else the shipped one."""

    def __init__(self, problem: Problem, model_file: Path | None = None) -> None:
        self.problem, self.model_file = problem, model_file
        self.backend, self.nbytes = backend_of(problem.target), problem.nbytes
        self._identity: str | None = None  # once the cache has been asked
        self._was_seen = False

    def candidates(self, method: str | None) -> Mapping[Plan, Estimate]:
        problem, backend = self.problem, self.backend
        if method:
            backend.require(method, {})
        known = [methods.named(method)] if method else methods.REGISTRY.values()
        offered = list(filter(backend.offers, known))
        if backend.IS_HOST:
            trained = model.load(model.locate(self.model_file))
            viable = candidates.viable(problem, offered)
            self.is_modelled = problem.target.simd.name in trained.simds
            note_code(problem.context, problem.matrix.dtype.char, "predict", "measure", "recall")
            found = features(problem, structural=not STRUCTURAL.isdisjoint(trained.inputs))
            return trained.predict(found, problem.target.simd.name, viable)
        # The model knows only CPUs, so elsewhere the methods' own estimates rank the plans.
        plans = [
            plan.replace(**{n: off for n, off in backend.UNUSED.items() if n in plan.parameters})
            for plan in candidates.first_guesses(problem, offered)
        ]
        return {plan: candidates.estimate(problem, plan) for plan in plans}

    def build(self, plan: Plan, leader: BuiltProduct | None) -> BuiltProduct:
        """Whatever the plan has in common with the leader's is shared, not packed again."""
        self.backend.require(plan.method, plan.parameters)
        if (
            leader is None
            or leader.layout is None
            or not self.shares_build(leader.product.plan, plan)
        ):
            layout = self._pack(plan)
            return BuiltProduct(layout, build(self.problem, plan, layout))
        layout, product = leader.layout, leader.product
        if product.plan.parameters.get("values") == plan.parameters.get("values"):
            return BuiltProduct(layout, replace(product, plan=plan))
        return BuiltProduct(layout, build(self.problem, plan, layout))

    def shares_build(self, leader: Plan, plan: Plan) -> bool:
        later = {name: plan[name] for name in AFTER_PACKING if name in plan.parameters}
        return leader.replace(**later) == plan

    def is_bulky(self, built: BuiltProduct) -> bool:
        return built.product.nbytes > max(BULKY_BYTES, BULKY_SHARE * self.nbytes)

    def check(self, built: BuiltProduct) -> None:
        if built.layout is None:
            self.backend.run(built.product, self.problem.matrix.dtype)  # which loads its code
        elif is_hypersparse(self.problem):
            check_hypersparse(self.problem, built.product)
        else:
            self._reference.check(built.product, self._y)

    def call(self, built: BuiltProduct) -> Call:
        return self.backend.call(built.product, *self._operands)

    def variations(self, plan: Plan) -> list[Settings]:
        changes = candidates.variations(self.problem, plan)
        return [change for change in changes if change.keys().isdisjoint(self.backend.UNUSED)]

    def thread_counts(self, plan: Plan, seconds: float) -> list[int]:
        return candidates.thread_counts(self.problem, plan, seconds)

    def complete(self, plan: Plan) -> Plan:
        return methods.REGISTRY.complete(plan, self.problem.threads)

    def admit(self, built: BuiltProduct) -> None:
        if built.product.nbytes > costs.MAX_GROWTH * self.problem.nbytes:
            raise NotApplicable(
                f"{built.product.plan} takes over {costs.MAX_GROWTH} times the bytes of CSR"
            )

    def hastened(self, built: BuiltProduct, calls: float) -> BuiltProduct:
        """Not for a matrix that has come again, since its arrays are about to be cached."""
        if built.layout is None or self._was_seen or not self.backend.IS_HOST:
            return built
        product = on_shipped_loops(self.problem, built.layout, built.product, calls)
        return BuiltProduct(built.layout, product)

    def likeness(self, built: BuiltProduct) -> object:
        return likeness(built.product)

    def rewrite_input(self) -> None:
        np.positive(self._operands[0], out=self._operands[0])

    def baseline(self) -> Call:
        matrix, x = self.problem.matrix, self._reference.x
        return lambda: matrix @ x

    def shortcut(self, calls: float) -> Plan | None:
        problem = self.problem
        is_hopeless = self.backend.IS_HOST and is_hypersparse(problem)
        is_brief = calls < math.inf and not repays_tuning(problem, calls)
        return plain_plan(problem) if is_hopeless or is_brief else None

    def cache_key(self, method: str | None) -> CacheKey | None:
        if (store := self.problem.context.store) is None:
            return None
        problem, estimator = self.problem, model.identity(model.locate(self.model_file))
        # The key takes an analysis of the values, so it is itself kept for the very same matrix.
        self._identity = repr((packed_cache.digest(problem.matrix), _setting(problem, method)))
        known = store.get("packed", self._identity)
        self._was_seen = known is not None
        if known is None:
            store.put("packed", self._identity, known := key(problem, method).encode())
        return CacheKey(store, known.decode(), estimator)

    def recall(self, plan: Plan) -> BuiltProduct | None:
        if (store := self.problem.context.store) is None or not self._was_seen:
            return None
        product = packed_cache.load(store, f"{self._identity} {plan}", self.problem, plan)
        return None if product is None else BuiltProduct(None, product)

    def remember(self, built: BuiltProduct, was_timed: bool) -> None:
        """Writing is a small part of a search; otherwise it waits for the matrix to come again."""
        store, product = self.problem.context.store, built.product
        is_new = built.layout is not None and self.backend.IS_HOST
        if store and is_new and (was_timed or self._was_seen):
            packed_cache.save(store, f"{self._identity} {product.plan}", self.problem, product)

    def _pack(self, plan: Plan) -> Layout:
        if self.nbytes <= BULKY_BYTES:
            return pack(self.problem, plan)
        heap.trim()  # or the last build's freed arrays would add to the peak
        layout = pack(self.problem, plan)
        heap.trim()  # and packing's temporaries
        return gathered(self.problem, layout)

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.problem)

    @cached_property
    def _y(self) -> Array:
        return np.empty(self.problem.rows, self.problem.matrix.dtype)

    @cached_property
    def _operands(self) -> list[Any]:
        vectors = [self._reference.x, self._y]
        return vectors if self.backend.IS_HOST else list(map(self.backend.resident, vectors))


def repays_tuning(problem: Problem, calls: float) -> bool:
    """Whether so many multiplies repay the predicted plan, in place of plain CSR."""
    prices = Prices.of(problem.matrix, problem.context)
    saving = (1 - prices.share("predict")) * prices.operation("csr")
    return repays(prices.setup("predict"), future=calls * saving)


def likeness(product: Product) -> object:
    """Equal for products whose plans differ in ways that have no effect on this matrix."""
    backend = backend_of(product.target)
    parts = [
        (backend.kernel(product, part, np.dtype(float)), part.bounds.tobytes())
        for group in product.phases
        for part in group
    ]
    alternates = product.plan.parameters.get("alternate", False)
    return product.plan.threads, alternates, product.nbytes, *parts


def _setting(problem: Problem, method: str | None) -> object:
    return problem.changing, problem.semiring, problem.target, problem.threads, method


def key(problem: Problem, method: str | None) -> str:
    """Equal for matrices with the same pattern and the same kind of values, in one context."""
    A, values = problem.matrix, kind(problem)
    pattern = xxhash.xxh3_128(A.indptr)
    pattern.update(A.indices)
    few = values._replace(distinct=(values.distinct - 1).bit_length())
    symmetric = not problem.changing and values.distinct > 2 and seems_symmetric(problem)
    context = _setting(problem, method)
    return repr((pattern.hexdigest(), A.shape, A.dtype.str, few, symmetric, context))
