"""The processor that code is generated for, and the threads that it may use."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from specspmv.ir.simd import Simd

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
    "sse2": {"+sse2"},
}
_USUAL_CACHES = {2: 1 << 20, 3: 32 << 20}
LINE_BYTES = 64
MAX_THREADS = 1024
CGROUP = Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the files that hold a quota and its period, in microseconds.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    simd: Simd

    def __hash__(self) -> int:
        return hash(self.cpu)


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    features = llvm.get_host_cpu_features().flatten()
    present = set(features.split(","))
    simd = next((name for name, needs in _REQUIRED.items() if needs <= present), "neon")
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, Simd(simd))


def current() -> Target:
    """The host, or the lesser processor that SPECSPMV_CPU names."""
    name = os.environ.get("SPECSPMV_CPU", "").strip()
    return host() if name in ("", host().cpu) else lesser(name)


def lesser(cpu: str) -> Target:
    """A named processor, less any feature that the host lacks."""
    present = host().features.split(",")
    runnable = [name for name, needs in _REQUIRED.items() if needs <= set(present)] or ["neon"]
    for simd in runnable:
        if cpu in KNOWN_CPUS[simd].split():
            absent = ",".join(feature for feature in present if feature.startswith("-"))
            return Target(host().triple, cpu, absent, Simd(simd))
    names = ", ".join(name for simd in runnable for name in KNOWN_CPUS[simd].split())
    raise ValueError(f"SPECSPMV_CPU={cpu} is unknown or beyond this processor: choose from {names}")


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of a core's level 2 or 3 cache; a usual size where the system does not say."""
    size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size.read_text().strip("K\n")) << 10 if size.exists() else _USUAL_CACHES[level]


def default_threads() -> int:
    """SPECSPMV_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use."""
    for variable in ("SPECSPMV_NUM_THREADS", "OMP_NUM_THREADS"):
        if setting := os.environ.get(variable, "").strip():
            outermost = setting.split(",")[0].strip()  # OpenMP allows a count for each nesting
            if not outermost.isdecimal() or int(outermost) < 1:
                raise ValueError(f"{variable} must be a positive integer, not {setting!r}")
            return int(outermost)
    return _usable_cores()


def _usable_cores() -> int:
    """What `joblib.cpu_count` gives, whose import takes longer than a whole cached `tune`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for names in _QUOTA_FILES:
        paths = [CGROUP / name for name in names]
        words = [word for path in paths if path.exists() for word in path.read_text().split()]
        if len(words) == 2 and words[0].isdecimal():  # no quota is "max" or -1
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)
