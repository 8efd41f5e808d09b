"""The very same matrix is packed once, and no other is ever served its arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import specspmv
from specspmv import gallery
from specspmv.runtime import timing
from specspmv.tuning import packed_cache, products

A = gallery.mesh(300)
x = np.random.default_rng(0).standard_normal(300)


@pytest.fixture
def packings(monkeypatch):
    """The plans that are packed from now on."""
    pack, plans = products.pack, []
    monkeypatch.setattr(products, "pack", lambda p, plan: plans.append(plan) or pack(p, plan))
    monkeypatch.setattr(timing, "turn", lambda call: 1e-6)
    return plans


@pytest.mark.parametrize("method", ["csr", "hybrid", "compressed", "genoski"])
def test_a_timed_winner_is_not_packed_again(tmp_path, packings, method):
    first = specspmv.tune(A, method=method, cache=tmp_path)
    packings.clear()
    second = specspmv.tune(A.copy(), method=method, cache=tmp_path)
    assert not packings
    assert_array_equal(second @ x, first @ x)
    assert (second.plan, second.nbytes) == (first.plan, first.nbytes)

    assert_allclose(second @ np.c_[x, -x], A @ np.c_[x, -x], atol=1e-12)
    assert_allclose(second.powers(x, 2)[1], A @ (A @ x), atol=1e-10)
    second.update(3 * A)
    assert_allclose(second @ x, 3 * A @ x, atol=1e-12)


def test_a_prediction_is_kept_once_its_matrix_has_come_again(tmp_path, packings):
    """With a named method, since the model's favourite may be packed only to prove too large."""
    for expected in 1, 2, 2:
        op = specspmv.tune(A, method="hybrid", effort="predict", cache=tmp_path)
        assert_allclose(op @ x, A @ x, atol=1e-12)
        assert len(packings) == expected


def test_one_other_value_is_packed_afresh(tmp_path, packings):
    specspmv.tune(A, method="hybrid", cache=tmp_path)
    B = A.copy()
    B.data[0] += 1  # on the diagonal, so the decision still serves
    op = specspmv.tune(B, method="hybrid", cache=tmp_path)
    assert not op.tuning.trials
    assert_allclose(op @ x, B @ x, atol=1e-12)


def test_damaged_arrays_are_packed_again(tmp_path, packings):
    specspmv.tune(A, method="hybrid", cache=tmp_path)
    largest = max(tmp_path.glob("packed/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-999] + bytes(999))
    packings.clear()
    assert_allclose(specspmv.tune(A, method="hybrid", cache=tmp_path) @ x, A @ x, atol=1e-12)
    assert len(packings) == 1


def test_a_large_product_is_not_kept(tmp_path, packings, monkeypatch):
    monkeypatch.setattr(packed_cache.snapshots, "MOST_BYTES", 100)
    specspmv.tune(A, method="hybrid", cache=tmp_path)
    packings.clear()
    specspmv.tune(A, method="hybrid", cache=tmp_path)
    assert len(packings) == 1
