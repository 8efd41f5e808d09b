"""What a layout for many vectors is, and the parameters that all share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from specspmv.backends.product import Packed, Product
from specspmv.formats.encodings import Encoded, encode
from specspmv.formats.layout import Layout, Part
from specspmv.formats.row_loops import StageArrays, StageLoop
from specspmv.formats.source import Source
from specspmv.methods.method import Parameterised, Parameters, Settings
from specspmv.plan import Plan
from specspmv.runtime.target import LINE_BYTES
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.rows_of_x import RowsLoop

# These apply to a packed layout, so changing one packs nothing again.
SHARED: Parameters = {
    "values": ("plain", "fast"),
    "fetch": ("nothing", "y", "near", "far"),  # prefetch Y, or also X into L1 or into L2
    "aligned": (False, True),  # first copy X onto whole cache lines
    "alternate": (False, True),  # every other call takes the tiles backwards, while they are cached
}


class SpMMMethod(Parameterised, ABC):
    """It must add a row's terms in the order of its entries, as plain CSR does.

    A parameter that is a size may also take settings between those that `parameters` lists.
    """

    rank: ClassVar[int]  # the lower goes first among equal estimates; the lowest suits any matrix
    carries_sums: ClassVar[bool] = False  # from part to part, in scratch of the size of Y

    @abstractmethod
    def candidates(self, problem: SpMMProblem) -> Iterator[tuple[Settings, float]]:
        """Settings that are worth a try, if any, each with its expected cycles for an entry."""

    @abstractmethod
    def variations(self, problem: SpMMProblem, plan: Plan) -> Iterator[Settings]:
        """Changes to try, one after another, on a plan that has won so far."""

    @abstractmethod
    def pack(self, problem: SpMMProblem, plan: Plan) -> Layout:
        """The loops and their index arrays."""

    def values(self, problem: SpMMProblem, plan: Plan, part: Part[Any]) -> list[Encoded]:
        return [encode(Source(problem, stream), plan["values"]) for stream in part.streams]

    def prefetches_y(self, plan: Plan) -> bool:
        """Whether rows of Y come in an order that the processor cannot foresee."""
        return False

    def product(self, problem: SpMMProblem, plan: Plan, layout: Layout) -> Product:
        """The matrix's values in a layout that was packed for this plan."""
        parts = [Packed.of(part, self.values(problem, plan, part)) for part in layout.parts]
        shape = problem.rows * problem.vectors, problem.cols * problem.vectors
        product = Product(plan, problem.context, problem.semiring, shape, None, parts, None, None)
        scratch = shape[0] if self.carries_sums else 0
        return self.varied(problem, plan, replace(product, scratch=scratch))

    def varied(self, problem: SpMMProblem, plan: Plan, product: Product) -> Product:
        """The same arrays, with the plan's `fetch`, `aligned` and `alternate`."""
        fetching = problem, plan["fetch"], self.prefetches_y(plan)
        parts = [
            replace(p, loop=p.loop.prefetching(*fetching)) if isinstance(p.loop, RowsLoop) else p
            for p in product.parts
        ]
        stage = _aligned_copy(product.shape[1], plan.threads) if plan["aligned"] else None
        return replace(product, plan=plan, parts=parts, stage=stage)


def _aligned_copy(length: int, threads: int) -> Packed:
    """numpy starts an array 16 bytes into a cache line, so that many loads of X straddle two."""
    bounds = np.linspace(0, length, threads + 1).astype(np.int64)
    bounds[:-1] -= bounds[:-1] % LINE_BYTES
    loop, arrays = StageLoop(reordered=False, scaled=False), StageArrays(None)
    return Packed.of(Part("aligned copy of X", loop, arrays, (), bounds, np.diff(bounds) / 2), ())
