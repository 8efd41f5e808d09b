"""A traced program as plain data: variables, expressions over them, and steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from specspmv.frozen import frozen
from specspmv.runtime.tasks import Pipeline

T = TypeVar("T")
# An array holds scalars, for small dense work. A basis holds vectors, and a row is one of them.
Shape = Literal["scalar", "vector", "array", "basis", "row"]
TRUTH = "?"
ANY_LENGTH = sys.maxsize  # stands for a length that is given only when the program is linked


class Variable(NamedTuple):
    """A variable. `dtype` is numpy's character; a row's `storage` is its basis's number."""

    number: int
    shape: Shape
    dtype: str
    length: int
    storage: int


class LengthOf(NamedTuple):
    """A vector's elements, as a number for the program. If `padded`, its stride in a workspace."""

    vector: Variable
    padded: bool = False


class Immediate(NamedTuple):
    """A number in the code, as text, so that NaN equals itself."""

    text: str
    dtype: str


class Operation(NamedTuple):
    """One of `arithmetic.OPERATIONS`, or "element" of an array, or "broadcast" of a scalar."""

    name: str
    operands: tuple[Expression, ...]
    dtype: str


Expression: TypeAlias = Variable | Immediate | Operation


class Step:
    """One of the classes below. Those that change a variable call it their `target`."""


@frozen
class Assign(Step):
    """`target = value`, or `target[index] = value` for an array."""

    target: Variable
    value: Expression
    index: Expression | None = None


@frozen
class Reduce(Step):
    """A scalar from one vector expression, or two for "dot", which conjugates the first."""

    target: Variable
    name: Literal["dot", "norm", "sum"]
    operands: tuple[Expression, ...]


@frozen
class Unbound:
    """Stands for the kernels of the matrix that is given under this name when linking."""

    name: str
    shape: tuple[int, int]
    dtype: str
    reads_y: bool = False


@frozen
class Multiply(Step):
    """Run a matrix's kernels on `source`. They read `target` too if the pipeline `reads_y`."""

    target: Variable
    pipeline: Pipeline | Unbound
    source: Variable
    scalars: tuple[Variable, ...] = ()


class Span(NamedTuple):
    """The first `size` vectors of a basis, which lie `stride` elements apart."""

    basis: Variable
    size: Variable
    stride: Variable


@frozen
class Project(Step):
    """`target[i] = dot(span[i], source)` for each vector of the span."""

    target: Variable
    span: Span
    source: Variable


@frozen
class AddCombination(Step):
    """`target += coefficients[i] * span[i]` for each vector of the span."""

    target: Variable
    span: Span
    coefficients: Variable


@frozen
class Select(Step):
    """Make the row `target` stand for `basis[index]`."""

    target: Variable
    basis: Variable
    index: Expression
    stride: Variable


@frozen
class Call(Step):
    """Call the Python function of this name on copies of `arguments`, and store its result."""

    target: Variable | None
    name: str
    arguments: tuple[Variable, ...]


@frozen
class Require(Step):
    """Stop with an IndexError unless `condition` holds."""

    condition: Expression


@frozen
class Break(Step):
    """Leave the innermost loop if `condition` holds."""

    condition: Expression


@frozen
class When(Step):
    condition: Expression
    body: tuple[Step, ...]


@frozen
class Repeat(Step):
    body: tuple[Step, ...]


@frozen
class RunSegment(Step):
    """Stands for a segment of vector steps, in the control flow that the compiler leaves."""

    number: int


VectorStep: TypeAlias = Assign | Reduce | Multiply | Project | AddCombination


def actual(length: int, given: int) -> int:
    """A length in a program that was linked for the `given` one."""
    return given if length == ANY_LENGTH else length


def is_vector_step(step: Step) -> bool:
    if isinstance(step, Assign):
        return step.target.shape in ("vector", "row")
    return isinstance(step, (Reduce, Multiply, Project, AddCombination))


def mentions(part: object, found: list[Variable] | None = None) -> list[Variable]:
    """Every variable in a step, an expression or a tuple of them, as often as it appears."""
    found = [] if found is None else found
    members = vars(part).values() if isinstance(part, Step) else part
    for member in (part,) if type(part) is Variable else members:  # type: ignore[attr-defined]
        if type(member) is Variable:
            found.append(member)
        elif isinstance(member, (tuple, Step)):
            mentions(member, found)
    return found


def reads(step: Step) -> set[int]:
    """The storage that a step reads, or changes only in part."""
    keeps = step.pipeline.reads_y if isinstance(step, Multiply) else type(step) is AddCombination
    parts = tuple(part for name, part in vars(step).items() if keeps or name != "target")
    return {variable.storage for variable in mentions(parts)}


def writes(step: Step) -> set[int]:
    """The storage that a step changes. Selecting a row changes none."""
    target = getattr(step, "target", None)
    return set() if target is None or isinstance(step, Select) else {target.storage}


def renamed(part: T, rename: Callable[[Variable], Variable]) -> T:
    """A step, an expression or a tuple of them, with other variables."""
    result: Any = part
    if type(part) is Variable:
        result = rename(result)
    elif isinstance(part, tuple):
        members = [each if type(each) is str else renamed(each, rename) for each in part]
        result = tuple.__new__(type(part), members)
    elif isinstance(part, Step):
        result = type(part)(*[renamed(member, rename) for member in vars(part).values()])
    return result


def numbered(part: T) -> tuple[T, list[Variable]]:
    """Renumber the variables from 0 and drop their lengths. Also returns the originals.

    This is the form that code is generated from, so all that is alike in form shares its code.
    """
    numbers: dict[Variable, Variable] = {}
    storages: dict[int, int] = {}

    def rename(variable: Variable) -> Variable:
        if (known := numbers.get(variable)) is None:
            storage = storages.setdefault(variable.storage, len(storages))
            known = Variable(len(numbers), variable.shape, variable.dtype, 0, storage)
            numbers[variable] = known
        return known

    return renamed(part, rename), list(numbers)
