"""Collecting records over folders of matrices: resumable, and within a time budget."""

from __future__ import annotations

import csv
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

import xxhash

from specspmv.analysis.problem import Problem
from specspmv.matrix.files import kinds
from specspmv.matrix.read import read
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target
from specspmv.tuning.features import features
from specspmv.tuning.training.fit import learnt_settings
from specspmv.tuning.training.measure import Measurer
from specspmv.tuning.training.records import Record

MAX_TIME_SHARES = 3  # a matrix may take this many times its even share of the time left


def matrix_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Each file at or below the paths, with its family."""
    found: dict[Path, str] = {}
    for path in paths:
        path.stat()  # a missing path is a mistake, not an empty set
        files = sorted(filter(kinds.holds_matrix, path.rglob("*"))) if path.is_dir() else [path]
        found |= {file: _family(file, path) for file in files}
    return found


def _name(file: Path) -> str:
    """A matrix's name: its file's, without the ending or KONECT's prefixes."""
    return re.sub(r"^(out|download\.tsv)\.", "", kinds.split(file.name)[0])


def _family(file: Path, root: Path) -> str:
    """A file's family: from INDEX.csv, else its subfolder, else the first letters of its name."""
    if family := _index(file.parent).get(_name(file)):
        return family
    if len(parts := file.relative_to(root).parts) > 1:
        return parts[0]
    return re.split(r"(?<=[^\W\d_])[\W\d_]", _name(file))[0].lower()


@functools.cache
def _index(folder: Path) -> dict[str, str]:
    if not (index := folder / "INDEX.csv").exists():
        return {}
    rows = csv.DictReader(index.read_text("utf-8-sig", "replace").splitlines())
    return {row["name"]: row["family"] for row in rows if "name" in row and "family" in row}


def collect(
    files: dict[Path, str],
    target: Target,
    thread_bounds: Sequence[int],
    known: Sequence[Record],
    *,
    variable: str | None = None,
    dtype: str | None = None,
    again: bool = False,
    seconds: float = math.inf,
    advance: Callable[[str], None],
    warn: Callable[[str], None],
) -> Iterator[Record]:
    """A record for each file and bound on threads that is not `known`; for all, if `again`."""
    done = set() if again else {record.case for record in known}
    measurer, end = Measurer(learnt_settings(known)), perf_counter() + seconds
    for position, (file, family) in enumerate(files.items()):
        advance(_name(file))
        if perf_counter() > end:
            warn(f"the time budget is spent, with {len(files) - position} files to go: run again")
            return
        try:
            digest = xxhash.xxh3_64_hexdigest(
                file.read_bytes() + f"{variable or ''}{dtype or ''}".encode()
            )
            missing = [n for n in thread_bounds if (digest, target.cpu, n) not in done]
            matrix = read(file, dtype, variable=variable) if missing else None
        except (OSError, ValueError, TypeError, MemoryError) as error:
            warn(f"skipped {file}: {error}")
            continue
        if matrix is not None and not matrix.nnz:
            warn(f"skipped {file}: it has no entries")
            continue
        share = (end - perf_counter()) * min(1, MAX_TIME_SHARES / (len(files) - position + 1))
        for threads in missing:
            problem = Problem(matrix, Context(target, threads))
            plans, scipy_seconds = measurer.measure(problem, perf_counter() + share / len(missing))
            machine = target.cpu, target.simd.name, threads
            done.add((digest, target.cpu, threads))
            yield Record(
                _name(file), family, digest, *machine, features(problem), scipy_seconds, plans
            )
