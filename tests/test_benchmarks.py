"""The benchmarks of whole jobs and of `factorize` run, at sizes that measure nothing."""

import importlib.metadata
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from repository import ROOT
from scipy.sparse.linalg import spsolve

from specspmv import Solver
from specspmv.tuning import prices

SYSTEMS = runpy.run_path(str(ROOT / "benchmarks" / "job_systems.py"))
SYMMETRIC = {"stokes", "stokes-3d", "waves", "plate", "rubber", "induction"}
TINY = "--size", "0.01", "--rounds", "1"


def output(script, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode and "failed:" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", [*sorted(SYMMETRIC), "flow", "circuit"])
def test_a_job_is_of_its_kind_and_has_an_answer(name):
    job = SYSTEMS["find_job"](name, 0.01)
    A, b = job["A"], job["loads"][-1]
    if "values" in job:
        assert A.has_canonical_format and job["values"].shape == (len(job["loads"]), A.nnz)
        A.data[:] = job["values"][-1]
    assert (abs(A - A.T).max() < 1e-12 * abs(A).max()) == (name in SYMMETRIC)
    assert np.linalg.norm(b - A @ spsolve(A, b)) < 1e-8 * np.linalg.norm(b)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "is_direct"), [("plate", True), ("loads", True), ("strata", False)]
)
@pytest.mark.filterwarnings("ignore:Solver missed its goal")
def test_the_shipped_prices_start_a_close_job_on_its_quickest_stage(name, is_direct, monkeypatch):
    """If a refit breaks this, `policy.BLIND` has to follow it."""
    monkeypatch.setattr(prices, "cache_bytes", {2: 1 << 20, 3: 32 << 20}.get)
    monkeypatch.setattr(prices.CodeLocator, "__call__", lambda *_: "stored")
    job = SYSTEMS["find_job"](name, 1)
    solver = Solver(job["A"], threads=2, cache=False, rtol=1e-7, maxiter=1)
    assert solver.solve(job["loads"][0]).converged == is_direct
    assert ("moved to direct solve" in solver.explain()) == is_direct


@pytest.mark.full
@pytest.mark.posix
def test_jobs_follow_the_values_in_a_folder(tmp_path):
    job = SYSTEMS["find_job"]("circuit", 0.01)
    sp.save_npz(tmp_path / "A.npz", job["A"])
    np.save(tmp_path / "b.npy", job["loads"])
    np.save(tmp_path / "values.npy", job["values"])
    assert "again: " in output("jobs.py", "--factorize", "--only", "waves", tmp_path, *TINY)


@pytest.mark.full
@pytest.mark.posix
def test_answers_are_counted_for_square_matrices(tmp_path):
    matrices = {"regular": [[2.0, 1], [0, 3]], "singular": [[1.0, 2], [2, 4]], "wide": [[1.0, 2]]}
    for name, rows in matrices.items():
        scipy.io.mmwrite(tmp_path / f"{name}.mtx", sp.coo_array(rows))
    counts = output("direct.py", "answers", tmp_path).splitlines()[-2:]
    assert [line.split() for line in counts] == [[who, *"11000"] for who in ("factorize", "splu")]


@pytest.mark.full
def test_a_dense_matrix_is_timed_beside_lapack():
    assert "getrf" in output("direct.py", "dense", "--rows", "40", "--rounds", "1")


@pytest.mark.full
def test_parts_are_timed_beside_installed_peers():
    if not any(importlib.metadata.distributions(name="mkl")):
        pytest.skip("MKL is not installed")
    assert "mean" in output("direct.py", "parts", "stokes", *TINY)
