"""Compile the code that comes with the package. Building it runs this, and so can a developer."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from time import monotonic

from specspmv.runtime import shipped
from specspmv.runtime.context import Context
from specspmv.runtime.store import Store
from specspmv.runtime.system import SYSTEM
from specspmv.tools.precompile import workload
from specspmv.tuning import calibration
from specspmv.tuning.calibration import Rates

# A slow machine stops here, without the rarest code. Fetching what the build needs takes time too.
SECONDS = 11.0
CALIBRATIONS = 50  # before the workload and after it, so that a busy moment is not kept for good
MOST_PROCESSES = 8  # each compiles the passes that all need, before it finds them in the cache


def precompile(path: Path, seconds: float) -> str:
    """Write what the workload compiles in so many seconds, and say how far it got."""
    deadline, done, tasks = monotonic() + seconds, 0, workload.tasks()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"SPECSPMV_CACHE_DIR": folder, "OPENBLAS_NUM_THREADS": "1"}
        workload.isolate()
        store, rates = Store(Path(folder)), _best_rates()
        calibration.keep_rates(store, rates)
        calibration.calibration(Context(store=store))  # while the other cores are idle
        processes = min(SYSTEM.usable_cores(), MOST_PROCESSES)
        with multiprocessing.get_context("spawn").Pool(processes, workload.isolate) as pool:
            results = pool.imap_unordered(workload.attempt, tasks)
            with suppress(multiprocessing.TimeoutError):
                for _ in tasks:
                    done += results.next(max(deadline - monotonic(), 0))
        calibration.keep_rates(store, Rates(*map(min, rates, _best_rates())))
        entries = shipped.write(store, path)
    return f"{path}: {entries:,} entries, from {done} of {len(tasks)} tasks"


def _best_rates() -> Rates:
    return Rates(*map(min, *(calibration.measure_rates() for _ in range(CALIBRATIONS))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=shipped.FILE.parent, help="to write into")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="after which to stop")
    options = parser.parse_args()
    print(precompile(options.folder / shipped.FILE.name, options.seconds))


if __name__ == "__main__":
    main()
