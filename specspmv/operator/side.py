"""One orientation of a tuned matrix, with all that has been built for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.kernels.frame import Finish
from specspmv.kernels.rows import ManyVectors
from specspmv.packing import costs
from specspmv.packing.layout import Layout
from specspmv.packing.rowwise import row_layout
from specspmv.plan import Plan
from specspmv.product import Product, build
from specspmv.runtime.program import Array, Run
from specspmv.runtime.store import Store, using
from specspmv.tuning import Tuning

SHARE_CYCLES = 8000  # of a product with many vectors, to be worth another thread


class Planner(Protocol):
    """Whatever chose the first plan, to choose more: for transposes and for new values."""

    @property
    def store(self) -> Store | None: ...

    def replan(self, problem: Problem) -> tuple[Product, Tuning]: ...


@dataclass(frozen=True, eq=False)
class Side:
    """`layout` holds the order of the entries, which only new values need. It is kept once used."""

    problem: Problem
    product: Product
    tuning: Tuning
    planner: Planner
    layout: Layout | None = None
    _by_count: dict[int, Product] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.problem.forget()

    def run(self, dtype: np.dtype[Any], finish: Finish = "store", vectors: int = 1) -> Run:
        """The product with so many vectors, interleaved."""
        product = self.product if vectors == 1 else self._many(vectors)
        with using(self.planner.store):
            return product.run(dtype, finish)

    def with_values(self, matrix: sp.csr_array) -> Side:
        """For a matrix with the same pattern: on the same code if that fits, else planned anew."""
        problem, plan = replace(self.problem, matrix=matrix), self.product.plan
        method = methods.named(plan.method)
        with using(self.planner.store):
            if method.fits(plan, problem):
                layout = self.layout or method.pack(problem, plan)
                if product := self.product.refilled(problem, layout):
                    return Side(problem, product, self.tuning, self.planner, layout)
        return Side(problem, *self.planner.replan(problem), self.planner)

    def arrays(self) -> Iterator[Array]:
        matrix = self.problem.matrix
        yield from (matrix.data, matrix.indices, matrix.indptr, *self.product.arrays())
        for part in self.layout.parts if self.layout else ():
            for stream in part.streams:
                yield from (array for array in (stream.order, stream.rows) if array is not None)

    def _many(self, count: int) -> Product:
        """With a row of X across the lanes, CSR as it is keeps the vector units busy."""
        if count not in self._by_count:
            problem, work = replace(self.problem), -(-count // self.problem.lanes)
            cycles = work * (costs.SCALAR_ENTRY * problem.nnz + costs.SCALAR_ROW * problem.rows)
            plan = Plan("csr", max(1, min(problem.threads, int(cycles / SHARE_CYCLES))))
            layout = row_layout(
                problem, ManyVectors(count), problem.matrix.indices, plan.threads, work
            )
            shape = problem.rows * count, problem.cols * count
            self._by_count[count] = replace(build(problem, plan, layout), shape=shape)
        return self._by_count[count]
