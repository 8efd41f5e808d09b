"""The CSR loop for ragged rows. The conformance suite has its types, semirings and epilogues."""

import numpy as np
import plain
import scipy.sparse as sp

import specspmv
from specspmv import Plan, gallery
from specspmv.formats import costs
from specspmv.formats.row_loops import BUFFERED, WINDOW


def test_rows_around_the_window_and_the_buffer_have_the_same_bits_on_any_threads():
    edges = [size + step for size in (1, WINDOW, 2 * WINDOW, BUFFERED) for step in (-1, 0, 1)]
    rng = np.random.default_rng(0)
    lengths, cols = rng.choice(edges, 600), BUFFERED + 9
    A = sp.csr_array((np.arange(cols) < lengths[:, None]) * rng.normal(size=(600, cols)))
    x = plain.vector(cols, "float64")
    x[WINDOW] = np.nan
    alone, shared = (specspmv.tune(A, method=Plan("csr", n, flat=True)) @ x for n in (1, 2))
    plain.assert_product(alone, A, x)
    np.testing.assert_array_equal(alone, shared)


def test_a_short_job_gets_it_only_for_many_short_rows_of_uneven_lengths():
    others = gallery.graph(3000, 8), gallery.poisson(150, 150), gallery.graph(12_000, 40)
    assert specspmv.tune(gallery.graph(20_000, 8), calls=1).plan["flat"]
    assert not any(specspmv.tune(A, calls=1).plan["flat"] for A in others)


def test_it_prefetches_only_beyond_the_caches(monkeypatch):
    A, x = gallery.graph(20_000, 8), np.linspace(1, 2, 20_000)
    near = specspmv.tune(A, calls=1)
    monkeypatch.setattr(costs, "cache_bytes", lambda level: 1 << 20)
    far = specspmv.tune(A, calls=1)
    assert far.plan == near.plan.replace(prefetch=128) != near.plan
    np.testing.assert_array_equal(far @ x, near @ x)
