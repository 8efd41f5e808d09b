"""Recording a listing's steps, and refusing a listing that would not do what it says.

An expression is evaluated in the step that uses it, not where it was written. So using one after
its variables have changed is refused, and so is reading a variable that may not have been set.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from specspmv.program.steps import (
    TRUTH,
    Assign,
    Break,
    Expression,
    LengthOf,
    Repeat,
    Shape,
    Step,
    Variable,
    When,
    mentions,
    reads,
    writes,
)
from specspmv.runtime.arrays import Array


class ProgramError(TypeError):
    """A listing says something that the compiler cannot express, or that has no clear meaning."""


@dataclass(eq=False)
class Block:
    """The steps of a body. For a loop, also what is `carried` into it and set at all its exits."""

    start: int
    is_loop: bool = False
    steps: list[Step] = field(default_factory=list)
    carried: set[int] = field(default_factory=set)
    set_at_exits: set[int] | None = None


class Trace:
    def __init__(self) -> None:
        self.clock = 0
        self.names: dict[int, str] = {}
        self.presets: dict[Variable, complex | LengthOf] = {}
        self.constants: dict[Variable, Array] = {}
        self.capacities: dict[Variable, int] = {}  # of each basis, in vectors
        self.lengths: dict[Variable, int] = {}  # of what each reduction sums, by its target
        self.rows: dict[Variable, tuple[object, float]] = {}  # its index: an unknown, plus this
        self.declared: set[Variable] = set()
        self.read_only: set[int] = set()
        self._numbers, self._blocks = count(), [Block(0)]
        self._written_at: dict[int, int] = {}
        self._set: set[int] = set()

    @property
    def block(self) -> Block:
        return self._blocks[-1]

    def variable(
        self, shape: Shape, dtype: str, length: int = 0, storage: int | None = None
    ) -> Variable:
        if dtype == TRUTH and shape != "scalar":
            raise ProgramError("a vector of truth values cannot be stored: use `where`")
        if dtype not in (*"fdFD", TRUTH):
            raise ProgramError(f'a type must be "f", "d", "F" or "D", not {dtype!r}')
        number = next(self._numbers)
        return Variable(number, shape, dtype, length, number if storage is None else storage)

    def temporary(self, dtype: str, length: int | None) -> Variable:
        return self.variable("scalar" if length is None else "vector", dtype, length or 0)

    def assume_set(self, variable: Variable, read_only: bool = False) -> Variable:
        self._set.add(variable.storage)
        self.read_only |= {variable.storage} if read_only else set()
        return variable

    def preset(self, value: complex | LengthOf) -> Variable:
        """A scalar that holds `value` from the start."""
        is_complex = isinstance(value, complex) and value.imag
        variable = self.variable("scalar", "D" if is_complex else "d")
        self.presets[variable] = value
        self.read_only.add(variable.storage)
        return variable

    def add(self, step: Step) -> None:
        if unset := reads(step) - self._set - self.read_only:
            raise ProgramError(f"{self._name(unset)} may be read before it is set")
        if fixed := (written := writes(step)) & self.read_only:
            raise ProgramError(f"{self._name(fixed)} is read-only")
        self.block.steps.append(step)
        self.clock += 1
        for storage in written:
            self._set.add(storage)
            self._written_at[storage] = self.clock

    def assign(self, target: Variable, value: Expression) -> Variable:
        if value != target or target.storage not in self._set:
            self.add(Assign(target, value))
        return target

    def version(self, expression: Expression) -> object:
        """A key that is equal for two expressions only if they have the same value."""
        return expression, [self._written_at.get(v.storage) for v in mentions(expression)]

    def require_current(self, read_at: dict[int, int], block: Block) -> None:
        """Refuse an expression from a body that has ended, or whose variables have changed."""
        if block not in self._blocks:
            raise ProgramError("a value is used outside its `with` block: assign it to a variable")
        for storage, time in read_at.items():
            if self._written_at.get(storage, 0) > time:
                self._refuse_stale({storage})
            if time < self.block.start:
                for outer in self._blocks:
                    outer.carried |= {storage} if time < outer.start else set()

    @contextmanager
    def when(self, condition: Expression) -> Iterator[None]:
        self.add(When(condition, ()))
        before = self._set.copy()
        with self._body(is_loop=False) as block:
            yield
        self.block.steps[-1], self._set = When(condition, tuple(block.steps)), before

    @contextmanager
    def loop(self) -> Iterator[None]:
        with self._body(is_loop=True) as block:
            yield
        if block.set_at_exits is None:
            raise ProgramError("a loop needs a `break_if`")
        if stale := {s for s in block.carried if self._written_at.get(s, 0) > block.start}:
            self._refuse_stale(stale)
        self.block.steps.append(Repeat(tuple(block.steps)))
        self._set = block.set_at_exits

    def break_if(self, condition: Expression) -> None:
        loop = next((block for block in reversed(self._blocks) if block.is_loop), None)
        if loop is None:
            raise ProgramError("`break_if` is outside any loop")
        self.add(Break(condition))
        known = self._set if loop.set_at_exits is None else loop.set_at_exits
        loop.set_at_exits = known & self._set

    def require_set(self, storages: set[int]) -> None:
        if unset := storages - self._set:
            raise ProgramError(f"{self._name(unset)} may never be set")

    @contextmanager
    def _body(self, is_loop: bool) -> Iterator[Block]:
        self.clock += 1
        self._blocks.append(Block(self.clock, is_loop))
        yield self.block
        self._blocks.pop()

    def _refuse_stale(self, storages: set[int]) -> None:
        raise ProgramError(
            f"a value is used after {self._name(storages)} has changed: assign it to a variable"
        )

    def _name(self, storages: set[int]) -> str:
        return self.names.get(min(storages), "a temporary")
