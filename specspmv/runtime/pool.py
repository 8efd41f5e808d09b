"""The worker pool: native threads that spin briefly between multiplies and then sleep.

A phase is a list of jobs cut into `shares` (one for each thread) of `grain` chunks. A share
always goes to the same thread, so its part of the matrix stays in that core's cache. A thread
that runs out takes chunks from its neighbours. While one caller has the pool, any other runs its
jobs alone.

The threads form a tree, with the caller at its root. Each posts the phase to its children, runs
its own share, stands in for any child that has not turned up, and waits for the rest. So no word
is shared by all threads, and a worker that is asleep or descheduled stalls nothing.

    IDLE or ASLEEP --parent--> POSTED --worker--> TAKEN --worker--> IDLE --worker--> ASLEEP
                               POSTED --parent, standing in--> IDLE

All data passes through those changes of state, which release and acquire it: the call and the
operands on the way down, and the results on the way up. Nothing relies on x86's order of stores.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from specspmv.frozen import frozen
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.module import Module
from specspmv.ir.types import ADDRESS, I32
from specspmv.ir.values import Index, Value
from specspmv.runtime import jit
from specspmv.runtime.arrays import Array, address, record
from specspmv.runtime.context import Context
from specspmv.runtime.slots import (
    ASLEEP,
    CALL,
    IDLE,
    POSTED,
    SLOT,
    SLOTS,
    TAKEN,
    keep_forever,
    place_workers,
)
from specspmv.runtime.system import SYSTEM
from specspmv.runtime.system.base import OperatingSystem
from specspmv.runtime.target import Target
from specspmv.runtime.tasks import CHUNK_CYCLES, JOB, MAX_GRAIN, Jobs, balanced

# Polls before a waiting thread starts offering its core to others (OpenBLAS's spinning threads
# need it inside a scipy solver), and polls between offers.
EAGER_POLLS, POLLS_BETWEEN_OFFERS = 512, 32
# Seconds of waiting before a thread sleeps: long against a wake-up, and short against a time slice.
# On crowded cores the first offer that is taken uses them up, so hardly any are spent spinning.
PATIENCE = 1e-3
# A sleep lasts this share of the wait so far, which bounds the delay that it can add.
SLEEP_SHARE, LONGEST_SLEEP = 1 / 16, 1e-2
CHILDREN = 8  # a thread's posts to them follow one another, but each level adds a hand-over
NEIGHBOURS = 3  # shares that an idle thread looks into; all of them would cost threads² atomics

PHASE = record("jobs bounds shares grain alternates")
SEGMENT = record("phases count cycles")


def _run_jobs(b: Builder, phase: Pointer, frame: Pointer, chunk: Index) -> None:
    bounds = phase.follow("bounds", np.int64)
    with b.loop(bounds[chunk], bounds[chunk + 1]) as index:
        job = phase.follow("jobs", JOB) + index
        b.call(job.follow("function"), job.follow("operands"), frame, job["first"], job["last"])


def _emit_run_chunk(module: Module) -> None:
    b = Builder(module, "run_chunk", [CALL, int, int])
    call, share, turn = b.arguments
    phase = call.follow("phase", PHASE)
    grain = phase["grain"]
    chunk = share * grain + (call["backwards"] != 0).select(grain - 1 - turn, turn)
    _run_jobs(b, phase, call.follow("frame"), chunk)
    b.ret()


def _emit_run_share(module: Module) -> None:
    """Emit `run_share`, which claims the chunks of a share and then steals from neighbours.

    Cursors only grow, so nobody has to reset them: one below `first_turn` stands for that.
    """
    b = Builder(module, "run_share", [SLOT, CALL, int])
    slots, call, share = b.arguments
    phase = call.follow("phase", PHASE)
    shares, grain, first = phase["shares"], phase["grain"], call["first_turn"]
    with b.when(grain == 1):
        b.call("run_chunk", call, share, 0)
        b.ret()
    with b.loop(share, share + shares.minimum(1 + NEIGHBOURS)) as neighbour:
        owner = (neighbour < shares).select(neighbour, neighbour - shares)
        cursor = (slots + owner).field("cursor")
        with b.repeat() as leave_if:
            seen = cursor.acquire()
            turn = seen.maximum(first) - first
            leave_if(turn >= grain)
            with b.when(cursor.replace(seen, first + turn + 1)):
                b.call("run_chunk", call, owner, turn)
    b.ret()


def emit_shares(module: Module) -> None:
    """`run_share(slots, call, share)`, which is all that a thread needs to take part in a phase."""
    _emit_run_chunk(module)
    _emit_run_share(module)


class _Wait:
    """Emits a spin-wait that backs off: it pauses, then yields the core, and then gives up."""

    def __init__(self, b: Builder, target: Target, system: OperatingSystem) -> None:
        self._b, self._target, self._system = b, target, system
        self.polls, self._since = b.variable(0), b.variable(b.constant(0, "d"))

    def reset(self) -> None:
        self.polls.set(0)

    @contextmanager
    def pause(self) -> Iterator[Value]:
        """Back off after a poll. The block is entered, with the seconds waited, after PATIENCE."""
        b, system = self._b, self._system
        self.polls += 1
        if self._target.architecture == "x86_64":
            b.call("llvm.x86.sse2.pause")
        # This is Arm's pause: its own hint, `yield`, takes no time on most of its cores.
        sync_instructions(b, self._target)
        with b.when((self.polls >= EAGER_POLLS) & (self.polls % POLLS_BETWEEN_OFFERS == 0)):
            with b.when(self.polls == EAGER_POLLS):
                self._since.set(system.clock(b))
            system.yield_core(b)
            waited = system.clock(b) - self._since
            with b.when(waited > PATIENCE):
                yield waited


def sync_instructions(b: Builder, target: Target) -> None:
    """Drop prefetched instructions, as Arm asks of a core that is to run code written by another.

    A new kernel may lie where a freed one lay, and a spinning worker may not have been interrupted.
    """
    if target.architecture == "aarch64":
        b.call("llvm.aarch64.isb", b.constant(15, np.int32))


def _post(b: Builder, slot: Pointer, call: Pointer, core: Value) -> None:
    for name in CALL.names or ():
        slot.field("call")[name] = call[name]
    slot.field("core").release(core)  # the worker reads it at any time
    with b.when(slot.field("state").update("xchg", POSTED) == ASLEEP):
        b.call("PyThread_release_lock", slot.follow("lock"))


def _emit_lead(module: Module, target: Target, system: OperatingSystem) -> None:
    """Emit `lead`, which runs one thread's shares, and has its children in the tree run theirs."""
    b = Builder(module, "lead", [SLOT, CALL, int])
    slots, call, thread = b.arguments
    threads, first = call["threads"], thread * CHILDREN + 1
    children = first, threads.minimum(first + CHILDREN)
    with b.loop(*children) as child:
        _post(b, slots + child, call, system.core(b))
    with b.loop(thread, call.follow("phase", PHASE)["shares"], threads) as share:
        b.call("run_share", slots, call, share)
    with b.loop(*children) as child:
        state = (slots + child).field("state")
        with b.when(state.acquire() == POSTED), b.when(state.replace(POSTED, IDLE)):
            b.call("lead", slots, call, child)
    with b.loop(*children) as child:
        wait = _Wait(b, target, system)
        with b.repeat() as leave_if:
            leave_if((slots + child).field("state").acquire() != TAKEN)
            with wait.pause() as waited:  # the child may have lost its core, and can have this one
                system.sleep(b, (waited * SLEEP_SHARE).minimum(LONGEST_SLEEP))
    b.ret()


def _lock(b: Builder, slot: Pointer) -> None:
    b.call("PyThread_acquire_lock", slot.follow("lock"), b.constant(1, np.int32), returns=I32)


def _emit_worker(module: Module, target: Target, system: OperatingSystem) -> Builder:
    b = Builder(module, "worker", [SLOT], ADDRESS)
    (slot,) = b.arguments
    number, state, wait = slot["number"], slot.field("state"), _Wait(b, target, system)
    with b.repeat():
        with b.when(state.acquire() == POSTED), b.when(state.replace(POSTED, TAKEN)):
            sync_instructions(b, target)
            b.call("lead", slot + -number, slot.field("call"), number)
            state.release(IDLE)
            wait.reset()
        with b.when(wait.polls == EAGER_POLLS - 1):
            system.leave_core(b, slot.field("core").acquire())
        with wait.pause(), b.when(state.replace(IDLE, ASLEEP)):
            _lock(b, slot)  # whoever takes the state out of ASLEEP releases it, once
            wait.reset()
    b.ret(slot)
    return b


def _start_workers(
    b: Builder, slots: Pointer, threads: Value, worker: Builder, system: OperatingSystem
) -> None:
    """Start missing workers. If the system refuses one, its parent goes on standing in."""
    with b.loop(slots["started"] + 1, threads) as number:
        slot = slots + number
        slot["number"] = slots["started"] = number
        slot["lock"] = b.call("PyThread_allocate_lock", returns=ADDRESS)
        _lock(b, slot)
        system.start_thread(b, worker, slot, slots.follow("cores"))


def _emit_run_phase(module: Module, worker: Builder, system: OperatingSystem) -> None:
    b = Builder(module, "run_phase", [SLOT, CALL])
    slots, call = b.arguments
    phase = call.follow("phase", PHASE)
    shares, grain = phase["shares"], phase["grain"]
    call["threads"] = threads = shares.minimum(slots.field("limit").acquire())
    with b.when(threads > 1), b.when(slots.field("busy").replace(0, 1)):
        call["first_turn"] = first_turn = slots["turns"]
        slots["turns"] = first_turn + grain
        team = slots.follow("team", np.int64)  # see `openmp.py`
        with b.either(team.address != 0) as (borrowed, own):
            with borrowed:
                b.call(team.follow(0), team, slots, call)
            with own:
                _start_workers(b, slots, threads, worker, system)
                b.call("lead", slots, call, 0)
        slots.field("busy").release(0)
        b.ret()
    with b.loop(0, shares) as share, b.loop(0, grain) as turn:
        b.call("run_chunk", call, share, turn)
    b.ret()


@frozen
class Pool:
    """`run_segment(slots, segment, frame, backwards)` runs phases, with a barrier after each.

    A phase that alternates turns `backwards` round, and so starts on the data that the one before
    it left in cache.
    """

    system: OperatingSystem = SYSTEM
    name: str = "run_segment"

    def emit(self, module: Module, target: Target) -> None:
        emit_shares(module)
        _emit_lead(module, target, self.system)
        _emit_run_phase(module, _emit_worker(module, target, self.system), self.system)
        b = Builder(module, self.name, [SLOT, SEGMENT, np.intp, np.int64])
        (slots, segment, frame, backwards), call = b.arguments, b.buffer(CALL)
        with b.loop(0, segment["count"]) as index:
            phase = segment.follow("phases", PHASE) + index
            with b.either(phase["shares"] * phase["grain"] == 1) as (one_chunk, several):
                with one_chunk:
                    _run_jobs(b, phase, frame, 0)
                with several:
                    backwards[0] = direction = backwards[0] ^ phase["alternates"]
                    call["phase"], call["frame"], call["backwards"] = phase, frame, direction
                    b.call("run_phase", slots, call)
        b.ret()


def segment(phases: Sequence[Jobs], keeps: list[object]) -> tuple[int, int, int]:
    """Share out the phases, and return their SEGMENT record. What it points to goes in `keeps`."""
    records, cycles = [], 0
    for jobs, starts, costs, threads, alternates, _ in phases:
        shares, total = max(1, min(threads, len(costs))), int(costs.sum())
        grain = max(1, min(total // (shares * CHUNK_CYCLES), len(costs) // shares, MAX_GRAIN))
        bounds = starts[balanced(costs, shares * grain)].astype(np.int64)
        keeps += [jobs, bounds]
        records.append((address(jobs), address(bounds), shares, grain, alternates))
        cycles += total
    keeps.append(table := np.array(records, PHASE))
    return address(table), len(records), cycles


_RUN_SEGMENT = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
jit.export("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock")
jit.export(**SYSTEM.functions())


def run_once(context: Context, phase: Jobs, frame: Array) -> None:
    """Run one phase outside any program, without the GIL."""
    keeps: list[object] = []
    table, backwards = np.array([segment([phase], keeps)], SEGMENT), np.zeros(1, np.int64)
    run_segment, slots = addresses(context)
    _RUN_SEGMENT(run_segment)(slots, address(table), address(frame), address(backwards))


def readiness(context: Context) -> str:
    """The `jit.readiness` of the pool, which comes with the first program of any kind."""
    return jit.readiness(Pool(), context.store)


def addresses(context: Context) -> tuple[int, int]:
    """Where `run_segment` and its slots are."""
    code = jit.load_scalar(Pool(), context)
    keep_forever(code)
    place_workers()
    return code.address, address(SLOTS)
