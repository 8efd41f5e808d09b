"""Count a matrix's row lengths, stencils, block patterns and distinct values."""

from __future__ import annotations

import argparse
from dataclasses import asdict

import specspmv
from specspmv.cli import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    counts = asdict(specspmv.analyze(arguments.file))
    if arguments.json:
        output.print_json({"file": arguments.file, **counts})
    else:
        rows = [(name.replace("_", " "), f"{count:,}") for name, count in counts.items()]
        output.print_columns(rows, "<>")
    return 0
