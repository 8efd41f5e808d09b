"""The back end for CPUs: a product's kernels, compiled and run as steps of programs.

Its functions are those of `Backend`, which describes them.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from specspmv.backends.product import Packed, Product
from specspmv.formats.kernel import Epilogue, Kernel
from specspmv.methods.method import Method
from specspmv.plan import Setting
from specspmv.program.executable import Executable
from specspmv.program.language import Columns, Program, multiply, scalar, vector
from specspmv.program.symbols import Operand, Symbol, promoted
from specspmv.runtime import jit, timing
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Phase, Pipeline, Task

IS_HOST = True
UNUSED: Mapping[str, Setting] = {}

# An executable must not refer to its product, or neither would ever be freed.
_runs: WeakKeyDictionary[Product, dict[tuple[np.dtype[Any], Epilogue], Executable]]
_runs = WeakKeyDictionary()


def pipeline(product: Product, dtype: np.dtype[Any], epilogue: Epilogue = "store") -> Pipeline:
    """The product's kernels for vectors of `dtype`, for a program to run."""
    phases = []
    for group in product.phases:
        codes = [jit.load(product.kernel(part, dtype, epilogue), product.context) for part in group]
        tasks = [
            Task(code, part.flat, part.bounds) for code, part in zip(codes, group, strict=True)
        ]
        alternates = group is product.parts and product.plan.parameters.get("alternate", False)
        costs = sum(part.costs for part in group)
        phases.append(Phase(tasks, np.asarray(costs), product.plan.threads, alternates))
    return Pipeline(
        phases,
        product.shape,
        dtype.char,
        reads_y=epilogue in ("update", "accumulate"),
        scratch=product.scratch,
        staged=product.stage is not None,
        rows=product.tiles.bounds if product.tiles and phases and not product.combine else None,
    )


class Matrix:
    """A packed product as a matrix for use in listings: `v.y = A @ v.x`."""

    def __init__(self, product: Product, dtype: np.dtype[Any]) -> None:
        self.rows, self._dtype = product.shape[0], dtype.char
        self.pipeline = functools.cache(
            lambda char, *more: pipeline(product, np.dtype(char), *more)
        )

    def apply(self, x: Symbol) -> Symbol:
        return multiply(self.pipeline(promoted(self._dtype, x.dtype)), x)

    def update(self, y: Symbol, x: Symbol, alpha: Operand, beta: Operand) -> None:
        """`y = alpha A x + beta y`, within the multiply's own loops."""
        multiply(self.pipeline(y.dtype, "update"), x, y, alpha, beta)

    def accumulate(self, y: Symbol, x: Symbol) -> None:
        """`y = (A ⊗ x) ⊕ y` in the product's semiring."""
        multiply(self.pipeline(y.dtype, "accumulate"), x, y)


def run(product: Product, dtype: np.dtype[Any], epilogue: Epilogue = "store") -> Executable:
    """`run(x, y, alpha, beta)`: the product as a program of one step, compiled once."""
    runs = _runs.setdefault(product, {})
    if (dtype, epilogue) not in runs:
        runs[dtype, epilogue] = executable(product, dtype, epilogue)
    return runs[dtype, epilogue]


def executable(
    product: Product, dtype: np.dtype[Any], epilogue: Epilogue, block: Columns | None = None
) -> Executable:
    """Compile the product anew as a one-step program. With `block`, `x` and `y` are 2-D."""
    kernels, (rows, cols) = pipeline(product, dtype, epilogue), product.shape
    names = ("alpha", "beta") if epilogue in ("scale", "update") else ()
    program = Program(
        lambda v: multiply(kernels, v.x, v.y, *(getattr(v, name) for name in names)),
        x=vector(dtype.char, cols, "in", block),
        y=vector(dtype.char, rows, "inout", block),
        **dict.fromkeys(names, scalar(promoted("d", dtype.char))),
    )
    return Executable(program, product.context)


def offers(method: Method) -> bool:
    return True


def require(method: str, parameters: Mapping[str, Setting]) -> None:
    """Every method and every parameter has a meaning on a CPU."""


def kernel(product: Product, part: Packed, dtype: np.dtype[Any]) -> Kernel:
    return product.kernel(part, dtype)


def source(product: Product, dtype: np.dtype[Any], language: str) -> str:
    """The generated code as "llvm" or "asm" text, with a function for each loop."""
    comment = ";" if language == "llvm" else "#"
    return "\n".join(
        f"{comment} {part.label}\n"
        + jit.source(product.kernel(part, dtype), product.target, language)
        for group in product.phases
        for part in group
    )


def resident(vector: Array) -> Array:
    return vector.copy()


def call(product: Product, x: Array, y: Array) -> timing.Call:
    return partial(run(product, x.dtype).shortcut, x, y)


turn = timing.turn
