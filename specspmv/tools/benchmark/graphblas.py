"""SuiteSparse:GraphBLAS's product, through python-graphblas."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import ExitStack
from time import perf_counter
from typing import Any

import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.ir.semiring import OPERATIONS, Semiring
from specspmv.runtime.arrays import Array
from specspmv.runtime.timing import Call
from specspmv.tools.benchmark.race import Contender


def is_installed() -> bool:
    return importlib.util.find_spec("graphblas") is not None


def contenders(
    problem: Problem, x: Array, threads: int, disposal: ExitStack
) -> Iterator[Contender]:
    semiring = problem.semiring
    # The smallest product stands for the call, and takes the library's own start-up on itself.
    _, bare_call = _prepared(sp.csr_array([[1]], dtype=x.dtype), x[:1], semiring)
    start = perf_counter()
    y, multiply = _prepared(problem.matrix, x, semiring)
    setup_seconds = perf_counter() - start

    def product() -> Array:
        y.clear()
        multiply()
        zero = OPERATIONS[semiring.add].identity
        dense: Array = y.to_dense(fill_value=zero)  # an empty row gives no entry
        return dense

    yield Contender(
        "graphblas",
        f"threads={threads}",
        multiply,
        product,
        setup_seconds,
        prepare=functools.partial(_library().ss.config.update, nthreads=threads),
        bare_call=bare_call,
    )


def _prepared(A: sp.csr_array, x: Array, semiring: Semiring) -> tuple[Any, Call]:
    """An output vector, and a call that fills it from an expression that is built only once."""
    library = _library()
    y = library.Vector(A.dtype, A.shape[0])
    expression = library.io.from_scipy_sparse(A).mxv(library.Vector.from_dense(x), str(semiring))
    return y, functools.partial(y.update, expression)


@functools.cache
def _library() -> Any:
    # In polls. By default its workers would spin into the next contender's turn.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    return importlib.import_module("graphblas")
