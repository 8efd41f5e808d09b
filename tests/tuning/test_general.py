"""The plans that need no search."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose

import specspmv
from specspmv import gallery
from specspmv.analysis.problem import Problem
from specspmv.backends.product import pack
from specspmv.methods import REGISTRY
from specspmv.runtime.context import Context
from specspmv.tuning.general import plain_plan


def test_a_few_long_rows_among_many_short_ones_are_vectorised_and_shared_out():
    A = sp.vstack([np.ones((8, 30_000)), sp.eye_array(30_000)], format="csr")
    problem = Problem(sp.csr_array(A), Context.of(2))
    plan = REGISTRY.complete(plain_plan(problem), 2)
    (part,) = pack(problem, plan).parts
    assert plan["vectorised"] and part.costs.max() < 0.25 * part.costs.sum()
    x = np.random.default_rng(0).random(30_000)
    assert_allclose(specspmv.tune(A, method=plan, threads=2) @ x, A @ x)
    assert not plain_plan(Problem(gallery.poisson(100, 100), Context.of(2)))["vectorised"]
