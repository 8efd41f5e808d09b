"""The memory of one run: its variables, its scratch, and the frame of their addresses."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from specspmv.program.compiler import Lowered
from specspmv.program.control import STATE
from specspmv.program.linker import Linker
from specspmv.program.partial_sums import CELL
from specspmv.program.steps import TRUTH, LengthOf, Variable, actual
from specspmv.runtime import entry, jit
from specspmv.runtime.arrays import Array, address, aligned_empty
from specspmv.runtime.target import LINE_BYTES

# Vectors start this many cache lines apart within a page. At equal places, the rows that a pass
# reads together would compete for one set of the cache.
STAGGER, PAGE_LINES = 9, 64


class MemoryMap(NamedTuple):
    """Where each variable lies in a workspace.

    A workspace has three blocks of `sizes` bytes: scalars, other variables, and scratch. Slot s of
    the frame is at `offsets[s]` in `blocks[s]`, or is set otherwise if that is -1. `scalars` are
    the first block's contents at the start, and `length` is what ANY_LENGTH stands for.
    """

    slots: dict[object, int]
    blocks: Array
    offsets: Array
    sizes: tuple[int, int]
    scalars: Array
    length: int


class Blueprint(NamedTuple):
    """All that the workspaces of one compiled program have in common."""

    code: jit.Code
    run_segment: tuple[int, int]
    segments: Array
    lengths: Array
    releases_gil: bool
    memory: MemoryMap
    constants: dict[int, Array]
    keeps: list[object]


def memory_map(lowered: Lowered, linker: Linker) -> MemoryMap:
    """Lay out a workspace. The temporaries of different segments share their memory."""
    slots, sizes = linker.slots, [0, 0]
    scalars: list[complex] = []
    blocks, offsets = np.full(len(slots), -1), np.zeros(len(slots), np.int64)
    elsewhere = {p.variable for p in lowered.parameters} | lowered.constants.keys()
    elsewhere |= {variable for some in lowered.temporaries for variable in some}

    def place(key: object, block: int, offset: int, size: int) -> int:
        blocks[slots[key]], offsets[slots[key]] = block, offset
        return offset + -(-size // LINE_BYTES) * LINE_BYTES

    def stride_bytes(variable: Variable) -> int:
        size = actual(variable.length, lowered.length) * np.dtype(variable.dtype).itemsize
        lines = -(-size // LINE_BYTES)
        return (lines + (STAGGER - lines) % PAGE_LINES) * LINE_BYTES

    def initial(preset: complex | LengthOf) -> complex:
        if not isinstance(preset, LengthOf):
            return preset
        if preset.padded:
            return stride_bytes(preset.vector) // np.dtype(preset.vector.dtype).itemsize
        return actual(preset.vector.length, lowered.length)

    for variable in lowered.variables:
        if variable.shape == "scalar":
            place(variable, 0, len(scalars) * CELL.itemsize, 0)
            scalars.append(initial(lowered.presets.get(variable, 0)))
        elif variable.shape != "row" and variable not in elsewhere:
            size = stride_bytes(variable) * lowered.capacities.get(variable, 1)
            sizes[0] = place(variable, 1, sizes[0], size)
    start = sizes[0]
    for some in lowered.temporaries:
        end = start
        for variable in some:
            end = place(variable, 1, end, stride_bytes(variable))
        sizes[0] = max(sizes[0], end)
    for scratch, size in linker.scratch_bytes.items():
        sizes[1] = place(scratch, 2, sizes[1], size)
    first = np.array(scalars, CELL)
    return MemoryMap(slots, blocks, offsets, (sizes[0], sizes[1]), first, lowered.length)


class Workspace:
    """The memory for one run at a time. `run` is the program's generated function, bound to it."""

    def __init__(self, blueprint: Blueprint, shared: Sequence[Array] = ()) -> None:
        plan = blueprint.memory
        scalars, variables = shared or (plan.scalars.copy(), aligned_empty(plan.sizes[0], np.uint8))
        self.memory = scalars, variables, aligned_empty(plan.sizes[1], np.uint8)
        self._slots, self._length, self._code = plan.slots, plan.length, blueprint.code
        self._frame = aligned_empty(len(plan.offsets), np.int64)
        self._frame[:] = np.array([*map(address, self.memory), 0])[plan.blocks] + plan.offsets
        self._frame[list(blueprint.constants)] = list(map(address, blueprint.constants.values()))
        tables = map(address, (self._frame, blueprint.lengths, blueprint.segments))
        fields = id(np.ndarray), id(None), *tables, *blueprint.run_segment, blueprint.releases_gil
        self._state = np.array([(*fields, 0, 0, 0, 0)], STATE)
        self.run = entry.builtin(blueprint.code, self._state, (blueprint, self.memory, self._frame))

    def flow(self) -> tuple[int, int]:
        """The addresses that `control.run_flow` takes."""
        return self._code.find("flow"), address(self._state)

    def view(self, variable: Variable) -> Array:
        """A numpy view of a scalar or a vector, for use while the program is paused."""
        dtype = np.dtype("d" if variable.dtype == TRUTH else variable.dtype)
        shape = () if variable.shape == "scalar" else (actual(variable.length, self._length),)
        size = dtype.itemsize * (shape or (1,))[0]
        memory = (ctypes.c_char * size).from_address(int(self._frame[self._slots[variable]]))
        return np.ndarray(shape, dtype, memoryview(memory))

    def continued_by(self, blueprint: Blueprint) -> Workspace:
        """A workspace with this paused run's variables, for the same listing on other kernels."""
        slots = {key: slot for key, slot in self._slots.items() if isinstance(key, Variable)}
        if not slots.items() <= blueprint.memory.slots.items():
            raise ValueError("a run can go on only with the same listing")
        other = Workspace(blueprint, self.memory[:2])
        variables = [slot for slot in slots.values() if slot not in blueprint.constants]
        other._frame[variables] = self._frame[variables]
        other._state["busy"], other._state["label"] = 1, self._state["label"]
        return other
