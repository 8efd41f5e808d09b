"""`factorize` as a user meets it: inputs, updates, solvers, pickles, threads and Ctrl-C."""

import copy
import multiprocessing
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import direct_systems as systems
import numpy as np
import pytest
import scipy.sparse as sp
from direct_systems import PATTERNS, assert_determinant, assert_solves, filled
from krylov import error, numbers, tuned
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import linalg

import specspmv
from specspmv import factorize, gallery, solvers
from specspmv.direct import factors, left_looking, solver, supernodal, symbolic
from specspmv.program import executable
from specspmv.runtime import interrupts

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

PATIENCE = 60  # seconds, after which a test has hung
A, b = filled(PATTERNS["cube"](), "general"), numbers(294)
SPARSE_AND_DENSE = pytest.mark.parametrize("name", ["forest", "cube"])


def revalued(matrix):
    return sp.csr_array(matrix + sp.diags_array(matrix.diagonal()))


def with_long_indices(matrix):
    wide = matrix.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    return wide


def with_duplicates(matrix):
    halves = matrix.tocoo() / 2
    return sp.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), matrix.shape)


FORMATS = [
    *(sp.csr_matrix, sp.csc_array, sp.lil_array, sp.bsr_array, sp.csr_array.toarray),
    *(with_long_indices, with_duplicates, tuned, lambda matrix: tuned(matrix.T).T),
]


@pytest.mark.parametrize("convert", FORMATS)
def test_any_form_of_matrix_is_factored_and_updates(convert):
    assert_solves(F := factorize(convert(A)), A)
    F.update(convert(revalued(A)))
    assert_solves(F, revalued(A))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_integers_and_booleans_become_doubles(dtype):
    F = factorize(np.array([[1, 1], [0, 1]], dtype))
    assert F.dtype == np.float64
    assert_array_equal(F.solve(np.array([1, 1], dtype)), [0, 1])
    F.update(sp.csr_array(np.eye(2, dtype=dtype)))
    assert_array_equal(F @ [1, 2], [1, 2])


def test_an_empty_matrix():
    F = factorize(sp.csr_array((0, 0)))
    F.update(np.empty((0, 0)))
    assert (F.solve([]).shape, F.T.solve(np.empty((0, 3))).shape) == ((0,), (0, 3))
    assert (F.nnz, F.slogdet()) == (0, (1, 0))
    assert F.explain().startswith("0 × 0")
    assert pickle.loads(pickle.dumps(F)).shape == (0, 0)


def test_the_matrix_is_copied():
    F = factorize(given := A.copy())
    given.data[:] = np.nan
    assert_solves(F, A)
    F.update(given := A.copy())
    given.data[:] = np.nan
    assert_solves(F, A)


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (np.ones((2, 3)), ValueError, r"shape \(2, 3\)"),
        (sp.csr_array([[1, 0], [np.nan, 1]]), ValueError, r"entry \(1, 0\) is nan"),
        (sp.csr_array([[1, np.inf], [1, 1]]), ValueError, r"entry \(0, 1\) is inf"),
        (linalg.aslinearoperator(np.eye(2)), TypeError, "needs the entries"),
        (sp.csr_array(np.ones((2, 2))), LinAlgError, "singular"),
    ],
)
def test_a_bad_matrix_is_named_and_an_update_keeps_the_old_one(given, kind, message):
    with pytest.raises(kind, match=message):
        factorize(given)
    F = factorize(old := np.array([[2.0, 1], [1, 3]]))
    with pytest.raises(kind, match=message):
        F.update(given)
    assert_solves(F, old)


def test_an_update_keeps_the_shape_and_the_type():
    F = factorize(A)
    with pytest.raises(ValueError, match="shape"):
        F.update(gallery.poisson(5))
    with pytest.raises(TypeError, match="complex128"):
        F.update(1j * A)
    F.update(A.astype(np.float32))
    assert F.dtype == np.float64


@pytest.mark.parametrize(
    "given",
    [
        b.astype(np.float32),
        np.arange(294),
        numbers(294, "D"),
        b.astype(">f8"),
        numbers(588)[::-2],
        np.broadcast_to(1.0, 294),
        b[:, None],
        np.asfortranarray(numbers((294, 8))),
        numbers((294, 16))[:, ::2],
    ],
)
def test_any_form_of_right_hand_side(given):
    before = given.copy()
    assert_solves(factorize(A), A, given)
    assert_array_equal(given, before)


@pytest.mark.full
@pytest.mark.parametrize("own", "fdFD")
@pytest.mark.parametrize("other", "fdFD")
@SPARSE_AND_DENSE
def test_mixed_types(name, own, other):
    matrix = filled(PATTERNS[name](), "indefinite", own)
    assert_solves(factorize(matrix).T, matrix.T, numbers(matrix.shape[0], other))


@pytest.mark.parametrize("shape", [(294,), (294, 1), (294, 17)])
def test_out_may_be_b_or_overlap_it(shape):
    F, B = factorize(A), numbers(shape)
    expected, out = F.solve(B), np.empty(shape, order="F")
    assert F.solve(B, out=out) is out
    assert_array_equal(out, expected)
    assert_array_equal(F.solve(own := B.copy(), out=own), expected)
    assert_array_equal(F.solve(B, out=B[::-1]), expected)


def test_a_bad_b_or_out_is_refused():
    F = factorize(A)
    for given in (b[1:], np.ones((294, 2, 2)), 1.0):
        with pytest.raises(ValueError, match="shape"):
            F.solve(given)
    for out in (np.empty(293), np.empty(294, np.float32), np.broadcast_to(0.0, 294)):
        with pytest.raises((TypeError, ValueError), match="out"):
            F.solve(b, out=out)


@SPARSE_AND_DENSE
@pytest.mark.parametrize("form", ["definite", "symmetric", "permuted"])
def test_transposes_share_the_factors_and_their_updates(form, name):
    matrix = filled(PATTERNS[name](), form, "D")
    F, turns = factorize(matrix), [lambda M: M, lambda M: M.T, lambda M: M.T.conj(), np.conj]
    views = [F, F.T, F.H, F.T.H]
    for updated, turn in zip(views, turns, strict=True):
        updated.update(turn(matrix := revalued(matrix)))
        for view, own in zip(views, turns, strict=True):
            assert_solves(view, own(matrix))
        assert_determinant(updated, turn(matrix))
    x = numbers(matrix.shape[0], "D")
    assert_array_equal(F.rmatvec(x), F.H @ x)


@SPARSE_AND_DENSE
@pytest.mark.parametrize("form", ["definite", "general"])
def test_an_update_within_the_pattern_keeps_the_analysis(form, name, monkeypatch):
    F = factorize(matrix := filled(PATTERNS[name](), form))
    monkeypatch.setattr(solver, "analysis", None)
    for new in (revalued(matrix), -matrix, sp.diags_array(matrix.diagonal()), 1e100 * matrix):
        F.update(new)
        assert_solves(F, new)
        assert_solves(F.T, new.T)
        assert_determinant(F, new)


def test_the_kind_follows_updates():
    F = factorize(filled(PATTERNS["cube"](), "definite"))
    for form, kind in [("negative", "ldl"), ("general", "lu"), ("hollow", "ldl")]:
        F.update(new := filled(PATTERNS["cube"](), form))
        assert F.kind == kind
        assert kind in repr(F)
        assert_solves(F, new)


def test_factors_that_cannot_fit_are_refused_before_they_are_reserved(monkeypatch, tmp_path):
    F, large = factorize(sp.eye_array(1000)), gallery.poisson(10, 10, 10)
    factorize(large, cache=tmp_path)
    monkeypatch.setattr(factors, "MEMORY", 100_000 / factors.SYSTEM.memory_bytes())
    monkeypatch.setattr(supernodal, "aligned_empty", None)
    monkeypatch.setattr(symbolic, "find_panels", None)
    for cache in (False, tmp_path):
        with pytest.raises(MemoryError, match=r"would take [\d.]+ GB"):
            factorize(large, cache=cache)
    with pytest.raises(MemoryError):
        F.update(large)
    monkeypatch.undo()
    assert_solves(F, sp.eye_array(1000))


def test_nbytes_covers_the_factors_and_the_matrix():
    F = factorize(A)
    assert 8 * (F.nnz + A.nnz) < F.nbytes < 50 * F.nnz


@pytest.fixture(params=["list", "panels", "refined", "superlu"])
def inverse(request, monkeypatch):
    """A matrix and its factors, of each sort that becomes steps of a program in its own way."""
    matrix = filled(PATTERNS["forest" if request.param == "list" else "cube"](), "general")
    if request.param == "superlu":
        systems.use_superlu(monkeypatch)
    if request.param == "refined":
        matrix = systems.cancelling(120, 0, is_symmetric=True)
    F = factorize(matrix)
    assert bool(F._solver.steps) == (request.param == "refined")
    return matrix, F


def test_as_a_preconditioner_it_calls_no_python_and_follows_updates(inverse, monkeypatch):
    matrix, F = inverse
    monkeypatch.setattr(executable, "_call", lambda *_: pytest.fail("the solver called Python"))
    x, T = numbers(matrix.shape[0]), F.T
    for scale in (1, 3):
        F.update(scale * matrix)
        for M, own in [(F, matrix), (T, matrix.T)]:
            found, info = solvers.bicgstab(own, own @ x, M=M, rtol=1e-11, maxiter=1)
            assert (info, error(found, x) < 1e-9) == (0, True)
            assert error(M._run(M._inverse, scale * (own @ x)), x) < 1e-10


@pytest.mark.full
@pytest.mark.parametrize("dtype", "fFD")
@pytest.mark.parametrize("sort", ["own", "refined", "superlu"])
@pytest.mark.parametrize("vectors", "dD")
def test_the_steps_of_a_program_agree_with_solve(vectors, sort, dtype, monkeypatch):
    if sort == "superlu":
        systems.use_superlu(monkeypatch)
    F, x = factorize(filled(PATTERNS["cube"](), "permuted", dtype)), numbers(294, vectors)
    F._solver.steps = int(sort == "refined")
    for M in (F, F.T, F.H, F.H.T):
        assert error(M._run(M._inverse, x), M.solve(x)) < 100 * np.finfo(dtype).eps


@pytest.mark.full
def test_as_the_preconditioner_of_a_solver(inverse, monkeypatch):
    matrix, F = inverse
    monkeypatch.setattr(F, "_matvec", lambda x: pytest.fail("the solver called Python"))
    x, found = numbers(matrix.shape[0]), specspmv.Solver(matrix, M=F, rtol=1e-11)
    for scale in (1, 3):
        F.update(scale * matrix)
        assert error(found.solve(matrix @ x).x, x) < 1e-8


def test_scipy_takes_it_as_an_inverse():
    K = gallery.diffusion(12, 11)
    F, x = factorize(K), numbers(132)
    values = linalg.eigsh(K, 3, sigma=0, OPinv=F, v0=x, return_eigenvectors=False)
    assert_allclose(np.sort(values), np.linalg.eigvalsh(K.toarray())[:3])
    for method in (linalg.cg, linalg.bicg, linalg.gmres):
        assert error(method(K, K @ x, M=F, maxiter=1)[0], x) < 1e-10
    assert error((2 * F @ linalg.aslinearoperator(K)) @ x, 2 * x) < 1e-10
    assert error(K @ (x @ F), x) < 1e-10


@pytest.mark.parametrize("again", [copy.deepcopy, lambda F: pickle.loads(pickle.dumps(F))])
def test_those_that_are_copied_together_share_updates(again):
    F = factorize(A, threads=3)
    G, T = again((F, F.T))
    G.update(revalued(A))
    assert_solves(T, revalued(A).T)
    assert_solves(F, A)
    assert G._solver.context.threads == 3


def test_a_copy_is_independent():
    F = factorize(A)
    copy.copy(F).update(2 * A)
    assert_solves(F, A)


def test_a_pickle_of_a_later_release_is_refused():
    rebuild, (saved,) = factorize(A).__reduce__()
    with pytest.raises(ValueError, match="upgrade specspmv"):
        rebuild(saved | {"version": 99})


@SPARSE_AND_DENSE
def test_threads_solve_at_once(name, monkeypatch):
    systems.use_threads(monkeypatch)
    F = factorize(filled(PATTERNS[name](), "general"), threads=3)
    sides = [numbers(F.shape[0], seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(F.solve, sides)), list(map(F.solve, sides)))


@SPARSE_AND_DENSE
def test_a_solve_during_an_update_is_for_one_matrix_or_the_other(name):
    old = filled(PATTERNS[name](), "general")
    F, new, right = factorize(old), revalued(old), numbers(old.shape[0])
    expected = [np.linalg.solve(each.toarray(), right) for each in (old, new)]
    with ThreadPoolExecutor(3) as pool:
        updates = pool.submit(lambda: [F.update(each) for each in [new, old] * 30])
        for x in pool.map(F.solve, [right] * 300):
            assert min(error(x, each) for each in expected) < 1e-12
        updates.result()


@pytest.mark.posix
def test_a_forked_child_solves_and_updates(monkeypatch):
    systems.use_threads(monkeypatch)
    assert_solves(F := factorize(A, threads=3), A)

    def work():
        assert_solves(F, A)
        F.update(2 * A)
        assert_solves(F, 2 * A)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.posix
def test_ctrl_c_is_heard_while_the_analysis_runs_on(monkeypatch):
    F, analysis = factorize(old := sp.eye_array(294)), solver.analysis
    heard, workers = threading.Event(), []

    def held(*arguments):
        workers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        heard.wait(PATIENCE)
        return analysis(*arguments)

    monkeypatch.setattr(interrupts, "LONG_FROM", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(solver, "analysis", held)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            F.update(A)
        finally:
            signal.signal(signal.SIGINT, previous)
    assert workers[0].is_alive()
    heard.set()
    assert_solves(F, old)
    workers[0].join()
    assert_solves(F, old)


def test_an_error_on_the_other_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(interrupts, "LONG_FROM", 0)
    with pytest.raises(LinAlgError, match="too few columns"):
        factorize([[0, 1], [0, 0]])


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_is_heard_between_rounds_of_the_numerical_work(threads, monkeypatch):
    systems.use_threads(monkeypatch)
    monkeypatch.setattr(left_looking, "SLICE_CYCLES", 3000)
    F, run, rounds = factorize(A, threads=threads), left_looking._run_tasks, []
    assert F._solver.counts["factorisations"] == 1

    def interrupted(*arguments, **constants):
        rounds.append(run(*arguments, **constants))
        if len(rounds) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(left_looking, "_run_tasks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        F.update(revalued(A))
    assert_solves(F, A)
    assert F._solver.counts["refinements"] == 0
