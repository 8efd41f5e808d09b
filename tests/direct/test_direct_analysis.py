"""The graph, the orderings, the counts, the matching and the cache of analyses."""

import direct_systems as systems
import numpy as np
import pytest
import scipy.sparse as sp
from direct_systems import PATTERNS, assert_solves, filled
from guarded import ENDS
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment

from specspmv import factorize, gallery
from specspmv.direct import matching, orderings, scaling, symbolic
from specspmv.direct.graph import INDEX, compressed_graph
from specspmv.direct.tree import elimination_tree
from specspmv.matrix.canonical import canonical
from specspmv.runtime.context import Context

ONE = Context()


def dense_factor(A, order):
    """The pattern of the lower factor of `A + Aᵀ` in this order."""
    L = (A.toarray() != 0)[np.ix_(order, order)]
    L = L | L.T | np.eye(len(L), dtype=bool)
    for k in range(len(L)):
        below = k + np.flatnonzero(L[k:, k])
        L[np.ix_(below, below)] = True
    return np.tril(L)


def check_analysis(A, context=ONE):
    found, _ = symbolic.analysis(context, A, None, lambda entries: None)
    order, table, rows, _ = found.panels
    assert sorted(order) == list(range(A.shape[0]))
    L = dense_factor(A, order)
    counts = L.sum(axis=0)
    assert found.entries == counts.sum()
    assert found.products == pytest.approx((counts * (counts - 1) // 2).sum())
    stored = np.zeros_like(L)
    for first, width, height, start in table[["first", "width", "height", "rows"]][:-1].tolist():
        stored[rows[start : start + height], first : first + width] = True
    assert (stored >= L).all()
    assert np.tril(stored).sum() == found.panels.entries
    assert not found.is_sparse or found.panels.entries == found.entries


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("dissects", [False, True])
def test_counts_and_panels_match_a_dense_elimination(dissects, name, monkeypatch):
    systems.use_guards(monkeypatch, "end")
    if dissects:
        systems.use_dissection(monkeypatch)
    check_analysis(filled(PATTERNS[name](), "general"))


@given(st.integers(1, 300), st.sampled_from([0, 0.6, 1, 2, 5, 30]), st.integers(0, 999))
def test_random_graphs_are_analysed_exactly(rows, degree, seed):
    with pytest.MonkeyPatch.context() as patch:
        systems.use_threads(patch)
        systems.use_guards(patch, ENDS[seed % 2])
        patch.setattr(orderings, "LEAF_NODES", 2)
        patch.setattr(orderings, "REPAID", 0)
        if seed % 3:
            systems.use_dissection(patch)
        check_analysis(canonical(systems.random_pattern(rows, degree, seed)), Context(threads=3))


@pytest.mark.parametrize("ordering", symbolic.ORDERINGS.values())
@pytest.mark.parametrize(
    "make",
    [
        lambda: gallery.poisson(70, 60),
        lambda: gallery.mesh(3000),
        lambda: gallery.graph(3000, 5),
        lambda: systems.forest(5000),
        lambda: gallery.arrow(3000),
        lambda: sp.eye_array(3000),
    ],
)
def test_an_ordering_is_one_permutation_on_any_threads(make, ordering, monkeypatch):
    systems.use_threads(monkeypatch)
    systems.use_guards(monkeypatch, "end")
    graph, _ = compressed_graph(ONE, canonical(make()))
    order = ordering(ONE, graph)
    assert_array_equal(np.sort(order), np.arange(graph.nodes))
    for threads in (3, 16):
        assert_array_equal(ordering(Context(threads=threads), graph), order)


@pytest.mark.parametrize("sides", [(100, 100), (20, 20, 20)])
@pytest.mark.parametrize("ordering", symbolic.ORDERINGS.values())
def test_an_ordering_beats_the_natural_one_on_a_grid(ordering, sides):
    graph, _ = compressed_graph(ONE, gallery.poisson(*sides))
    natural = elimination_tree(ONE, graph, np.arange(graph.nodes, dtype=INDEX))
    assert elimination_tree(ONE, graph, ordering(ONE, graph)).entries < natural.entries / 2.5


def test_minimum_degree_leaves_no_fill_in_a_forest():
    A = filled(systems.forest(500), "definite")
    assert factorize(A).nnz == sp.tril(A).nnz


def test_rows_with_equal_patterns_are_one_node():
    A = canonical(sp.kron(gallery.poisson(5, 4), np.ones((3, 3))))
    graph, node_of = compressed_graph(ONE, A)
    assert_array_equal(node_of, np.arange(60) // 3)
    assert (set(graph.weights), len(graph.neighbours)) == ({3}, gallery.poisson(5, 4).nnz - 20)
    assert compressed_graph(ONE, A, alone=np.arange(60) < 3)[0].nodes == 22


@given(st.integers(1, 80), st.sampled_from([1, 3, 10]), st.integers(0, 999))
def test_the_matching_is_optimal_and_its_scales_bound_the_entries(rows, degree, seed):
    rng, identity = np.random.default_rng(seed), sp.eye_array(rows, format="csr")
    A = canonical(systems.random_pattern(rows, degree, seed) + identity[rng.permutation(rows)])
    A.data = 2.0 ** rng.uniform(-30, 30, A.nnz) * rng.choice([-1, 1], A.nnz)
    dense = A.toarray()
    gains = np.where(dense != 0, np.frexp(dense)[1] + matching.DIAGONAL_BONUS * np.eye(rows), -1e9)
    with pytest.MonkeyPatch.context() as patch:
        systems.use_guards(patch, ENDS[seed % 2])
        found, _ = matching.matching(ONE, A)
    assert sorted(found) == list(range(rows))
    assert gains[found, range(rows)].sum() == gains[linear_sum_assignment(-gains)].sum()
    _, scales = scaling.matched(ONE, A)
    scaled = abs(scales.rows[:, None] * dense * scales.columns)
    assert scaled.max() < 2
    assert scaled[found, range(rows)].min() >= 2.0**-matching.DIAGONAL_BONUS


def test_the_matching_does_not_use_a_stored_zero():
    A = canonical(np.ones((3, 3)))
    A.data[[1, 2, 4, 5]] = 0
    with pytest.raises(np.linalg.LinAlgError, match="too few columns"):
        matching.matching(ONE, A)


@pytest.mark.parametrize("name", ["forest", "cube"])
@pytest.mark.parametrize("form", ["definite", "hollow", "permuted"])
def test_an_analysis_is_cached_with_its_pattern(form, name, tmp_path, monkeypatch):
    A = filled(PATTERNS[name](), form)
    first = factorize(A, cache=tmp_path)
    monkeypatch.setattr(symbolic, "best_order", None)
    again = factorize(2 * A if form == "permuted" else 4 * A, cache=tmp_path)
    assert "from the cache" not in first.explain()
    assert "from the cache" in again.explain()
    assert again.nnz == first.nnz
    assert_solves(again, 2 * A if form == "permuted" else 4 * A)


@pytest.mark.parametrize("damage", [lambda old: old[:100], lambda old: old[:-1] + b"?"])
def test_a_damaged_analysis_is_made_again(damage, tmp_path):
    factorize(A := gallery.poisson(12, 12), cache=tmp_path)
    (entry,) = (tmp_path / "analysis").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    F = factorize(A, cache=tmp_path)
    assert "from the cache" not in F.explain()
    assert_solves(F, A)
    assert "from the cache" in factorize(A, cache=tmp_path).explain()


def test_another_pattern_or_no_cache_is_a_miss(tmp_path):
    factorize(gallery.poisson(12, 10), cache=tmp_path)
    assert "from the cache" not in factorize(gallery.poisson(10, 12), cache=tmp_path).explain()
    assert "from the cache" not in factorize(gallery.poisson(12, 10), cache=False).explain()
