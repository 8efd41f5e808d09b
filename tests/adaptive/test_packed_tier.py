"""The tier between the general loop and a search gives scipy's product, whatever the arrays are."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from eager import hurry, reached
from numpy.testing import assert_allclose, assert_array_equal

from specspmv import accelerate, gallery
from specspmv.adaptive import kernels as tiers
from specspmv.adaptive.matrices import arrays_of, checksum, unchecked
from specspmv.adaptive.tiers import SAMPLES, Tier, Work
from specspmv.runtime.context import Context
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning import general
from specspmv.tuning.tuner import Tuner

SHAPE = 60, 48
X = np.arange(1.0, 49)


@pytest.fixture(autouse=True)
def small_matrices_are_packed(monkeypatch):
    monkeypatch.setattr(tiers, "SELL_FROM", 0)


@pytest.fixture
def packings(monkeypatch):
    """Each one's plan, and weak references to its arrays."""
    made, pack = [], TunedMatrix.unchecked

    def noted(problem, plan):
        tuned = pack(problem, plan)
        made.append((plan, [weakref.ref(array) for array in tuned.product.arrays()]))
        return tuned

    monkeypatch.setattr(TunedMatrix, "unchecked", noted)
    return made


def untidy(format, dtype="d", index=np.int32):
    """With unsorted indices and duplicates. Its values are small whole numbers."""
    random, (rows, cols) = np.random.default_rng(0), SHAPE
    major, minor = {"csc": (cols, rows), "bsr": (rows // 3, cols // 2)}.get(format, SHAPE)
    indptr, indices = np.arange(major + 1) * 9, random.integers(0, minor, 9 * major)
    data = random.integers(1, 100, (9 * major, 3, 2) if format == "bsr" else 9 * major)
    places = (
        (random.integers(0, rows, 9 * major), indices) if format == "coo" else (indices, indptr)
    )
    return unchecked(format, [data.astype(dtype), *(a.astype(index) for a in places)], SHAPE)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("tier", [Tier.PREDICTED, Tier.MEASURED])
@pytest.mark.thinned(tier=[Tier.PREDICTED])
def test_many_vectors_get_a_layout_on_a_copy_of_the_matrix(format, tier):
    A, block = untidy(format), np.arange(48.0 * 12).reshape(48, 12)
    kernels, work = (
        tiers.MatrixKernels(A, Context.of(2), Tuner()),
        Work(False, (48, 12), block.dtype),
    )
    assert tier in kernels.tiers(work) and not kernels.is_live(tier, work)
    assert 0 < kernels.price(tier, work, np.inf).seconds < np.inf
    multiply, expected = kernels.build(tier, work), A @ block
    A.data[:] = 0
    assert_array_equal(multiply(block), expected)
    assert_array_equal(multiply(np.asfortranarray(block)), expected)


def packed(A, x, transposed=False):
    kernels = tiers.MatrixKernels(A, Context.of(2), Tuner())
    return kernels.build(Tier.PACKED, Work(transposed, x.shape, x.dtype))


def warmed(A, x=X, products=3):
    for _ in range(products):
        A @ x
    return A


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["d", "f", "D", "int8", "int64", "bool"])
@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo"])
def test_unsorted_duplicates_count_in_full_and_stay_as_they_are(format, dtype, index, transposed):
    A, x = untidy(format, dtype, index), np.arange(1.0, SHAPE[not transposed] + 1)
    before, expected = checksum(A), (A.T if transposed else A) @ x
    assert_array_equal(packed(A, x, transposed)(x), expected, strict=True)
    assert checksum(A) == before


@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo"])
def test_duplicates_whose_sums_would_be_rounded_stay_on_the_general_loop(format, monkeypatch):
    plain = untidy(format, "f")
    plain.data /= np.float32(7)
    assert packed(plain, X) is None
    hurry(monkeypatch, Tier.PACKED)
    A = warmed(accelerate(plain), products=4)
    assert_allclose(A @ X, plain @ X, rtol=1e-14)
    assert reached(A, X) == Tier.GENERAL and "could not be built" in A.explain()


def test_only_a_large_matrix_and_one_vector_are_offered_it(monkeypatch):
    def is_offered(rows, *vectors):
        kernels = tiers.MatrixKernels(sp.eye_array(rows, format="csr"), Context(), Tuner())
        return Tier.PACKED in kernels.tiers(Work(False, (rows, *vectors), X.dtype))

    monkeypatch.setattr(tiers, "SELL_FROM", least := general.SELL_FROM)
    assert is_offered(least) and not is_offered(least - 1) and not is_offered(least, 2)


@pytest.mark.parametrize(
    ("make", "method", "values"),
    [
        (lambda: gallery.diffusion(40, 40), "diagonal", "plain"),
        (lambda: gallery.mesh(500), "compressed", "plain"),
        (lambda: gallery.graph(500, 8), "compressed", "fast"),
        (lambda: gallery.blocks(200, 3), "hybrid", "plain"),
    ],
    ids=["grid", "mesh", "graph", "blocks"],
)
def test_each_kind_has_its_packing_whose_padding_hides_no_infinity(
    make, method, values, packings, monkeypatch
):
    monkeypatch.setattr(general, "DIA_FROM", 0)
    x = np.random.default_rng(0).random((A := make()).shape[1])
    x[[0, 77, -1]] = np.inf
    assert_allclose(packed(A, x)(x), A @ x, atol=1e-12)
    assert [(plan.method, plan["values"]) for plan, _ in packings] == [(method, values)]


def new_values(A):
    A.data[::2] += 1


def new_pattern(A):
    """In place, which leaves it unsorted and with duplicates."""
    A.indices[:] = A.indices[::-1] // 2


@pytest.mark.parametrize("change", [new_values, new_pattern])
@pytest.mark.parametrize("dtype", ["d", "int64"])
@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
def test_a_change_shows_at_once_and_is_packed_anew(format, dtype, change, monkeypatch):
    served, plain = hurry(monkeypatch, Tier.PACKED), untidy(format, dtype)
    plain.sum_duplicates()
    A = warmed(accelerate(plain))
    assert reached(A, X) == Tier.PACKED
    change(A), change(plain)
    served.clear()
    for _ in range(4):
        assert_array_equal(A @ X, unchecked(format, arrays_of(plain), SHAPE) @ X)
    assert served[Tier.PACKED] and reached(A, X) == Tier.PACKED


def test_its_memory_is_freed_once_a_prediction_has_kept_up_with_it(packings, monkeypatch):
    hurry(monkeypatch, Tier.PACKED)
    A = warmed(accelerate(gallery.scattered(*SHAPE, 0.2)))
    ((_, arrays),) = packings
    assert "now on packed kernels" in A.explain()
    hurry(monkeypatch, Tier.PREDICTED)
    gc.disable()
    try:
        assert reached(warmed(A, products=SAMPLES - 1), X) == Tier.PREDICTED
        assert any(array() is not None for array in arrays)
        assert reached(warmed(A), X) == Tier.PREDICTED
        assert all(array() is None for array in arrays)
    finally:
        gc.enable()
