"""Sparse matrix-vector products on machine code generated for the matrix.

op = specspmv.tune(A)
y = op @ x
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from specspmv import methods as _methods
from specspmv import preconditioners, solvers
from specspmv.api import triangular, tune
from specspmv.autosolve.solver import Solver
from specspmv.interop.accelerate import accelerate
from specspmv.ir.semiring import Semiring
from specspmv.matrix.read import read
from specspmv.operator.operator import Operator
from specspmv.plan import NotApplicable, Plan
from specspmv.preconditioners.complete import factorize
from specspmv.preconditioners.complete import unpickle_factorization as unpickle_factorization
from specspmv.runtime import jit as _jit
from specspmv.tuning import prices as _prices

if _TYPE_CHECKING:
    from specspmv.matrix import gallery
    from specspmv.tuning.summary import Analysis, analyze

__version__ = "0.1.0"

_jit.start()
_prices.table()

METHODS = tuple(_methods.REGISTRY)

__all__ = [
    "METHODS",
    "Analysis",
    "NotApplicable",
    "Operator",
    "Plan",
    "Semiring",
    "Solver",
    "accelerate",
    "analyze",
    "factorize",
    "gallery",
    "preconditioners",
    "read",
    "solvers",
    "triangular",
    "tune",
]


def __getattr__(name: str) -> _Any:
    """What no first product or solve needs is imported on first use."""
    if name in ("numba", "petsc", "torch"):
        return _import_module(f"specspmv.{name}")
    if name == "gallery":
        return _import_module("specspmv.matrix.gallery")
    if name in ("Analysis", "analyze"):
        return getattr(_import_module("specspmv.tuning.summary"), name)
    raise AttributeError(f"module 'specspmv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
