"""The language that programs are written in.

A listing is a Python function of a namespace `v`, whose attributes are the program's variables.
Running it once, on symbols, records its steps:

    def power_iteration(v):
        with v.range(0, v.steps):
            v.y = A @ v.x
            v.x = v.y * (1 / norm(v.y))

    program = Program(power_iteration, x=vector("d", n, "inout"), steps=scalar())

Assignment copies, and the first one fixes a variable's type and length.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from specspmv.frozen import frozen
from specspmv.program.indexed import Basis, ScalarArray
from specspmv.program.steps import (
    TRUTH,
    Call,
    Expression,
    LengthOf,
    Multiply,
    Shape,
    Step,
    Unbound,
    Variable,
)
from specspmv.program.symbols import Operand, Symbol, converted, lifted, promoted
from specspmv.program.trace import ProgramError, Trace
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Pipeline

Mode = Literal["in", "out", "inout"]
Binding = Variable | ScalarArray | Basis


class Columns(NamedTuple):
    """Vectors as the columns of a 2-D array, in "C" or "F" order."""

    vectors: int
    order: str = "C"


class Declaration(NamedTuple):
    """A parameter; or, assigned to a new name, a variable whose elements start undefined."""

    shape: Shape
    dtype: str
    length: int = 0
    capacity: int = 0
    mode: Mode = "in"
    block: Columns | None = None


def scalar(dtype: str = "d") -> Declaration:
    return Declaration("scalar", promoted("d", dtype))


def vector(dtype: str, length: int, mode: Mode = "in", block: Columns | None = None) -> Declaration:
    """Declare a vector. With `block`, the argument is a 2-D array, taken as one flat vector."""
    return Declaration("vector", dtype, length, mode=mode, block=block)


def array(dtype: str, length: int = 0, mode: Mode = "in") -> Declaration:
    """Scalars by index. As a parameter, it is as long as its argument."""
    return Declaration("array", promoted("d", dtype), length, mode=mode)


def basis(dtype: str, length: int, capacity: int = 0, mode: Mode = "in") -> Declaration:
    """Vectors by index. As a parameter, it is the rows of its 2-D argument."""
    return Declaration("basis", dtype, length, capacity, mode)


class Parameter(NamedTuple):
    """A traced program's parameter.

    `size` is the scalar that receives the argument's first dimension, where that is free. `order`
    is that of a vector whose argument is a block.
    """

    variable: Variable
    is_written: bool
    size: Variable | None
    order: str | None


class Traced(NamedTuple):
    steps: tuple[Step, ...]
    parameters: tuple[Parameter, ...]
    trace: Trace


class Program:
    """A listing with its parameters."""

    def __init__(self, listing: Callable[[Namespace], object], **parameters: Declaration) -> None:
        self.listing, self.parameters = listing, parameters

    def traced(self) -> Traced:
        trace, bindings, parameters = Trace(), {}, []
        for name, (shape, dtype, length, _, mode, block) in self.parameters.items():
            variable, size = trace.variable(shape, dtype, length), None
            trace.names[variable.storage] = name
            if mode != "out" or shape != "vector":
                trace.assume_set(variable, read_only=mode == "in")
            binding: Binding = variable
            if shape in ("array", "basis"):
                size = trace.assume_set(trace.variable("scalar", "d"), read_only=True)
                binding = (Basis if shape == "basis" else ScalarArray)(trace, variable, size)
            bindings[name] = binding
            parameters.append(
                Parameter(variable, mode != "in", size, block.order if block else None)
            )
        self.listing(Namespace(trace, bindings))
        trace.require_set({parameter.variable.storage for parameter in parameters})
        return Traced(tuple(trace.block.steps), tuple(parameters), trace)


class Namespace:
    """The `v` that a listing gets: its attributes are variables, and its methods control flow."""

    _trace: Trace
    _bindings: dict[str, Binding]

    def __init__(self, trace: Trace, bindings: dict[str, Binding] | None = None) -> None:
        vars(self).update(_trace=trace, _bindings=bindings or {})

    def __getattr__(self, name: str) -> Any:
        if (binding := self._bindings.get(name)) is None:
            raise ProgramError(f"{name} is read before it is set")
        return Symbol.of(self._trace, binding) if isinstance(binding, Variable) else binding

    def __setattr__(self, name: str, value: Any) -> None:
        trace, target = self._trace, self._bindings.get(name)
        if hasattr(Namespace, name):
            raise ProgramError(f"{name} is a word of the language, and cannot name a variable")
        if target is None and isinstance(value, Declaration):
            self._bindings[name] = self._declared(value)
            return
        if target is None:
            value = value if isinstance(value, Symbol) else lifted(trace, value)
            target = self._bindings[name] = trace.temporary(value.dtype, value.length)
            trace.names[target.storage] = name
        if not isinstance(target, Variable):
            raise ProgramError(f"{name} is assigned element by element")
        trace.assign(target, converted(trace, value, target))

    def loop(self) -> AbstractContextManager[None]:
        """`with v.loop():` repeats its body until a `break_if`."""
        return self._trace.loop()

    def when(self, condition: Symbol) -> AbstractContextManager[None]:
        return self._trace.when(self._truth(condition))

    def break_if(self, condition: Symbol | bool) -> None:
        self._trace.break_if(self._truth(condition))

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Symbol]:
        """`with v.range(a, b) as i:`, as Python's `for`."""
        if not step:
            raise ProgramError("the step of a range must not be zero")
        own = Namespace(self._trace)
        own.index, own.stop = start, stop
        with self.loop():
            self.break_if(~(own.index < own.stop if step > 0 else own.index > own.stop))
            yield own.index
            own.index += step

    def given(self, value: complex | Array) -> Symbol:
        """A constant number or vector, passed as data so that the code does not depend on it."""
        trace = self._trace
        if not isinstance(value, np.ndarray):
            return Symbol.of(trace, trace.preset(complex(value)))
        if value.ndim != 1 or value.dtype.char not in "fdFD" or not value.flags.c_contiguous:
            raise ProgramError("a given vector must be a contiguous array of one of the four types")
        variable = trace.variable("vector", value.dtype.char, len(value))
        trace.constants[variable] = value
        return Symbol.of(trace, trace.assume_set(variable, read_only=True))

    def length_of(self, x: Symbol) -> Symbol:
        """The number of elements of a vector, which may not be known while tracing."""
        return Symbol.of(self._trace, self._trace.preset(LengthOf(x.stored())))

    def call(self, name: str, *arguments: Operand) -> None:
        """Call the Python function that each run passes under this name."""
        call(self._trace, name, arguments)

    def _declared(self, declaration: Declaration) -> Binding:
        (shape, dtype, length, capacity, *_), trace = declaration, self._trace
        variable = trace.assume_set(trace.variable(shape, dtype, length))
        trace.declared.add(variable)
        if shape == "array":
            return ScalarArray(trace, variable, trace.preset(length))
        if shape == "basis":
            trace.capacities[variable] = capacity
            return Basis(trace, variable, trace.preset(capacity))
        return variable

    def _truth(self, condition: Symbol | bool) -> Expression:
        if (symbol := lifted(self._trace, condition)).dtype != TRUTH:
            raise ProgramError("a condition must be a truth value, such as a comparison")
        return symbol.expression


def call(trace: Trace, name: str, arguments: Any, target: Variable | None = None) -> None:
    symbols = [a if isinstance(a, Symbol) else lifted(trace, a) for a in arguments]
    trace.add(Call(target, name, tuple(symbol.stored() for symbol in symbols)))


@frozen
class PythonMap:
    """A linear map that each run passes as a Python function, under this name."""

    name: str
    rows: int | None = None  # unless it is square

    def apply(self, x: Symbol) -> Symbol:
        target = x.trace.temporary(x.dtype, self.rows or x.length)
        call(x.trace, self.name, [x], target)
        return Symbol.of(x.trace, target)


@frozen
class NamedMatrix:
    """A matrix whose kernels are given under this name when the program is linked."""

    name: str
    rows: int | None = None  # unless it is square

    def apply(self, x: Symbol) -> Symbol:
        assert x.length is not None
        return multiply(Unbound(self.name, (self.rows or x.length, x.length), x.dtype), x)


def multiply(
    pipeline: Pipeline | Unbound, x: Symbol, into: Symbol | None = None, *scalars: Operand
) -> Symbol:
    """Run kernels on `x`. The result is a new vector, unless they update the variable `into`."""
    trace, (rows, cols), dtype = x.trace, pipeline.shape, pipeline.dtype
    source = lifted(trace, x, cols, dtype.lower()).astype(dtype)
    target = trace.temporary(dtype, rows) if into is None else into.expression
    if not isinstance(target, Variable) or (target.dtype, target.length) != (dtype, rows):
        raise ProgramError(f"the kernels update a variable of type {dtype!r} and length {rows}")
    if (variable := source.stored()).storage == target.storage:
        variable = trace.assign(trace.temporary(dtype, cols), variable)
    factors = tuple(lifted(trace, factor).stored() for factor in scalars)
    trace.add(Multiply(target, pipeline, variable, factors))
    return Symbol.of(trace, target)
