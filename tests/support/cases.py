"""The axes of the conformance suite, the cases drawn from them, and the check that each passes.

A case is a dict. A method's parameters are axes too, named with a leading dot.
"""

import functools
import itertools
import os
import random
from collections import Counter
from dataclasses import replace
from unittest import mock

import awkward
import numpy as np
import pairwise
import plain
from guarded import ENDS, guarded

import specspmv
from specspmv.backends import cpu
from specspmv.formats.arrays import mapped
from specspmv.ir.semiring import NAMED
from specspmv.methods import REGISTRY
from specspmv.runtime import target

# The matrix's type, and x's.
TYPES = (
    ("float64", "float64"),
    ("float32", "float32"),
    ("complex128", "complex128"),
    ("complex64", "complex64"),
    ("float64", "complex128"),
    ("float32", "float64"),
    ("complex64", "complex128"),
)
EPILOGUES = ("store", "scale", "update", "accumulate")
UNFOLDED_ENTRIES = 1000  # each takes about 0.1 ms to compile
DRAWS = 50  # for each method, in the sample of the cross


def _runs_here(cpu):
    try:
        return target.lesser(cpu).simd != target.host().simd
    except ValueError:
        return False


TARGETS = {"host": target.host()} | {
    cpu: target.lesser(cpu) for cpu in ("x86-64-v3", "x86-64") if _runs_here(cpu)
}
SHARED = {
    "pattern": tuple(awkward.PATTERNS),
    "numbers": tuple(awkward.NUMBERS),
    "types": TYPES,
    "semiring": NAMED,
    "epilogue": EPILOGUES,
    "threads": (1, 2, 5),
    "target": tuple(TARGETS),
}
DATA_AXES = {"pattern", "numbers"}
DEALT_AXES = {"types", "semiring"}
SPACES = {
    name: {"method": (name,), **SHARED, **{f".{p}": s for p, s in method.parameters.items()}}
    for name, method in REGISTRY.items()
}


def usual(method, **choices):
    """The case with the first choice on every other axis."""
    return {axis: options[0] for axis, options in SPACES[method].items()} | choices


def label(case):
    """The shared choices, and the parameters that are not the default."""
    shared = ["_by_".join(case[axis]) if axis == "types" else str(case[axis]) for axis in SHARED]
    space = SPACES[case["method"]]
    changed = [f"{a[1:]}={case[a]}" for a in space if a[0] == "." and case[a] != space[a][0]]
    return "-".join([case["method"], *shared, *changed])


def plan(case):
    settings = {axis[1:]: setting for axis, setting in case.items() if axis[0] == "."}
    return specspmv.Plan(case["method"], case["threads"], **settings)


def matrix(case):
    return awkward.matrix(case["pattern"], case["numbers"], case["types"][0])


@functools.cache
def _is_symmetric(name):
    ones = awkward.pattern(name).astype(bool)
    return ones.shape[0] == ones.shape[1] and (ones != ones.T).nnz == 0


def meaningless(case):
    """The axes that ask for what the library refuses on any matrix."""
    if case["semiring"] != "plus_times":
        if "complex" in case["types"][1]:
            return "semiring", "types"
        if case["epilogue"] in ("scale", "update"):
            return "semiring", "epilogue"
        if case.get(".values") in ("column", "factored"):
            return "semiring", ".values"
    if case.get(".values") == "factored" and case["types"][0] != "float64":
        return ".values", "types"
    if case.get(".gather") and TARGETS[case["target"]].simd.name not in ("avx2", "avx512"):
        return ".gather", "target"
    return ()


def conflict(case):
    """Why a case is left out. Nothing else is: a plan that declines fails its test."""
    pattern = awkward.pattern(case["pattern"])
    if (policy := case.get(".values")) in ("column", "factored"):
        if case["numbers"] not in ("one_value", "by_column" if policy == "column" else policy):
            return ".values", "numbers"
        if max(pattern.shape[1], policy == "factored") > len(pattern.data):
            return ".values", "pattern"
    if case.get(".symmetric"):
        if case["numbers"] not in ("one_value", "symmetric"):
            return ".symmetric", "numbers"
        if not _is_symmetric(case["pattern"]):
            return ".symmetric", "pattern"
    if case["method"] == "unfolding" and len(pattern.data) > UNFOLDED_ENTRIES:
        return "method", "pattern"
    return meaningless(case)


@functools.cache
def quick():
    """Each method with every choice, at the least cost in compiling. They share out DEALT_AXES.

    The axes that change the code are covered first. Each method then gets the patterns and the
    numbers that it still lacks, in its usual code.
    """

    def wanted(*axes):
        if "method" in axes:
            return not (DATA_AXES | DEALT_AXES) & set(axes)
        return set(axes) <= {*DEALT_AXES, "epilogue", "target"}

    found = pairwise.cover(list(SPACES.values()), conflict, wanted, ("method", "epilogue"))
    rng = random.Random(0)
    for method, space in SPACES.items():
        own = [case for case in found if case["method"] == method]
        lacking = {
            axis: [c for c in space[axis] if all(case[axis] != c for case in own)]
            for axis in DATA_AXES
        }
        patterns = [p for p in lacking["pattern"] if not conflict(usual(method, pattern=p))]
        numbers = rng.sample(lacking["numbers"], len(lacking["numbers"]))
        for pattern, kind in itertools.zip_longest(patterns, numbers):
            pattern, kind = pattern or "grid", kind or rng.choice(space["numbers"])
            threads = rng.choice(space["threads"])
            found.append(usual(method, pattern=pattern, numbers=kind, threads=threads))
    return sorted(found, key=label)


@functools.cache
def paired():
    """Every pair of choices, except a matrix with a parameter that only one method has.

    Those would double the time, as would each pattern with each kind of numbers. They meet by
    chance here, and on purpose where they lead to code that nothing else reaches.
    """
    owners = Counter(axis for space in SPACES.values() for axis in space)

    def wanted(*axes):
        others = [axis for axis in axes if axis not in DATA_AXES]
        return len(others) == 2 or any(owners[axis] > 1 for axis in others)

    found = pairwise.cover(list(SPACES.values()), conflict, wanted, ("method", "pattern"))
    return sorted(found, key=label)


def crossed():
    """The full cross of the shared axes for each method, with numbers and parameters drawn anew.

    Crossing those too would make some 10¹⁰ cases.
    """
    rng, axes = random.Random(0), [axis for axis in SHARED if axis != "numbers"]
    for space in SPACES.values():
        for choices in itertools.product(*(space[axis] for axis in axes)):
            fixed = {"method": space["method"][0], **dict(zip(axes, choices, strict=True))}
            if case := pairwise.completed(fixed, space, conflict, rng):
                yield case


def sampled():
    """All of `paired`, and for each method a seeded draw from the cross of all its axes."""
    rng = random.Random(1)
    drawn = (
        pairwise.completed({"method": method}, space, conflict, rng)
        for method, space in SPACES.items()
        for _ in range(DRAWS)
    )
    return [*paired(), *drawn]


def tune(case, A):
    cpu = "" if case["target"] == "host" else case["target"]
    with mock.patch.dict(os.environ, SPECSPMV_CPU=cpu):
        return specspmv.tune(
            A,
            method=plan(case),
            threads=case["threads"],
            semiring=specspmv.Semiring(*case["semiring"].split("_")),
            cache=False,
        )


def check(case, A=None):
    """Every promise about one product, on the case's own matrix unless given another."""
    A = matrix(case) if A is None else A
    op, dtype = tune(case, A), np.dtype(case["types"][1])
    assert op.plan == plan(case)
    assert op._tuned.product.target == TARGETS[case["target"]]
    alpha, beta = _scalars(case["epilogue"], dtype)
    x, y = plain.vector(A.shape[1], dtype), plain.vector(A.shape[0], dtype, seed=1)
    if {"or", "and"} & set(case["semiring"].split("_")):
        x[x < 1], y[y < 1] = 0, 0
    if beta == 0:
        y[:] = np.nan

    def multiply(x, end):
        source, out = guarded(x, end), guarded(y, end)
        if case["epilogue"] == "accumulate":
            assert op.accumulate(source, out) is out
        else:
            assert op.apply(source, out=out, alpha=alpha, beta=beta) is out
        assert source.tobytes() == x.tobytes()
        return out

    first = multiply(x, "end")
    plain.assert_product(first, A, x, case["semiring"], alpha, beta, y)
    for end in ENDS:  # twice more, as a plan may alternate its direction
        assert multiply(x, end).tobytes() == first.tobytes()
    for spoiled in _not_finite(x):
        found = multiply(spoiled, "end")
        plain.assert_product(found, A, spoiled, case["semiring"], alpha, beta, y)
    for end in ENDS:
        out = y.copy()
        assert cpu.run(_with_guarded_arrays(op, end), dtype, case["epilogue"])(x, out, alpha, beta)
        assert out.tobytes() == first.tobytes()


def _scalars(epilogue, dtype):
    """Alpha and beta, which every type holds exactly."""
    alpha, beta = (-1.5 + 0.25j, 0.75 - 2j) if dtype.kind == "c" else (-1.5, 0.75)
    return {"store": (1, 0), "scale": (alpha, 0), "update": (alpha, beta)}.get(epilogue, (1, 1))


def _not_finite(x):
    """Padding tends to point at either end of `x`; then anywhere, to catch it in the middle."""
    ends, anywhere = x.copy(), x.copy()
    ends[-1:], ends[:1] = np.nan, np.inf
    lot = np.random.default_rng(0).permutation(len(x))[: len(x) // 10 + 1]
    anywhere[lot] = np.resize([-np.inf, np.nan, np.inf], len(lot))
    return ends, anywhere


def _with_guarded_arrays(op, end):
    """The operator's product, with each packed array against a guard page too."""

    def moved(part):
        arrays, values = mapped(lambda array: guarded(array, end), (part.arrays, part.values))
        return replace(part, arrays=arrays, values=values)

    product = op._tuned.product
    stage, combine = (part and moved(part) for part in (product.stage, product.combine))
    return replace(product, stage=stage, parts=list(map(moved, product.parts)), combine=combine)
