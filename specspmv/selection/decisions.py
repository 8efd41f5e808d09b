"""Remembering which plan won, for any matrix with the same pattern and the same kind of values."""

from __future__ import annotations

import json
from typing import NamedTuple

import xxhash

from specspmv.analysis.problem import Problem
from specspmv.analysis.values import is_symmetric, kind
from specspmv.plan import Plan
from specspmv.runtime.store import Store
from specspmv.selection.search import EFFORTS


class Decision(NamedTuple):
    plan: Plan
    effort: str
    multiply_seconds: float
    scipy_seconds: float


def key(problem: Problem, method: str | None) -> str:
    A, values = problem.matrix, kind(problem)
    pattern = xxhash.xxh3_128(A.indptr)
    pattern.update(A.indices)
    few = values._replace(distinct=(values.distinct - 1).bit_length())
    symmetric = not problem.changing and values.distinct > 2 and is_symmetric(problem)
    context = problem.changing, problem.semiring, problem.target, problem.threads, method
    return repr((pattern.hexdigest(), A.shape, A.dtype.str, few, symmetric, context))


def recall(store: Store, key: str, effort: str) -> Decision | None:
    """A decision that was made with at least this effort."""
    if (entry := store.get("decision", key)) is None:
        return None
    plan, *rest = json.loads(entry)
    decision, efforts = Decision(Plan.from_json(plan), *rest), list(EFFORTS)
    return decision if efforts.index(decision.effort) >= efforts.index(effort) else None


def remember(store: Store, key: str, decision: Decision) -> None:
    store.put("decision", key, json.dumps([decision.plan.to_json(), *decision[1:]]).encode())
