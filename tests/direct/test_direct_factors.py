"""Factors and solves against dense algebra: in every type, on any threads, beside guard pages."""

import direct_systems as systems
import numpy as np
import pytest
import scipy.sparse as sp
from direct_systems import FORMS, PATTERNS, TYPES, assert_determinant, assert_solves, filled
from guarded import ENDS, guarded
from hypothesis import given
from hypothesis import strategies as st
from krylov import numbers
from numpy.testing import assert_allclose, assert_array_equal

from specspmv import factorize, gallery
from specspmv.direct import symbolic
from specspmv.direct.panels import MOST_WIDTH
from specspmv.direct.supernodal import Supernodal
from specspmv.ir.simd import Simd
from specspmv.runtime import jit, target

AARCH64 = target.Target("aarch64-unknown-linux-gnu", "generic", "", Simd("neon"))
ELF_AARCH64 = (183).to_bytes(2, "little")


def check(A, threads=1, end="end"):
    """Refinement and the fallbacks would hide a fault, so the first factors must do alone."""
    F = factorize(A, threads=threads, cache=False)
    b = guarded(numbers((A.shape[0], 1), A.dtype.char), end)
    assert F.kind != "superlu"
    for transposed, dense in enumerate([A.toarray(), A.toarray().T]):
        x = F._solver.factors.solve(b, bool(transposed))
        assert systems.backward_error(dense, x, b) < 500 * np.finfo(A.dtype).eps
    assert_solves(F, A, b[:, 0])
    assert_determinant(F, A)
    assert not F._solver.counts["refused"]
    return F


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize(("threads", "end"), [(1, "end"), (3, "start"), (16, "end")])
@pytest.mark.thinned
def test_patterns_and_forms(name, form, dtype, threads, end, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, end)
    check(filled(PATTERNS[name](), form, dtype), threads, end)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["forest", "cube"])
def test_complex_matrices_and_their_kinds(name, form):
    F = check(filled(PATTERNS[name](), form, "D"))
    assert F.kind == {"definite": "cholesky", "general": "lu", "permuted": "lu"}.get(form, "ldl")


@pytest.mark.parametrize("dtype", TYPES)
@given(data=st.data())
def test_random_patterns(dtype, data):
    rows, degree = data.draw(st.integers(2, 250)), data.draw(st.sampled_from([0.5, 1, 2, 6]))
    seed, form = data.draw(st.integers(0, 999)), data.draw(st.sampled_from(FORMS))
    A = filled(systems.random_pattern(rows, degree, seed), form, dtype, seed)
    with pytest.MonkeyPatch.context() as patch:
        systems.use_threads(patch)
        systems.use_guards(patch, end := data.draw(st.sampled_from(ENDS)))
        if data.draw(st.booleans()):
            systems.use_dissection(patch)
        check(A, data.draw(st.sampled_from([1, 3, 16])), end)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["definite", "hollow", "general"])
@pytest.mark.parametrize("rows", [15, 16, 17, 119, 120, 121, 128, 129, 240, 241, 383, 384, 385])
@pytest.mark.thinned
def test_dense_matrices_at_the_edges_of_slices_panels_and_blocks(rows, form, dtype, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, "end")
    F = check(filled(systems.cliques(rows), form, dtype), threads=3)
    assert F.nnz == (rows * rows if form == "general" else rows * (rows + 1) // 2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["indefinite", "general"])
@pytest.mark.parametrize(("threads", "end"), [(1, "start"), (16, "end")])
@pytest.mark.thinned
def test_scattered_updates_of_panels_with_several_blocks(threads, end, form, dtype, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, end)
    F = check(filled(systems.random_pattern(800, 10), form, dtype), threads, end)
    assert F._solver.factors._schedule.blocks.max() > 1


@pytest.mark.full
@pytest.mark.parametrize("shift", [0, -1.1, 0.3j])
@pytest.mark.parametrize("sides", [(26, 25, 24), (200, 190)])
def test_a_mesh_that_is_large_enough_for_dissection_and_threads(sides, shift, monkeypatch):
    systems.use_guards(monkeypatch, "end")
    A = gallery.poisson(*sides) + shift * sp.eye_array(np.prod(sides))
    F, x = factorize(A, threads=3, cache=False), numbers(A.shape[0])
    assert "nested dissection" in F.explain()
    assert "on 3 threads" in F.explain()
    assert_allclose(F @ (A @ x), x, atol=1e-8)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("lone", [0, 1])
def test_a_cut_between_panels_parts_no_pair_of_pivots(lone, dtype, monkeypatch):
    systems.use_guards(monkeypatch, "end")
    F = check(filled(systems.cliques(358 + lone), "hollow", dtype, seed=lone))
    factors = F._solver.factors
    assert factors.symbolic.panels.number > 1
    assert factors.symbolic.panels.table["width"].max() <= MOST_WIDTH
    assert ((factors._mates > 0).sum(), factors.perturbed) == (179, 0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["hermitian", "symmetric", "general"])
def test_pivots_are_chosen_within_a_panel(form, dtype):
    A = numbers((100, 100), dtype)
    check(sp.csr_array(A + {"hermitian": A.conj().T, "symmetric": A.T, "general": 0}[form]))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("regularisation", [0, 1e-12, 1e-6, 1])
def test_saddle_points(regularisation, dtype):
    assert check(systems.saddle(200, 70, regularisation, dtype)).kind == "ldl"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["definite", "hollow", "permuted"])
def test_factors_have_the_same_bits_on_any_threads(form, dtype, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_dissection(monkeypatch)
    A = filled(gallery.poisson(8, 8, 7), form, dtype)
    one, *others = (factorize(A, threads=n, cache=False)._solver.factors for n in (1, 3, 16))
    size = one.symbolic.panels.size
    for threads, other in zip((3, 16), others, strict=True):
        assert (other._schedule.threads, other._units.threads) == (threads, threads)
        assert_array_equal(other.orders, one.orders)
        assert other._diagonal.tobytes() == one._diagonal.tobytes()
        for own, expected in zip(other._values, one._values, strict=True):
            assert own[:size].tobytes() == expected[:size].tobytes()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["forest", "bordered"])
@pytest.mark.parametrize("columns", [0, 2, 3, 8, 17])
@pytest.mark.thinned(columns=[0, 17])
def test_many_columns(columns, name, dtype, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, "end")
    A = filled(PATTERNS[name](), "general", dtype)
    F, B = factorize(A, threads=3), guarded(numbers((A.shape[0], columns), dtype), "end")
    expected = np.linalg.solve(A.toarray(), B)
    assert_allclose(F @ B, expected, atol=100 * np.finfo(dtype).eps)
    assert F._solver.counts["refinements"] == F._solver.counts["refused"] == 0


@pytest.mark.parametrize("name", ["forest", "cube"])
def test_stored_zeros_on_one_side_leave_a_matrix_symmetric(name):
    A = filled(PATTERNS[name](), "definite").tocoo()
    extra = systems.random_pattern(A.shape[0], 0.1).tocoo()
    places = np.r_[A.row, extra.row], np.r_[A.col, extra.col]
    padded = sp.csr_array((np.r_[A.data, 0 * extra.data], places), A.shape)
    assert padded.nnz > A.nnz
    assert check(padded).kind == "cholesky"


@pytest.mark.parametrize("form", FORMS)
def test_very_sparse_matrices_in_panels(form, monkeypatch):
    monkeypatch.setattr(symbolic, "SPARSE_PRODUCTS", -1)
    systems.use_threads(monkeypatch)
    assert isinstance(check(filled(systems.forest(90), form), 3)._solver.factors, Supernodal)


@pytest.mark.parametrize("dtype", TYPES)
def test_superlu_gives_solves_and_the_determinant(dtype, monkeypatch):
    systems.use_superlu(monkeypatch)
    F = factorize(A := filled(PATTERNS["random"](), "permuted", dtype))
    assert F.kind == "superlu"
    assert "SuperLU" in F.explain()
    for G, B in [(F, A), (F.T, A.T), (F.H, A.conj().T)]:
        assert_solves(G, B)
        assert_determinant(G, B)
    assert_solves(F, A, numbers(300, "D"))


@pytest.mark.full
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64"])
def test_lesser_processors(cpu, dtype, monkeypatch):
    try:
        target.lesser(cpu)
    except ValueError:
        pytest.skip(f"needs {cpu}")
    monkeypatch.setenv("SPECSPMV_CPU", cpu)
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, "end")
    for name in ("forest", "bordered"):
        for form in ("hollow", "general"):
            check(filled(PATTERNS[name](), form, dtype), threads=3)


@pytest.mark.full
@pytest.mark.parametrize("dtype", "fdFD")
def test_all_the_code_compiles_for_aarch64(dtype, monkeypatch):
    routines, load = set(), jit._load
    monkeypatch.setattr(
        jit, "_load", lambda routine, *rest: routines.add(routine) or load(routine, *rest)
    )
    systems.use_dissection(monkeypatch)
    for name in ("forest", "cube"):
        check(filled(PATTERNS[name](), "permuted", dtype))
    ours = [r for r in routines if "specspmv.direct" in f"{type(r)} {getattr(r, 'name', '')}"]
    assert len(ours) > 20
    for routine in ours:
        if "simd" in dict(getattr(routine, "constants", ())):
            constants = (("simd", AARCH64.simd),)
            routine = type(routine)(routine.name, routine.parameters, constants, routine.body)
        assert jit.compile_object(routine, AARCH64)[18:20] == ELF_AARCH64
