"""Sparse matrix-vector products on machine code generated for the matrix.

op = specspmv.tune(A)
y = op @ x
"""

from specspmv import methods as _methods
from specspmv.analysis.summary import Analysis, analyze
from specspmv.api import tune
from specspmv.ir.semiring import Semiring
from specspmv.matrix import gallery
from specspmv.matrix.read import read
from specspmv.operator.operator import Operator
from specspmv.plan import NotApplicable, Plan

METHODS = tuple(_methods.REGISTRY)

__all__ = [
    "METHODS",
    "Analysis",
    "NotApplicable",
    "Operator",
    "Plan",
    "Semiring",
    "analyze",
    "gallery",
    "read",
    "tune",
]
