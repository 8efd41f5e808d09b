"""What the model knows about a problem: cheap numbers, from capped counts and from samples.

Records and models name their features, so one may be added here but never change its meaning.
"""

from __future__ import annotations

from math import log2

import numpy as np

from specspmv.analysis import blocks, load_patterns, values
from specspmv.analysis.distinct import distinct_lists
from specspmv.analysis.problem import Problem, fact
from specspmv.analysis.rows import first_columns, histogram
from specspmv.formats.general import LONG_ROW
from specspmv.runtime.target import LINE_BYTES, cache_bytes
from specspmv.tuning.calibration import calibration

Features = dict[str, float]
# Those of `_structure`. They take longer than all the rest, and tell a model nothing that the
# methods' estimates do not, so none is fitted to them. The rule, and older models, read some.
STRUCTURAL = {
    *("log_stencils", "log_patterns", "lines_per_entry", "log_reach", "adjacent_share"),
    *("stacked_share", "block_fill_2", "block_fill_3", "block_fill_4"),
}


@fact
def features(problem: Problem, structural: bool = True) -> Features:
    parts = [_processor, _sizes, _lengths, _values, _lane_fill]
    parts += [_structure] if structural else []
    return {name: round(float(v), 3) for part in parts for name, v in part(problem).items()}


def _processor(problem: Problem) -> Features:
    return calibration(problem.context)


def _sizes(problem: Problem) -> Features:
    itemsize = problem.matrix.dtype.itemsize
    return {
        "log_nnz": log2(1 + problem.nnz),
        "log_rows": log2(1 + problem.rows),
        "log_aspect": log2((1 + problem.cols) / (1 + problem.rows)),
        "log_bytes_by_l2": log2(problem.nbytes / (problem.threads * cache_bytes(2))),
        "log_bytes_by_l3": log2(problem.nbytes / cache_bytes(3)),
        "log_x_by_l2": log2((1 + problem.cols) * itemsize / cache_bytes(2)),
        "itemsize": itemsize,
        "lanes": problem.lanes,
        "log_cores": log2(problem.threads),
    }


def _lengths(problem: Problem) -> Features:
    rows, nnz = histogram(problem), max(problem.nnz, 1)
    mean = nnz / max(problem.rows, 1)
    some = problem.lengths[:: problem.rows // 4096 | 1]
    return {
        "log_mean_length": log2(mean),
        "length_spread": some.std() / mean if problem.rows else 0,
        "longest_share": rows.longest() / nnz,
        "long_share": rows.entries(LONG_ROW) / nnz,
        "middle_share": rows.entries(LONG_ROW // 3, LONG_ROW) / nnz,
        "empty_share": np.count_nonzero(some == 0) / max(len(some), 1),
        "log_row_lengths": log2(1 + np.count_nonzero(np.bincount(some))),
    }


def _values(problem: Problem) -> Features:
    kind = values.kind(problem)
    return {
        "log_distinct_values": log2(1 + kind.distinct),
        "value_bytes": kind.itemsize,
        "values_by_row": kind.by_row,
        "values_by_column": kind.by_column,
        "values_factor": kind.factors,
        "values_repeat": not problem.changing and values.mostly_repeated(problem),
    }


def _structure(problem: Problem) -> Features:
    """Stencils and locality among the sampled groups of rows; patterns among sampled blocks."""
    rows = (
        load_patterns.sample(problem)[:, None] * problem.lanes + np.arange(problem.lanes)
    ).ravel()
    bounds, columns = first_columns(problem, rows, LONG_ROW)
    row_of = np.repeat(rows, np.diff(bounds))
    lines = columns * problem.matrix.dtype.itemsize // LINE_BYTES
    lines_by_group = np.sort(row_of // problem.lanes * (lines.max(initial=0) + 1) + lines)
    repeated = blocks.repeated_entries(problem)
    return {
        "log_stencils": log2(
            1 + len(distinct_lists(problem.context, columns - row_of, bounds).firsts)
        ),
        "log_patterns": log2(
            1 + np.count_nonzero(np.bincount(blocks.sampled_masks(problem, 4, 4)))
        ),
        "lines_per_entry": np.count_nonzero(np.diff(lines_by_group)) / max(len(columns), 1),
        "log_reach": np.log2(1 + abs(columns - row_of)).sum() / max(len(columns), 1),
        "adjacent_share": np.count_nonzero(np.diff(columns) == 1) / max(len(columns), 1),
        "stacked_share": repeated / max(problem.nnz, 1),
        **{f"block_fill_{side}": blocks.fill(problem, side, side) for side in (2, 3, 4)},
    }


def _lane_fill(problem: Problem) -> Features:
    """The share of lanes that each load pattern keeps busy; a quarter where it gives up."""
    groups = load_patterns.sample(problem)
    entries = load_patterns.group_entries(problem)[groups]
    limits = 4 * entries // problem.lanes
    window = load_patterns.LoadPattern(0, 2 * problem.lanes)
    fills = {}
    for name, load in {
        "run": load_patterns.RUN,
        "broadcast": load_patterns.BROADCAST,
        "window": window,
    }.items():
        steps = load_patterns.sampled_survey(problem, load).steps
        slots = problem.lanes * np.where(steps < 0, limits, np.minimum(steps, limits)).sum()
        fills[f"{name}_fill"] = entries.sum() / max(slots, 1)
    return fills
