"""The kernels of products: the loops that some matrices are packed for, in each usual variant.

A matrix of the user's takes a few loops, each with or without masks, with one encoding of its
values, and prefetching if it is large. Packing a matrix for each would take longer than compiling.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from specspmv.analysis.load_patterns import BROADCAST, RUN, LoadPattern
from specspmv.analysis.problem import Problem
from specspmv.backends.product import keeps_to_256_bits
from specspmv.formats.arrays import mapped
from specspmv.formats.encodings import ByDiagonal, Constant, Dictionary, Narrow, Plain, Vectors
from specspmv.formats.kernel import Kernel
from specspmv.formats.layout import Stream
from specspmv.formats.sell import SHORT_STEPS
from specspmv.formats.shared_columns import HEIGHTS
from specspmv.formats.slice_loops import SellLoop, Stencil
from specspmv.formats.source import Source
from specspmv.matrix import gallery
from specspmv.plan import Plan
from specspmv.runtime import jit
from specspmv.runtime.context import Context
from specspmv.runtime.target import cache_bytes
from specspmv.tools.precompile import matrices
from specspmv.tools.precompile.matrices import GRIDS, UNEVEN, Matrix
from specspmv.tuned.matrix import TunedMatrix

Cases = Iterator[tuple[Matrix, Plan]]

PATTERNS = Plan("hybrid", indices="narrow", unrolled=0, weight=0)
INDEXED = PATTERNS.replace(sweeps="none")
STEPS = 6, 14, 30  # that take one, two and four chains of sums
ENCODINGS: dict[str, Callable[[Any, Context], Any]] = {
    "plain": lambda loop, context: Plain(),
    "constant": lambda loop, context: Constant(),
    "by diagonal": lambda loop, context: ByDiagonal((True,) * loop.steps),
    "vectors": lambda loop, context: Vectors("uint16"),
    "table": lambda loop, context: Dictionary(min(context.target.simd.permutes, default=4)),
    "bytes": lambda loop, context: Narrow("int8"),
    "single": lambda loop, context: Narrow("float32"),
}


def rows(context: Context) -> Cases:
    uneven, long = matrices.of_lengths(UNEVEN), matrices.of_lengths([601, 630], 8)
    yield matrices.tall(uneven), INDEXED
    yield matrices.spread(uneven, cache_bytes(3) // 8), INDEXED  # so that x is fetched ahead
    for A, plan in [(uneven, INDEXED), (long, INDEXED), (long, INDEXED.replace(split=512))]:
        yield from ((B, plan) for B in matrices.widths(A))


def patterns(context: Context) -> Cases:
    for length, split in product([100, 900], [0, 512]):
        yield matrices.dense_rows(length), INDEXED.replace(split=split)
    windows = [LoadPattern(0, span) for span in context.target.simd.permutes]
    for load, steps in product([RUN, BROADCAST, *windows], STEPS):
        yield matrices.of_loads(load, steps), PATTERNS


def stacks(context: Context) -> Cases:
    for height in HEIGHTS:
        for A in islice(matrices.widths(matrices.of_lengths(UNEVEN, 16, height)), 2):
            yield A, INDEXED


def short_rows(context: Context) -> Cases:
    A = matrices.of_lengths([0, 0, 0, 1, 1, *range(1, SHORT_STEPS + 1)], 256)
    many = A[np.arange(matrices.WIDE + A.shape[0]) % A.shape[0]]  # only the rows need wide indices
    for B in (*matrices.widths(A), matrices.tall(A), many):
        yield B, INDEXED.replace(unrolled=48)


def stencils(context: Context) -> Cases:
    yield from ((matrices.grid(*grid), PATTERNS) for grid in GRIDS)
    sides = [-50, -1, 0, 1, 50, 100], [-100, -50, -1, 0, 1, 50]  # of a thin box
    for offsets in [0], [-1, 1], [-50, -1, 1, 50], *sides:
        yield gallery.banded(4000, offsets), PATTERNS
    yield matrices.tall(gallery.poisson(20_000)), PATTERNS


def compile_all(family: Callable[[Context], Cases], encoding: str, prefetch: int = 0) -> None:
    """Compile the family's loops with this encoding."""
    context = Context.of(2)
    for kernel in _kernels(family, context):
        is_empty = getattr(kernel.loop, "steps", None) == 0  # and so has no values to encode
        decoder = Plain() if is_empty else ENCODINGS[encoding](kernel.loop, context)
        records = kernel.records[0], _record(decoder, context)
        kernel = replace(kernel, decoders=(decoder,), records=records, prefetch=prefetch)
        for narrow in _widths(kernel, context):
            jit.load(replace(kernel, narrow=narrow), context)


@functools.cache
def _kernels(family: Callable[[Context], Cases], context: Context) -> list[Kernel]:
    found: dict[Kernel, None] = {}
    for A, plan in family(context):
        packed = TunedMatrix.unchecked(Problem(A, context), plan).product
        for part in packed.parts:
            kernel, loop = replace(packed.kernel(part, A.dtype), narrow=False), part.loop
            assert isinstance(loop, SellLoop)
            if family is not stencils or isinstance(loop.access, Stencil):
                found |= dict.fromkeys(_with_and_without_masks(kernel, loop))
    return list(found)


def _with_and_without_masks(kernel: Kernel, loop: SellLoop[Any]) -> Iterator[Kernel]:
    """Both, where padding is a matter of chance: in loops with indices, and in stencils."""
    yield kernel
    is_general = loop.has_indices and loop.placement != "piece" and loop.steps is None
    if is_general or (isinstance(loop.access, Stencil) and loop.steps):
        arrays = kernel.records[0]._replace(masks=None if loop.masked else "|u1")  # type: ignore[attr-defined]
        loop = replace(loop, masked=not loop.masked)
        yield replace(kernel, loop=loop, records=(arrays, *kernel.records[1:]))


def _record(encoding: Any, context: Context) -> Any:
    """The types of the arrays that an encoding makes."""
    steps = len(getattr(encoding, "uniform", ())) or 1
    ones = Matrix(np.ones((2 * context.target.simd.lanes, steps)))
    arrays = encoding.encode(Source(Problem(ones, context), Stream(None, period=steps)))
    return mapped(lambda array: array.dtype.str, arrays)


def _widths(kernel: Kernel, context: Context) -> list[bool]:
    """The settings of `narrow` that are usual for such a kernel."""
    loop = kernel.loop
    permutes = loop.permutes or isinstance(kernel.decoders[0], Dictionary)
    if permutes or not keeps_to_256_bits(context.target):
        return [False]
    is_general = loop.has_indices and getattr(loop, "steps", None) is None
    return [True, False] if is_general else [loop.has_indices]
