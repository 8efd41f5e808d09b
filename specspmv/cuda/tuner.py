"""The CPU's search and cache, with each plan built for the GPU and timed by its events."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NoReturn

from numpy.typing import DTypeLike

from specspmv.analysis.problem import Problem
from specspmv.cuda import device
from specspmv.cuda.grid import Gpu
from specspmv.cuda.operator import CudaOperator
from specspmv.cuda.product import DeviceProduct, require_method
from specspmv.cuda.space import DeviceSpace
from specspmv.ir.semiring import Semiring
from specspmv.matrix.canonical import canonical
from specspmv.methods.method import Method
from specspmv.operator.family import Family
from specspmv.operator.orientation import Orientation
from specspmv.operator.side import Side
from specspmv.plan import NotApplicable, Plan
from specspmv.product import Product
from specspmv.runtime import timing
from specspmv.selection.contest import Contest, Entrant
from specspmv.selection.search import Space
from specspmv.selection.tuner import Tuner


def posed(
    A: Any, gpu: Gpu, dtype: DTypeLike | None, semiring: Semiring, changing: bool = False
) -> Problem:
    matrix = canonical(A, dtype)
    if matrix.dtype.kind == "c":
        raise TypeError(f"kernels for a GPU take float32 and float64, not {matrix.dtype}")
    return Problem(matrix, gpu, 1, semiring, changing)


class DeviceContest(Contest):
    @cached_property
    def _operands(self) -> list[Any]:
        vectors = self.reference.x, self.reference.expected
        return [device.cupy().array(vector, blocking=True) for vector in vectors]

    def outcome(self) -> tuple[Product, tuple[float, float]]:
        """The two run on different processors, so timing them side by side would add nothing."""
        if self.leader is None or self.best is None:
            raise NotApplicable(self.refusal)
        return self.leader.product, (self.best.seconds, self.scipy_seconds)

    def _build(self, plan: Plan) -> Entrant:
        entrant = super()._build(plan)
        return replace(entrant, product=DeviceProduct.of(entrant.product))

    def _multiply(self, entrant: Entrant) -> timing.Call:
        assert isinstance(entrant.product, DeviceProduct)
        return partial(entrant.product.launcher(self.problem.matrix.dtype), *self._operands)

    def _contend(self, calls: dict[Plan, timing.Call]) -> dict[Plan, timing.Result]:
        return timing.contend(calls, turn=device.turn)


class DeviceTuner(Tuner):
    """Also the planner of its operator's transposes and updates."""

    contest = DeviceContest

    def tune(
        self, A: Any, dtype: DTypeLike | None, semiring: Semiring, changing: bool
    ) -> CudaOperator:
        """What `specspmv.tune` does for device="cuda", once it has checked its arguments."""
        if self.method is not None:
            require_method(self.method if isinstance(self.method, str) else self.method.method)
        gpu, start = device.current(), perf_counter()
        problem = posed(device.on_host(A), gpu, dtype, semiring, changing)
        given = Side(problem, *self.choose(problem, start), self)
        family = Family(given.ready_for_updates() if changing else given)
        return CudaOperator(family, device.number())

    def reduce(self, given: Side, orientation: Orientation) -> NoReturn:
        raise TypeError("an operator on a GPU cannot be pickled: save op.tocsr() and op.plan")

    def _forecast(self, problem: Problem, chosen: Iterable[Method]) -> Space:
        return DeviceSpace(problem, chosen)

    def _build(self, problem: Problem, plan: Plan) -> Product:
        return DeviceProduct.planned(problem, plan)
