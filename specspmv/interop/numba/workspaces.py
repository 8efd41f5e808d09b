"""A product as a C function, which any number of threads may call without the GIL.

    multiply(table, x, its length, its stride, y, its length, its stride):
        decline unless x and y are contiguous, aligned, of the right lengths and apart
        lock a free slot of the pool that has the operator's current values, or return NO_WORKSPACE
        run the slot's workspace, and unlock it

A slot holds one workspace, and through it the values that the operator had when it was filled.
Only a thread that has locked a slot changes it, so an update never frees what another is reading.
"""

from __future__ import annotations

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.types import I64
from specspmv.ir.values import Value
from specspmv.operator.inside import transposes_of, tuned_of
from specspmv.operator.operator import Operator
from specspmv.program.control import run_flow
from specspmv.program.workspace import Workspace
from specspmv.runtime import jit
from specspmv.runtime.arrays import address, aligned_empty, record
from specspmv.runtime.passes import compiled
from specspmv.runtime.target import Target

RAN, DECLINED, NO_WORKSPACE = range(3)
POOL_SIZE = 256  # threads that can be in one product at once without going through Python
EMPTY = 0  # which is no operator's epoch

TABLE = record("multiply slots epoch rows cols itemsize alignment")
# Two cache lines, since processors fetch them in pairs.
POOL_SLOT = np.dtype(
    {"names": ["lock", "epoch", "flow", "state"], "formats": [np.int64] * 4, "itemsize": 128}
)


@frozen
class PooledProduct:
    name: str = "multiply"

    def emit(self, module: Module, target: Target) -> None:
        b = Builder(module, self.name, [TABLE, *[np.uint8, int, int] * 2], I64)
        table, x, cols, x_stride, y, rows, y_stride = b.arguments
        size = table["itemsize"]
        for is_unusual in (
            (rows != table["rows"]) | (cols != table["cols"]),
            (x_stride != size) | (y_stride != size),
            (x.address | y.address) & (table["alignment"] - 1) != 0,
            (x.address < (y + rows * size).address) & (y.address < (x + cols * size).address),
        ):
            with b.when(is_unusual):
                b.ret(DECLINED)
        epoch = table.follow("epoch", np.int64).acquire()
        with b.loop(0, POOL_SIZE) as number:
            slot = table.follow("slots", POOL_SLOT) + number
            lock = slot.field("lock")
            # Reading first leaves the cache line with the thread that has the slot.
            with b.when(lock.acquire() == 0), b.when(lock.replace(0, 1)):
                found = slot["epoch"]
                with b.when(found == epoch):
                    run_flow(b, slot.follow("flow"), slot.follow("state"), (x, y))
                lock.release(0)
                with b.when(found == epoch):
                    b.ret(RAN)
        b.ret(NO_WORKSPACE)


@compiled
def _try_lock(b: Builder, lock: Pointer) -> Value:
    return lock.replace(0, 1).select(b.integer(1), b.integer(0))


@compiled
def _unlock(b: Builder, lock: Pointer) -> None:
    lock.release(0)


class WorkspacePool:
    """A pool of workspaces for one operator, so that threads can multiply at once.

    `address` is that of the TABLE, whose first word is the function to call with it.
    """

    def __init__(self, op: Operator) -> None:
        self._operator, self._context = op, tuned_of(op).context
        self._code = jit.load_scalar(PooledProduct(), self._context)
        self._slots = aligned_empty(POOL_SIZE, POOL_SLOT)
        self._slots.view(np.uint8).fill(0)
        self._workspaces: dict[int, Workspace] = {}
        places = self._code.address, address(self._slots), address(transposes_of(op).epoch)
        self._table = np.array([(*places, *op.shape, op.dtype.itemsize, op.dtype.alignment)], TABLE)
        self.address = address(self._table)
        self.add()

    def add(self) -> None:
        """Fill one more slot with the operator's values, and empty those that have older ones."""
        op = self._operator
        epoch = transposes_of(op).epoch[0]  # before the values, so that it is never newer than they
        workspace = tuned_of(op).run(op.dtype).private_workspace()
        epochs = self._slots["epoch"]
        for number in np.flatnonzero((epochs != epoch) & (epochs != EMPTY)).tolist():
            self._replace(number, None, EMPTY)
        for number in np.flatnonzero(epochs == EMPTY).tolist():
            if self._replace(number, workspace, epoch):
                break

    def _replace(self, number: int, workspace: Workspace | None, epoch: int) -> bool:
        """Put a workspace in a slot, or empty it. False if another thread has it locked."""
        slot = self._slots[number : number + 1]
        if not _try_lock(self._context, slot["lock"]):
            return False
        # If Ctrl-C strikes here, the slot stays locked, and so is never run half changed.
        if workspace is None:
            self._workspaces.pop(number, None)
        else:
            self._workspaces[number] = workspace
            slot["flow"], slot["state"] = workspace.flow()
        slot["epoch"] = epoch
        _unlock(self._context, slot["lock"])
        return True
