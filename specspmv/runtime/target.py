"""The processor that code is generated for, and the threads that it may use."""

from __future__ import annotations

import functools
import os
import threading

import llvmlite.binding as llvm

from specspmv.frozen import frozen
from specspmv.ir.simd import Simd
from specspmv.runtime.system import SYSTEM

# LLVM aborts the process on a name it does not know, so only these reach it.
KNOWN_CPUS = {
    "avx512": "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids znver4 znver5",
    "avx2": "x86-64-v3 haswell broadwell skylake alderlake znver1 znver2 znver3",
    "sse2": "x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge",
    "neon": "generic cortex-a72 cortex-a76 neoverse-n1 neoverse-v1 neoverse-v2 apple-m1",
}
_REQUIRED = {
    "avx512": {"+avx512f", "+avx512vl", "+avx512dq", "+avx512bw"},
    "avx2": {"+avx2", "+fma"},
}
# Code is generated for the level of an instruction set, so that it serves all its processors.
# A processor may still lack one of the level's lesser features, as some hypervisors hide them.
_LEVELS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "neon": "generic"}
_LESSER_FEATURES = {"-avx512cd", "-bmi", "-bmi2", "-cx16", "-f16c", "-lzcnt", "-movbe", "-sahf"}
# What every processor of an architecture has. Others are refused: generated code takes addresses
# to be 64 bits and bytes little-endian, and LLVM aborts where its linker lacks a relocation.
BASELINES = {"x86_64": "sse2", "aarch64": "neon"}
_OTHER_NAMES = {"arm64": "aarch64", "amd64": "x86_64"}
_USUAL_CACHES = {2: 1 << 20, 3: 32 << 20}
LINE_BYTES = 64
MAX_THREADS = 1024

LLVM_LOCK = threading.RLock()
# A child forked while another thread is inside LLVM would inherit its locks, held for ever.
SYSTEM.at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)


@frozen
class Target:
    triple: str
    cpu: str
    features: str
    simd: Simd

    def __hash__(self) -> int:
        return hash(self.cpu)

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return _OTHER_NAMES.get(name, name)


@functools.cache
def host() -> Target:
    """The processor that this process runs on. Raises ValueError if no code can be made for it."""
    with LLVM_LOCK:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM lists none for some, such as Apple's, whose name implies them
            features = ""
    return Target(triple, cpu, features, Simd(_instruction_sets(triple, features)[0]))


def _instruction_sets(triple: str, features: str) -> list[str]:
    """The SIMD instruction sets that a processor runs, widest first."""
    architecture, present = _architecture(triple), set(features.split(","))
    if architecture not in BASELINES:
        raise ValueError(
            f"specspmv cannot generate code for this processor ({triple}): "
            f"it needs a 64-bit Python on {' or '.join(BASELINES)}"
        )
    wider = [name for name, needs in _REQUIRED.items() if needs <= present]
    return [*wider, BASELINES[architecture]]


def current() -> Target:
    """The host, or the lesser processor that SPECSPMV_CPU names."""
    name = os.environ.get("SPECSPMV_CPU", "").strip()
    return host() if name in ("", host().cpu) else lesser(name)


def lesser(cpu: str) -> Target:
    """A named processor, less any feature that the host lacks."""
    present = host().features.split(",")
    runnable = _instruction_sets(host().triple, host().features)
    for simd in runnable:
        if cpu in KNOWN_CPUS[simd].split():
            absent = ",".join(feature for feature in present if feature.startswith("-"))
            return Target(host().triple, cpu, absent, Simd(simd))
    names = ", ".join(name for simd in runnable for name in KNOWN_CPUS[simd].split())
    raise ValueError(f"SPECSPMV_CPU={cpu} is unknown or beyond this processor: choose from {names}")


@functools.cache
def portable(target: Target, scalar: bool = False) -> Target:
    """What the target's code is generated for. `scalar` code gains nothing from AVX-512."""
    simd = Simd("avx2") if scalar and target.simd.name == "avx512" else target.simd
    if simd.name not in _LEVELS:  # a GPU, or one of the unlike processors before AVX2
        return target
    absent = _LESSER_FEATURES.intersection(target.features.split(","))
    absent -= set() if simd.name == "avx512" else {"-avx512cd"}
    return Target(target.triple, _LEVELS[simd.name], ",".join(sorted(absent)), simd)


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of a core's level 2 or 3 cache; a usual size where the system does not say."""
    return SYSTEM.cache_bytes(level) or _USUAL_CACHES[level]


def default_threads() -> int:
    """SPECSPMV_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use."""
    for variable in ("SPECSPMV_NUM_THREADS", "OMP_NUM_THREADS"):
        if setting := os.environ.get(variable, "").strip():
            outermost = setting.split(",")[0].strip()  # OpenMP allows a count for each nesting
            if not outermost.isdecimal() or int(outermost) < 1:
                raise ValueError(f"{variable} must be a positive integer, not {setting!r}")
            return int(outermost)
    return SYSTEM.usable_cores()
