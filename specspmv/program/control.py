"""A program's control flow and scalar arithmetic, generated as one built-in Python function.

    run(*arguments):
        decline unless each argument is exactly what the program was made for
        give up the GIL, if the work is long
        the scalar steps, loops and branches, with a call to the pool for each segment

It returns True when the program has ended, False if it declined, and None if its workspace is in
use. It returns an integer to pause: for a step that calls Python, or now and then in a loop, so
that Ctrl-C is heard. All its state is in the workspace, and `run()` goes on from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.types import I64
from specspmv.ir.values import Number, Value, number
from specspmv.program.arithmetic import evaluate
from specspmv.program.language import Parameter
from specspmv.program.steps import (
    TRUTH,
    Assign,
    Break,
    Call,
    Immediate,
    Repeat,
    Require,
    RunSegment,
    Select,
    Step,
    Variable,
    When,
)
from specspmv.runtime import entry
from specspmv.runtime.arrays import record
from specspmv.runtime.pool import SEGMENT
from specspmv.runtime.target import Target

STATE = record(
    "ndarray none frame lengths segments run_segment slots releases_gil busy label cycles backwards"
)
# What `run` pauses for, besides call number 0, 1, ...
SLICE_ENDED, OUT_OF_BOUNDS = -1, -2
_ENDED = -3
# Estimated cycles between pauses: some 30 ms, and under a second if the estimate is far too low.
SLICE_CYCLES = 100_000_000
TURN_CYCLES = 50  # of a loop's scalar steps


@frozen
class Control:
    """The routine for a program's control flow. A variable's number is its slot in the frame."""

    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]
    name: str = "run"

    def emit(self, module: Module, target: Target) -> None:
        _Flow(module).emit(self.steps)
        b, owner, arguments, count = entry.function(module, self.name)
        state, thread = owner.cast(STATE), b.buffer(np.intp)
        with b.either(count > 0) as (starting, resuming):
            with starting:
                self._start(b, state, arguments, count)
            with resuming:
                entry.decline_if(b, state["busy"] == 0)
        with b.when(state["releases_gil"] != 0):
            thread[0] = entry.release_gil(b)
        outcome = b.call("flow", state, returns=I64)
        with b.when(state["releases_gil"] != 0):
            entry.acquire_gil(b, thread.follow(0))
        with b.when(outcome != _ENDED):
            entry.give_integer(b, outcome)
        state.field("busy").release(0)
        entry.give(b, True)

    def _start(self, b: Builder, state: Pointer, arguments: Pointer, count: Value) -> None:
        entry.decline_if(b, count < len(self.parameters))
        lengths, frame = state.follow("lengths", np.int64), state.follow("frame", np.intp)
        arrays: dict[Parameter, entry.CheckedArray] = {}
        for i, parameter in enumerate(self.parameters):
            variable, is_written, _, order = parameter
            if variable.shape != "scalar":
                sides = [lengths[2 * i + axis] for axis in range(2 if order else 1)]
                shape = {"vector": sides, "array": [None], "basis": [None, *sides]}
                described = variable.dtype, shape[variable.shape], is_written, order or "C"
                found = entry.checked_array(b, state["ndarray"], arguments.follow(i), *described)
                for other, theirs in arrays.items():
                    if is_written or other.is_written:
                        entry.decline_if(b, found.overlaps(theirs))
                arrays[parameter] = found
        with b.when(~entry.claim(b, state.field("busy"))):
            entry.give_object(b, state.follow("none"))
        state["label"] = 0
        for i, parameter in enumerate(self.parameters):
            variable, _, size, _ = parameter
            if variable.shape == "scalar":
                value = entry.scalar(b, arguments.follow(i), variable.dtype == "D")
                _place(frame, variable)[0] = value
                continue
            # Writing the same address again would take the frame out of the workers' caches.
            with b.when(frame[variable.number] != arrays[parameter].data.address):
                frame[variable.number] = arrays[parameter].data
            if size is not None:
                _place(frame, size)[0] = arrays[parameter].rows.to("d")


def run_flow(b: Builder, flow: Pointer, state: Pointer, vectors: Sequence[Pointer]) -> None:
    """Run a workspace from other generated code, which needs no GIL for it, and checks all itself.

    The program must have only vectors for parameters, and no pauses.
    """
    frame = state.cast(STATE).follow("frame", np.intp)
    for slot, vector in enumerate(vectors):
        with b.when(frame[slot] != vector.address):  # as in `Control`
            frame[slot] = vector
    b.call(flow, state, returns=I64)


def calls(steps: Sequence[Step]) -> list[Call]:
    """The steps that call Python, in the order of their numbers."""
    found: list[Call] = []
    for step in steps:
        found += [step] if isinstance(step, Call) else calls(getattr(step, "body", ()))
    return found


def _place(frame: Pointer, variable: Variable) -> Pointer:
    return frame.follow(variable.number, "d" if variable.dtype == TRUTH else variable.dtype)


class _Flow:
    """`flow(state)`, which runs without the GIL from the state's label to the next pause."""

    def __init__(self, module: Module) -> None:
        self.b = b = Builder(module, "flow", [STATE], I64)
        (self.state,) = b.arguments
        self.frame, self._calls = self.state.follow("frame", np.intp), 0
        self._resume_at, self._labels = b.switch(self.state["label"]), 0

    def emit(self, steps: Sequence[Step]) -> None:
        self._body(steps, leave_if=None)
        self.b.ret(_ENDED)

    def _body(self, steps: Sequence[Step], leave_if: Any) -> None:
        b, state = self.b, self.state
        for step in steps:
            match step:
                case Assign(target, value, index):
                    result = self._value(value)
                    position = 0 if index is None else self._value(index).to(np.int64)
                    stored = result.to("d") if target.dtype == TRUTH else result
                    _place(self.frame, target)[position] = stored
                case Select(target, basis, index, stride):
                    rows, apart = (self._value(part).to(np.int64) for part in (index, stride))
                    self.frame[target.number] = _place(self.frame, basis) + rows * apart
                case RunSegment(segment):
                    phases = state.follow("segments", SEGMENT) + segment
                    operands = state.follow("slots"), phases, self.frame, state.field("backwards")
                    b.call(state.follow("run_segment"), *operands)
                    state["cycles"] = state["cycles"] + phases["cycles"]
                case Require(condition):
                    with b.when(~self._value(condition)):
                        b.ret(OUT_OF_BOUNDS)
                case Break(condition):
                    leave_if(self._value(condition))
                case When(condition, body):
                    with b.when(self._value(condition)):
                        self._body(body, leave_if)
                case Repeat(body):
                    self._loop(body)
                case Call():
                    self._pause(self._calls)
                    self._calls += 1

    def _loop(self, body: Sequence[Step]) -> None:
        with self.b.repeat() as leave_if:
            self._body(body, leave_if)
            self.state["cycles"] = cycles = self.state["cycles"] + TURN_CYCLES
            with self.b.when(cycles > SLICE_CYCLES):
                self.state["cycles"] = 0
                self._pause(SLICE_ENDED)

    def _pause(self, reason: int) -> None:
        """Return to Python, and resume here on the next call. No register lives across steps."""
        self._labels += 1
        self.state["label"] = self._labels
        self.b.ret(reason)
        self._resume_at(self._labels)

    def _value(self, expression: Any) -> Any:
        return evaluate(expression, self._known)

    def _known(self, part: Any) -> Number | None:
        if isinstance(part, Immediate):
            parts = complex(part.text).real, complex(part.text).imag
            value = number([self.b.constant(p, "d") for p in parts[: 1 + (part.dtype == "D")]])
        elif isinstance(part, Variable):
            value = _place(self.frame, part)[0]
        elif part.name == "element":
            value = _place(self.frame, part.operands[0])[self._value(part.operands[1]).to(np.int64)]
        else:
            return None
        return value != 0 if part.dtype == TRUTH else value
