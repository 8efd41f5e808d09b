"""Running the pool's phases on the threads of another library's OpenMP runtime.

Those threads spin for milliseconds after each parallel region, and never offer their cores. Between
that library's operations our workers would get half a core each, and be descheduled in mid-chunk.
So a phase becomes a parallel region of its own, with the same shares and so the same result.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.module import Module
from specspmv.ir.types import I32
from specspmv.runtime import jit, pool
from specspmv.runtime.arrays import address, record
from specspmv.runtime.context import Context
from specspmv.runtime.slots import CALL, SLOT, SLOTS, keep_forever
from specspmv.runtime.system import SYSTEM
from specspmv.runtime.target import Target

# GNU's interface, which the runtimes of LLVM and Intel also have, but not on Windows.
FUNCTIONS = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"
TEAM = record(f"run_phase size {' '.join(FUNCTIONS)}")
REGION = record("team slots call")


@frozen
class ParallelRegion:
    """`run_phase(team, slots, call)`, which the pool calls in place of posting to its workers."""

    name: str = "run_phase"

    def emit(self, module: Module, target: Target) -> None:
        pool.emit_shares(module)
        member = self._emit_member(module, target)
        b = Builder(module, self.name, [TEAM, SLOT, CALL])
        team, region = b.arguments[0], b.buffer(REGION)
        region["team"], region["slots"], region["call"] = b.arguments
        # Always the whole team: libgomp ends the threads that a smaller region leaves out.
        size, flags = team["size"].to(np.int32), b.constant(0, np.int32)
        b.call(team.follow("GOMP_parallel"), b.pointer_to(member), region, size, flags)
        b.ret()

    def _emit_member(self, module: Module, target: Target) -> Builder:
        b = Builder(module, "member", [REGION])
        (region,) = b.arguments
        team, call = region.follow("team", TEAM), region.follow("call", CALL)
        number, size = (b.call(team.follow(f), returns=I32).to(np.int64) for f in FUNCTIONS[1:])
        threads, shares = size.minimum(call["threads"]), call.follow("phase", pool.PHASE)["shares"]
        pool.sync_instructions(b, target)
        with b.when(number < threads), b.loop(number, shares, threads) as share:
            b.call("run_share", region.follow("slots"), call, share)
        b.ret()
        return b


class OpenMpTeam:
    """The threads of the runtime that a shared library is linked to, if it has one."""

    def __init__(self, library: str) -> None:
        functions = [getattr(ctypes.CDLL(library), name, None) for name in FUNCTIONS]
        self._team = np.zeros((), TEAM)
        self._address = address(self._team) if all(functions) else 0
        for name, function in zip(FUNCTIONS, functions, strict=True):
            self._team[name] = ctypes.cast(function, ctypes.c_void_p).value if function else 0
        self._in_use = SLOTS["team"][:1]
        # A child's libgomp would wait for ever for the threads that its parent had.
        SYSTEM.at_fork(after_in_child=self.disband)

    @contextmanager
    def borrowed(self, size: int, context: Context) -> Iterator[None]:
        """Within the block, run the pool's work on `size` of these threads.

        This holds for the whole process, so it may also catch another thread's product, or be ended
        early by another thread. That changes no result.
        """
        if self._address and not self._team["run_phase"]:
            keep_forever(code := jit.load_scalar(ParallelRegion(), context))
            self._team["run_phase"] = code.address
        self._team["size"] = size
        try:
            self._in_use[0] = self._address
            yield
        finally:
            self._in_use[0] = 0

    def disband(self) -> None:
        """From now on, leave the work to the pool's own threads."""
        self._address = self._in_use[0] = 0
