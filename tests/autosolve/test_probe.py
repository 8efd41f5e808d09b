"""The probe of the slow modes, and its say in the move to multigrid."""

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import set_price

from specspmv import Solver, gallery
from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.autosolve.probe import CROWDED, slow_share
from specspmv.matrix.canonical import canonical
from specspmv.runtime.context import Context


def solid(side, lame):
    """Two displacements at each node of a grid, with a penalty on their divergence."""
    step = sp.eye_array(side) - sp.eye_array(side, k=1)
    divergence = sp.hstack([sp.kron(step, sp.eye_array(side)), sp.kron(sp.eye_array(side), step)])
    shear = sp.block_diag([gallery.poisson(side, side)] * 2)
    return canonical(shear + lame * divergence.T @ divergence)


@pytest.mark.parametrize("factor", [1.0, -1e-9, 1 + 0j, np.float32(1e6)])
def test_only_a_nearly_incompressible_solid_is_crowded_whatever_its_units(factor):
    def is_crowded(A):
        A = canonical(A * factor, np.result_type(factor))
        return slow_share(SystemMatrix(A, A, Context()), 1 / A.diagonal()) > CROWDED

    assert is_crowded(solid(40, 5000))
    assert not any(map(is_crowded, [solid(40, 1), gallery.poisson(3000), gallery.mesh(3000)]))


def test_a_crowded_matrix_is_factored_without_a_try_of_multigrid(monkeypatch):
    for name, calls in {"amg": 1e5, "analysis": 6e5, "factors": 0, "program": 0}.items():
        set_price(monkeypatch, name, calls=calls)
    solver = Solver(A := solid(100, 5000), near_nullspace=np.eye(2).repeat(10_000, axis=0))
    assert solver.solve(A @ np.linspace(0, 1, 20_000)).converged
    assert "of the modes are slow" in solver.explain()
    assert "Using: direct" in solver.explain() and "set-up of amg" not in solver.explain()
