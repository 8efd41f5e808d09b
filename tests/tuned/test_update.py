"""New values in the same pattern: when the code is kept, when it is not, and what is refused."""

import contextlib
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import specspmv
from specspmv import NotApplicable, Plan, gallery
from specspmv.runtime import jit, timing

N = 64
SYMMETRIC, POISSON = gallery.diffusion(8, 8), gallery.poisson(8, 8)
GENERAL = gallery.scattered(N, N, 0.1)
x = np.random.default_rng(0).standard_normal(N)


def tuned(matrix, method="csr", **options):
    plan = Plan(method) if isinstance(method, str) else method
    op = specspmv.tune(matrix, method=plan, cache=False, **options)
    op @ np.zeros(op.shape[1], op.dtype)
    return op


def revalued(A, seed=1):
    data = np.random.default_rng(seed).standard_normal(A.nnz)
    return sp.csr_array((data, A.indices.copy(), A.indptr.copy()), shape=A.shape)


def assert_is(op, A):
    X = np.column_stack([x, x[::-1]])
    assert_allclose(op @ x, A @ x, atol=1e-12)
    assert_allclose(op @ X, A @ X, atol=1e-12)
    assert_allclose(op.apply(x, np.ones(N, op.dtype), 2, 1), 2 * (A @ x) + 1, atol=1e-12)
    assert (op.tocsr() != A).nnz == 0


@contextlib.contextmanager
def no_search_or_compile():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "compile_object", lambda *_: pytest.fail("it compiled"))
        patch.setattr(timing, "turn", lambda *_: pytest.fail("it searched"))
        yield


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dense", "data", "list"])
def test_new_values_come_in_any_form(form):
    op, B = tuned(GENERAL), revalued(GENERAL)
    others = {"dense": B.toarray(), "data": B.data, "list": B.data.tolist()}
    op.update(others[form] if form in others else B.asformat(form))
    assert_is(op, B)


def test_unsorted_and_duplicate_entries_are_put_in_their_places():
    op = tuned(np.array([[1.0, 2.0], [0.0, 3.0]]))
    op.update(sp.csr_array(([5, 4, 1, 1], [1, 0, 1, 1], [0, 2, 4])))
    assert_array_equal(op.tocsr().data, [4, 5, 2])


def test_entries_that_cancelled_become_stored_zeros_and_can_come_back():
    op, B = tuned(POISSON), POISSON - 4 * sp.eye_array(N)
    assert B.nnz < POISSON.nnz
    op.update(B)
    assert op.nnz == POISSON.nnz
    assert_is(op, B)
    op.update(POISSON)
    assert_is(op, POISSON)


def test_the_values_are_copied():
    op, B = tuned(GENERAL), revalued(GENERAL)
    for argument in (B.copy(), B.data.copy()):
        op.update(argument)
        (argument.data if sp.issparse(argument) else argument)[:] = 0
        assert_is(op, B)


def test_the_operator_keeps_its_type():
    op, B = tuned(GENERAL, dtype="float32"), revalued(GENERAL)
    op.update(B)
    assert_array_equal(op.tocsr().data, B.data.astype(np.float32), strict=True)


FOR_FIXED_VALUES = ["cse", "symmetric", "unfolding"]


@pytest.mark.parametrize("method", FOR_FIXED_VALUES)
def test_a_method_that_is_built_on_the_values_refuses_changing_ones(method):
    with pytest.raises(specspmv.NotApplicable, match="chang"):
        tuned(POISSON, method, values="changing")


@pytest.mark.parametrize("method", [m for m in specspmv.METHODS if m not in FOR_FIXED_VALUES])
def test_changing_values_never_need_a_search_or_a_compile(method):
    plan = Plan(method, values="plain") if method == "compressed" else Plan(method)
    op = tuned(POISSON, plan, values="changing")
    plan, transpose = op.plan, op.T
    transpose @ x
    with no_search_or_compile():
        for B in (revalued(POISSON), SYMMETRIC, sp.triu(SYMMETRIC), 0 * POISSON, revalued(POISSON)):
            op.update(B)
            assert_allclose(op @ x, B @ x, atol=1e-12)
            assert_allclose(transpose @ x, B.T @ x, atol=1e-12)
    assert op.plan == plan


def test_a_search_for_changing_values_ignores_the_first_ones():
    op, B = specspmv.tune(POISSON, values="changing", cache=False), revalued(POISSON)
    with no_search_or_compile():
        op.update(B)
        assert_allclose(op @ x, B @ x, atol=1e-12)


def test_an_update_keeps_its_code_however_much_else_was_compiled(monkeypatch):
    op = tuned(GENERAL, values="changing")
    monkeypatch.setattr(jit, "REMEMBERED", 0)
    op.update(GENERAL)
    with no_search_or_compile():
        op.update(2 * GENERAL)
        assert_allclose(op @ x, 2 * GENERAL @ x)


@pytest.mark.parametrize(
    "plan",
    [Plan("unfolding"), Plan("stencil", values="fast"), Plan("diagonal", symmetric=True)],
    ids=lambda plan: plan.method,
)
class TestPlansThatDependOnValues:
    def test_they_are_refused_for_changing_values(self, plan):
        with pytest.raises(NotApplicable, match="values"):
            tuned(POISSON, plan, values="changing")

    def test_values_that_do_not_fit_are_planned_anew(self, plan):
        op, B = tuned(POISSON, plan), revalued(POISSON)
        transpose = op.T
        transpose @ x
        op.update(B)
        assert_is(op, B)
        assert_allclose(transpose @ x, B.T @ x, atol=1e-12)
        assert op.plan.method == plan.method


@pytest.mark.parametrize(
    ("A", "plan"),
    [
        (GENERAL, Plan("hybrid")),
        (POISSON, Plan("stencil", values="fast")),
        (SYMMETRIC, Plan("diagonal", symmetric=True)),
    ],
)
def test_values_that_fit_keep_the_plan_and_its_code(A, plan):
    op = tuned(A, plan)
    tuning = op.tuning
    with no_search_or_compile():
        op.update(3 * A)
        assert_allclose(op @ x, 3 * A @ x, atol=1e-12)
    assert op.tuning is tuning


@pytest.mark.parametrize("A", [GENERAL, SYMMETRIC], ids=["general", "symmetric"])
def test_transposes_obtained_earlier_follow(A):
    op = tuned(A * (1 + 1j))
    transpose, adjoint = op.T, op.H
    for B in (A * (1 + 1j), revalued(A) + 1j * revalued(A, 2), A * 2j, A):
        op.update(B)
        assert_is(transpose, B.T)
        assert_is(adjoint, B.conj().T)
        for _ in range(2):
            assert_allclose(op.rmatvec(x + 0j), B.conj().T @ x, atol=1e-12)


def test_a_transpose_takes_values_in_its_own_order():
    op, B = tuned(GENERAL * 1j), revalued(GENERAL) * (2 + 1j)
    op.H.update(B.conj().T)
    assert_is(op, B)
    by_columns = tuned(B.tocsc())
    by_columns.T.update(2 * B.T.tocsr().data)
    assert_is(by_columns, 2 * B)


def with_bad_index(A):
    B = A.copy()
    B.indices[0] = N
    return B


@pytest.mark.parametrize(
    ("B", "cause"),
    [
        (POISSON + sp.coo_array(([1.0], ([5], [60])), shape=(N, N)), r"\(5, 60\) is outside"),
        (sp.coo_array(([0.0], ([63], [0])), shape=(N, N)), r"\(63, 0\) is outside"),
        (sp.eye_array(N + 1), "shape"),
        (with_bad_index(POISSON), "index"),
        (POISSON * 1j, "complex"),
        (POISSON.tocoo() * 1j, "complex"),
        (np.ones(POISSON.nnz - 1), "entries"),
        (np.ones(POISSON.nnz, object), "object"),
        (np.ma.masked_all(POISSON.nnz), "masked"),
        (np.full(POISSON.nnz, 1e300), "too large"),
        (None, "NoneType"),
    ],
)
def test_a_refused_update_leaves_the_operator_as_it_was(B, cause):
    op = tuned(POISSON, dtype="float32")
    before = op @ x
    with pytest.raises((TypeError, ValueError), match=cause):
        op.update(B)
    assert_array_equal(op @ x, before)
    assert (op.tocsr() != POISSON).nnz == 0


def test_an_interrupted_update_leaves_the_operator_as_it_was(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    op = tuned(POISSON, "unfolding")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jit, "compile_object", interrupt)
        op.update(revalued(POISSON, seed=99))
    assert_allclose(op @ x, POISSON @ x, atol=1e-12)
    assert (op.tocsr() != POISSON).nnz == 0


def test_the_same_values_give_the_same_bits_and_take_no_more_memory():
    op = tuned(GENERAL, "hybrid", values="changing")
    before = (op @ x).tobytes(), (x @ op).tobytes()
    sizes = set()
    for seed in range(4):
        op.update(revalued(GENERAL, seed))
        x @ op
        sizes.add(op.nbytes)
    op.update(GENERAL)
    assert ((op @ x).tobytes(), (x @ op).tobytes()) == before and len(sizes) == 1


def test_an_update_that_races_with_multiplies_gives_old_or_new_products():
    A = gallery.poisson(150, 150)
    op = tuned(A, Plan("csr", threads=2), values="changing", threads=2)
    ones, stop, seen = np.ones(A.shape[0]), threading.Event(), []

    def multiply(operator):
        while not stop.is_set():
            y = operator @ ones
            seen.append(np.array_equal(y, y[0] / 2 * (A @ ones)))

    threads = [threading.Thread(target=multiply, args=(o,)) for o in (op, op.T)]
    for thread in threads:
        thread.start()
    for scale in range(1, 31):
        op.update(scale * A.data)
    stop.set()
    for thread in threads:
        thread.join()
    assert seen and all(seen)
    assert_array_equal(op @ ones, 30 * A @ ones)
    assert_array_equal(op.T @ ones, 30 * A @ ones)


def test_a_multiply_that_an_update_overtakes_leaves_no_old_values_behind(monkeypatch):
    op, load = tuned(GENERAL), jit.load

    def update_first(*arguments):
        monkeypatch.setattr(jit, "load", load)
        op.update(2 * GENERAL)
        return load(*arguments)

    monkeypatch.setattr(jit, "load", update_first)
    op.apply(x, np.empty(N), alpha=3)
    assert_allclose(op.apply(x, np.empty(N), alpha=3), 6 * GENERAL @ x)
