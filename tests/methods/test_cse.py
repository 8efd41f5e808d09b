"""What `cse` shares, and values that factor. The conformance suite has its awkward matrices."""

import pickle

import numpy as np
import plain
import pytest
import scipy.sparse as sp

import specspmv
from specspmv import Plan, gallery
from specspmv.analysis.problem import Problem
from specspmv.analysis.scales import scales
from specspmv.analysis.values import kind
from specspmv.formats import term_lists
from specspmv.formats.shared_sums import Loads
from specspmv.ir.semiring import NAMED
from specspmv.methods import cse
from specspmv.runtime.context import Context
from specspmv.spmm.shared_sums import shares_sums
from specspmv.tuning import candidates


def communities(rows=1500, seed=0):
    """Each row has most columns of two of 25 groups, and two of its own."""
    rng = np.random.default_rng(seed)
    groups, dense = rng.permutation(1000).reshape(25, 40), np.zeros((rows, 1003))
    for row in dense:
        row[groups[rng.choice(25, 2)].ravel()[rng.random(80) < 0.97]] = 1
        row[rng.integers(1003, size=2)] = 1
    return sp.csr_array(dense)


def scaled(A, by_rows=True, by_columns=True):
    rows, columns = (np.random.default_rng(n).uniform(0.1, 9, n) for n in A.shape)
    return sp.csr_array(A * (rows[:, None] if by_rows else 1) * (columns if by_columns else 1))


def few_values(A):
    data = np.where((A.indices + A.tocoo().row % 2) % 3, 0.1, -7.3)
    return sp.csr_array((data, A.indices, A.indptr), A.shape)


ONES = communities()
MATRICES = {
    "one value": 0.3 * ONES,
    "by column": scaled(ONES, by_rows=False),
    "by row": scaled(ONES, by_columns=False),
    "factored": scaled(ONES),
    "few values": few_values(ONES),
}


def tuned(A, threads=2, **options):
    return specspmv.tune(A, method=Plan("cse", threads), threads=threads, cache=False, **options)


def loads(op):
    return sum(Loads.of(op._tuned.product.parts[0].arrays)) / op.nnz


def problem(A):
    return Problem(sp.csr_array(A), Context(threads=2))


@pytest.mark.parametrize("name", MATRICES)
def test_shared_columns_are_added_once_and_a_sample_foresees_it(name):
    op, x = tuned(A := MATRICES[name]), plain.vector(1003, "float64")
    plain.assert_product(op @ x, A, x)
    plain.assert_product(op.T @ (y := op @ x), sp.csr_array(A.T), y)
    assert op.T.plan.method == "cse" and loads(op) < 0.4
    assert 0.1 < sum(cse._loads(problem(A))) < 0.6
    assert f"{round(loads(op) * op.nnz):,} loads" in op.explain()


def test_it_is_offered_only_where_rows_share_much():
    def is_offered(A):
        viable = candidates.viable(problem(A), specspmv.methods.REGISTRY.values())
        return "cse" in {plan.method for plan in viable}

    distinct = sp.csr_array((plain.vector(ONES.nnz, "float64"), ONES.indices, ONES.indptr))
    scattered = sp.random_array((3000, 3000), density=0.004, rng=0, format="csr").sign()
    assert is_offered(ONES) and not is_offered(distinct) and not is_offered(scattered)


@pytest.mark.parametrize("semiring", NAMED)
@pytest.mark.thinned(semiring=["plus_times", "min_plus"])
def test_what_is_not_finite_reaches_only_its_own_rows(semiring):
    A, x = MATRICES["few values"], plain.vector(1003, "float64")
    x[[3, 500, 1002]], x[::4] = (np.nan, np.inf, -np.inf), 0
    op = tuned(A, semiring=semiring)
    plain.assert_product(op @ x, A, x, semiring)
    assert loads(op) < 0.4


def test_rows_are_cut_into_pieces_and_tiles_are_bounded(monkeypatch):
    monkeypatch.setattr(cse, "TILE_ENTRIES", 10_000)
    wide = np.ones((2, 80_000 + term_lists.LONGEST**2))
    A = sp.block_diag([ONES, wide], format="csr")
    op, x = tuned(A, 3), plain.vector(A.shape[1], "float64")
    plain.assert_product(op @ x, A, x)
    assert len(op._tuned.product.tiles) > 20


@pytest.mark.parametrize(
    ("name", "count", "dtype"),
    [("one value", 4, "float32"), ("factored", 39, "float64"), ("few values", 3, "complex128")],
)
def test_many_vectors_keep_the_sums_and_their_bits(name, count, dtype):
    op = tuned(A := MATRICES[name].astype(dtype))
    assert shares_sums(op._tuned.problem, op._tuned.product)
    X, Y = (plain.vector(n * count, dtype).reshape(n, count) for n in A.shape[::-1])
    X[7, 1] = np.inf
    found = op.apply(X, out=Y.copy(), alpha=-1.5, beta=0.75)
    for column, x, y in zip(found.T, X.T, Y.T, strict=True):
        plain.assert_product(column, A, x, alpha=-1.5, beta=0.75, y=y)
    single = np.transpose([op @ x for x in X.T])
    for block in X, X, X, np.asfortranarray(X):
        assert np.array_equal(op @ block, single, equal_nan=True)


def test_new_values_and_a_pickle_find_their_own_sums():
    op, x = tuned(MATRICES["one value"]), plain.vector(1003, "float64")
    for name in ("factored", "few values"):
        op.update(MATRICES[name])
        plain.assert_product(pickle.loads(pickle.dumps(op)) @ x, MATRICES[name], x)
        plain.assert_product(op @ x, MATRICES[name], x)


def test_packed_sums_come_back_from_the_cache_with_their_scratch(tmp_path, monkeypatch):
    def tune():
        return specspmv.tune(A, method="cse", threads=2, cache=tmp_path)

    A, x = MATRICES["factored"], plain.vector(1003, "float64")
    first = tune()
    monkeypatch.setattr(cse, "paired", None)
    second = tune()
    assert second._tuned.product.scratch > 0 and np.array_equal(second @ x, first @ x)


def normalised(A):
    roots = sp.diags_array(1 / np.sqrt(A.sum(axis=1)))
    return sp.csr_array(roots @ A @ roots)


@pytest.mark.parametrize(
    "A", [gallery.graph(5000, 12), gallery.poisson(150, 150)], ids=["graph", "grid"]
)
def test_scales_give_every_value_within_three_epsilons_however_deep_the_graph(A):
    A = normalised(scaled((abs(A + A.T) + sp.eye_array(A.shape[0])).sign()))
    rows, columns = scales(problem(A))
    rebuilt = rows[A.tocoo().row] * columns[A.indices]
    assert (abs(rebuilt - A.data) <= 3.5 * np.finfo(float).eps * A.data).all() and rows.min() >= 1
    assert (
        candidates.first_guesses(problem(A), [specspmv.methods.named("hybrid")])[0]["values"]
        == "factored"
    )
    op, x = (
        specspmv.tune(A, method=Plan("nonzeros", values="factored")),
        plain.vector(A.shape[1], "float64"),
    )
    plain.assert_product(op @ x, A, x)
    assert op._tuned.product.nbytes < A.data.nbytes + 16 * A.shape[0]


@pytest.mark.parametrize("factor", [1 + 1e-14, 0, np.inf, np.nan])
def test_one_value_that_does_not_fit_rules_scales_out(factor):
    A = MATRICES["factored"].copy()
    A.data[5000] *= factor
    assert scales(problem(A)) is None


def test_scales_are_not_used_where_they_would_lose_range_digits_or_exactness():
    wide = sp.csr_array(MATRICES["factored"] * np.logspace(0, 200, 1500)[:, None])
    integers = sp.csr_array(ONES * np.arange(1.0, 1501)[:, None] * np.arange(1.0, 1004))
    for A in wide, MATRICES["factored"].astype("float32"), integers:
        assert not kind(problem(A)).factors
