"""The language that a solver's vector work is written in.

A step is a Python function on symbolic vectors, which exist from their first mention:

    def descend(v, alpha):
        v.r -= alpha * v.q
        v.z = M @ v.r
        return dot(v.r, v.r), dot(v.r, v.z)

Tracing it gives plain data: stages, each a product by A or M followed by all the work that can be
done on a range of rows without seeing the others.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Step = Callable[..., Any]
Preconditioning = Literal["none", "diagonal", "general"]


class Expression:
    """A vector or a scalar. `*` is elementwise."""

    def __add__(self, other: Expression) -> Expression:
        return Operation("+", self, other)

    def __sub__(self, other: Expression) -> Expression:
        return Operation("-", self, other)

    def __mul__(self, other: Expression) -> Expression:
        return Operation("*", self, other)


@dataclass(frozen=True)
class Operation(Expression):
    sign: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Vector(Expression):
    """Number `slot` of the workspace."""

    slot: int


@dataclass(frozen=True)
class Scalar(Expression):
    """The step's argument at `position`."""

    position: int


@dataclass(frozen=True)
class Assign:
    target: Vector
    value: Expression


@dataclass(frozen=True)
class Dot:
    """`conj(left) · right`, which becomes result number `column` of the step."""

    left: Vector
    right: Vector
    column: int


# The three statements on a Krylov basis take its present length from the step's first argument.


@dataclass(frozen=True)
class Project:
    """The dot product of every basis vector with each of `vectors`."""

    vectors: tuple[Vector, ...]


@dataclass(frozen=True)
class Combine:
    """Add the basis vectors to `target`, each times its coefficient."""

    target: Vector


@dataclass(frozen=True)
class Append:
    """Store the next basis vector."""

    value: Expression


Statement = Assign | Dot | Project | Combine | Append


class Multiply(NamedTuple):
    matrix: str
    source: Vector
    target: Vector


class Stage(NamedTuple):
    multiply: Multiply | None
    statements: tuple[Statement, ...]


class Traced(NamedTuple):
    stages: tuple[Stage, ...]
    results: int


@dataclass(frozen=True)
class _Matrix:
    name: str

    def __matmul__(self, source: Vector) -> tuple[str, Vector]:
        return self.name, source


A, M = _Matrix("A"), _Matrix("M")


def dot(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    return left, right


class Vectors:
    """What a step gets as `v`. Assigning to an attribute records a statement."""

    def __init__(self, recorder: _Recorder) -> None:
        vars(self)["_recorder"] = recorder

    def __getattr__(self, name: str) -> Any:
        return vars(self)["_recorder"].vector(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._recorder.assign(name, value)

    def project(self, *vectors: Vector) -> None:
        self._recorder.add(Project(vectors))

    def combine_into(self, target: Vector) -> None:
        self._recorder.add(Combine(target))

    def append(self, value: Expression) -> None:
        self._recorder.add(Append(value))


class _Recorder:
    def __init__(self, preconditioning: Preconditioning) -> None:
        self.preconditioning = preconditioning
        self.named = {name: Vector(slot) for slot, name in enumerate("xbr")}
        self.stages: list[Stage] = []

    def vector(self, name: str) -> Vector:
        return self.named.setdefault(name, Vector(len(set(self.named.values()))))

    def assign(self, name: str, value: Expression | tuple[str, Vector]) -> None:
        if isinstance(value, Expression):
            if self.vector(name) != value:
                self.add(Assign(self.vector(name), value))
            return
        matrix, source = value
        if matrix == "A" or self.preconditioning == "general":
            self.stages.append(Stage(Multiply(matrix, source, self.vector(name)), ()))
        elif self.preconditioning == "diagonal":
            self.assign(name, self.vector("diagonal") * source)
        else:  # a vector that is first met as `M @ source` is just another name for `source`
            self.named.setdefault(name, source)
            self.assign(name, source)

    def add(self, statement: Statement) -> None:
        multiply, statements = self.stages[-1]
        if multiply and isinstance(statement, Assign | Combine):
            assert statement.target != multiply.source, "other rows' products still read it"
        self.stages[-1] = Stage(multiply, (*statements, statement))

    def record(self, step: Step) -> Traced:
        self.stages = [Stage(None, ())]
        scalars = map(Scalar, range(step.__code__.co_argcount - 1))
        pairs = step(Vectors(self), *scalars) or ()
        for column, (left, right) in enumerate(pairs):
            self.add(Dot(left, right, column))
        return Traced(tuple(stage for stage in self.stages if any(stage)), len(pairs))


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A solver's steps, on `count` vectors that they know by name."""

    steps: dict[Step, Traced]
    slots: dict[str, int]
    count: int


@functools.cache
def trace(steps: Sequence[Step], preconditioning: Preconditioning) -> Recurrence:
    recorder = _Recorder(preconditioning)
    traced = {step: recorder.record(step) for step in steps}
    slots = {name: vector.slot for name, vector in recorder.named.items()}
    return Recurrence(traced, slots, max(slots.values()) + 1)
