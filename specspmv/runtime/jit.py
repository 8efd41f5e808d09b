"""From a routine's description to its machine code: in memory, the package, the cache or LLVM."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from time import perf_counter
from typing import Any, Protocol

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from specspmv.ir.module import Module
from specspmv.runtime import heap, shipped
from specspmv.runtime.context import Context
from specspmv.runtime.slots import keep_forever
from specspmv.runtime.store import Store, entry_name
from specspmv.runtime.system import SYSTEM
from specspmv.runtime.target import LLVM_LOCK, Target, cache_bytes, host, portable

# Routines kept loaded after their last user has gone: enough for the loops that searches share.
REMEMBERED = 512

_loaded: weakref.WeakValueDictionary[tuple[Routine, Target], Code] = weakref.WeakValueDictionary()
_recent: OrderedDict[Code, None] = OrderedDict()


class _Thread(threading.local):
    compile_seconds = 0.0


_thread = _Thread()


@atexit.register
def _wait_for_llvm() -> None:
    """At exit, wait for any thread that is compiling.

    Exit destroys LLVM's tables, which would abort a daemon thread that is still compiling. Keeping
    the lock would hang any later exit handler that joins such a thread.
    """
    with LLVM_LOCK:
        pass


class Routine(Protocol):
    """Hashable plain data whose `repr` names everything that its code is made from."""

    @property
    def name(self) -> str:
        """The function to call."""

    def emit(self, module: Module, target: Target) -> None: ...


class Code:
    """A loaded routine. Unless it is shipped, its memory is freed with the last reference to it.

    Shipped routines share an engine, since making one takes longer than linking. So the functions
    of each routine have names of their own, which end in its `tag`.
    """

    def __init__(
        self, name: str, tag: str, binary: bytes, target: Target, is_shipped: bool
    ) -> None:
        self.binary, self.is_shipped, self._tag = binary, is_shipped, tag
        self.stored_in: set[Store] = set()
        self._engine = engine = (_shared_engine if is_shipped else _new_engine)(target.triple)
        if not is_shipped:
            # At exit nothing is freed, since a daemon thread may still be running this code.
            weakref.finalize(self, _close, engine).atexit = False
        if not (is_shipped and self.find(name)):  # as when it was loaded and forgotten
            engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            engine.finalize_object()
        self.address = self.find(name)

    def find(self, name: str) -> int:
        """The address of any of the routine's functions."""
        with LLVM_LOCK:
            return int(self._engine.get_function_address(name + self._tag))


def start() -> None:
    """Do now what the first routine of any job would wait for. No code is loaded yet."""
    with contextlib.suppress(ValueError), LLVM_LOCK:  # first use refuses an unknown processor
        _shared_engine(host().triple)
    shipped.open_file()
    heap.reuse_freed_blocks()
    SYSTEM.usable_cores()
    cache_bytes(3)


def load(routine: Routine, context: Context) -> Code:
    """The routine's code, compiled only if this process, the package and the cache all lack it."""
    return _load(routine, portable(context.target), context.store)


def load_scalar(routine: Routine, context: Context) -> Code:
    """Like `load`, for code that needs no instruction set's vectors, and so serves every target."""
    return _load(routine, portable(host(), scalar=True), context.store)


def readiness(routine: Routine, store: Store | None, target: Target | None = None) -> str:
    """Whether the code is "loaded", "stored" on disk, or "absent". No target means scalar."""
    target = portable(target) if target else portable(host(), scalar=True)
    if (routine, target) in _loaded:
        return "loaded"
    return "stored" if stored(_key(routine, target), store) else "absent"


def is_shipped(routine: Routine, target: Target) -> bool:
    return shipped.get(_key(routine, portable(target))) is not None


def stored(key: str, store: Store | None) -> bytes | None:
    """An entry of code from the package, or else from the cache."""
    return shipped.get(key) or (store.get("code", key) if store else None)


def compile_seconds() -> float:
    """The time that this thread has spent compiling."""
    return _thread.compile_seconds


def add_compile_seconds(seconds: float) -> None:
    _thread.compile_seconds += seconds


def _load(routine: Routine, target: Target, store: Store | None) -> Code:
    with LLVM_LOCK:
        code = _loaded.get((routine, target))
        if code is None:
            code = _loaded[routine, target] = _find_or_compile(routine, target, store)
        if store and not code.is_shipped and store not in code.stored_in:
            store.put("code", _key(routine, target), code.binary)
            code.stored_in.add(store)
        _recent[code] = None
        _recent.move_to_end(code)
        while len(_recent) > REMEMBERED:
            _recent.popitem(last=False)
    return code


def _find_or_compile(routine: Routine, target: Target, store: Store | None) -> Code:
    key = _key(routine, target)
    if binary := shipped.get(key):
        return Code(routine.name, _tag(key), binary, target, is_shipped=True)
    start, cached = perf_counter(), store.get("code", key) if store else None
    binary = cached or compile_object(routine, target)
    code = Code(routine.name, _tag(key), binary, target, is_shipped=False)
    if store and cached:
        code.stored_in.add(store)
    else:
        add_compile_seconds(perf_counter() - start)
    return code


def compile_object(routine: Routine, target: Target) -> bytes:
    tag = _tag(_key(routine, target))
    with LLVM_LOCK, _lowered(routine, target) as module:
        for function in module.functions:
            if not function.is_declaration:
                function.name += tag
        return bytes(_machine(target).emit_object(module))


def source(routine: Routine, target: Target, language: str) -> str:
    """The routine as "llvm" or "asm" text."""
    target = portable(target)
    with LLVM_LOCK, _lowered(routine, target) as module:
        return str(module if language == "llvm" else _machine(target).emit_assembly(module))


def export(*names: str, **others: Any) -> None:
    """Let generated code call these functions of CPython, and `others` that ctypes has found."""
    with LLVM_LOCK:
        for name, function in ({name: ctypes.pythonapi[name] for name in names} | others).items():
            llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)


def _key(routine: Routine, target: Target) -> str:
    """Without LLVM's version: the package may have been built with another than now loads it."""
    python = EXTENSION_SUFFIXES  # they name its ABI, and the entry point reads object headers
    return repr((routine, target, python))


def _tag(key: str) -> str:
    return "_" + entry_name(key)


@contextlib.contextmanager
def _lowered(routine: Routine, target: Target) -> Iterator[Any]:
    """The routine as a verified LLVM module after SROA, in a context that is freed on exit.

    Emitters write loops as they should run, so LLVM's optimiser would only cost time.
    """
    machine = _machine(target)
    draft = Module(target.triple, str(machine.target_data))
    routine.emit(draft, target)
    text, context = str(draft), llvm.create_context()
    try:
        with llvm.parse_assembly(text, context) as module:
            module.verify()
            _promote_variables(module, machine)
            yield module
        context.close()
    finally:
        # After Ctrl-C a traceback may still hold the module, which must not outlive its context.
        context.detach()


def _promote_variables(module: Any, machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    with llvm.create_pipeline_tuning_options() as options:
        with llvm.create_pass_builder(machine, options) as builder:
            passes.run(module, builder)
    NewPassManager._dispose(passes)  # llvmlite's own `close` resolves to a no-op, and leaks
    passes.detach()


@functools.cache
def _initialize(is_native: bool) -> None:
    if is_native:  # much quicker than all targets
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def _architecture(triple: str) -> Any:
    _initialize(triple == llvm.get_process_triple())
    return llvm.Target.from_triple(triple)


def _new_engine(triple: str) -> Any:
    # An engine cannot be made without a module, and compiling even an empty one is slow.
    # It owns its machine, and only links: so that needs no processor, which is slow to set up.
    with llvm.parse_assembly("") as empty:
        machine = _architecture(triple).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(empty, machine)
        engine.remove_module(empty)
    return engine


@functools.cache
def _shared_engine(triple: str) -> Any:
    keep_forever(engine := _new_engine(triple))
    return engine


@functools.cache
def _machine(target: Target) -> Any:
    # Without `fast-gather`, LLVM replaces the AVX2 gather that a plan asks for with loads.
    features = target.features + (",+fast-gather" if target.simd.has_gather else "")
    return _architecture(target.triple).create_target_machine(
        cpu=target.cpu, features=features.lstrip(","), opt=2, jit=True
    )


def _close(engine: Any) -> None:
    with LLVM_LOCK:
        engine.close()
