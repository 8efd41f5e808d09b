"""`tune`, and the saved form of the operators that it makes."""

from __future__ import annotations

import numbers
import os
from time import perf_counter
from typing import Any

import scipy.sparse as sp
from numpy.typing import DTypeLike

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.ir.semiring import PLUS_TIMES, Semiring, as_semiring
from specspmv.matrix.canonical import canonical
from specspmv.operator.family import Family, Orientation
from specspmv.operator.operator import Operator
from specspmv.operator.side import Side
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime import target
from specspmv.runtime.store import Store
from specspmv.selection.search import EFFORTS
from specspmv.selection.tuner import Tuner

PICKLE_VERSION = 1


def tune(
    A: Any,
    *,
    effort: str = "measure",
    method: str | Plan | None = None,
    threads: int | None = None,
    dtype: DTypeLike | None = None,
    values: str = "fixed",
    semiring: str | Semiring = "plus_times",
    cache: bool | str | os.PathLike[str] = True,
    progress: bool | None = None,
) -> Operator:
    """Analyse a matrix, generate kernels for it, and return the fastest as an operator.

    A: a scipy sparse array or matrix, a dense 2-D array, or a path that `read` opens.
    effort: "measure" times the likeliest few candidates, "exhaustive" every viable one.
    method: a name in METHODS to search within, or a Plan to follow.
    threads: an upper bound; by default SPECSPMV_NUM_THREADS, OMP_NUM_THREADS or the usable cores.
    dtype: float32, float64, complex64 or complex128; by default the matrix's own.
    values: "changing" if `update` will follow, so that the plan does not depend on them.
    semiring: a name such as "min_plus", or a Semiring.
    cache: True for the user's cache folder (or SPECSPMV_CACHE_DIR), False, or a folder.
    progress: whether to show a progress bar; by default on a terminal, after a second.
    """
    _require("effort", effort, tuple(EFFORTS))
    _require("values", values, ("fixed", "changing"))
    if method is not None:
        if not isinstance(method, str | Plan):
            raise TypeError(f"method must be a name or a Plan, not {method!r}")
        methods.named(method if isinstance(method, str) else method.method)
    tuner = Tuner(effort, method, Store.open(cache), progress)
    context = target.current(), _bound(threads), as_semiring(semiring), values == "changing"
    start = perf_counter()
    problem = Problem(canonical(A, dtype), *context)
    if problem.matrix.dtype.kind == "c" and problem.semiring != PLUS_TIMES:
        raise TypeError(f"the matrix is complex, and {problem.semiring} is for real numbers")
    side = Side(problem, *tuner.choose(problem, start), tuner)
    return _operator(side, None if threads is None else int(threads), cache)


def _require(name: str, value: object, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")


def _bound(threads: int | None) -> int:
    if threads is None:
        threads = target.default_threads()
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or threads < 1:
        raise ValueError(f"threads must be a positive integer, not {threads!r}")
    return min(int(threads), target.MAX_THREADS)


def _operator(side: Side, threads: int | None, cache: Any, orientation: Any = ()) -> Operator:
    cache = cache if isinstance(cache, bool) else str(side.planner.store.folder)  # type: ignore[union-attr]

    def reducer(given: Side, orientation: Orientation) -> tuple[Any, ...]:
        return unpickle, (_saved(given, orientation) | {"threads": threads, "cache": cache},)

    if side.problem.changing:  # find the order of the entries now, not in the user's first step
        side = side.with_values(side.problem.matrix)
    return Operator(Family(side), reducer, Orientation(*orientation))


def _saved(side: Side, orientation: Orientation) -> dict[str, Any]:
    """Only numpy arrays and built-in types, so that no class of ours or scipy's is named."""
    problem, tuner = side.problem, side.planner
    assert isinstance(tuner, Tuner)
    return {
        "version": PICKLE_VERSION,
        "shape": (problem.rows, problem.cols),
        "csr": (problem.matrix.data, problem.matrix.indices, problem.matrix.indptr),
        "plan": side.product.plan.to_json(),
        "forced": isinstance(tuner.method, Plan | str),
        "effort": tuner.effort,
        "changing": problem.changing,
        "semiring": (problem.semiring.add, problem.semiring.multiply),
        "orientation": tuple(orientation),
    }


def unpickle(saved: dict[str, Any]) -> Operator:
    """Build a saved operator for this processor. Pickles name this function: it cannot move."""
    if saved["version"] != PICKLE_VERSION:
        raise ValueError(
            f"the operator has format version {saved['version']!r}, "
            f"and this release reads {PICKLE_VERSION}: upgrade specspmv"
        )
    start, plan = perf_counter(), Plan.from_json(saved["plan"])
    matrix = canonical(sp.csr_array(saved["csr"], shape=saved["shape"]))
    context = _bound(saved["threads"]), Semiring(*saved["semiring"]), saved["changing"]
    problem, store = Problem(matrix, target.current(), *context), Store.open(saved["cache"])
    tuner = Tuner(saved["effort"], plan if saved["forced"] else None, store)
    try:
        chosen = Tuner(saved["effort"], plan, store).choose(problem, start)
    except NotApplicable:
        chosen = tuner.replan(problem)
    side = Side(problem, *chosen, tuner)
    return _operator(side, saved["threads"], saved["cache"], saved["orientation"])
