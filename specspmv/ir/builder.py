"""One function under construction, with control flow as `with` blocks.

with b.loop(0, n) as i:
    with b.when(x[i] > 0):
        total += x[i]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from specspmv.ir.memory import Pointer
from specspmv.ir.module import BasicBlock, Module
from specspmv.ir.types import ADDRESS, DOUBLE, I64, VOID, Type, scalar_type
from specspmv.ir.values import Index, Local, Value, constant

Argument = Value | Pointer | int
Arm = AbstractContextManager[None]


class Builder:
    """Emits a function. A parameter is `int`, `float`, or the dtype that a pointer points to."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[DTypeLike], returns: Type = VOID
    ) -> None:
        kinds = [I64 if p is int else DOUBLE if p is float else ADDRESS for p in parameters]
        self.code = code = module.define(name, returns, kinds)
        self.arguments: list[Any] = [
            Pointer(code, ref, parameter) if kind is ADDRESS else Value(code, kind, ref)
            for parameter, (kind, ref) in zip(parameters, code.parameters, strict=True)
        ]

    def limit_vectors(self, bits: int) -> None:
        """Have wider vectors split over several registers."""
        for name in ("prefer-vector-width", "min-legal-vector-width"):
            self.code.attributes.append(f'"{name}"="{bits}"')

    def integer(self, value: Index) -> Value:
        return value if isinstance(value, Value) else constant(self.code, I64, int(value))

    def constant(self, value: float, dtype: DTypeLike, lanes: int = 1) -> Value:
        return constant(self.code, scalar_type(dtype), value).splat(lanes)

    def variable(self, initial: Index) -> Local:
        return Local(self.integer(initial))

    def buffer(self, dtype: DTypeLike, count: int = 1) -> Pointer:
        """Uninitialised elements on the stack, aligned to a cache line."""
        size = count * np.dtype(dtype).itemsize
        return Pointer(self.code, self.code.allocate(f"[{size} x i8], align 64"), dtype)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)`, tested at the bottom."""
        code, start, stop = self.code, self.integer(start).get(), self.integer(stop).get()
        before, body, after = code.block, code.new_block("loop"), code.new_block("done")
        code.branch(start < stop, body, after)
        code.block, index = body, Value(code, I64, code.new_register())
        yield index
        following = index + step
        sources = f"[{start.ref}, %{before.name}], [{following.ref}, %{code.block.name}]"
        body.lines.insert(0, f"{index.ref} = phi i64 {sources}")
        code.branch(following < stop, body, after)
        code.block = after

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """`while True`, giving a function that breaks out when its condition holds."""
        code = self.code
        body, after = code.new_block("repeat"), code.new_block("left")

        def leave_if(condition: Value) -> None:
            stay = code.new_block("stay")
            code.branch(condition, after, stay)
            code.block = stay

        code.jump(body)
        code.block = body
        yield leave_if
        code.jump(body)
        code.block = after

    def when(self, condition: Value) -> Arm:
        then, after = self.code.new_block("then"), self.code.new_block("after")
        self.code.branch(condition, then, after)
        return self._arm(then, after)

    @contextmanager
    def either(self, condition: Value) -> Iterator[tuple[Arm, Arm]]:
        """`with b.either(c) as (then, otherwise)`, each entered with a `with` of its own."""
        then, otherwise, after = map(self.code.new_block, ("then", "otherwise", "after"))
        self.code.branch(condition, then, otherwise)
        yield self._arm(then, after), self._arm(otherwise, after)

    def switch(self, selector: Value) -> Callable[[int], None]:
        """Jump to the case that `selector` names, or go on from here if there is none.

        This gives a function that starts the code of a case. The code before it must have returned.
        """
        code, cases = self.code, []
        origin, default = code.block, code.new_block("default")
        head = f"switch {selector.type.text} {selector.ref}, label %{default.name}"
        code.end(f"{head} []")
        code.block = default

        def start_case(number: int) -> None:
            code.block = code.new_block("case")
            cases.append(f"{selector.type.text} {number}, label %{code.block.name}")
            origin.end = f"{head} [{' '.join(cases)}]"

        return start_case

    def call(self, function: str | Pointer, *arguments: Argument, returns: Type = VOID) -> Any:
        """Call a function by name or through a pointer."""
        code, operands = self.code, [self._operand(argument) for argument in arguments]
        if isinstance(function, str):
            result = code.call(function, returns, operands)
        else:
            result = code.call_address(function.ref, returns, operands)
        return Pointer(code, result) if returns is ADDRESS else Value(code, returns, result)

    def fence(self) -> None:
        """All stores so far, nontemporal ones too, are seen before any later one."""
        self.code.do("fence seq_cst")

    def pointer_to(self, function: Builder | None) -> Pointer:
        """The address of another function, or the null pointer."""
        return Pointer(self.code, "null" if function is None else function.code.ref)

    def ret(self, value: Argument | None = None) -> None:
        if value is None:
            self.code.end("ret void")
        else:
            result = self._operand(value)
            self.code.end(f"ret {result.type.text} {result.ref}")

    def _operand(self, argument: Argument) -> Value | Pointer:
        return argument if isinstance(argument, Pointer) else self.integer(argument)

    @contextmanager
    def _arm(self, block: BasicBlock, after: BasicBlock) -> Iterator[None]:
        """Write one side of a branch, which goes on to `after` unless it returns."""
        self.code.block = block
        yield
        if not self.code.block.end:
            self.code.jump(after)
        self.code.block = after
