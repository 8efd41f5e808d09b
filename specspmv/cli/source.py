"""Tune a matrix and print the code generated for it."""

from __future__ import annotations

import argparse

from specspmv.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_tuning(parser)
    parser.add_argument(
        "--emit",
        choices=("llvm", "asm"),
        default="llvm",
        help="LLVM IR or assembly (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    print(options.tuned(arguments).source(arguments.emit))
    return 0
