"""One launch for several kernels: the grid's threads are dealt to their work units in turn.

    void multiply(x, y, scratch, alpha, beta, units0, arrays0..., units1, arrays1..., ...)

Sizes arrive at run time, so matrices with the same loops and encodings share their code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from specspmv.backends.cuda.threads import Operands, Shuffle, Thread, ThreadContext
from specspmv.formats.kernel import Kernel, Loop
from specspmv.formats.row_loops import CombineLoop, CsrLoop, StageLoop
from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.module import Module
from specspmv.ir.simd import WARP, Simd
from specspmv.ir.types import I32
from specspmv.ir.values import Value
from specspmv.runtime import jit
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target

BLOCK_THREADS = 256  # the most that are sure to find registers, at the limit of 255 a thread
# The driver compiles PTX for any later GPU. Before sm_70 there is no `shfl.sync` to rely on.
ARCHITECTURES = (70, 80, 90)
# The launches before and after "multiply".
_PASSES: dict[type, str] = {StageLoop: "stage", CombineLoop: "combine"}


@frozen
class Gpu(Target):
    """A GPU as a target. `model` is its name, so that each kind of GPU has its own decisions."""

    model: str

    @classmethod
    def of(cls, capability: int = 80, model: str = "") -> Gpu:
        if capability < ARCHITECTURES[0]:
            raise OSError(
                f'device="cuda" needs compute capability {ARCHITECTURES[0] / 10} or later, '
                f"and {model} has {capability / 10}"
            )
        architecture = max(known for known in ARCHITECTURES if known <= capability)
        return cls("nvptx64-nvidia-cuda", f"sm_{architecture}", "", Simd("warp"), model)


@frozen
class Grid:
    """The kernels that run side by side in one launch."""

    kernels: tuple[Kernel, ...]

    @property
    def name(self) -> str:
        return _PASSES.get(type(self.kernels[0].loop), "multiply")

    @property
    def lanes(self) -> int:
        """The threads for each work unit."""
        (lanes,) = {1 if _is_scalar(kernel.loop) else WARP for kernel in self.kernels}
        return lanes

    @property
    def parameters(self) -> list[Any]:
        listed: list[Any] = [self.kernels[0].algebra.dtype] * 3 + [float, float]
        for kernel in self.kernels:
            listed += [int, *kernel.dtypes]
        return listed

    def blocks(self, units: int) -> int:
        return -(-units * self.lanes // BLOCK_THREADS)

    def emit(self, module: Module, target: Target) -> None:
        b = Builder(module, self.name, self.parameters)
        b.code.calling_convention = "ptx_kernel"

        def register(name: str) -> Value:
            return b.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", returns=I32).to(np.int64, False)

        def shuffle(word: Value, distance: int) -> Value:
            everyone, apart, last = (b.constant(n, np.int32) for n in (-1, distance, WARP - 1))
            return b.call("llvm.nvvm.shfl.sync.bfly.i32", everyone, word, apart, last, returns=I32)

        self.emit_thread(b, b.arguments, register("ctaid"), register("tid"), shuffle)

    def emit_thread(
        self, b: Builder, arguments: Sequence[Any], block: Value, thread: Value, shuffle: Shuffle
    ) -> None:
        """Emit one thread's code, given its block and thread numbers and the warp's shuffle."""
        # Loads from read-only arrays use `ld.global.nc`, and may pass stores.
        operands, rest = Operands(arguments[0].read_only(), *arguments[1:5]), iter(arguments[5:])
        unit, lane = (block * BLOCK_THREADS + thread) // self.lanes, thread % self.lanes
        for kernel in self.kernels:
            units, arrays = next(rest), [next(rest).read_only() for _ in kernel.dtypes]
            with b.when(unit < units):  # the same for a whole warp, if it is to shuffle
                own = Thread(b, unit, lane, self.lanes, shuffle)
                k = ThreadContext(kernel, own, operands, arrays)
                kernel.loop.emit(k, k.arrays)
                b.ret()
            unit -= units
        b.ret()


@frozen
class Listing:
    """A product's launches in one module, so that its text can be assembled as it stands."""

    grids: tuple[Grid, ...]
    name: str = "product"

    def emit(self, module: Module, target: Target) -> None:
        for grid in self.grids:
            grid.emit(module, target)


def ptx(grid: Grid, context: Context) -> bytes:
    """The PTX for one launch, compiled only if the context's cache does not have it."""
    target, disk = context.target, context.store
    key = repr((grid, target, llvmlite.__version__, llvm.llvm_version_info))
    if disk and (known := disk.get("code", key)):
        return known
    text = jit.source(grid, target, "asm").encode()
    if disk:
        disk.put("code", key, text)
    return text


def _is_scalar(loop: Loop) -> bool:
    return type(loop) in _PASSES or (isinstance(loop, CsrLoop) and not loop.vectorised)
