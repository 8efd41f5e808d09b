"""Code that comes with the package spares the compiler, and is loaded only where it is right."""

import ctypes
import gc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import specspmv
from specspmv import Plan, gallery, solvers
from specspmv.formats.kernel import Kernel
from specspmv.ir.builder import Builder
from specspmv.ir.types import I64
from specspmv.methods.method import Estimate
from specspmv.runtime import jit, shipped, store, target
from specspmv.runtime.context import Context
from specspmv.runtime.store import Store
from specspmv.solvers import driver
from specspmv.tuning import calibration
from specspmv.tuning.products import TunableProduct

A = gallery.mesh(60)
x = np.random.default_rng(0).standard_normal(60)
needs_avx2 = pytest.mark.skipif(
    target.host().simd.name not in ("avx2", "avx512"), reason="needs AVX2"
)


@dataclass(frozen=True)
class Shift:
    """`(value << count) + added`, which takes one instruction less with BMI2."""

    added: int = 0
    name: str = "shift"

    def emit(self, module, target):
        b = Builder(module, self.name, (int, int), I64)
        value, count = b.arguments
        b.ret((value << count) + self.added)


def call(code):
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(code.address)(3, 4)


def multiply(cache):
    assert_allclose(specspmv.tune(A, method=Plan("csr"), cache=cache) @ x, A @ x)


def load(cache, cpu=None, added=0):
    return jit.load(Shift(added), Context(cpu or target.host(), store=Store.open(cache)))


@pytest.fixture
def ship(tmp_path, monkeypatch, restart):
    """Ship what `work(cache)` compiles, as to a new process. Gives what is compiled after that."""

    def ship(work):
        restart()
        with monkeypatch.context() as patch:
            patch.setattr(shipped, "building", Store(tmp_path / "build"))
            work(tmp_path / "build")
        shipped.write(Store(tmp_path / "build"), tmp_path / "shipped")
        monkeypatch.setattr(shipped, "FILE", tmp_path / "shipped")
        return restart()

    return ship


@given(st.dictionaries(st.text(max_size=4), st.binary(max_size=40), max_size=5))
def test_what_is_written_is_read_back(tmp_path_factory, entries):
    disk = Store(tmp_path_factory.mktemp("build"))
    for number, (key, payload) in enumerate(entries.items()):
        disk.put(["code", "calibration"][number % 2], key, payload)
    disk.put("decision", "of a matrix", b"is not shipped")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shipped, "FILE", disk.folder / "shipped")
        shipped.open_file()
        assert shipped.write(disk, shipped.FILE) == len(entries)
        assert {key: shipped.get(key) for key in entries} == entries
        assert shipped.get("of a matrix") is None


def test_it_needs_no_cache_and_is_not_copied_into_one(ship, tmp_path):
    compiled = ship(multiply)
    multiply(False)
    multiply(tmp_path / "user")
    assert not compiled and not Store(tmp_path / "user").entries("code")


def test_what_it_lacks_is_compiled_and_cached(ship, tmp_path):
    compiled = ship(load)
    assert [call(load(tmp_path / "user", added=added)) for added in (0, 1)] == [48, 49]
    assert compiled == [Shift(1)] and len(Store(tmp_path / "user").entries("code")) == 1


def test_routines_of_one_name_stay_apart_and_load_again_once_forgotten(ship, monkeypatch):
    compiled = ship(lambda cache: [load(cache, added=added) for added in range(3)])
    monkeypatch.setattr(jit, "REMEMBERED", 0)
    addresses = [load(False, added=added).address for added in range(3)]
    gc.collect()
    assert not jit._loaded
    codes = [load(False, added=added) for added in range(3)]
    assert list(map(call, codes)) == [48, 49, 50] and not compiled
    assert [code.address for code in codes] == addresses  # so it takes no more memory


@pytest.mark.parametrize(
    "change",
    [(store, "_SOURCE", b"edited"), (jit, "EXTENSION_SUFFIXES", [".cpython-399.so"])],
    ids=["source", "Python"],
)
def test_code_from_another_source_or_python_is_not_loaded(ship, monkeypatch, change):
    compiled = ship(load)
    monkeypatch.setattr(*change)
    assert not load(False).is_shipped and compiled == [Shift()]


@needs_avx2
def test_code_serves_the_processors_of_its_instruction_set_and_no_others(ship):
    compiled = ship(lambda cache: load(cache, target.lesser("haswell")))
    assert load(False, target.lesser("znver3")).is_shipped and not compiled
    assert not load(False, target.lesser("x86-64-v2")).is_shipped
    if target.host().simd.name == "avx512":
        assert not load(False).is_shipped
        assert jit.load_scalar(Shift(), Context()).is_shipped


@needs_avx2
@pytest.mark.parametrize("feature", ["bmi", "bmi2", "lzcnt", "movbe"])
def test_a_processor_that_hides_a_feature_gets_code_without_it(ship, feature):
    usual = replace(target.lesser("haswell"), features="-avx512f,-avx512cd,-sse4a")
    lacking = replace(usual, features=f"{usual.features},-{feature}")
    ship(lambda cache: load(cache, usual))
    assert not (code := load(False, lacking)).is_shipped and call(code) == 48
    assert [target.portable(cpu).features for cpu in (usual, lacking)] == ["", f"-{feature}"]
    assert ("shlx" in jit.source(Shift(), lacking, "asm")) == (feature != "bmi2")


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 0x40]) + content[place:][1:]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut in its size": lambda content: content[:3],
    "cut in its index": lambda content: content[:40],
    "cut in its code": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "a wrong size": lambda content: flipped(content, 3),
    "a wrong name": lambda content: flipped(content, 4),
    "a wrong start": lambda content: flipped(content, 36),
    "wrong code": lambda content: flipped(content, -9),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_only_compiling(ship, tmp_path, monkeypatch, damage):
    compiled = ship(multiply)
    (tmp_path / "damaged").write_bytes(DAMAGE[damage](shipped.FILE.read_bytes()))
    monkeypatch.setattr(shipped, "FILE", tmp_path / "damaged")
    multiply(False)
    assert compiled


def test_no_damage_makes_an_entry_read_as_another(ship, tmp_path, monkeypatch):
    ship(lambda cache: [Store(cache).put("code", key, key.encode() * 3) for key in "ab"])
    sound = shipped.FILE.read_bytes()
    for place in range(len(sound)):
        for name, content in {"cut": sound[:place], "flipped": flipped(sound, place)}.items():
            monkeypatch.setattr(shipped, "FILE", tmp_path / f"{name} at {place}")
            shipped.FILE.write_bytes(content)
            assert shipped.get("a") in (None, b"aaa") and shipped.get("b") in (None, b"bbb")
            shipped._contents.cache_clear()


def test_the_calibration_serves_only_the_processor_that_it_was_made_on(ship, monkeypatch):
    ship(lambda cache: calibration.keep_rates(Store(cache), calibration.Rates(1.0, 2.0)))
    assert calibration._kept(None, "rates", lambda: "measured") == [1.0, 2.0]
    monkeypatch.setattr(calibration, "host", lambda: replace(target.host(), cpu="another"))
    assert calibration._kept(None, "rates", lambda: "measured") == "measured"


@pytest.mark.parametrize("solver", [solvers.cg, solvers.minres, solvers.gmres])
def test_a_program_that_was_traced_for_one_length_serves_others(ship, monkeypatch, solver):
    def solve(cache, side=7):
        driver._remembered.cache_clear()
        grid, b = gallery.poisson(side, side), np.arange(side * side, dtype=float)
        x, info = solver(specspmv.tune(grid, method=Plan("csr"), cache=cache), b, rtol=1e-9)
        assert info == 0 and np.linalg.norm(grid @ x - b) < 1e-6 * np.linalg.norm(b)

    ship(solve)
    monkeypatch.setattr(driver.restarts, "solve", None)  # which tracing would call
    for side in (6, 23):
        solve(False, side)


def test_a_prediction_takes_a_shipped_loop_unless_its_calls_repay_compiling(ship, monkeypatch):
    def kernels(**options):
        compiled.clear()
        product = specspmv.tune(B, effort="predict", cache=False, **options) @ v
        return [routine for routine in compiled if isinstance(routine, Kernel)], product.tobytes()

    plan, B = Plan("unroll", values="fast"), gallery.mesh(3000)
    B.data, v = np.arange(B.nnz) % 100.0, np.random.default_rng(0).random(3000)
    monkeypatch.setattr(TunableProduct, "candidates", lambda *_: {plan: Estimate(1e-5, 1e-3)})
    compiled = ship(lambda cache: specspmv.tune(B, method=Plan("unroll"), cache=cache))
    (none, plain), (some, compressed) = kernels(), kernels(calls=10**9)
    assert not none and some and plain == compressed


def test_a_prediction_of_blocks_of_one_value_has_the_bits_of_its_plan(ship, monkeypatch):
    plan, B = Plan("oski", height=3, width=3, values="fast"), gallery.blocks(300, 3)
    B.data[:], v = 0.1, np.random.default_rng(0).random(B.shape[1])
    monkeypatch.setattr(TunableProduct, "candidates", lambda *_: {plan: Estimate(1e-5, 1e-3)})
    ship(lambda cache: specspmv.tune(B, method=plan.replace(values="plain"), cache=cache))
    op = specspmv.tune(B, effort="predict", cache=False)
    assert np.array_equal(op @ v, specspmv.tune(B, method=op.plan, cache=False) @ v)
