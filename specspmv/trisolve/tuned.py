"""One tuned triangle, with all that has been built for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field, replace
from time import perf_counter

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.plan import NotApplicable, Plan
from specspmv.program.executable import Executable
from specspmv.program.language import multiply
from specspmv.program.symbols import Symbol, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.jit import compile_seconds
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.tasks import Pipeline
from specspmv.trisolve import methods
from specspmv.trisolve.many import for_many_vectors
from specspmv.trisolve.packed import PackedTriangle
from specspmv.trisolve.triangle import Triangle
from specspmv.trisolve.tunable import TunableSolve
from specspmv.tuning.record import Tuning
from specspmv.tuning.tuner import Tuner


@frozen(eq=False)
class TunedTriangle:
    """The inverse of a triangular matrix. It never changes: new values make a new one."""

    packed: PackedTriangle
    tuning: Tuning
    tuner: Tuner
    _pipelines: dict[tuple[str, int], Pipeline] = field(default_factory=dict, init=False)
    _programs: dict[tuple[str, int, bool], Executable] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        matrix: sp.csr_array,
        context: Context,
        tuner: Tuner,
        *,
        lower: bool,
        unit_diagonal: bool = False,
        changing: bool = False,
    ) -> TunedTriangle:
        """Tune canonical CSR, which is kept. A stray entry or a bad pivot is a ValueError."""
        start, compiled = perf_counter(), compile_seconds()
        triangle = Triangle.of(matrix, context, lower, unit_diagonal, changing)
        return cls.chosen(
            triangle, tuner, spent=(perf_counter() - start, compile_seconds() - compiled)
        )

    @classmethod
    def chosen(
        cls,
        triangle: Triangle,
        tuner: Tuner,
        is_strict: bool = True,
        spent: tuple[float, float] = (0, 0),
    ) -> TunedTriangle:
        """Tune as the user asked. Unless `is_strict`, options that do not apply are dropped.

        `spent` is the seconds that making the triangle took, and the part that was compiling.
        """
        tunable = TunableSolve(triangle, tuner.effort == "predict" or tuner.calls is not None)
        _, packed, tuning = tuner.choose(tunable) if is_strict else tuner.replan(tunable)
        triangle.forget()
        tuned = cls(packed, tuning.extended(*spent), tuner)
        tuned._programs[triangle.values.dtype.char, 1, False] = tunable.executable(packed)
        return tuned

    @property
    def triangle(self) -> Triangle:
        return self.packed.triangle

    @property
    def context(self) -> Context:
        return self.triangle.context

    @property
    def plan(self) -> Plan:
        return self.packed.plan

    def apply(self, x: Symbol) -> Symbol:
        """`tuned @ x` in a listing, which solves for each column, to the matrix's own precision."""
        dtype = promoted(self.triangle.values.dtype.char, x.dtype)
        vectors = x.columns(self.triangle.rows)
        if (key := (dtype, vectors)) not in self._pipelines:
            self._pipelines[key] = self._packed_for(vectors).pipeline(dtype)
        return multiply(self._pipelines[key], x)

    def run(self, dtype: str, vectors: int = 1, in_place: bool = False) -> Executable:
        """`run(b, x)`, or `run(x)` in place, for so many columns, to the precision of `dtype`."""
        if dtype in "dD" and self.triangle.values.dtype.char in "fF":
            return self._in_double.run(dtype, vectors, in_place)
        if (key := (dtype, vectors, in_place)) not in self._programs:
            self._programs[key] = self._packed_for(vectors).executable(dtype, in_place)
        return self._programs[key]

    def with_values(self, data: Array) -> TunedTriangle:
        """This pattern with new `matrix.data`, tuned anew only if they do not suit the plan."""
        triangle, packed = self.triangle.with_values(data), self.packed
        try:
            values = methods.named(self.plan.method).values(triangle, packed.layout)
        except NotApplicable:
            return TunedTriangle.chosen(triangle, self.tuner, is_strict=False)
        tuned = replace(self, packed=replace(packed, triangle=triangle, values=values))
        if tuned.shares_code(self):
            old, new = ([t.triangle.values, *t.packed.values] for t in (self, tuned))
            programs = self._programs.copy().items()
            tuned._programs.update({key: run.with_arrays(old, new) for key, run in programs})
        return tuned

    def shares_code(self, other: TunedTriangle) -> bool:
        """Whether a program on the other serves this one, given its `arrays` in their places."""
        same_kernels = self.packed.kernels("D") == other.packed.kernels("D")
        return self.packed.layout is other.packed.layout and same_kernels

    def arrays(self) -> Iterator[Array]:
        """The arrays of the matrix and its kernels, in an order that new values do not change."""
        triangle, matrix = self.triangle, self.triangle.matrix
        yield from (matrix.data, matrix.indices, matrix.indptr)
        yield from (triangle.values, triangle.columns, triangle.starts, *self.packed.arrays())
        yield from (order for order in self.packed.layout.orders if order is not None)

    def _packed_for(self, vectors: int) -> PackedTriangle:
        return self.packed if vectors == 1 else for_many_vectors(self.triangle, vectors)

    @cached_property
    def _in_double(self) -> TunedTriangle:
        """This triangle with its rows scaled in double precision, for double-precision vectors."""
        data = self.triangle.matrix.data
        return self.with_values(data.astype(np.result_type(data.dtype, np.float64)))
