"""Find the fastest kernel for a matrix, and say what it gains over scipy."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace

import numpy as np

from specspmv.cli import options, output
from specspmv.operator.explain import explain
from specspmv.operator.operator import Operator
from specspmv.runtime import timing
from specspmv.tuning import Tuning


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_tuning(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    op = options.tuned(arguments)
    tuning = op.tuning if op.tuning.speedup else _timed(op)
    if arguments.json:
        output.print_json({"file": arguments.file, **_report(op, tuning)})
    else:
        print(f"{output.printable(arguments.file)}: {explain(replace(op._side, tuning=tuning))}")
    return 0


def _timed(op: Operator) -> Tuning:
    """A predicted plan comes without times, and the report needs them."""
    A, x, y = op.tocsr(), np.ones(op.shape[1], op.dtype), np.empty(op.shape[0], op.dtype)
    seconds = timing.race({"ours": lambda: op.apply(x, out=y), "scipy": lambda: A @ x})
    return replace(op.tuning, multiply_seconds=seconds["ours"], scipy_seconds=seconds["scipy"])


def _report(op: Operator, tuning: Tuning) -> dict[str, object]:
    return {
        "rows": int(op.shape[0]),
        "cols": int(op.shape[1]),
        "nnz": op.nnz,
        "dtype": op.dtype.name,
        "semiring": str(op.semiring),
        "method": op.plan.method,
        "plan": json.loads(op.plan.to_json()),
        "source": tuning.source,
        "seconds": tuning.multiply_seconds,
        "scipy_seconds": tuning.scipy_seconds,
        "speedup": tuning.speedup,
        "setup_seconds": tuning.seconds,
        "break_even": tuning.break_even,
        "trials": [
            {
                "plan": json.loads(trial.plan.to_json()),
                "seconds": trial.seconds,
                "build_seconds": trial.build_seconds,
            }
            for trial in sorted(tuning.trials, key=lambda trial: trial.seconds)
        ],
    }
