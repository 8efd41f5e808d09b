"""Grouping a segment's steps so that each group visits the rows once, tile by tile.

A group is a multiply, the steps that follow it through each tile while that is in cache, or both.
Threads meet at a barrier between groups, so a step starts a new one if it needs other tiles to
have got as far.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from specspmv.program.steps import (
    Assign,
    Multiply,
    Project,
    Reduce,
    Variable,
    VectorStep,
    numbered,
    reads,
    writes,
)


class Group(NamedTuple):
    """Steps on vectors of one `length`, which run in a single pass after any `multiply`."""

    length: int
    multiply: Multiply | None
    steps: list[VectorStep]
    numbered: tuple[tuple[VectorStep, ...], list[Variable]] = (), []

    def admits(self, step: VectorStep) -> bool:
        read, written = reads(step), writes(step)
        if self.multiply and self.multiply.source.storage in written:
            return False  # other tiles' products still read it
        for earlier in self.steps:
            if isinstance(earlier, Reduce | Project) and writes(earlier) & (read | written):
                return False  # the sum is not known until every tile is done
            if isinstance(earlier, Reduce) and reads(earlier) & written:
                return False  # a tile whose sum is out of range is summed again
        if isinstance(step, Project):  # the partial sums have room for one span
            return all(s.span == step.span for s in self.steps if isinstance(s, Project))
        return True


def are_powers(groups: Sequence[Group]) -> bool:
    """Whether they are several multiplies in a row, with nothing but assignments behind each."""
    return len(groups) > 1 and all(
        group.multiply and all(isinstance(step, Assign) for step in group.steps) for group in groups
    )


def fused(segment: Sequence[VectorStep], lengths: dict[Variable, int]) -> list[Group]:
    """Split a segment into groups. `lengths` has each reduction's vector length, by target."""
    groups: list[Group] = []
    for step in segment:
        if isinstance(step, Multiply):
            groups.append(Group(step.target.length, step, []))
            continue
        vector = step.source if isinstance(step, Project) else step.target
        length = lengths[step.target] if isinstance(step, Reduce) else vector.length
        if not (groups and groups[-1].length == length and groups[-1].admits(step)):
            groups.append(Group(length, None, []))
        groups[-1].steps.append(step)
    return [group._replace(numbered=numbered(tuple(group.steps))) for group in groups]
