"""The public summary of a matrix: what the methods specialise on, and which should win."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from specspmv.analysis.blocks import blocks
from specspmv.analysis.distinct import distinct_lists
from specspmv.analysis.problem import Problem
from specspmv.matrix.canonical import canonical
from specspmv.runtime.context import Context
from specspmv.tuning.features import features
from specspmv.tuning.model import load, locate
from specspmv.tuning.products import TunableProduct
from specspmv.tuning.search import ranking


@dataclass(frozen=True)
class Analysis:
    """What `analyze` finds in a matrix.

    It counts on canonical CSR: duplicates summed, columns sorted, stored zeros kept.

    >>> found = specspmv.analyze([[2, 1, 0], [0, 2, 1], [0, 0, 2]])
    >>> found.nnz, found.row_lengths, found.stencils
    (5, 2, 2)
    """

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
    predicted_method: str
    """The method that the model expects to win on this machine."""
    rule_method: str
    """The classic rule's pick, for comparison."""
    features: dict[str, float] = field(repr=False, hash=False)
    """What a model may read: capped counts, sampled shares, and this machine's calibration."""


def analyze(A: Any, *, model: str | os.PathLike[str] | None = None) -> Analysis:
    """Count the row lengths, stencils, block patterns and values of anything `tune` accepts.

    >>> specspmv.analyze(np.eye(3)).distinct_values
    1
    """
    model_file = locate(model)
    trained = load(model_file)
    problem = Problem(canonical(A), Context.of(cache=False))
    expected = TunableProduct(problem, model_file).candidates(None)
    matrix, lengths = problem.matrix, problem.lengths
    offsets = matrix.indices - np.repeat(np.arange(problem.rows, dtype=lengths.dtype), lengths)
    return Analysis(
        rows=problem.rows,
        cols=problem.cols,
        nnz=problem.nnz,
        row_lengths=len(np.unique(lengths[lengths > 0])),
        stencils=len(distinct_lists(problem.context, offsets, matrix.indptr).firsts)
        - int((lengths == 0).any()),
        patterns=int(np.count_nonzero(np.bincount(blocks(problem, 4, 4).masks))),
        distinct_values=len(np.unique(matrix.data)),
        predicted_method=ranking(expected)[0].method,
        rule_method=trained.rule.pick(features(problem), {plan.method for plan in expected}),
        features=features(problem),
    )
