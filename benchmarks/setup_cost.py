"""What tuning costs in time and memory, against the project's goals. Needs Linux.

python benchmarks/setup_cost.py FILE...      an empty cache, a cache hit, and memory
python benchmarks/setup_cost.py --scaling    how they grow with ten times the nonzeros

Each tuning runs in a new process that has imported specspmv and loaded the matrix. Peak memory
is how far that process's resident size rises from there.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv import gallery
from specspmv.operator.explain import duration
from specspmv.runtime import timing

MB = 1_000_000
COLD_SECONDS, COLD_MULTIPLIES = 1.0, 300
HIT_SECONDS, HIT_MULTIPLIES = 0.05, 40
PEAK_COPIES, PEAK_BYTES = 4, 200 * MB
HELD_COPIES = 2.2
GROWTH, ALLOWED_GROWTH = 10, 12

# Each takes roughly the nonzeros to have.
FAMILIES: dict[str, Callable[[int], sp.csr_array]] = {
    "poisson": lambda nnz: gallery.poisson(nnz // 2500, 500),
    "diffusion": lambda nnz: gallery.diffusion(nnz // 2500, 500),
    "blocks": lambda nnz: gallery.blocks(nnz // 58, 3),
    "mesh": lambda nnz: gallery.mesh(nnz * 2 // 13),
    "graph": lambda nnz: gallery.graph(nnz // 10, 10),
}


class Cost(NamedTuple):
    method: str
    source: str
    seconds: float
    scipy_seconds: float
    peak_bytes: int
    held_bytes: int


def resident(field: str) -> int:
    """From /proc, because `getrusage` gives a new process its parent's peak."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def tune_once(folder: Path) -> Cost:
    A = sp.load_npz(folder / "matrix.npz")
    before, start = resident("VmRSS"), perf_counter()
    op = specspmv.tune(A, cache=folder / "cache", progress=False)
    seconds, peak = perf_counter() - start, resident("VmHWM") - before
    x = np.ones(A.shape[1], A.dtype)
    scipy_seconds = min(timing.turn(lambda: A @ x) for _ in range(3))
    return Cost(op.plan.method, op.tuning.source, seconds, scipy_seconds, peak, op.nbytes)


def costs(A: sp.csr_array, runs: int) -> list[Cost]:
    """Tune in so many new processes, one after another. The first finds the cache empty."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        # Uncompressed CSR loads without temporaries, whose peak would hide that of tuning.
        sp.save_npz(Path(folder, "matrix.npz"), A, compressed=False)
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            return list(pool.map(tune_once, [Path(folder)] * runs))


def judge(label: str, found: float, goal: float, show: Callable[[float], str]) -> bool:
    verdict = f"{found / goal:4.0%} of {show(goal)}{'' if found <= goal else '  MISSED'}"
    print(f"  {label:16}{show(found):>10}  {verdict}", flush=True)
    return found <= goal


def megabytes(count: float) -> str:
    return f"{count / MB:.2f} MB"


def report_file(file: Path) -> list[bool]:
    A = specspmv.read(file)
    csr_bytes = A.data.nbytes + A.indices.nbytes + A.indptr.nbytes
    cold, hit = costs(A, runs=2)
    if hit.source != "cache":
        raise SystemExit(f"{file}: the second tuning was {hit.source}, not a cache hit")
    multiply = min(cold.scipy_seconds, hit.scipy_seconds)
    print(f"{file.name}: {A.nnz:,} nonzeros, {cold.method}; scipy takes {duration(multiply)}")
    return [
        judge("empty cache", cold.seconds, COLD_SECONDS + COLD_MULTIPLIES * multiply, duration),
        judge("cache hit", hit.seconds, HIT_SECONDS + HIT_MULTIPLIES * multiply, duration),
        judge("peak memory", cold.peak_bytes, PEAK_COPIES * csr_bytes + PEAK_BYTES, megabytes),
        judge("op.nbytes", cold.held_bytes, HELD_COPIES * csr_bytes, megabytes),
    ]


def report_scaling(family: str, nnz: int) -> list[bool]:
    matrices = FAMILIES[family](nnz), FAMILIES[family](GROWTH * nnz)
    small, large = (costs(A, runs=1)[0] for A in matrices)
    # The generators only come near the nonzeros that they are asked for.
    allowed = ALLOWED_GROWTH / GROWTH * matrices[1].nnz / matrices[0].nnz
    print(
        f"{family}: {matrices[0].nnz:,} nonzeros ({small.method}, {duration(small.seconds)}, "
        f"{megabytes(small.peak_bytes)}) to {matrices[1].nnz:,} ({large.method})"
    )
    ratios = {
        "time": large.seconds / small.seconds,
        "peak memory": large.peak_bytes / small.peak_bytes,
        "op.nbytes": large.held_bytes / small.held_bytes,
    }
    return [judge(label, ratio, allowed, "{:.1f}×".format) for label, ratio in ratios.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", metavar="FILE", nargs="*", type=Path)
    parser.add_argument(
        "--scaling",
        metavar="NNZ",
        nargs="?",
        type=int,
        const=1_000_000,
        help="compare gallery matrices of NNZ (default: a million) and ten times NNZ nonzeros",
    )
    arguments = parser.parse_args()
    if not arguments.files and not arguments.scaling:
        parser.error("give files or --scaling")
    met = [verdict for file in arguments.files for verdict in report_file(file)]
    for family in FAMILIES if arguments.scaling else ():
        met += report_scaling(family, arguments.scaling)
    print(f"{sum(met)} of {len(met)} goals met")


if __name__ == "__main__":
    main()
