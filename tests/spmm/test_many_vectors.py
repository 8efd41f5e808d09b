"""Products with many vectors: the move to a packed layout, and Fortran order."""

import copy
import pickle
from dataclasses import replace

import awkward
import numpy as np
import plain
import pytest
import scipy.sparse as sp
from guarded import ENDS, guarded
from numpy.testing import assert_allclose, assert_array_equal

import specspmv
from specspmv import Plan, gallery
from specspmv.analysis.problem import Problem
from specspmv.backends.product import build, pack
from specspmv.ir.simd import Simd
from specspmv.methods import REGISTRY
from specspmv.program.language import Columns
from specspmv.runtime.context import Context
from specspmv.runtime.target import Target
from specspmv.spmm import many_vectors
from specspmv.spmm.fortran import by_columns
from specspmv.spmm.many_vectors import ManyVectors
from specspmv.spmm.tunable import TunableSpMM


def block(rows, count, dtype="float64", order="C", seed=0):
    return plain.vector(rows * count, dtype, seed).reshape((rows, count), order=order)


MESH, X4 = gallery.scattered(400, 300, 0.02), block(300, 4)


def found_plan(op, X):
    return op._tuned.state(ManyVectors).plan(X.dtype, Columns(X.shape[1]))


def with_csr(A, **tuner):
    """An operator that is quick to make, as if it had been tuned with these arguments."""
    op = specspmv.tune(A, method=Plan("csr"), cache=False)
    object.__setattr__(op._tuned, "tuner", replace(op._tuned.tuner, method=None, **tuner))
    return op


@pytest.fixture
def searches(monkeypatch):
    """The count of each search, which is given one plan so that chance decides nothing."""
    counts, candidates = [], TunableSpMM.candidates

    def first_only(self, method):
        counts.append(self.problem.vectors)
        return dict(list(candidates(self, method).items())[:1])

    monkeypatch.setattr(TunableSpMM, "candidates", first_only)
    monkeypatch.setattr(TunableSpMM, "variations", lambda self, plan: [])
    monkeypatch.setattr(TunableSpMM, "thread_counts", lambda self, plan, seconds: [])
    return counts


def test_one_count_is_searched_when_it_comes_again_and_keeps_its_bits(searches):
    op, X2 = with_csr(MESH), block(300, 2)
    first = op @ X4
    assert_allclose(first, MESH @ X4, atol=1e-13)
    assert searches == []
    for _ in range(3):
        assert (op @ X4).tobytes() == first.tobytes()
        assert_allclose(op @ X2, MESH @ X2, atol=1e-13)
    assert searches == [4] and found_plan(op, X4) and not found_plan(op, X2)
    assert_allclose(op.apply(X4, first.copy(), alpha=2, beta=-1), first, atol=1e-13)
    assert (pickle.loads(pickle.dumps(op)) @ X4).tobytes() == first.tobytes()


@pytest.mark.parametrize("tuner", [{"effort": "predict"}, {"calls": 10}])
def test_a_thrifty_operator_moves_only_when_its_use_has_paid(tuner, searches, monkeypatch):
    op = with_csr(MESH, **tuner)
    for _ in range(20):
        op @ X4
    assert searches == []
    monkeypatch.setattr(many_vectors, "CALL_SECONDS", 0.1)
    assert_allclose(op @ X4, MESH @ X4, atol=1e-13)
    assert searches == [4]


def test_the_shortcut_declines_all_but_its_own_blocks(searches):
    op = with_csr(MESH[:300])
    expected = [op @ X4 for _ in range(2)][-1]
    out, many = np.empty_like(X4), op._ready.many
    assert many(X4, out) and out.tobytes() == expected.tobytes()
    for other in (X4.ravel(), X4.reshape(600, 2), np.asfortranarray(X4), X4.astype("f"), out):
        assert not many(other, out) and not many(out, other)
    X = X4.copy()
    assert op.apply(X, out=X).tobytes() == expected.tobytes()


@pytest.mark.parametrize("A", [MESH.astype(bool).astype(float), gallery.poisson(15, 20)])
def test_a_searched_layout_follows_updates(A, searches):
    op = with_csr(A)
    before = [op @ X4 for _ in range(2)][-1]
    twin, size = copy.copy(op), op.nbytes
    for data in (2 * A.data, plain.vector(A.nnz, float), plain.vector(A.nnz, float, seed=1)):
        op.update(data)
        B = sp.csr_array((data, A.indices, A.indptr), A.shape)
        assert_allclose(op.apply(X4, out=np.empty_like(before)), B @ X4, atol=1e-13)
    assert searches == [4] and found_plan(op, X4) == found_plan(twin, X4) and op.nbytes > size
    assert_array_equal(twin @ X4, before)


@pytest.mark.parametrize(
    ("pattern", "chosen"),
    [
        ("empty_rows", Plan("hybrid", 2)),
        ("scattered_long_rows", Plan("nonzeros", 3)),
        ("clustered", Plan("compressed", reorder=True)),
    ],
)
def test_fortran_order_gives_each_vector_its_own_product(pattern, chosen, monkeypatch):
    monkeypatch.setattr(many_vectors, "TRANSPOSING_CYCLES", np.inf)
    A = awkward.matrix(pattern, "random")
    op, X = specspmv.tune(A, method=chosen, threads=3), block(A.shape[1], 3, order="F")
    expected = np.column_stack([op @ x for x in X.T])
    for seconds in (0, 1, 1):  # one by one, and then tile by tile
        monkeypatch.setattr(many_vectors, "CALL_SECONDS", seconds)
        for end in ENDS:
            out = guarded(np.zeros_like(expected).T, end).T
            assert_array_equal(op.apply(guarded(X.T, end).T, out=out), expected)
    assert op._ready.many(X, out)
    op.update(2 * op.tocsr())
    assert_array_equal(op.apply(X, out=out), 2 * expected)


def test_a_new_result_is_in_c_order_and_the_same_for_either_order_of_x():
    op = with_csr(MESH, effort="predict")
    Y = op @ np.asfortranarray(X4)
    assert Y.flags.c_contiguous and Y.tobytes() == (op @ X4).tobytes()


def test_fortran_order_keeps_the_wide_registers_that_windows_need():
    """LLVM aborts on a 512-bit permute in a kernel that is limited to 256 bits."""
    rows = np.arange(800)
    columns = rows // 8 * 8 + np.random.default_rng(0).integers(0, 8, 800)
    windows = sp.csr_array((plain.vector(800, float), (rows, columns)), shape=(800, 800))
    A = sp.vstack([windows, gallery.scattered(800, 800, 0.02)], "csr")
    avx512 = Target("x86_64-unknown-linux-gnu", "x86-64-v4", "", Simd("avx512"))  # nothing is run
    problem, hybrid = Problem(A, Context(avx512)), REGISTRY["hybrid"].complete(Plan("hybrid", 1))
    product = build(problem, hybrid, pack(problem, hybrid))
    assert any(part.loop.permutes for part in product.parts)
    columns = by_columns(product, 2)
    assert not any(columns.kernel(part, A.dtype).narrow for part in columns.parts)


def test_fortran_order_in_place(monkeypatch):
    monkeypatch.setattr(many_vectors, "TRANSPOSING_CYCLES", np.inf)
    A, X = MESH[:300], block(300, 3, order="F")
    op, expected = with_csr(A, effort="predict"), A @ X
    assert_allclose(op.apply(X, out=X), expected, atol=1e-13)


@pytest.mark.parametrize(("density", "order"), [(0.01, "F"), (0.5, "C")])
def test_only_long_rows_have_a_fortran_block_copied(density, order):
    op, X = with_csr(gallery.scattered(200, 200, density)), block(200, 32, order="F")
    assert many_vectors.block_of(op._tuned, X, X) == Columns(32, order)
