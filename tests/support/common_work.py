"""A program that fails if common work compiles anything in a new process, on an empty cache.

Its argument is the folder that the package must come from. No matrix here is the workload's, and
none needs more than the first tasks of that, which even a slow machine finishes.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import specspmv
from specspmv import gallery
from specspmv.adaptive.kernels import MatrixKernels
from specspmv.adaptive.tiers import Tier, Work
from specspmv.runtime import jit, pool
from specspmv.runtime.context import Context
from specspmv.tuning import calibration
from specspmv.tuning.tuner import Tuner

NOT_SHIPPED = 77  # the exit code if the package has no code for this source, Python and processor
THREADS = 2
RATES = calibration.Rates(cycle=1e-9 / calibration.ENTRY_CYCLES, call=3.3e-7)


def operand(A):
    return np.random.default_rng(1).random(A.shape[1])


def predict(A):
    op, x = specspmv.tune(A, effort="predict", threads=THREADS), operand(A)
    assert_allclose(op @ x, A @ x, atol=1e-9)


def accelerate(A):
    """The tiers are built directly, since moving up to them depends on the clock."""
    kernels, x = MatrixKernels(A, Context.of(THREADS), Tuner()), operand(A)
    for tier in (Tier.GENERAL, Tier.PACKED):
        assert_allclose(kernels.build(tier, Work(False, x.shape, x.dtype))(x), A @ x, atol=1e-9)


def solve(A, M):
    assert specspmv.Solver(A, M=M, threads=THREADS).solve(operand(A)).converged


def refactor(A):
    factors, b = specspmv.factorize(A, threads=THREADS), operand(A)
    factors.update(2 * A)
    assert_allclose(2 * A @ factors.solve(b), b, atol=1e-6)


def jobs():
    matrices = {
        "a grid": gallery.poisson(173, 181),
        "a graph": gallery.graph(15_000, 10, seed=7),
        "a mesh": gallery.mesh(25_000, seed=7),
    }
    for name, A in matrices.items():
        yield f"predicting {name}", predict, (A,)
        yield f"accelerating {name}", accelerate, (A,)
    yield "Jacobi", solve, (gallery.diffusion(45, 50, seed=7), "jacobi")
    shuffled = gallery.diffusion(30, 35, seed=7)[np.random.default_rng(7).permutation(30 * 35)]
    yield "factors with a matching", refactor, (shuffled,)
    yield "multigrid", solve, (gallery.diffusion(130, 140, seed=7), "amg")


def main(folder):
    assert Path(specspmv.__file__).parents[1].samefile(folder), specspmv.__file__
    if pool.readiness(Context()) == "absent":
        print("The package has no code that matches its source.")
        return NOT_SHIPPED
    # Choices must not depend on the clock, now or when the package was built.
    calibration._kept = lambda store, name, measure: RATES if name == "rates" else 1.0
    compiled, compile_object = [], jit.compile_object

    def reported(routine, target):
        compiled.append(routine)
        print(f"  compiled {routine}")
        return compile_object(routine, target)

    jit.compile_object = reported
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SPECSPMV_CACHE_DIR"] = cache
        for name, job, arguments in jobs():
            print(name)
            job(*arguments)
    return 1 if compiled else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
