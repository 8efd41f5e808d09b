"""The GPU's kernels on the conformance suite's matrices: emulated, through ptxas, and on a GPU.

By default a pattern meets one method, and half are emulated; `pytest --full` crosses them all.
"""

import functools
import itertools
import re
import shutil
import subprocess
from typing import NamedTuple

import awkward
import cases
import fake_cupy
import numpy as np
import plain
import pytest
import reach
import scipy.sparse as sp
from guarded import ENDS

import specspmv
from specspmv import Plan, gallery
from specspmv.backends import cuda
from specspmv.backends.cuda.grid import Gpu, ptx
from specspmv.backends.cuda.launch import grids
from specspmv.backends.cuda.threads import ThreadContext
from specspmv.backends.product import build, pack
from specspmv.ir.semiring import NAMED, as_semiring
from specspmv.matrix import assemble
from specspmv.methods import REGISTRY
from specspmv.operator.cuda import posed
from specspmv.runtime.context import Context

METHODS = [name for name, method in REGISTRY.items() if method.runs_on_gpu]
TYPES = [pair for pair in cases.TYPES if "complex" not in pair[1]]
# The suite's own are drawn for eight lanes: these give the same loops whole warps.
WIDER = {
    "warp_grid": lambda rng: gallery.poisson(11, 37),
    "warp_diagonals": lambda rng: awkward.from_rows(
        [start + lane for start in rng.integers(0, 469, (40, 3)) for lane in range(32)], 500
    ),
    "warp_columns": lambda rng: sp.csr_array(rng.random((70, 9)) < 0.95),
    "warp_stacks": lambda rng: gallery.blocks(90, 3),
}
# No GPU has a permute for windows, `op @ X` goes by columns, and the rest are for CPUs.
ELSEWHERE = {
    ("access", "Window"),
    *(("loop", name) for name in ("SpMM", "DcsrLoop", "FlatLoop", "Patterns", "Unfolded")),
    *(("loop", name) for name in ("CsbLoop", "PairLoop", "SharedSums")),
    *(("method", name) for name in REGISTRY.keys() - METHODS),
}


class Case(NamedTuple):
    plan: Plan
    pattern: str
    numbers: str = "random"
    types: tuple = TYPES[0]
    epilogue: str = "store"
    semiring: str = "plus_times"

    @property
    def matrix(self):
        return awkward.filled(structure(self.pattern), self.numbers, self.types[0])


@functools.cache
def structure(name):
    return WIDER[name](np.random.default_rng(0)) if name in WIDER else awkward.pattern(name)


@functools.lru_cache(maxsize=32)
def problem(pattern, numbers, dtype, semiring):
    A = awkward.filled(structure(pattern), numbers, dtype)
    return posed(A, Context(Gpu.of()), None, as_semiring(semiring))


def planned(problem, plan):
    cuda.require(plan.method, plan.parameters)
    return build(problem, plan, pack(problem, plan))


def built(case):
    plan = REGISTRY[case.plan.method].complete(case.plan)
    posed = problem(case.pattern, case.numbers, case.types[0], case.semiring)
    return planned(posed, plan)


def features(case):
    try:
        product = built(case)
    except specspmv.NotApplicable:
        return set()
    loops = [part.loop for part in itertools.chain(*product.phases)]
    flags = ("vectorised", "reordered", "scaled", "masked")
    found = {(flag, getattr(loop, flag, None)) for loop in loops for flag in flags}
    return found | reach.features(product) | {("mirrored", case.plan.parameters.get("symmetric"))}


def cover(scouts, seen=frozenset()):
    """A few of the scouts, which between them reach all that any does."""
    reached = {scout: features(scout) for scout in scouts}
    chosen, left = [], set().union(*reached.values()) - seen
    while left:
        chosen.append(max(reached, key=lambda scout: len(reached[scout] & left)))
        left -= reached[chosen[-1]]
    return chosen


@functools.cache
def loop_witnesses():
    plans = [Plan(name) for name in METHODS] + [
        Plan(name, **{parameter: settings[1]})
        for name in METHODS
        for parameter, settings in REGISTRY[name].parameters.items()
        if parameter not in (*cuda.UNUSED, "values")
    ]
    patterns = [*WIDER, "dense_long_row", "scattered_long_rows", "wide"]
    return cover(
        Case(plan, pattern, "symmetric" if "symmetric" in plan.parameters else "random")
        for pattern, plan in itertools.product(patterns, plans)
    )


@functools.cache
def encoding_witnesses():
    scouts = (
        Case(Plan(name, indices="narrow", values=policy), "warp_grid", numbers)
        for numbers in awkward.NUMBERS
        for name in ("stencil", "diagonal", "unroll")
        for policy in ("fast", "small", "column", "factored")
    )
    return cover(scouts, set().union(*map(features, loop_witnesses())))


def varied(witnesses, offset=0):
    """With types and finishes in turn."""
    epilogues = cases.EPILOGUES
    return [
        case._replace(types=TYPES[turn % len(TYPES)], epilogue=epilogues[turn % len(epilogues)])
        for turn, case in enumerate(witnesses, offset)
    ]


@pytest.fixture(params=["emulated", "gpu"])
def cp(request, monkeypatch):
    return fake_cupy.or_real(request.param, monkeypatch)


def check(cp, case):
    """The promises of `cases.check`. In emulation every array meets a guard page, at each end."""
    print(case)  # shown if it fails
    A, dtype = case.matrix, np.dtype(case.types[1])
    alpha, beta = cases._scalars(case.epilogue, dtype)
    x, y = plain.vector(A.shape[1], dtype), plain.vector(A.shape[0], dtype, seed=1)
    if case.semiring == "or_and":
        x[x < 1], y[y < 1] = 0, 0
    if beta == 0:
        y[:] = np.nan

    def multiply(op, x):
        source, out = cp.asarray(x), cp.asarray(y)
        if case.epilogue == "accumulate":
            assert op.accumulate(source, out) is out
        else:
            assert op.apply(source, out=out, alpha=alpha, beta=beta) is out
        assert source.get().tobytes() == x.tobytes()
        plain.assert_product(out.get(), A, x, case.semiring, alpha, beta, y)
        return out.get().tobytes()

    results = set()
    for fake_cupy.state.end in ENDS:
        op = specspmv.tune(A, method=case.plan, semiring=case.semiring, device="cuda")
        results.add(multiply(op, x))
    assert len(results) == 1
    for spoiled in cases._not_finite(x):
        multiply(op, spoiled)


@pytest.mark.parametrize(("turn", "pattern"), list(enumerate([*awkward.PATTERNS, *WIDER])))
@pytest.mark.thinned(turn=range(1, 100, 2))
def test_awkward_matrix_keeps_the_promises(cp, thorough, turn, pattern):
    names = METHODS if thorough else [METHODS[turn // 2 % len(METHODS)]]
    for name in names:
        narrow = {"indices": "narrow"} if "indices" in REGISTRY[name].parameters else {}
        check(cp, Case(Plan(name, **narrow), pattern, "special", TYPES[turn // 2 % 2]))


def test_witnesses_hold_every_loop_access_placement_and_encoding():
    held = set().union(*map(features, [*loop_witnesses(), *encoding_witnesses()]))
    wanted = reach.existing() - ELSEWHERE | {("based",), ("stacked", "Indexed"), ("mirrored", True)}
    assert wanted - held == set()


@pytest.mark.parametrize("epilogue", ["store", "update"])
@pytest.mark.full
def test_every_loop_keeps_the_promises(cp, epilogue):
    """With "update", a row that two threads finish comes out wrong."""
    for case in loop_witnesses():
        check(cp, case._replace(epilogue=epilogue))


def test_every_encoding_keeps_the_promises(cp):
    for case in encoding_witnesses():
        check(cp, case)


@pytest.mark.parametrize("case", varied([Case(Plan("hybrid", split=512), "dense_long_row")] * 4, 1))
def test_sums_across_a_warp_take_each_type_and_finish(cp, case):
    check(cp, case)


@pytest.mark.parametrize("semiring", NAMED[1:])
@pytest.mark.thinned(semiring=["min_plus", "max_min", "or_and"])
def test_semiring_keeps_the_promises(cp, semiring):
    types = TYPES[len(semiring) % 2]
    check(cp, Case(Plan("compressed"), "dense_long_row", "special", types, "store", semiring))


def test_indices_may_have_64_bits(cp, monkeypatch):
    monkeypatch.setattr(assemble, "index_type", lambda shape, nnz: np.dtype(np.int64))
    for plan in (Plan("csr", vectorised=True), Plan("hybrid", split=512)):
        check(cp, Case(plan, "scattered_long_rows"))


def test_emulation_notices_a_shuffle_that_only_some_lanes_reach(monkeypatch):
    def reduce(k, total, original=ThreadContext.reduce):
        with k.once():
            original(k, total)
        return total

    fake_cupy.install(monkeypatch)
    monkeypatch.setattr(ThreadContext, "reduce", reduce)
    # A kernel that no other test has: what is compiled here is remembered.
    plan, odd = Plan("unroll", factor=2, vectorised=True), specspmv.Semiring("max", "or")
    with pytest.raises(AssertionError, match="diverged"):
        specspmv.tune(np.ones((1, 64)), method=plan, semiring=odd, device="cuda", cache=False)


def assembled(text, capability, folder):
    """What ptxas says of the kernels."""
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not on the PATH")
    (folder / "kernel.ptx").write_bytes(text)
    command = ["ptxas", "-v", f"-arch=sm_{capability}", "kernel.ptx", "-o", "kernel.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("capability", [80, 90])
def test_ptx_assembles_without_spills(capability, tmp_path, full):
    witnesses = [*loop_witnesses(), *encoding_witnesses()[capability // 10 % 2 :: 2]]
    extreme = Case(Plan("compressed"), "dense_long_row", semiring="min_plus")
    products = [(built(case), case) for case in [*varied(witnesses, capability // 10), extreme]]
    # The longest straight-line code, with a value for each of its steps to keep somewhere.
    band = awkward.filled(gallery.banded(2000, range(-100, 101)), "by_diagonal")
    plan = REGISTRY["stencil"].complete(Plan("stencil", values="fast"))
    longest = planned(posed(band, Context(Gpu.of()), None, as_semiring("plus_times")), plan)
    for product, case in [*products, (longest, Case(plan, "band"))]:
        for grid in grids(product, np.dtype(case.types[1]), case.epilogue):
            text = ptx(grid, Context(Gpu.of(capability)))
            said = assembled(text, capability, tmp_path)
            assert " 0 bytes stack frame, 0 bytes spill stores" in said, (case, said)
            assert f".target sm_{capability}".encode() in text


@pytest.mark.parametrize("semiring", ["plus_times", "max_min"])
def test_source_of_several_launches_assembles_from_the_oldest_target(semiring, tmp_path, full):
    """sm_70 lacks the minimum that passes NaN on, and a recent ptxas takes it only as input."""
    arrow = posed(gallery.arrow(5000), Context(Gpu.of(70)), np.float32, as_semiring(semiring))
    for plan, launches in [
        (Plan("compressed", reorder=True), ["stage", "multiply"]),
        (Plan("hybrid", split=512), ["multiply", "combine"]),
    ]:
        product = planned(arrow, REGISTRY[plan.method].complete(plan))
        text = cuda.source(product, np.dtype(np.float32), "ptx")
        assert re.findall(r"\.entry (\w+)", text) == launches
        assembled(text.encode(), 80, tmp_path)


def test_all_but_y_and_scratch_is_read_through_the_read_only_path():
    for case in loop_witnesses():
        product = built(case)
        parts = grids(product, np.dtype(float))[product.stage is not None]
        loads = re.findall(r"\bld\.(?!param)\S+", ptx(parts, product.context).decode())
        assert loads and all(load.startswith("ld.global.nc.") for load in loads), case


def test_nothing_is_taken_to_be_aligned_beyond_its_elements():
    """A GPU faults on a misaligned access, which the emulation would not notice."""
    for case in varied([*loop_witnesses(), *encoding_witnesses()]):
        text = cuda.source(built(case), np.dtype(case.types[1]), "llvm")
        accesses = re.findall(r"(?:load|store) (<.*?>|\w+).*align (\d+)", text)
        sizes = {"float": 4, "double": 8, "half": 2} | {f"i{8 * n}": n for n in (1, 2, 4, 8)}
        assert accesses and all(sizes[kind] == int(align) for kind, align in accesses), case
