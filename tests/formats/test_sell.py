"""Which lengths of SELL-C-σ slices get a loop of their own."""

import numpy as np
import plain
import pytest
import scipy.sparse as sp

import specspmv
from specspmv import Plan


@pytest.mark.parametrize(("short", "unrolled"), [(False, {5, 20}), (True, {5})])
def test_short_unrolls_only_the_short_rows(short, unrolled):
    rng, lengths = np.random.default_rng(0), np.repeat([5, 20], 2048)
    columns = np.concatenate([np.sort(rng.choice(4096, n, replace=False)) for n in lengths])
    A = sp.csr_array((rng.random(len(columns)), columns, np.append(0, lengths.cumsum())))
    op = specspmv.tune(A, method=Plan("hybrid", 1, sweeps="none", short=short), cache=False)
    assert {part.loop.steps for part in op._tuned.product.parts} - {None} == unrolled
    x = plain.vector(A.shape[1], "float64")
    plain.assert_product(op @ x, A, x)
