"""The kernels that carry out a group's vector steps. Their work units are tiles of rows.

for tile in range(first, last):
    for row in rows of the tile, some vector registers at a time:
        all consecutive assignments and reductions, each vector loaded once
    partial_sums[tile] = the tile's part of each reduction
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.values import Complex, Number, Value, number
from specspmv.program.arithmetic import cast, conjugate, evaluate
from specspmv.program.partial_sums import ReductionKernel, columns
from specspmv.program.steps import (
    TRUTH,
    AddCombination,
    Assign,
    Expression,
    Operation,
    Project,
    Reduce,
    Span,
    Variable,
    VectorStep,
    mentions,
)
from specspmv.program.symbols import promoted
from specspmv.runtime.target import Target

CHAINS = 4  # registers that a sum is spread over, to hide the latency of an addition
BASIS_GROUP = 4  # basis vectors in one sweep: more would spill their sums out of the registers
# Below these, a sum of products may have lost digits to underflow. A tile's is then taken again,
# as is one that overflowed: in double precision, and if it was that already, scaled.
LEAST_SUM, RESCALE = {"f": 2.0**-80, "d": 2.0**-900}, 2.0**600
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)

Terms = list[tuple[Number, Number | None]]  # factors whose products are summed


@frozen
class VectorPass:
    steps: tuple[VectorStep, ...]
    name: str = "vector_pass"

    def emit(self, module: Module, target: Target) -> None:
        function = ReductionKernel(module, self.name)
        with function.b.loop(function.first, function.last) as index:
            tile = _Tile(function, index, self.steps, target)
            sweeps: dict[type, Callable[[list[Any]], None]]
            sweeps = {Project: tile.project, AddCombination: tile.combine}
            for sweep, run in groupby(self.steps, lambda s: sweeps.get(type(s), tile.elementwise)):
                sweep(list(run))
        function.b.ret()


class _Tile:
    """Emits sweeps over the rows of one tile, which stay in cache from one to the next."""

    def __init__(
        self, function: ReductionKernel, index: Value, steps: tuple[VectorStep, ...], target: Target
    ) -> None:
        self.function, self.b, self.index = function, function.b, index
        bounds = (function.geometry + 1).cast(np.int64)
        self.start, self.stop = bounds[index], bounds[index + 1]
        self.reductions, self.projections = columns(steps)
        vectors = [v for v in mentions(steps) if v.shape in ("vector", "row")]
        self.places = {vector: function.place(vector) for vector in vectors}
        self.lanes = target.simd.lanes * (2 if any(v.dtype in "fF" for v in vectors) else 1)
        self.parts = 2 if any(vector.dtype in "FD" for vector in vectors) else 1
        self.scalars = {
            operation: self._scalar(operation.operands[0], operation.dtype)
            for step in steps
            for operation in _broadcasts(getattr(step, "operands", ()), getattr(step, "value", ()))
        }

    def elementwise(self, steps: list[Any]) -> None:
        reductions = [step for step in steps if isinstance(step, Reduce)]
        distinct = list({(step.name, step.operands): step for step in reductions}.values())

        def body(row: Value, lanes: int) -> Terms:
            loaded: dict[Variable, Number] = {}
            for step in steps:
                if isinstance(step, Assign):
                    value = self._value(step.value, row, lanes, loaded)
                    (self.places[step.target] + row).store(value)
                    for other in [v for v in loaded if v.storage == step.target.storage]:
                        del loaded[other]  # two rows of a basis may be the same
                    loaded[step.target] = value
            return [self._terms(step, row, lanes, loaded) for step in distinct]

        sums = self._sweep(body, [_type_of_sum(step) for step in distinct])
        results = {
            (step.name, step.operands): self._in_range(step, total)
            for step, total in zip(distinct, sums, strict=True)
        }
        for step in reductions:
            cell = self.function.cell(self.index, self.reductions.index(step), step.target.dtype)
            cell[0] = results[step.name, step.operands]

    def project(self, steps: list[Any]) -> None:
        dtype, wide = steps[0].source.dtype, steps[0].target.dtype
        for first, members in self._over(steps[0].span, BASIS_GROUP // (1 + (len(steps) > 2))):

            def body(row: Value, lanes: int, members: list[Pointer] = members) -> Terms:
                rights = [(self.places[step.source] + row).load(lanes) for step in steps]
                lefts = [conjugate((member + row).load(lanes)) for member in members]
                return [(left, right) for left in lefts for right in rights]

            sums = iter(self._sweep(body, [dtype] * (len(members) * len(steps))))
            for i in range(len(members)):
                start = (first + i) * len(self.projections) + len(self.reductions)
                for step in steps:
                    column = start + self.projections.index(step)
                    self.function.cell(self.index, column, wide)[0] = cast(next(sums), wide)

    def combine(self, steps: list[Any]) -> None:
        """Consecutive combinations of one span share their sweeps over it."""
        for span, run in groupby(steps, lambda step: step.span):
            together = list(run)
            for first, members in self._over(span, BASIS_GROUP):
                self._add_members(together, first, members)

    def _add_members(
        self, steps: list[AddCombination], first: Value, members: list[Pointer]
    ) -> None:
        algebra = Algebra(np.dtype(steps[0].target.dtype))
        stored = [self.function.place(step.coefficients) + first for step in steps]
        weights = [[algebra.widen(place[i]) for i in range(len(members))] for place in stored]

        def body(row: Value, lanes: int) -> Terms:
            loaded = [(member + row).load(lanes) for member in members]
            for step, coefficients in zip(steps, weights, strict=True):
                target = self.places[step.target] + row
                total = target.load(lanes)
                for coefficient, member in zip(coefficients, loaded, strict=True):
                    total = algebra.multiply_add(coefficient, member, total)
                target.store(total)
            return []

        self._sweep(body, [], max(1, CHAINS // len(steps)))

    def _over(self, span: Span, together: int) -> Iterator[tuple[Value, list[Pointer]]]:
        """Emit loops over a span, `together` vectors at a time. Yields an index and pointers."""
        basis = self.function.place(span.basis)
        size, stride = self.function.integer(span.size), self.function.integer(span.stride)
        rest = size - size % together
        for start, stop, group in ((0, rest, together), (rest, size, 1)):
            with self.b.loop(start, stop, group) as first:
                yield first, [basis + (first + i) * stride for i in range(group)]

    def _scalar(self, variable: Any, dtype: str) -> Number:
        value = self.function.place(variable)[0]
        return value != 0 if dtype == TRUTH else cast(value, dtype)

    def _value(
        self, expression: Expression, row: Value, lanes: int, loaded: dict[Variable, Number]
    ) -> Number:
        def known(part: Any) -> Number | None:
            if isinstance(part, Variable):
                if part not in loaded:
                    loaded[part] = (self.places[part] + row).load(lanes)
                return loaded[part]
            if part.name == "noise":
                return _noise(row, lanes, part.dtype)
            return self.scalars[part].splat(lanes) if part.name == "broadcast" else None

        return evaluate(expression, known)

    def _terms(self, step: Reduce, row: Value, lanes: int, loaded: dict[Variable, Number]) -> Any:
        first = self._value(step.operands[0], row, lanes, loaded)
        if step.name == "sum":
            return first, None
        if step.operands[0] == step.operands[-1]:
            return first, first
        return conjugate(first), self._value(step.operands[1], row, lanes, loaded)

    def _in_range(self, step: Reduce, total: Number) -> Number:
        """The tile's partial sum, taken again with scaling if it overflowed or underflowed."""
        b, precision, wide = self.b, _type_of_sum(step).lower(), step.target.dtype
        total = cast(total, wide)
        if step.name == "sum" or (step.name, precision) == ("dot", "d"):
            return total
        size = abs(total.parts[0]).maximum(abs(total.parts[-1]))
        parts, scale = [b.variable(part) for part in total.parts], b.variable(size.like(1.0))
        with b.when(~((size > LEAST_SUM[precision]) & (size < math.inf))):
            if precision == "d":
                scale.set((size < 1).select(size.like(RESCALE), 1 / RESCALE))
            factor = scale.get()

            def body(row: Value, lanes: int) -> Terms:
                left, right = self._terms(step, row, lanes, {})
                scaled = left.map(lambda part: part.to("d") * factor)
                return [(scaled, scaled if left is right else right.map(lambda p: p.to("d")))]

            (again,) = self._sweep(body, [wide], registers=1)
            for part, value in zip(parts, again.parts, strict=True):
                part.set(value)
        return parts[0].sqrt() / scale if step.name == "norm" else number([p.get() for p in parts])

    def _sweep(
        self, body: Callable[[Value, int], Terms], dtypes: list[str], registers: int = CHAINS
    ) -> list[Number]:
        """Run `body` on all rows, and give the sum of each of its terms, in these types."""
        registers = max(1, registers // (max(len(dtypes), 1) * self.parts))
        width = self.lanes * (1 << registers.bit_length() - 1)
        algebras = [Algebra(np.dtype(dtype)) for dtype in dtypes]
        many, single = ([Sum(self.b, a, lanes) for a in algebras] for lanes in (width, 1))
        # Single rows at both ends, so that no vector access straddles two cache lines.
        begin = ((self.start + (self.lanes - 1)) & -self.lanes).minimum(self.stop)
        end = self.stop - (self.stop - begin) % width
        with self.b.loop(begin, end, width) as row:
            _accumulate(many, body(row, width))
        with self.b.loop(self.start, self.stop - (end - begin)) as index:
            _accumulate(single, body((index < begin).select(index, index + (end - begin)), 1))
        return [
            algebra.add(algebra.reduce(wide.value), narrow.value)
            for algebra, wide, narrow in zip(algebras, many, single, strict=True)
        ]


def _type_of_sum(step: Reduce) -> str:
    dtype = promoted(*(operand.dtype for operand in step.operands))
    return dtype.lower() if step.name == "norm" else dtype


def _accumulate(sums: list[Sum], terms: Terms) -> None:
    for total, (left, right) in zip(sums, terms, strict=True):
        if right is None:
            total.add(left)
        elif isinstance(left, Complex) and left is right:  # whose imaginary part is exactly zero
            square = left.real * left.real + left.imag * left.imag
            total.add(cast(square, total.algebra.dtype.char))
        else:  # the algebra takes a real factor only on the left
            total.add_product(*((left, right) if isinstance(right, Complex) else (right, left)))


def _broadcasts(*parts: Any) -> Iterator[Operation]:
    for part in parts:
        if isinstance(part, Operation):
            yield from [part] if part.name == "broadcast" else _broadcasts(*part.operands)
        elif type(part) is tuple:
            yield from _broadcasts(*part)


def _noise(row: Value, lanes: int, dtype: str) -> Value:
    rows = row.splat(lanes)
    mixed = (rows + rows.like(list(range(1, lanes + 1)) if lanes > 1 else 1)) * _GOLDEN
    mixed = (mixed ^ (mixed >> 32)) * _GOLDEN
    return (mixed >> 40).to(np.int32).to(dtype) * 2.0**-23 - 1.0
