"""One orientation of a tuned matrix, with all that has been built for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from time import perf_counter
from typing import Any, Protocol, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.backends.backend import backend_of
from specspmv.backends.product import Product, build, pack
from specspmv.formats.kernel import Epilogue
from specspmv.formats.layout import Layout
from specspmv.frozen import frozen
from specspmv.plan import Plan
from specspmv.program.executable import Executable
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.jit import compile_seconds
from specspmv.runtime.lazy import cached_property
from specspmv.tuned import new_values
from specspmv.tuned.orientation import with_data
from specspmv.tuning.products import TunableProduct
from specspmv.tuning.record import Tuning
from specspmv.tuning.tuner import Tuner

SMALL_WORKSPACE = 1 << 20  # bytes, which are not worth freeing


class OperationState(Protocol):
    """What an operation, such as the product with many vectors, keeps with a tuned matrix."""

    def successor(self) -> Self:
        """The state for new values in the same layout."""

    def arrays(self) -> Iterable[Array]: ...


T = TypeVar("T")
State = TypeVar("State", bound=OperationState)


def _own_array(found: object) -> Iterable[Array]:
    return [found] if type(found) is np.ndarray else []


@frozen(eq=False)
class TunedMatrix:
    """A matrix with its chosen product. It never changes: new values make a new one.

    `layout` says where each entry went. Only updates need it, so it is kept from the first on.
    """

    problem: Problem
    product: Product
    tuning: Tuning
    tuner: Tuner
    layout: Layout | None = None
    _states: dict[type, OperationState] = field(default_factory=dict)
    _programs: WeakKeyDictionary[object, dict[object, Executable]] = field(
        default_factory=WeakKeyDictionary, init=False
    )
    _derived: dict[str, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.problem.forget()

    @classmethod
    def chosen(cls, problem: Problem, tuner: Tuner, start: float) -> TunedMatrix:
        """Tuned exactly as the user asked. `start` is when they began to wait."""
        _, built, tuning = tuner.choose(TunableProduct(problem, tuner.model), start)
        return cls(problem, built.product, tuning, tuner)

    @classmethod
    def replanned(cls, problem: Problem, tuner: Tuner) -> TunedMatrix:
        """Tuned with as much of what the user asked for as applies to this problem."""
        _, built, tuning = tuner.replan(TunableProduct(problem, tuner.model))
        return cls(problem, built.product, tuning, tuner)

    @classmethod
    def unchecked(cls, problem: Problem, plan: Plan) -> TunedMatrix:
        """Pack by a plan without a search or a check. Only for loops that all matrices share."""
        plan = methods.named(plan.method).complete(plan)
        product = build(problem, plan, pack(problem, plan))
        return cls(problem, product, Tuning("predicted", 0.0), Tuner("predict", calls=0))

    def run(self, dtype: np.dtype[Any], epilogue: Epilogue = "store") -> Executable:
        """`run(x, y, *scalars)` for one vector."""
        return self.compiled((dtype, epilogue), lambda: cpu.run(self.product, dtype, epilogue))

    @property
    def context(self) -> Context:
        return self.problem.context

    def apply(self, x: Symbol) -> Symbol:
        """`tuned @ x` in a listing."""
        return self.in_listing.apply(x)

    @cached_property
    def in_listing(self) -> cpu.Matrix:
        return cpu.Matrix(self.product, self.problem.matrix.dtype)

    def compiled(
        self, key: object, make: Callable[[], Executable], owner: object = None
    ) -> Executable:
        """A program on this matrix, made once. It follows updates, and goes when `owner` does."""
        owner = TunedMatrix if owner is None else owner
        known = self._programs.get(owner) or self._programs.setdefault(owner, {})
        return known.get(key) or known.setdefault(key, make())

    def keep_only_workspace_of(self, program: Executable) -> None:
        """Free the vectors that other programs keep, so that they do not add up."""
        for other in self._executables():
            if other is not program and other.workspace_bytes > SMALL_WORKSPACE:
                other.release()

    def remembered(
        self, name: str, make: Callable[[], T], arrays: Callable[[T], Iterable[Array]] = _own_array
    ) -> T:
        """Cache `make()` under `name` until the next update. `arrays` lists what it holds."""
        if name not in self._derived:
            self._derived[name] = make(), arrays
        return cast(T, self._derived[name][0])

    def state(self, kind: type[State]) -> State:
        """One operation's state, which is made on first use and follows updates."""
        return cast(State, self._states.get(kind) or self._states.setdefault(kind, kind()))

    def with_values(self, data: Array, keeps_layout: bool = True) -> TunedMatrix:
        """This pattern with new values. It keeps the code if they fit it, or else is tuned anew."""
        problem = replace(self.problem, matrix=with_data(self.problem.matrix, data))
        plan = self.product.plan
        method = methods.named(plan.method)
        fits = method.fits(plan, problem)
        if fits and method.layout_follows_values:
            repacked = TunedMatrix.replanned(problem, replace(self.tuner, method=plan))
            return replace(repacked, tuning=self.tuning, tuner=self.tuner)
        if fits:
            # From the old values, so that it is the very layout that the code was made for.
            layout = self.layout or pack(replace(self.problem), plan)
            if product := self.product.refilled(problem, layout):
                kept = layout if keeps_layout else self.layout
                states = {kind: state.successor() for kind, state in self._states.copy().items()}
                tuned = replace(self, problem=problem, product=product, layout=kept, _states=states)
                self._pass_code_to(tuned)
                return tuned
        return TunedMatrix.replanned(problem, self.tuner)

    def ready(self) -> TunedMatrix:
        """This matrix, prepared for a fast first update if its values are to change."""
        if not self.problem.changing:
            return self
        start, compiled = perf_counter(), compile_seconds()
        new_values.prepare(self.problem.context, self.problem.matrix)
        prepared = self.with_values(self.problem.matrix.data)
        tuning = self.tuning.extended(perf_counter() - start, compile_seconds() - compiled)
        return replace(prepared, tuning=tuning)

    def arrays(self) -> Iterator[Array]:
        """Every array that it keeps alive. Some may be shared with other tuned matrices."""
        matrix = self.problem.matrix
        yield from (matrix.data, matrix.indices, matrix.indptr, *self.product.arrays())
        for found, arrays in list(self._derived.values()):
            yield from arrays(found)
        yield from (array for program in self._executables() for array in program.arrays())
        yield from (array for state in list(self._states.values()) for array in state.arrays())
        yield from self.layout.orders() if self.layout else ()

    def _executables(self) -> list[Executable]:
        return [program for known in list(self._programs.values()) for program in [*known.values()]]

    def _pass_code_to(self, other: TunedMatrix) -> None:
        """Give `other`, which has the same kernels on new values, this one's compiled programs."""
        dtype, backend = self.problem.matrix.dtype, backend_of(self.product.target)
        if not backend.IS_HOST:
            backend.run(other.product, dtype)  # now, while the old product keeps the code loaded
            return
        self.run(dtype)
        old, new = ([t.problem.matrix.data, *t.product.arrays()] for t in (self, other))
        for owner, known in list(self._programs.items()):
            # An owner that multiplies by these very arrays must keep their values.
            held = () if owner is TunedMatrix else owner.arrays()  # type: ignore[attr-defined]
            if not any(array is old[0] for array in held):
                programs = known.copy().items()
                other._programs[owner] = {key: p.with_arrays(old, new) for key, p in programs}
