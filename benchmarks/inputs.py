"""What the benchmarks run on: matrices from files, and linear systems."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from job_systems import find_job, job_or_folder

import specspmv

SINGLE_SOLVES = ("potential", "strata", "beam", "eddies")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def add_matrices(parser: argparse.ArgumentParser, min_nnz: int) -> None:
    """Add every argument that `matrices` reads."""
    parser.add_argument("paths", nargs="+", type=Path, help="matrix files, or their folders")
    parser.add_argument("--every", type=positive, default=1, help="take only every Nth file")
    parser.add_argument(
        "--min-nnz", type=positive, default=min_nnz, help="then skip those with fewer nonzeros"
    )


def matrices(options: argparse.Namespace) -> Iterator[tuple[str, sp.csr_array]]:
    """Each chosen file's name, and its matrix in double precision."""
    from specspmv.tuning.training.collect import matrix_files  # not in the timed processes

    for file in list(matrix_files(options.paths))[:: options.every]:
        if (A := specspmv.read(file)).nnz >= options.min_nnz:
            yield file.name.partition(".")[0], A.astype(np.promote_types(A.dtype, float))


class System(NamedTuple):
    """`modes` is the near null space, if one is known."""

    name: str
    A: sp.csr_array
    b: np.ndarray
    modes: np.ndarray | None

    @property
    def is_symmetric(self) -> bool:
        return bool(abs(self.A - self.A.T).max() <= 1e-12 * abs(self.A).max())


def add_systems(parser: argparse.ArgumentParser, default: Sequence[str] = SINGLE_SOLVES) -> None:
    """Add every argument that `systems` reads."""
    parser.add_argument(
        "systems",
        metavar="SYSTEM",
        nargs="*",
        type=job_or_folder,
        default=default,
        help="a job of jobs.py, or a folder with A.npz, b.npy and perhaps modes.npy "
        f"(default: {' '.join(default)})",
    )
    parser.add_argument("--size", type=float, default=1, help="a factor on a job's unknowns")


def systems(options: argparse.Namespace) -> Iterator[System]:
    """Each chosen system, with the first of its right-hand sides."""
    for name in options.systems:
        job = find_job(name, options.size)
        A, b = sp.csr_array(job["A"]), job["loads"][0].copy()
        yield System(Path(name).name, A, b, job.get("modes"))
