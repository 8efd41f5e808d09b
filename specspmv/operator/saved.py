"""Operators and triangles as plain data for a pickle, and their rebuilding where it is loaded.

The data has only numpy arrays and built-in types, so that no class of ours or scipy's is named.
A cache folder is left out: on another machine that path is not ours to write in or run from.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import scipy.sparse as sp

from specspmv import methods
from specspmv.analysis.problem import Problem
from specspmv.ir.semiring import Semiring
from specspmv.matrix.canonical import canonical
from specspmv.plan import NotApplicable, Plan
from specspmv.runtime.context import Context
from specspmv.trisolve import methods as solve_methods
from specspmv.trisolve.transposes import TriangleCache
from specspmv.trisolve.triangle import Triangle
from specspmv.trisolve.tuned import TunedTriangle
from specspmv.tuned.duplicates import keep_sums, sums_of
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuned.orientation import Orientation
from specspmv.tuned.source_order import SourceOrder
from specspmv.tuned.transposes import TransposeCache
from specspmv.tuning.tuner import Tuner

PICKLE_VERSION = 1

Saved = dict[str, Any]
Cache = TypeVar("Cache", bound=Any)

_loaded: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by the id of each one's mark


def save(transposes: TransposeCache, orientation: Orientation) -> Saved:
    problem, plan = transposes.given.problem, transposes.given.product.plan
    return _common(transposes, orientation, problem, plan) | {
        "shape": (problem.rows, problem.cols),
        "semiring": (problem.semiring.add, problem.semiring.multiply),
        "sums": sums_of(transposes.given),
    }


def save_triangle(cache: TriangleCache, orientation: Orientation) -> Saved:
    triangle = cache.given.triangle
    return _common(cache, orientation, triangle, cache.given.plan) | {
        "rows": triangle.rows,
        "lower": triangle.lower,
        "unit_diagonal": triangle.unit_diagonal,
    }


def restore(saved: Saved) -> tuple[TransposeCache, Orientation]:
    """Follow the saved plan if it applies here, and otherwise tune as the user first asked."""
    return restored(saved, "operator", _transposes)


def restore_triangle(saved: Saved) -> tuple[TriangleCache, Orientation]:
    return restored(saved, "triangular matrix", _triangles)


def restored(saved: Saved, what: str, build: Callable[[Saved], Cache]) -> tuple[Cache, Orientation]:
    """A matrix and its transposes that were pickled together share one cache, and so updates."""
    if saved["version"] != PICKLE_VERSION:
        raise ValueError(
            f"the {what} has format version {saved['version']!r}, "
            f"and this release reads {PICKLE_VERSION}: upgrade specspmv"
        )
    mark = saved.get("mark", [])
    if (cache := _loaded.get(id(mark))) is None or cache.mark is not mark:
        cache = _loaded[id(mark)] = build(saved)
        cache.mark = mark
    return cache, Orientation(*saved["orientation"])


def _transposes(saved: Saved) -> TransposeCache:
    start = perf_counter()
    matrix, context = saved_matrix(saved, saved["shape"])
    problem = Problem(matrix, context, Semiring(*saved["semiring"]), saved["changing"])
    tuner, follower = _tuners(saved, methods.REGISTRY)
    try:
        given = replace(TunedMatrix.chosen(problem, follower, start), tuner=tuner)
    except NotApplicable:  # on this processor, or in this release
        given = TunedMatrix.replanned(problem, tuner)
    transposes = TransposeCache(given.ready(), _source_order(saved))
    keep_sums(transposes.given, saved.get("sums"))
    return transposes


def _triangles(saved: Saved) -> TriangleCache:
    matrix, context = saved_matrix(saved, (saved["rows"],) * 2)
    form = saved["lower"], saved["unit_diagonal"], saved["changing"]
    triangle = Triangle.of(matrix, context, *form)
    tuner, follower = _tuners(saved, solve_methods.REGISTRY)
    try:
        given = replace(TunedTriangle.chosen(triangle, follower), tuner=tuner)
    except NotApplicable:
        given = TunedTriangle.chosen(triangle, tuner, is_strict=False)
    return TriangleCache(given, _source_order(saved))


def _common(
    cache: TransposeCache | TriangleCache,
    orientation: Orientation,
    posed: Problem | Triangle,
    plan: Plan,
) -> Saved:
    matrix, tuner, order = posed.matrix, cache.given.tuner, cache.source_order
    return {
        "version": PICKLE_VERSION,
        "csr": (matrix.data, matrix.indices, matrix.indptr),
        "orientation": tuple(orientation),
        "mark": cache.mark,
        "plan": plan.to_json(),
        "forced_method": tuner.method if isinstance(tuner.method, str) else None,
        "forced_plan": tuner.method.to_json() if isinstance(tuner.method, Plan) else None,
        "effort": tuner.effort,
        "calls": tuner.calls,
        "threads": tuner.threads,
        "changing": posed.changing,
        "default_cache": tuner.default_cache,
        "source_order": order and tuple(order),
    }


def saved_matrix(saved: Saved, shape: tuple[int, ...]) -> tuple[sp.csr_array, Context]:
    matrix = canonical(sp.csr_array(saved["csr"], shape=shape))
    return matrix, Context.of(saved["threads"], saved["default_cache"])


def _tuners(saved: Saved, offered: Container[str]) -> tuple[Tuner, Tuner]:
    """The tuner that the user first asked for, and one that follows the saved plan."""
    forced = Plan.from_json(saved["forced_plan"]) if saved["forced_plan"] else None
    tuner = Tuner(
        saved["effort"],
        _if_offered(forced or saved["forced_method"], offered),
        calls=saved.get("calls"),
        threads=saved["threads"],
        default_cache=saved["default_cache"],
    )
    plan = _if_offered(Plan.from_json(saved["plan"]), offered)
    return tuner, replace(tuner, method=plan or tuner.method)


def _if_offered(method: str | Plan | None, offered: Container[str]) -> str | Plan | None:
    """The method or plan, or None if this release no longer has that method."""
    name = method.method if isinstance(method, Plan) else method
    return method if name in offered else None


def _source_order(saved: Saved) -> SourceOrder | None:
    return SourceOrder(*saved["source_order"]) if saved.get("source_order") else None
