"""The kernels that carry out a stage's statements. Their work units are tiles of rows.

    for tile in range(first, last):
        for row in rows of the tile, some vector registers at a time:
            all consecutive assignments and dot products, each vector loaded once
        ledger[tile] = the tile's part of each dot product

`Total` then adds up the tiles in order, so the result does not depend on who computed which.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from llvmlite import ir

from specspmv.ir.algebra import Algebra, Sum
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import I64, Complex, Index, Number, Value, number
from specspmv.runtime.target import Target
from specspmv.solvers import workspace
from specspmv.solvers.steps import (
    Append,
    Assign,
    Combine,
    Dot,
    Expression,
    Operation,
    Project,
    Scalar,
    Statement,
    Vector,
)

CHAINS = 4  # registers that a sum is spread over, to hide the latency of an addition
BASIS_GROUP = 4  # basis vectors in one sweep: more would spill their sums out of the registers

Pairs = list[tuple[Number, Number]]


@dataclass(frozen=True)
class Pass:
    """The statements, on a workspace whose vector `anchor` arrives as the kernel's `y`."""

    statements: tuple[Statement, ...]
    anchor: Vector
    dtype: np.dtype[Any]
    name: str = "fused"

    def emit(self, module: ir.Module, target: Target) -> None:
        frame = _Frame(self, module)
        with frame.b.loop(frame.first, frame.last) as index:
            tile = _Tile(frame, index, target)
            for on_basis, run in groupby(self.statements, _on_basis):
                if on_basis:
                    for statement in run:
                        tile.over_basis(statement)
                else:
                    tile.elementwise(list(run))
        frame.b.ret()


@dataclass(frozen=True)
class Total:
    """Add up the tiles' sums: `results` of them, and `projected` more for each basis vector."""

    results: int
    projected: int
    anchor: Vector
    dtype: np.dtype[Any]
    name: str = "total"

    def emit(self, module: ir.Module, target: Target) -> None:
        frame = _Frame(self, module)
        self._columns(frame, 0, self.results)
        if self.projected:
            end = frame.basis_length() * self.projected + workspace.RESULTS
            self._columns(frame, workspace.RESULTS, end)
        frame.b.ret()

    def _columns(self, frame: _Frame, start: Index, stop: Index) -> None:
        with frame.b.loop(start, stop) as column:
            total = Sum(frame.b, Algebra(workspace.wide(self.dtype)))
            with frame.b.loop(0, frame.geometry["tiles"]) as tile:
                total.add(frame.ledger(tile + workspace.FIRST_TILE)[column])
            frame.ledger(workspace.TOTALS)[column] = total.value


def _on_basis(statement: Statement) -> bool:
    return isinstance(statement, Project | Combine)


class _Frame:
    """The arguments that every kernel gets, as places in the workspace."""

    def __init__(self, kernel: Pass | Total, module: ir.Module) -> None:
        dtype, self.algebra = kernel.dtype, Algebra(kernel.dtype)
        self.b = Builder(module, kernel.name, [np.intp, dtype, dtype, np.float64, dtype, int, int])
        table, _, anchor, self._scalars, _, self.first, self.last = self.b.arguments
        self.geometry, self.bounds = table.follow(0, workspace.GEOMETRY), table.follow(1, np.int64)
        self._stride = self.geometry["stride"]
        self._origin: Pointer = anchor + self._stride * -kernel.anchor.slot

    def vector(self, slot: Index) -> Pointer:
        return self._origin + self._stride * slot

    def basis(self, index: Value) -> Pointer:
        return self.vector(~index)

    def basis_length(self) -> Value:
        return Value(self.b.code, self.b.code.fptosi(self._scalars[0].ref, I64))

    def scalar(self, position: int) -> Number:
        parts = [self._scalars[2 * position + part] for part in range(self._origin.parts)]
        return self.algebra.widen(number(parts))

    def ledger(self, row: Index) -> Pointer:
        start = (self._origin + self.geometry["ledger"]).cast(workspace.wide(self.algebra.dtype))
        return start + self.geometry["pitch"] * row


class _Tile:
    """Emits sweeps over the rows of one tile, which stay in cache from one to the next."""

    def __init__(self, frame: _Frame, index: Value, target: Target) -> None:
        self.frame, self.b, self.algebra = frame, frame.b, frame.algebra
        self.start, self.stop = frame.bounds[index], frame.bounds[index + 1]
        self.sums = frame.ledger(index + workspace.FIRST_TILE)
        self.parts = 2 if self.algebra.dtype.kind == "c" else 1
        self.lanes = target.simd.lanes * 8 * self.parts // self.algebra.dtype.itemsize

    def elementwise(self, statements: Sequence[Any]) -> None:
        frame = self.frame
        leaves = dict.fromkeys(leaf for statement in statements for leaf in _leaves(statement))
        scalars = {leaf: frame.scalar(leaf.position) for leaf in leaves if isinstance(leaf, Scalar)}
        vectors = {leaf: frame.vector(leaf.slot) for leaf in leaves if isinstance(leaf, Vector)}
        appends = any(isinstance(statement, Append) for statement in statements)
        following = frame.basis(frame.basis_length()) if appends else None
        dots = [statement for statement in statements if isinstance(statement, Dot)]
        distinct = list(dict.fromkeys((dot.left, dot.right) for dot in dots))

        def body(row: Value, lanes: int) -> Pairs:
            known: dict[Expression, Number] = {s: n.splat(lanes) for s, n in scalars.items()}

            def value(expression: Any) -> Number:
                if isinstance(expression, Operation):
                    operands = value(expression.left), value(expression.right)
                    return self._operate(expression.sign, *operands)
                if expression not in known:
                    known[expression] = (vectors[expression] + row).load(lanes)
                return known[expression]

            for statement in statements:
                if isinstance(statement, Assign):
                    known[statement.target] = value(statement.value)
                    (vectors[statement.target] + row).store(known[statement.target])
                elif isinstance(statement, Append) and following:
                    (following + row).store(value(statement.value))
            return [(value(left), value(right)) for left, right in distinct]

        totals = self._sweep(body, len(distinct))
        for dot in dots:
            self.sums[dot.column] = totals[distinct.index((dot.left, dot.right))]

    def over_basis(self, statement: Any) -> None:
        length = self.frame.basis_length()
        rest = length - length % BASIS_GROUP
        sweep = self._project if isinstance(statement, Project) else self._combine
        for start, stop, size in ((0, rest, BASIS_GROUP), (rest, length, 1)):
            with self.b.loop(start, stop, size) as first:
                sweep(statement, first, [self.frame.basis(first + k) for k in range(size)])

    def _project(self, statement: Project, first: Value, group: list[Pointer]) -> None:
        vectors = [self.frame.vector(vector.slot) for vector in statement.vectors]

        def body(row: Value, lanes: int) -> Pairs:
            rights = [(vector + row).load(lanes) for vector in vectors]
            lefts = [(member + row).load(lanes) for member in group]
            return [(left, right) for left in lefts for right in rights]

        sums = self.sums + (first * len(vectors) + workspace.RESULTS)
        for column, total in enumerate(self._sweep(body, len(group) * len(vectors))):
            sums[column] = total

    def _combine(self, statement: Combine, first: Value, group: list[Pointer]) -> None:
        target = self.frame.vector(statement.target.slot)
        stored = self.frame.ledger(workspace.COEFFICIENTS) + first
        coefficients = [self.algebra.widen(stored[k]) for k in range(len(group))]

        def body(row: Value, lanes: int) -> Pairs:
            total = (target + row).load(lanes)
            for coefficient, member in zip(coefficients, group, strict=True):
                total = self.algebra.multiply_add(coefficient, (member + row).load(lanes), total)
            (target + row).store(total)
            return []

        self._sweep(body, 0)

    def _sweep(self, body: Callable[[Value, int], Pairs], dots: int) -> list[Number]:
        """Run `body` on all rows, and give the dot products of the `dots` pairs that it returns."""
        registers = max(1, CHAINS // (max(dots, 1) * self.parts))
        widths = self.lanes * (1 << registers.bit_length() - 1), 1
        sums = {lanes: [Sum(self.b, self.algebra, lanes) for _ in range(dots)] for lanes in widths}
        # Single rows at both ends, so that no vector access straddles two cache lines.
        begin = ((self.start + (self.lanes - 1)) & -self.lanes).minimum(self.stop)
        end = self.stop - (self.stop - begin) % widths[0]
        with self.b.loop(begin, end, widths[0]) as row:
            _add_dots(sums[widths[0]], body(row, widths[0]))
        with self._outside(begin, end) as row:
            _add_dots(sums[1], body(row, 1))
        return [
            self.algebra.add(self.algebra.reduce(many.value), single.value)
            for many, single in zip(sums[widths[0]], sums[1], strict=True)
        ]

    @contextmanager
    def _outside(self, begin: Value, end: Value) -> Iterator[Value]:
        """A loop over the tile's rows before `begin` and from `end`."""
        with self.b.loop(self.start, self.stop - (end - begin)) as index:
            yield (index < begin).select(index, index + (end - begin))

    def _operate(self, sign: str, left: Number, right: Number) -> Number:
        if sign == "*":
            return self.algebra.multiply(left, right)
        return self.algebra.add(left, right if sign == "+" else right.map(Value.__neg__))


def _add_dots(sums: list[Sum], pairs: Pairs) -> None:
    for total, (left, right) in zip(sums, pairs, strict=True):
        if not isinstance(left, Complex):
            total.add_product(left, right)
        elif left is right:  # fused operations would leave rounding errors in the imaginary part
            square = left.real * left.real + left.imag * left.imag
            total.add(Complex(square, square.like(0.0)))
        else:
            total.add_product(Complex(left.real, -left.imag), right)


def _leaves(node: object) -> Iterator[Vector | Scalar]:
    if isinstance(node, Vector | Scalar):
        yield node
    elif isinstance(node, Operation | Assign | Dot | Append):
        for child in vars(node).values():
            yield from _leaves(child)
