"""Measure plans on your own matrices, and fit a model that predicts the winner."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from specspmv import report
from specspmv.runtime import target
from specspmv.tools.cli import options, output
from specspmv.tuning.model import users_own
from specspmv.tuning.progress import progress
from specspmv.tuning.training import records
from specspmv.tuning.training.collect import collect, matrix_files
from specspmv.tuning.training.fit import fit
from specspmv.tuning.training.quality import (
    SHIPPED_MODEL,
    Evaluation,
    Quality,
    on_unseen_matrices,
    on_unseen_processors,
)
from specspmv.tuning.training.verdict import leads, verdict


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="FOLDER", nargs="*", type=Path, help="none, to fit from the records alone")
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the model to write")
    add("--records", metavar="FILE", type=Path, help="the measurements (default: MODEL.records)")
    add("--minutes", metavar="M", type=_minutes, default=math.inf, help="a budget for measuring")
    add(
        "--threads",
        metavar="N",
        type=options.count,
        action="append",
        help="a bound on threads to measure with; may be repeated (default: 1, and all)",
    )
    options.add_dtype(parser)
    options.add_variable(parser)
    add("--again", action="store_true", help="also measure the files that have records already")
    add("--no-report", dest="report", action="store_false", help="skip the held-out evaluation")
    add("--default", action="store_true", help="make it tune's default, unless it is worse")
    add("--plot", metavar="FILE", type=Path, help="chart predicted against measured times")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output.is_dir() or not arguments.output.parent.is_dir():
        raise ValueError(f"{arguments.output}: a model must be a file in a folder that exists")
    path = arguments.records or arguments.output.with_name(f"{arguments.output.name}.records")
    if path.resolve() == arguments.output.resolve():
        raise ValueError(f"{path}: the model would overwrite the records")
    options.require_not_matrix(arguments.output, "model")
    options.require_not_matrix(path, "records")
    if arguments.plot:
        report.require_plot(arguments.plot)
    is_new = arguments.paths and not path.exists()
    known = [] if is_new else list(records.read(path, output.complain))
    known += _measure(arguments, path, known)
    if not known:
        raise ValueError(
            "there is nothing to fit: no matrix was measured, and there are no records"
        )
    shipped = records.shipped_beside(known, output.complain)
    model = fit(known, shipped)
    model.save(arguments.output)
    is_judged = arguments.report or arguments.default or arguments.plot
    evaluations = on_unseen_matrices(known, shipped) if is_judged else []
    found = leads(evaluations)
    is_refused = SHIPPED_MODEL in found and found[SHIPPED_MODEL].is_worse
    if arguments.default and not is_refused:
        users_own().parent.mkdir(parents=True, exist_ok=True)
        model.save(users_own())
    processors = on_unseen_processors(known, shipped) if arguments.report else {}
    _report(arguments, path, known, evaluations, processors)
    if arguments.plot and evaluations:
        from specspmv.tools.cli.train_plot import plot  # which needs matplotlib

        plot(evaluations, arguments.plot)
    if arguments.default and is_refused:
        output.complain("the new model is worse than the shipped one, so the default is as it was")
    return int(arguments.default and is_refused)


def _measure(
    arguments: argparse.Namespace, path: Path, known: Sequence[records.Record]
) -> list[records.Record]:
    files, measured = matrix_files(arguments.paths), []
    bounds = sorted(set(arguments.threads or (1, target.default_threads())))
    with progress(None, total=len(files)) as advance:
        for record in collect(
            files,
            target.current(),
            [min(bound, target.MAX_THREADS) for bound in bounds],
            known,
            variable=arguments.variable,
            dtype=arguments.dtype,
            again=arguments.again,
            seconds=60 * arguments.minutes,
            advance=lambda name: advance(output.printable(name)),
            warn=output.complain,
        ):
            records.append(path, record)
            measured.append(record)
    return measured


def _report(
    arguments: argparse.Namespace,
    path: Path,
    known: Sequence[records.Record],
    evaluations: Sequence[Evaluation],
    processors: dict[str, list[Evaluation]],
) -> None:
    quality, found = Quality.of(evaluations) if evaluations else None, leads(evaluations)
    apart = {name: Quality.of(own) for name, own in processors.items()}
    counts = {
        "matrices": len({record.digest for record in known}),
        "families": len({record.family for record in known}),
        "timings": sum(len(record.plans) for record in known),
    }
    if arguments.json:
        files = {"model": str(arguments.output), "records": str(path)}
        judged = {
            "scores": quality and _scores(quality),
            "top_two": quality and quality.top_two,
            "unseen_processors": {name: _scores(own) for name, own in apart.items()},
            "leads": {
                name: lead._asdict() | {"is_worse": lead.is_worse} for name, lead in found.items()
            },
        }
        output.print_json(files | counts | judged)
        return
    sizes = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    print(output.printable(f"Wrote {arguments.output} from {path} ({sizes})."))
    if quality:
        unit = "whole families" if counts["families"] > 1 else "matrices"
        print(f"Speed as a share of the best recorded plan's, with {unit} held out:")
        _print_scores(quality)
        print(f"The predicted method is one of the best two in {quality.top_two:.0%} of cases.")
    for name, own in apart.items():
        print(output.printable(f"With the processor held out as well ({name}):"))
        _print_scores(own)
    if found:
        print(verdict(found))


def _scores(quality: Quality) -> dict[str, dict[str, float]]:
    return {name: score._asdict() for name, score in quality.scores.items()}


def _print_scores(quality: Quality) -> None:
    rows = [
        (n, f"{s.mean:.3f}", f"{s.worst:.2f}", f"{s.close:.0%}") for n, s in quality.scores.items()
    ]
    output.print_columns([("", "geometric mean", "worst", "within 5%"), *rows], "<>>>")


def _minutes(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (minutes := float(text)) < math.inf:
            return minutes
    raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
