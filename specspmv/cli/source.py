"""Tune a matrix and print the code generated for it."""

from __future__ import annotations

import argparse

import specspmv
from specspmv.cli import options
from specspmv.ir.semiring import as_semiring


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_tuning(parser)
    parser.add_argument(
        "--emit",
        choices=("llvm", "asm", "ptx"),
        default="llvm",
        help="LLVM IR, assembly, or PTX for a GPU, which needs none (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    is_ptx = arguments.emit == "ptx"
    print(_ptx(arguments) if is_ptx else options.tuned(arguments).source(arguments.emit))
    return 0


def _ptx(arguments: argparse.Namespace) -> str:
    # Here, so that no other command waits for them.
    from specspmv.cuda.grid import Gpu
    from specspmv.cuda.space import likeliest
    from specspmv.cuda.tuner import posed

    unused = [f"--{name}" for name in ("threads", "calls", "model") if getattr(arguments, name)]
    unused += ["--effort exhaustive"] * (arguments.effort == "exhaustive")
    if unused:
        raise ValueError(
            f"--emit ptx prints a GPU's likeliest plan, untimed: leave out {unused[0]}"
        )
    matrix = specspmv.read(arguments.file, arguments.dtype)
    problem = posed(matrix, Gpu.of(), None, as_semiring(arguments.semiring))
    return likeliest(problem, arguments.method).source(matrix.dtype, "ptx")
