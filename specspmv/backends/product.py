"""Packing a matrix by a plan, and encoding its values, for a back end to multiply by."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic

import numpy as np
from numpy.typing import DTypeLike

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.analysis.scales import scales
from specspmv.analysis.values import column_constants, kind
from specspmv.formats.arrays import Record, flattened, mapped
from specspmv.formats.costs import WORTHWHILE
from specspmv.formats.encodings import (
    Constant,
    Dictionary,
    Encoded,
    Encoding,
    Plain,
    ValueArrays,
    encode,
)
from specspmv.formats.kernel import Epilogue, Kernel, Loop
from specspmv.formats.layout import Arrays, Layout, Part, Tiles
from specspmv.formats.row_loops import CombineArrays, StageArrays, StageLoop
from specspmv.formats.source import Source
from specspmv.frozen import frozen
from specspmv.ir.algebra import Algebra
from specspmv.ir.semiring import PLUS_TIMES, Semiring
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.arrays import Array, aligned_empty
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.runtime.target import Target

# Without 512-bit registers, loops with indices gain about a third and the others lose a fifth.
MOSTLY = 0.6
# The settings of `values` that scale `x` first, and what they need.
SCALED = {
    "column": "a matrix with one value in each column",
    "factored": "float64 values that are a scale for the row times one for the column",
}


@frozen
class Packed(Generic[Arrays]):
    """A part of a layout with encoded values: one record of `values` for each encoding."""

    label: str
    loop: Loop
    encodings: tuple[Encoding, ...]
    arrays: Arrays
    values: tuple[Record, ...]
    bounds: Array
    costs: Array

    @classmethod
    def of(cls, part: Part[Arrays], encoded: Sequence[Encoded]) -> Packed[Arrays]:
        encodings = tuple(encoding for encoding, _ in encoded)
        values = tuple(arrays for _, arrays in encoded)
        return cls(part.label, part.loop, encodings, part.arrays, values, part.bounds, part.costs)

    @property
    def flat(self) -> list[Array]:
        """All arrays, in the order of the kernel's address table."""
        return list(flattened((self.arrays, *self.values)))


@frozen(eq=False)
class Product:
    """A matrix packed by a plan. It never changes, so a multiply in flight is never disturbed.

    `stage` runs before the parts and `combine` after them, where the layout needs either.
    """

    plan: Plan
    context: Context
    semiring: Semiring
    shape: tuple[int, int]
    stage: Packed | None
    parts: Sequence[Packed]
    combine: Packed[CombineArrays[Array]] | None
    tiles: Tiles | None
    scratch: int = 0  # the elements that its parts keep there

    @property
    def target(self) -> Target:
        return self.context.target

    @property
    def phases(self) -> list[Sequence[Packed]]:
        """The groups of parts that run one after another."""
        groups = [self.stage and [self.stage], self.parts, self.combine and [self.combine]]
        return [group for group in groups if group]

    def arrays(self) -> Iterator[Array]:
        return (array for group in self.phases for part in group for array in part.flat)

    @cached_property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays())

    def kernel(self, part: Packed, dtype: np.dtype[Any], epilogue: Epilogue = "store") -> Kernel:
        """The description of one part's code, which is also its key in the code cache."""
        dtypes = mapped(lambda array: array.dtype.str, (part.arrays, *part.values))
        settings, algebra = self.plan.parameters, Algebra(dtype, self.semiring)
        gather = part.loop.has_indices and settings.get("gather", False)
        prefetch = settings.get("prefetch", 0)
        narrow = dtype == np.float64 and self._avoids_widest_registers
        return Kernel(
            part.loop, part.encodings, dtypes, algebra, epilogue, gather, prefetch, narrow
        )

    @cached_property
    def _avoids_widest_registers(self) -> bool:
        """Whether the kernels should keep to 256-bit registers on an AVX-512 processor.

        Intel's cores lower their clock, and close a port, while any 512-bit work is about. Loops
        that load each lane by itself gain nothing in return. So a product that is mostly such loops
        does without, unless one of its parts cannot.
        """
        target, parts = self.target, self.parts
        if not keeps_to_256_bits(target):
            return False
        sizes = {e.size for part in parts for e in part.encodings if isinstance(e, Dictionary)}
        permutes = sizes & set(target.simd.permutes) or any(part.loop.permutes for part in parts)
        if permutes or self.plan.parameters.get("gather"):
            return False
        fetching = sum(part.costs.sum() for part in parts if part.loop.has_indices)
        return bool(fetching > MOSTLY * sum(part.costs.sum() for part in parts))

    def refilled(self, problem: Problem, layout: Layout) -> Product | None:
        """The same code on the problem's new values; None if they do not fit its encodings."""
        if _scales_columns(self.plan):
            fits = _column_scales(problem, self.plan) is not None
            return build(problem, self.plan, layout) if fits else None
        parts = []
        for part, old in zip(layout.parts, self.parts, strict=True):
            encoded = []
            for stream, encoding in zip(part.streams, old.encodings, strict=True):
                if (arrays := encoding.encode(Source(problem, stream))) is None:
                    return None
                encoded.append((encoding, arrays))
            parts.append(Packed.of(part, encoded))
        return replace(self, parts=parts)

    def rounded(self, dtype: DTypeLike, scale: float = 1.0) -> Product | None:
        """A copy scaled and rounded to `dtype`, on the same indices; None if values are encoded."""
        if self.stage or not all(set(part.encodings) == {Plain()} for part in self.parts):
            return None

        def converted(values: Array) -> Array:
            return np.multiply(values, scale, out=aligned_empty(len(values), dtype))

        parts = [replace(part, values=mapped(converted, part.values)) for part in self.parts]
        return replace(self, parts=parts)


def keeps_to_256_bits(target: Target) -> bool:
    """Whether some products are faster there without its widest registers."""
    return target.simd.name == "avx512" and not target.cpu.startswith("znver")


def pack(problem: Problem, plan: Plan) -> Layout:
    """Lay the matrix out by a complete plan, or raise NotApplicable if it does not suit."""
    settings = plan.parameters
    if settings.get("gather") and not problem.target.simd.has_gather:
        raise NotApplicable(f"the plan gathers, and {problem.target.cpu} has no such instruction")
    if problem.changing and settings.get("values", "plain") != "plain":
        raise NotApplicable('the plan compresses the values, which values="changing" forbids')
    if _scales_columns(plan) and _column_scales(problem, plan) is None:
        raise NotApplicable(f"the plan needs plus_times and {SCALED[str(plan['values'])]}")
    return methods.named(plan.method).pack(problem, plan)


def build(problem: Problem, plan: Plan, layout: Layout) -> Product:
    """Encode the matrix's values into a layout that was packed for this plan."""
    policy = plan.parameters.get("values", "plain")
    valued = _of_row_scales(problem) if policy == "factored" else problem
    parts = [Packed.of(part, _encoded(valued, part, policy)) for part in layout.parts]
    combine = Packed.of(layout.combine, ()) if layout.combine else None
    stage, shape = _stage(problem, plan, layout.sources), (problem.rows, problem.cols)
    scratch = int(combine.arrays.starts[-1]) if combine else layout.scratch
    packed = stage, parts, combine, layout.tiles, scratch
    return Product(plan, problem.context, problem.semiring, shape, *packed)


def _encoded(problem: Problem, part: Part[Any], policy: str) -> list[Encoded]:
    """Encode a part's values. A small part stays plain, as that code is likeliest cached."""
    if policy == "column":
        return [(Constant(), ValueArrays(np.ones(1, problem.matrix.dtype)))] * len(part.streams)
    is_small = part.slots(problem.nnz) < WORTHWHILE * problem.nnz
    if policy != "plain" and is_small and kind(problem).distinct > 1:
        policy = "plain"
    return [encode(Source(problem, stream), policy) for stream in part.streams]


def can_scale_columns(problem: Problem) -> bool:
    return problem.semiring == PLUS_TIMES and column_constants(problem) is not None


def _scales_columns(plan: Plan) -> bool:
    return plan.parameters.get("values") in SCALED


def _column_scales(problem: Problem, plan: Plan) -> Array | None:
    if plan["values"] == "column":
        return column_constants(problem) if can_scale_columns(problem) else None
    return found.columns if (found := scales(problem)) else None


def _of_row_scales(problem: Problem) -> Problem:
    """The matrix that is left once `x` has been multiplied by the columns' scales."""
    A, found = problem.matrix, scales(problem)
    assert found
    data = np.repeat(found.rows, problem.lengths)
    return replace(problem, matrix=type(A)((data, A.indices, A.indptr), A.shape))


def _stage(problem: Problem, plan: Plan, sources: Array | None) -> Packed | None:
    """The pass that reorders `x`, scales it by each column's value, or both."""
    constants = _column_scales(problem, plan) if _scales_columns(plan) else None
    if sources is None and constants is None:
        return None
    arrays = StageArrays(sources)
    encoded: list[Encoded] = []
    if constants is not None:
        encoded = [(Plain(), ValueArrays(constants if sources is None else constants[sources]))]
    bounds = np.linspace(0, problem.cols, plan.threads + 1).astype(np.int64)
    loop = StageLoop(sources is not None, constants is not None)
    return Packed.of(Part("staging of x", loop, arrays, (), bounds, np.diff(bounds)), encoded)
