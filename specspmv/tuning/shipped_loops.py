"""Sparing a prediction the compiler: a rare loop on compressed values has a shipped one on plain.

Both make the same sums in the same order, and so give the same bits. A constant is the exception:
LLVM lets the rows of a block share its product with `x`, which is then rounded before it is added.
"""

from __future__ import annotations

from dataclasses import replace

from specspmv.analysis.problem import Problem
from specspmv.backends.product import SCALED, Packed, Product
from specspmv.formats import costs
from specspmv.formats.arrays import flattened
from specspmv.formats.encodings import Constant, Plain, ValueArrays, encode
from specspmv.formats.layout import Layout
from specspmv.formats.source import Source
from specspmv.methods.method import LOOP_SECONDS
from specspmv.runtime import jit
from specspmv.runtime.target import LINE_BYTES
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price


def on_shipped_loops(problem: Problem, layout: Layout, product: Product, calls: float) -> Product:
    """The product with plain values in each part whose compiling the `calls` would not repay."""
    if product.plan.parameters.get("values", "plain") in ("plain", *SCALED):
        return product
    dtype, context, parts = problem.matrix.dtype, problem.context, list(product.parts)
    room = costs.MAX_GROWTH * problem.nbytes - product.nbytes
    line_seconds = costs.line_cycles(problem) * costs.SECONDS / product.plan.threads
    for index, (part, packed) in enumerate(zip(layout.parts, product.parts, strict=True)):
        readiness = jit.readiness(product.kernel(packed, dtype), context.store, context.target)
        if readiness != "absent" or Constant() in packed.encodings:
            continue
        encoded_bytes = sum(array.nbytes for array in flattened(packed.values))
        growth = part.slots(problem.nnz) * dtype.itemsize - encoded_bytes
        is_repaid = repays(Price(LOOP_SECONDS), future=calls * growth / LINE_BYTES * line_seconds)
        no_values = [(Plain(), ValueArrays(problem.matrix.data[:0]))] * len(part.streams)
        twin = product.kernel(Packed.of(part, no_values), dtype)
        if growth <= room and not is_repaid and jit.is_shipped(twin, context.target):
            plain = [encode(Source(problem, stream), "plain") for stream in part.streams]
            parts[index], room = Packed.of(part, plain), room - growth
    return replace(product, parts=parts)
