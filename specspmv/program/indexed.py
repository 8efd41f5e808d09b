"""Variables that take an index: arrays of scalars, and bases of vectors.

Every index is checked when the program runs.
"""

from __future__ import annotations

from typing import NoReturn

from specspmv.program.steps import (
    AddCombination,
    Assign,
    Expression,
    Immediate,
    LengthOf,
    Operation,
    Project,
    Require,
    Select,
    Span,
    Variable,
)
from specspmv.program.symbols import Operand, Symbol, converted, lifted, promoted
from specspmv.program.trace import ProgramError, Trace


class _Indexed:
    def __init__(self, trace: Trace, variable: Variable, size: Variable) -> None:
        self.trace, self.variable, self._size = trace, variable, size

    @property
    def size(self) -> Symbol:
        return Symbol.of(self.trace, self._size)

    def __iter__(self) -> NoReturn:
        raise ProgramError("the elements are not known while tracing: use `with v.range(...)`")

    def checked(self, index: Operand, may_be_size: bool = False) -> Symbol:
        index = lifted(self.trace, index).astype("d")
        below = index <= self.size if may_be_size else index < self.size
        self.trace.add(Require(((index >= 0) & below).expression))
        return index


class ScalarArray(_Indexed):
    def __getitem__(self, index: Operand) -> Symbol:
        position, whole = self.checked(index), Symbol.of(self.trace, self.variable)
        return whole.derived("element", self.variable.dtype, None, position)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        position, element = self.checked(index), converted(self.trace, value, self.variable)
        self.trace.add(Assign(self.variable, element, position.expression))


class Basis(_Indexed):
    def __init__(self, trace: Trace, variable: Variable, size: Variable) -> None:
        super().__init__(trace, variable, size)
        self._stride = trace.preset(LengthOf(variable, padded=variable in trace.capacities))

    def __getitem__(self, index: Operand) -> Symbol:
        return Symbol.of(self.trace, self._row(index))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        row = self._row(index)
        self.trace.assign(row, converted(self.trace, value, row))

    def project(self, size: Operand, *pairs: tuple[Symbol, ScalarArray]) -> None:
        """For each `(x, out)`: `out[i] = dot(self[i], x)` for i below `size`, in one sweep."""
        span = self._span(size, *(out for _, out in pairs))
        if any(out.variable not in self.trace.declared for _, out in pairs):
            raise ProgramError("projections need an array whose size is known, not a parameter")
        sources = [self._operand(x) for x, _ in pairs]
        for source, (_, out) in zip(sources, pairs, strict=True):
            self.trace.add(Project(out.variable, span, source))

    def combine(self, size: Operand, coefficients: ScalarArray, into: Symbol) -> None:
        """`into += coefficients[i] * self[i]` for i below `size`.

        Consecutive calls with the same variable as their `size` share one sweep.
        """
        span, target = self._span(size, coefficients), self._operand(into)
        if target != into.expression or target.storage == self.variable.storage:
            raise ProgramError("a combination is added to a variable outside its basis")
        self.trace.add(AddCombination(target, span, coefficients.variable))

    def _operand(self, x: Symbol) -> Variable:
        if (x.dtype, x.length) != (self.variable.dtype, self.variable.length):
            raise ProgramError("a vector must have the type and length of the basis")
        return x.stored()

    def _span(self, size: Operand, *arrays: ScalarArray) -> Span:
        if any(a.variable.dtype != promoted("d", self.variable.dtype) for a in arrays):
            raise ProgramError("coefficients are complex if, and only if, their basis is")
        for indexed in (self, *arrays):
            size = indexed.checked(size, may_be_size=True)
        return Span(self.variable, lifted(self.trace, size).stored(), self._stride)

    def _row(self, index: Operand) -> Variable:
        position, whole = self.checked(index).expression, self.variable
        row = self.trace.variable("row", whole.dtype, whole.length, whole.storage)
        self.trace.add(Select(row, whole, position, self._stride))
        self.trace.rows[row] = _split(self.trace, position)
        return row


def _split(trace: Trace, index: Expression) -> tuple[object, float]:
    """An index as an expression plus a constant, by which rows can be told apart."""
    match index:
        case Immediate(text):
            return None, float(text)
        case Operation("+", (base, Immediate(text))):
            return trace.version(base), float(text)
    return trace.version(index), 0
