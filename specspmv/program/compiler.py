"""The half of compiling that needs no matrix: from a program to control flow and fused groups."""

from __future__ import annotations

import copy
import pickle
from collections import Counter
from collections.abc import Sequence

from specspmv.program.control import Control, calls
from specspmv.program.fusion import fused
from specspmv.program.language import Program
from specspmv.program.segments import Segmented
from specspmv.program.steps import ANY_LENGTH, Repeat, Step, actual, mentions, numbered
from specspmv.runtime import shipped


class Lowered:
    """A program as control flow and fused groups, for any matrices. It takes milliseconds.

    `variables` are in the order of their slots. `temporaries` has, for each segment, the vectors
    that no other uses, and that hold nothing from one run of it to the next. `presets`, `constants`
    and `capacities` are the trace's, and `length` is what ANY_LENGTH stands for.
    """

    def __init__(self, program: Program) -> None:
        steps, self.parameters, trace = traced = program.traced()
        self.presets, self.constants = trace.presets, trace.constants
        self.capacities, self.length = trace.capacities, ANY_LENGTH
        self._shapes = [  # the length of a vector or a row, or a block's two sides
            (p.length // p.block.vectors, p.block.vectors) if p.block else (p.length, 0)
            for p in program.parameters.values()
        ]
        segmented = Segmented(traced)
        fields, in_control = numbered((self.parameters, segmented.control))
        self.control, self.calls = Control(*fields), calls(segmented.control)
        self.has_loop = _has_loop(steps)
        self.segments = [fused(segment, trace.lengths) for segment in segmented.segments]
        used = [dict.fromkeys(mentions(tuple(segment))) for segment in segmented.segments]
        users = Counter(variable for some in (in_control, *used) for variable in some)
        self.variables, lasting = list(users), trace.declared | trace.constants.keys()
        self.temporaries = [
            [v for v in some if users[v] == 1 and v.shape == "vector" and v not in lasting]
            for some in used
        ]

    def of_length(self, length: int) -> Lowered:
        """The same program, with `length` in place of ANY_LENGTH."""
        twin = copy.copy(self)
        twin.length = length
        twin.segments = [
            [group._replace(length=actual(group.length, length)) for group in segment]
            for segment in self.segments
        ]
        return twin

    @property
    def argument_shapes(self) -> list[tuple[int, int]]:
        return [(actual(length, self.length), vectors) for length, vectors in self._shapes]


def recalled(name: object, program: Program) -> Lowered:
    """A program without kernels or given vectors, which is traced only if the package lacks it.

    The `repr` of `name` tells it from all others. It is a pickle, and so is never put in a cache.
    """
    if entry := shipped.get(key := repr(("program", name))):
        return pickle.loads(entry)
    lowered = Lowered(program)
    if shipped.building:
        shipped.building.put("code", key, pickle.dumps(lowered))
    return lowered


def _has_loop(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Repeat) or _has_loop(getattr(step, "body", ())) for step in steps)
