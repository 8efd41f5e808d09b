"""Compiled passes over arrays, for the analysis and packing that numpy would do by sorting."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.module import Module
from specspmv.ir.types import I64
from specspmv.runtime import jit, pool
from specspmv.runtime.arrays import Array, address
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import CHUNK_CYCLES, KernelFunction, Phase, Task, jobs_by_tile

CHUNK_VALUES = 20_000  # the least work that is worth handing to another thread
CHUNKS_PER_THREAD = 2  # more would balance better, but some passes have dense scratch for each


@frozen
class _Pass:
    name: str
    parameters: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...]
    body: Callable[..., Any] = field(repr=False)

    def load(self, context: Context) -> jit.Code:
        return (jit.load if "simd" in dict(self.constants) else jit.load_scalar)(self, context)

    def emit(self, module: Module, target: Target) -> None:
        b = Builder(module, self.name, self.parameters, I64)
        result = self.body(b, *b.arguments, **dict(self.constants))
        b.ret(0 if result is None else result)


def compiled(body: Callable[..., Any]) -> Callable[..., int]:
    """Turn an emitter `body(b, *arguments, **constants)` into the function that it emits.

    Called with a context, contiguous arrays and integers, it is compiled for their dtypes and the
    values of its keyword arguments, runs without the GIL, and returns an integer. One that takes a
    `simd` is compiled for the context's target.
    """

    @functools.wraps(body)
    def run(context: Context, *arguments: Any, **constants: Any) -> int:
        dtypes, words = _passed(arguments)
        code = _routine(_Pass, body, dtypes, tuple(constants.items())).load(context)
        return int(_prototype(len(words))(code.address)(*words))

    return run


@frozen
class _ParallelPass(_Pass):
    """A kernel whose work units are the items, and whose frame holds the arguments themselves."""

    def emit(self, module: Module, target: Target) -> None:
        function = KernelFunction(module, self.name)
        arguments = [
            function.word(i) if parameter is int else function.operand(i, parameter)
            for i, parameter in enumerate(self.parameters)
        ]
        with function.b.loop(function.first, function.last) as item:
            self.body(function.b, item, *arguments, **dict(self.constants))
        function.b.ret()


def parallel(body: Callable[..., None]) -> Callable[..., None]:
    """Like `compiled`, for `body(b, item, *arguments, **constants)` on the context's threads.

    Called with a context, the items and the arguments, it runs once for each item, in any order
    and at once. The items are a number of large ones, or the `chunks` of many small ones.
    Results go to arrays.
    """

    @functools.wraps(body)
    def run(context: Context, items: int | Array, *arguments: Any, **constants: Any) -> None:
        dtypes, words = _passed(arguments)
        code = _routine(_ParallelPass, body, dtypes, tuple(constants.items())).load(context)
        bounds = items if isinstance(items, np.ndarray) else np.arange(items + 1)
        slots, frame = np.arange(len(words)), np.array(words, np.int64)
        if len(bounds) <= 2:  # the pool's tables would take longer than a small pass
            _prototype(4)(code.address)(address(slots), address(frame), 0, int(bounds[-1]))
        else:
            costs = np.full(len(bounds) - 1, float(CHUNK_CYCLES))
            phase = Phase([Task(code, (), bounds)], costs, context.threads)
            pool.run_once(context, jobs_by_tile(phase, [slots]), frame)

    return run


def chunks(context: Context, items: int, values: int, most: int | None = None) -> Array:
    """Bounds that cut `items`, holding `values` elements in all, into chunks for the threads."""
    wanted = most or CHUNKS_PER_THREAD * context.threads
    count = max(1, min(wanted, values // CHUNK_VALUES, items)) if context.threads > 1 else 1
    return np.arange(count + 1, dtype=np.int64) * items // count


@functools.cache
def _prototype(count: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)


@functools.lru_cache(jit.REMEMBERED)
def _routine(
    cls: type[_Pass], body: Callable[..., Any], dtypes: tuple[Any, ...], constants: tuple[Any, ...]
) -> _Pass:
    parameters = tuple(int if isinstance(d, str) else d if d.names else d.str for d in dtypes)
    return cls(f"{body.__module__}.{body.__name__}", parameters, constants, body)


def _passed(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int]]:
    """The dtype of each array and a mark for each integer, and the word that stands for each."""
    dtypes, words = list[Any](), []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous
            dtypes.append(argument.dtype)
            words.append(address(argument))
        else:
            dtypes.append("integer")
            words.append(int(argument))
    return tuple(dtypes), words
