"""`Solver` on many columns: in blocks where that is repaid, and each to its own goal."""

import numpy as np
import pytest
import scipy.sparse as sp
from price_list import set_price, without_direct_solves
from test_solver import DEFINITE, GENERAL, ROWS, SHIFT, check, load, missed

from specspmv import Solver, gallery, preconditioners
from specspmv.autosolve import blocks, ledger, policy
from specspmv.autosolve.policy import Outlook
from specspmv.autosolve.stages import Stage, StageCosts
from specspmv.preconditioners.permutation import ScaledPermutation
from specspmv.program.executable import Executable
from specspmv.program.language import Program, vector
from specspmv.runtime.context import Context
from specspmv.spmm import many_vectors
from specspmv.spmm.many_vectors import ManyVectors
from specspmv.spmm.packed_matrix import PackedMatrix, prepared
from specspmv.tuning.calibration import Rates
from specspmv.tuning.prices import Prices, Size

PLANE = gallery.diffusion(30, 31)
LARGE = Size(300_000, 2_100_000, 8, 2)


@pytest.fixture
def in_blocks(monkeypatch):
    """Matrices this small would not repay them."""
    monkeypatch.setattr(policy, "repays_block", lambda *_: True)
    without_direct_solves(monkeypatch)


def iterations(solver):
    """Those on one column at a time, and those on blocks."""
    counts = solver._journal.iterations
    together = sum(count for activity, count in counts.items() if "blocks" in activity)
    return counts.total() - together, together


def mapped(inverse, context, X):
    x, Y = vector(X.dtype.char, X.size), np.empty_like(X)
    program = Program(lambda v: setattr(v, "y", inverse @ v.x), x=x, y=x._replace(mode="out"))
    assert Executable(program, context)(X.ravel(), Y.ravel())
    return Y


def test_blocks_get_a_layout_that_follows_updates_once_it_is_repaid(in_blocks, monkeypatch):
    def layout(A):
        check(A, B, solver.solve(B))
        tuned = solver._system.A.tuned
        return tuned.state(ManyVectors).layout(tuned, B.dtype, 8)

    solver, B = Solver(PLANE, method="cg", M="jacobi"), load(PLANE.shape[0], 9)
    assert layout(PLANE) is None
    monkeypatch.setattr(many_vectors, "repays", lambda *_, **__: True)
    B = load(PLANE.shape[0], 9, seed=1)
    assert layout(PLANE) is not None
    solver.update(other := sp.csr_array(PLANE + sp.eye_array(PLANE.shape[0])))
    assert layout(other) is not None and all(
        runner.takes_blocks for runner in solver._system.staged.setups._made.values()
    )


@pytest.mark.thinned(name=["ichol"], dtype=["d"])
@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("name", ["amg", "ichol", "chebyshev", "ilu", "ssor", "pyamg"])
def test_a_preconditioner_maps_each_column_of_a_block(name, dtype):
    if name == "pyamg":
        pyamg = pytest.importorskip("pyamg")
        M = preconditioners.convert(pyamg.ruge_stuben_solver(PLANE, max_coarse=200))
    else:
        M = getattr(preconditioners, name)(PLANE)
    X = load(PLANE.shape[0], 8) + (1j * load(PLANE.shape[0], 8, seed=1) if dtype == "D" else 0)
    expected = M @ X
    error = mapped(M._inverse, M._inverse.context, X) - expected
    assert abs(error).max() < 1e-4 * abs(expected).max()


def test_a_rounded_level_has_its_factor_once_for_a_vector_and_for_a_block():
    product = prepared(context := Context(), DEFINITE).product
    level = PackedMatrix(product, DEFINITE, 0.25).rounded("f")
    for X in (load(ROWS).astype("f"), load(ROWS, 8).astype("f")):
        assert np.allclose(mapped(level, context, X), 0.25 * DEFINITE @ X, rtol=1e-4, atol=1e-4)


def test_a_permutation_moves_whole_rows_of_a_block():
    context, X, scales = Solver(DEFINITE)._system.A.context, load(ROWS, 8), load(ROWS)
    sources = np.random.default_rng(0).permutation(ROWS).astype(np.int32)
    found = mapped(ScaledPermutation(context, sources, scales), context, X)
    assert np.array_equal(found, scales[:, None] * X[sources])


@pytest.mark.thinned(M=["jacobi"])
@pytest.mark.parametrize("M", ["jacobi", "amg"])
def test_columns_of_any_scale_meet_their_own_goals_in_few_more_iterations(M, in_blocks):
    B = load(PLANE.shape[0], 14) * np.logspace(-20, 20, 14)
    solver = Solver(PLANE, M=M)
    check(PLANE, B, solver.solve(B))
    first, two_blocks = iterations(solver)
    assert first <= two_blocks / 2 <= 1.2 * first


def test_blocks_follow_an_update_and_start_from_the_guesses(in_blocks, full):
    solver, B = Solver(GENERAL, M="ilu"), load(ROWS, 6)
    solver.solve(B)
    solver.update(A := GENERAL + 0.01 * sp.eye_array(ROWS))
    check(A, B[::-1], result := solver.solve(B[::-1]))
    _, before = iterations(solver)
    guesses = result.x * (1 + 1e-7)
    guesses[:, 0], B[:, 0] = 0, 1
    check(A, B[::-1], solver.solve(B[::-1], guesses))
    assert 0 < iterations(solver)[1] - before < result.iterations / 2


@pytest.mark.thinned(method=["cg"])
@pytest.mark.parametrize("method", ["cg", "direct"])
def test_nan_in_one_column_spoils_no_other(method, in_blocks):
    A, B = {"cg": DEFINITE, "direct": SHIFT}[method], load(ROWS, 6)
    B[5, 2] = np.nan
    result = missed(Solver(A), B, "1 of 6 right-hand sides.*b has NaN")
    assert result.info == -1 and np.isnan(result.x[:, 2]).all()
    assert np.allclose(np.delete(A @ result.x - B, 2, axis=1), 0, atol=1e-6)


def test_the_direct_solve_takes_eight_columns_at_once(full):
    solver = Solver(SHIFT)
    solver.solve(np.eye(ROWS)[0])
    before, _ = iterations(solver)
    B = load(ROWS, 20) + 1j
    check(SHIFT, B, solver.solve(B))
    assert iterations(solver) == (before + 1, 3)


def test_a_block_that_does_not_converge_is_the_last(in_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "PATIENCE", 0.5)
    solver, B = Solver(DEFINITE), load(ROWS, 20)
    check(DEFINITE, B, result := solver.solve(B))
    assert 0 < iterations(solver)[1] < 0.6 * result.iterations


def test_there_are_no_blocks_with_a_callback_or_without_the_memory(in_blocks, monkeypatch):
    solver, B = Solver(DEFINITE), load(ROWS, 5)
    solver.solve(B, callback=len)
    monkeypatch.setattr(type(ledger.SYSTEM), "memory_bytes", lambda _: 100 * B.nbytes)
    check(DEFINITE, B[::-1], solver.solve(B[::-1]))
    assert iterations(solver)[1] == 0


def test_blocks_are_for_enough_unrelated_columns_and_more_matrix_than_vectors(monkeypatch):
    cycles = {"csr": (1, 2), "cg": (1, 12), "amg": (8, 16)}  # for an entry, and for a row
    cycles |= {"block cg with jacobi": (2.4, 105), "block cg with amg": (22, 250)}
    for name, (entries, rows) in cycles.items():
        set_price(monkeypatch, name, "operations", entries=entries, rows=rows)
    set_price(monkeypatch, "block", calls=1e5, rows=500)

    def repays(M, waiting, independence=1.0, size=LARGE):
        iterations = {"amg": 12, "jacobi": 500}[M]
        at = Outlook(StageCosts(Prices(size, Rates(3e-10, 2e-7), lambda _: "stored")), 1e-5)
        return policy.repays_block(Stage("cg", M), iterations, independence, waiting, False, at)

    assert repays("amg", 16) and not repays("amg", 3) and not repays("amg", 16, independence=0.4)
    assert not repays("amg", 16, size=LARGE._replace(rows=300, nnz=2100))
    assert not repays("jacobi", 1000)
    assert repays("jacobi", 1000, size=LARGE._replace(rows=40_000))


def test_independence_is_the_share_of_the_digits_that_earlier_columns_leave():
    B = load(5000, 12)
    assert blocks.independence(B * np.logspace(-200, 200, 12), 1e-8) > 0.99
    assert blocks.independence(B[:, :1] + 1e-4 * B, 1e-8) == pytest.approx(0.5, abs=0.02)
    assert blocks.independence(np.eye(5000, 12), 1e-8) == 1
