"""The public summary of a matrix: exact counts of what the classic methods specialise on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from specspmv.analysis.blocks import blocks
from specspmv.analysis.distinct import distinct_lists
from specspmv.analysis.problem import Problem
from specspmv.matrix.canonical import canonical
from specspmv.runtime.target import host


@dataclass(frozen=True)
class Analysis:
    """Counts on canonical CSR: duplicates summed, columns sorted, stored zeros kept."""

    rows: int
    cols: int
    nnz: int
    row_lengths: int
    """Distinct numbers of entries among the non-empty rows."""
    stencils: int
    """Distinct lists of `column - row` among the non-empty rows."""
    patterns: int
    """Distinct occupancy masks among the non-empty 4×4 blocks of the aligned grid."""
    distinct_values: int
    """Distinct values among the stored entries."""


def analyze(A: Any) -> Analysis:
    """Count the row lengths, stencils, block patterns and values of anything `tune` accepts."""
    problem = Problem(canonical(A), host())
    matrix, lengths = problem.matrix, problem.lengths
    offsets = matrix.indices - np.repeat(np.arange(problem.rows, dtype=lengths.dtype), lengths)
    return Analysis(
        rows=problem.rows,
        cols=problem.cols,
        nnz=problem.nnz,
        row_lengths=len(np.unique(lengths[lengths > 0])),
        stencils=len(distinct_lists(offsets, matrix.indptr).firsts) - int((lengths == 0).any()),
        patterns=int(np.count_nonzero(np.bincount(blocks(problem, 4, 4).masks))),
        distinct_values=len(np.unique(matrix.data)),
    )
