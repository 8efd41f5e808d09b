"""The layouts for many vectors: each in the registry must give the bits of plain CSR."""

import ast
import itertools
from dataclasses import replace
from pathlib import Path

import awkward
import cases
import numpy as np
import plain
import pytest
from guarded import ENDS, guarded
from numpy.testing import assert_array_equal

import specspmv
from specspmv import Plan, gallery
from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.formats.arrays import mapped
from specspmv.ir.semiring import NAMED, as_semiring
from specspmv.program.language import Columns
from specspmv.runtime.context import Context
from specspmv.spmm.methods import REGISTRY
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.product import many_vectors
from specspmv.spmm.tunable import TunableSpMM


def plan(method, threads=2, **parameters):
    return REGISTRY[method].complete(Plan(method, threads)).replace(**parameters)


# Parameters that interact: a plan, the number of vectors, and the matrix.
LAYOUTS = [
    (plan("groups", across=2, window=32, fetch="near"), 4, "empty_rows", "special"),
    (plan("groups", 5, height=2, window=1, aligned=True, values="fast"), 71, "graph", "one_value"),
    (plan("panels", across=4, width=8, fetch="far", alternate=True), 2, "empty_rows", "special"),
    (plan("bands", height=3, fetch="near"), 9, "shared_columns", "special"),
    (plan("diagonals", height=8), 3, "short_diagonals", "special"),
    (plan("bands", height=3, values="fast"), 2, "blocks", "signs"),
]


def is_offered(chosen, A):
    return A.nnz and (chosen.method != "diagonals" or A.shape[1] >= chosen["height"])


def pytest_generate_tests(metafunc):
    if "layout" not in metafunc.fixturenames:
        return
    axes = cases.TYPES, cases.EPILOGUES, list(cases.TARGETS), NAMED[:2]
    chosen = list(zip(LAYOUTS, *map(itertools.cycle, axes), strict=False))
    if metafunc.config.getoption("full"):
        rng, patterns = np.random.default_rng(0), list(awkward.PATTERNS)
        for (chosen_plan, count, _, numbers), pattern in itertools.product(LAYOUTS, patterns):
            drawn = [axis[rng.integers(len(axis))] for axis in (*axes[:3], NAMED)]
            if is_offered(chosen_plan, awkward.pattern(pattern)):
                layout = chosen_plan, count, pattern, numbers
                chosen.append(pytest.param(layout, *drawn, marks=pytest.mark.full))
    metafunc.parametrize(("layout", "types", "epilogue", "target", "semiring"), chosen)


def block(rows, count, dtype="float64", seed=0):
    return plain.vector(rows * count, dtype, seed).reshape(rows, count)


def against_guard_pages(product, end):
    def moved(part):
        arrays, values = mapped(lambda array: guarded(array, end), (part.arrays, part.values))
        return replace(part, arrays=arrays, values=values)

    return replace(product, parts=list(map(moved, product.parts)))


def test_every_layout_gives_the_numbers_of_plain_csr(layout, types, epilogue, target, semiring):
    chosen, count, pattern, numbers = layout
    A, dtype = awkward.matrix(pattern, numbers, types[0]), np.dtype(types[1])
    if dtype.kind == "c" or "across" not in chosen.parameters or epilogue in ("scale", "update"):
        semiring = "plus_times"
    problem = Problem(A, Context(cases.TARGETS[target], 5), as_semiring(semiring))
    assert_same_as_csr(SpMMProblem.of(problem, count, dtype), chosen, epilogue)


def assert_same_as_csr(problem, chosen, epilogue):
    A, count, dtype = problem.matrix, problem.vectors, problem.dtype
    method = REGISTRY[chosen.method]
    product = method.product(problem, chosen, method.pack(problem, chosen))
    general = cpu.executable(many_vectors(problem, count), dtype, epilogue, Columns(count))
    X, Y = block(A.shape[1], count, dtype), block(A.shape[0], count, dtype, seed=1)
    spoiled = X.copy()
    spoiled[0, 0], spoiled[-1, -1], spoiled[len(X) // 2, 1] = np.inf, np.nan, -np.inf
    for end, source in itertools.product(ENDS, (X, spoiled)):
        run = cpu.executable(against_guard_pages(product, end), dtype, epilogue, Columns(count))
        found, expected = guarded(Y, end), Y.copy()
        assert run(guarded(source, end), found, -1.5, 0.75)
        assert general(source, expected, -1.5, 0.75)
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        pytest.param(name, {parameter: setting}, id=f"{name}-{parameter}={setting}", marks=marks)
        for name, method in REGISTRY.items()
        for parameter, (_, *others) in method.parameters.items()
        for setting in others
        for marks in [() if setting == others[-1] else pytest.mark.full]
    ],
)
def test_each_setting_of_each_method_gives_the_numbers_of_plain_csr(name, change):
    problem = Problem(awkward.matrix("empty_rows", "special"), Context(cases.TARGETS["host"], 2))
    assert_same_as_csr(SpMMProblem.of(problem, 2, np.dtype(float)), plan(name, **change), "update")


@pytest.mark.parametrize("name", REGISTRY)
@pytest.mark.parametrize("semiring", NAMED[:2])
@pytest.mark.parametrize("pattern", [p for p in awkward.PATTERNS if awkward.pattern(p).nnz])
@pytest.mark.thinned(pattern=["9x7", "blocks"])
def test_what_each_method_offers_gives_the_numbers_of_plain_csr(name, semiring, pattern):
    A, context = awkward.matrix(pattern, "special"), Context(cases.TARGETS["host"], 2)
    problem = SpMMProblem.of(Problem(A, context, as_semiring(semiring)), 3, A.dtype)
    for settings, _ in itertools.islice(REGISTRY[name].candidates(problem), 1):
        assert_same_as_csr(problem, plan(name, **settings), "accumulate")


@pytest.mark.parametrize(
    ("dtype", "count"), [("float64", 70), ("float32", 12), ("complex64", 6), ("float64", 9)]
)
def test_nontemporal_stores_fill_a_y_of_any_alignment(dtype, count):
    A = awkward.matrix("empty_rows", "special", dtype)
    problem = SpMMProblem.of(Problem(A, Context(cases.TARGETS["host"], 2)), count, A.dtype)
    run = TunableSpMM(problem).build(plan("groups", height=1, window=1, nontemporal=True), None).run
    X, expected = block(A.shape[1], count, dtype), block(A.shape[0], count, dtype, seed=1)
    assert cpu.executable(many_vectors(problem, count), A.dtype, "store", Columns(count))(
        X, expected
    )
    for offset in 0, 1:
        Y = np.full(expected.size + offset, 7, dtype)[offset:].reshape(expected.shape)
        assert run(X, Y)
        assert_array_equal(Y, expected)


def test_only_its_own_file_names_a_method():
    for path in Path(specspmv.spmm.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert constants & set(REGISTRY) <= {path.stem}, path


def test_a_wide_panel_gives_the_numbers_of_plain_csr():
    problem = Problem(gallery.scattered(1500, 1300, 0.01), Context(cases.TARGETS["host"], 2))
    tunable = TunableSpMM(SpMMProblem.of(problem, 32, np.dtype(float)))
    built = tunable.build(plan("panels", height=1, width=600), None)
    tunable.check(built)
    assert len(built.product.parts[0].costs) == 4  # tiles of at most a panel's width in rows


@pytest.mark.parametrize(
    ("A", "count", "method"),
    [
        (gallery.poisson(40, 40), 4, "diagonals"),
        (gallery.blocks(200, 6), 32, "bands"),
        (gallery.scattered(100, 2000, 0.1), 8, "panels"),
        (gallery.scattered(2000, 2000, 0.002), 8, "groups"),
    ],
)
def test_the_likeliest_plan_suits_the_pattern(A, count, method):
    problem = Problem(A, Context(cases.TARGETS["host"]))
    likeliest, *_ = TunableSpMM(SpMMProblem.of(problem, count, A.dtype)).candidates(None)
    assert likeliest.method == method


@pytest.mark.parametrize("count", [2, 5, 8, 32])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_every_candidate_and_variation_passes_the_check(full, count, dtype):
    for A in (gallery.poisson(20, 20), gallery.scattered(50, 5000, 0.3), gallery.blocks(50, 3)):
        problem = Problem(A.astype(dtype), Context(cases.TARGETS["host"], 2))
        tunable = TunableSpMM(SpMMProblem.of(problem, count, np.dtype(dtype)))
        for candidate in tunable.candidates(None):
            tunable.check(built := tunable.build(candidate, None))
            for change in tunable.variations(candidate):
                tunable.check(tunable.build(candidate.replace(**change), built))
