"""Every method against one plain reference. A new method or parameter is tested by existing.

By default it runs `cases.quick`. `--full` adds `cases.sampled`, and `--exhaustive` whole crosses.
A stray load or store ends the run with a segmentation fault: `-v` shows the case.
"""

import ctypes
import faulthandler
import itertools
import multiprocessing
import signal

import awkward
import cases
import numpy as np
import plain
import pytest
import reach
import scipy.sparse as sp
from guarded import ENDS, guarded
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import specspmv
from specspmv.analysis.problem import Problem
from specspmv.analysis.scales import scales
from specspmv.ir.simd import Simd
from specspmv.matrix import assemble
from specspmv.methods import REGISTRY
from specspmv.program.control import Control
from specspmv.runtime import jit, pool
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target
from specspmv.spmm.product import many_vectors

AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "", Simd("neon"))
ELF_AARCH64 = (183).to_bytes(2, "little")
# No plan has this loop: `op @ X` builds it, and has a test of its own below.
MANY_VECTORS = ("loop", "SpMM")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        more = []
        if metafunc.config.getoption("exhaustive"):
            more = [*cases.paired(), *cases.crossed()]
        elif metafunc.config.getoption("full"):
            more = cases.sampled()
        chosen = [*cases.quick(), *(pytest.param(case, marks=pytest.mark.full) for case in more)]
        metafunc.parametrize("case", chosen, ids=cases.label)


def test_product_keeps_its_promises(case):
    cases.check(case)


@pytest.mark.parametrize(("chosen", "dealt"), [(cases.quick, cases.DEALT_AXES), (cases.paired, ())])
@pytest.mark.thinned(chosen=[cases.quick])
def test_cases_give_each_method_every_choice_on_every_axis_that_is_not_dealt(chosen, dealt):
    shared_out = {(axis, case[axis]) for case in chosen() for axis in dealt}
    for method, space in cases.SPACES.items():
        met = {pair for case in chosen() if case["method"] == method for pair in case.items()}
        absent = {(axis, choice) for axis in space for choice in space[axis]} - met - shared_out
        for axis, choice in absent:  # a pattern too large to unfold, or a gather that no target has
            assert axis in ("pattern", ".gather"), (method, axis, choice)
            assert cases.conflict(cases.usual(method, **{axis: choice})), (method, axis, choice)


def run_what_is_unreached(axis, choice, scouts, wanted=None):
    """Run each scout that adds to what the default cases reach with a choice; give the total."""
    seen = set().union(*(reach.reached(case) for case in cases.quick() if case[axis] == choice))
    for scout in scouts:
        if wanted is not None and wanted <= seen:
            break
        new = reach.reached(scout) - seen
        if new if wanted is None else new & wanted:
            print(cases.label(scout))  # shown if it fails
            cases.check(scout)
            seen |= new
    return seen


@pytest.mark.parametrize("types", cases.TYPES, ids="_by_".join)
@pytest.mark.full
def test_every_loop_access_placement_and_encoding_runs_on_each_type(types):
    wanted = reach.existing() - {MANY_VECTORS}
    if types[0] == "complex64":  # there is no narrower complex type
        wanted -= {("encoding", "Narrow")}
    if not cases.TARGETS["host"].simd.permutes:
        wanted -= {("access", "Window")}
    scouts = reach.scouts("host", types=types, epilogue="update", threads=2)
    assert wanted - run_what_is_unreached("types", types, scouts, wanted) == set()


@pytest.mark.parametrize("target", cases.TARGETS)
@pytest.mark.thinned(target=["host"])
def test_every_loop_runs_with_each_encoding_that_it_can_get_on_each_target(target):
    wanted = reach.existing() - {MANY_VECTORS} | {("based",), ("stacked", "Indexed")}
    if not cases.TARGETS[target].simd.permutes:
        wanted -= {("access", "Window")}
    assert wanted - run_what_is_unreached("target", target, reach.scouts(target)) == set()


def test_the_survey_of_classes_misses_nothing_that_a_product_holds():
    held = set().union(*map(reach.reached, cases.quick()))
    assert {feature for feature in held if feature[0] in reach.ROLES.values()} <= reach.existing()


def test_every_loop_takes_64_bit_indices(monkeypatch):
    witnesses = reach.witnesses()
    monkeypatch.setattr(assemble, "index_type", lambda shape, nnz: np.dtype(np.int64))
    assert specspmv.tune(np.eye(2), method=specspmv.Plan("csr")).tocsr().indices.dtype == np.int64
    for witness in witnesses:
        cases.check(witness | {"threads": 2})


@pytest.mark.parametrize(
    ("count", "types", "target"),
    list(zip((2, 3, 7, 8, 32, 33, 71), cases.TYPES, itertools.cycle(cases.TARGETS))),
)
def test_many_vectors_give_the_product_of_each(count, types, target):
    case = cases.usual("csr", pattern="empty_rows", numbers="special", types=types, target=target)
    A = cases.matrix(case)
    op = cases.tune(case, A)
    X, Y = (plain.vector(n * count, types[1]).reshape(n, count) for n in A.shape[::-1])
    X[0, -1] = np.inf
    for end in ENDS:
        out = op.apply(guarded(X, end), out=guarded(Y, end), alpha=-1.5, beta=0.75)
        for found, x, y in zip(out.T, X.T, Y.T, strict=True):
            plain.assert_product(found, A, x, alpha=-1.5, beta=0.75, y=y)
    assert MANY_VECTORS in reach.features(many_vectors(op._tuned.problem, count))


@st.composite
def matrices(draw, dtype):
    """Scattered entries, diagonals and rectangles, with few values or many."""
    rows, cols = draw(st.integers(1, 35)), draw(st.integers(1, 35))
    row, col = st.integers(0, rows - 1), st.integers(0, cols - 1)
    stored = np.zeros((rows, cols), bool)
    for i, j in draw(st.lists(st.tuples(row, col), min_size=1, max_size=30)):
        stored[i, j] = True
    for offset in draw(st.lists(st.integers(-rows, cols), max_size=3)):
        stored |= np.eye(rows, cols, offset, bool)
    for i, j in draw(st.lists(st.tuples(row, col), max_size=2)):
        stored[i : i + draw(st.integers(1, 9)), j : j + draw(st.integers(1, 9))] = True
    # Near 1 in size, so that even a product of a whole row stays in range.
    value = st.floats(0.5, 2) | st.sampled_from([1, -1, -0.75, 0.0, -0.0, np.inf, np.nan])
    palette, pattern = draw(st.lists(value, min_size=1, max_size=20)), sp.csr_array(stored)
    return awkward.with_values(pattern, np.resize(palette, pattern.nnz), dtype)


def is_rightly_declined(case, A):
    """Whether the plan needs something of the matrix that it lacks."""
    entries = A.tocoo()
    stored = {(i, j): v.tobytes() for i, j, v in zip(*entries.coords, entries.data, strict=True)}
    mirrored = {(j, i): value for (i, j), value in stored.items()}
    by_column = {(j, value) for (_, j), value in stored.items()}
    return bool(
        (case.get(".symmetric") and (A.shape != A.shape[::-1] or stored != mirrored))
        or (
            case.get(".values") == "column"
            and (len(by_column) > len(dict(by_column)) or A.shape[1] > A.nnz)
        )
        or (case.get(".values") == "factored" and not scales(Problem(A, Context())))
    )


@pytest.mark.parametrize("method", REGISTRY)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
@pytest.mark.full
def test_generated_matrix_is_multiplied_rightly_or_rightly_declined(method, data):
    space = cases.SPACES[method]
    drawn = [axis for axis in space if axis[0] == "." or axis in ("types", "threads", "target")]
    case = cases.usual(method, **{axis: data.draw(st.sampled_from(space[axis])) for axis in drawn})
    assume(not cases.meaningless(case))
    A = data.draw(matrices(case["types"][0]))
    if is_rightly_declined(case, A):
        with pytest.raises(specspmv.NotApplicable):
            cases.tune(case, A)
    else:
        cases.check(case, A)


@pytest.mark.parametrize(
    ("semiring", "method"),
    [
        (f"{add}_{multiply}", method)
        for (add, multiply), method in zip(
            itertools.product(plain.OPERATIONS, repeat=2), itertools.cycle(REGISTRY)
        )
        if f"{add}_{multiply}" not in cases.SHARED["semiring"]
    ],
)
@pytest.mark.thinned(
    semiring=["plus_min", "times_max", "min_or", "max_and", "or_plus", "and_times"]
)
def test_any_two_operations_make_a_semiring(semiring, method):
    cases.check(cases.usual(method, pattern="9x7", numbers="signs", semiring=semiring))


@pytest.mark.parametrize("method", ["stencil", "hybrid"])
def test_diagonal_runs_beyond_the_caches_keep_row_order_and_the_same_bits(monkeypatch, method):
    rng, size, offsets = np.random.default_rng(0), 2048, range(-60, 61, 10)
    stretches = (rng.random((len(offsets), size // 16)) < 0.6).repeat(16, axis=1)
    A = sp.dia_array((stretches * rng.random(stretches.shape), offsets), (size, size)).tocsr()
    x, products = plain.vector(size, float), []
    for beyond in (False, True):
        monkeypatch.setattr("specspmv.formats.costs.beyond_caches", lambda _, is_so=beyond: is_so)
        op = specspmv.tune(A, method=specspmv.Plan(method), cache=False)
        (runs,) = (part for part in op._tuned.product.parts if part.label == "diagonal runs")
        assert (np.diff(runs.arrays.rows.astype(int)) > 0).all() == beyond
        products += [op @ guarded(x, end) for end in ENDS]
    plain.assert_product(products[0], A, x)
    assert all(np.array_equal(products[0], other) for other in products[1:])


def left_out():
    """One case for each rule that keeps choices apart, other than the one that saves time."""
    found = {}
    for method, space in cases.SPACES.items():
        starts = (cases.usual(method, pattern="grid", numbers=n) for n in ("one_value", "random"))
        for start, (one, other) in itertools.product(starts, cases.pairwise.pairs(space)):
            case = start | dict([one, other])
            if awkward.pattern(case["pattern"]).nnz and (axes := cases.conflict(case)):
                found.setdefault(axes, case)
    return {axes: case for axes, case in found.items() if axes != ("method", "pattern")}


def test_choices_that_are_kept_apart_are_refused_by_the_library():
    rules = left_out()
    assert rules
    for axes, case in rules.items():
        refusal = {"types": TypeError, "epilogue": ValueError}.get(axes[1], specspmv.NotApplicable)
        with pytest.raises(specspmv.NotApplicable if axes[0] == ".values" else refusal):
            cases.check(case)


@pytest.mark.parametrize("method", REGISTRY)
@pytest.mark.full
def test_method_compiles_for_aarch64(method):
    mine = [witness for witness in reach.witnesses() if witness["method"] == method]
    assert mine
    types, epilogues = cases.TYPES[len(method) % 2 :: 2], itertools.cycle(cases.EPILOGUES[::-1])
    for witness, pair, epilogue in zip(mine, itertools.cycle(types), epilogues):
        policy = {".values": "small"} if ".values" in witness else {}
        built = reach.built(witness | policy | {"types": pair, "numbers": "7_values"}, AARCH64)
        for part in itertools.chain(*built.phases):
            binary = jit.compile_object(built.kernel(part, np.dtype(pair[1]), epilogue), AARCH64)
            assert binary[18:20] == ELF_AARCH64


@pytest.mark.parametrize("routine", [pool.Pool(), Control((), ())], ids=["pool", "control"])
def test_runtime_compiles_for_aarch64(routine):
    assert jit.compile_object(routine, AARCH64)[18:20] == ELF_AARCH64


@pytest.mark.parametrize(("end", "byte"), [("start", -1), ("end", 24)])
@pytest.mark.posix
def test_guard_page_stops_a_read_one_byte_outside(end, byte):
    def read():
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        x = guarded(np.ones(3), end)
        ctypes.string_at(x.ctypes.data + byte, 1)

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join()
    assert -child.exitcode in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.parametrize("fault", [1e-12, np.nan, np.inf])
def test_reference_notices_one_slightly_wrong_row(fault):
    A, x = awkward.matrix("grid", "random"), plain.vector(99, float)
    y = A @ x
    plain.assert_product(y, A, x)
    y[50] += fault
    with pytest.raises(AssertionError, match="1 of 99 rows"):
        plain.assert_product(y, A, x)
