"""Find the fastest kernel for a matrix, and say what it gains over scipy."""

from __future__ import annotations

import argparse
import json

from specspmv.cli import options, output
from specspmv.operator.operator import Operator


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_tuning(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    op = options.tuned(arguments)
    if arguments.json:
        output.print_json({"file": arguments.file, **_report(op)})
    else:
        print(f"{output.printable(arguments.file)}: {op.explain()}")
    return 0


def _report(op: Operator) -> dict[str, object]:
    tuning = op.tuning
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
