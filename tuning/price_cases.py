"""How to time each entry of the price list.

A case prepares its work on a matrix, untimed, and gives the call to time. One for a share gives
the calls before and after the set-up. It raises ValueError for a matrix that it does not suit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

import specspmv
from specspmv import preconditioners
from specspmv.adaptive.kernels import MatrixKernels, tuned_operator
from specspmv.adaptive.system_matrix import SystemMatrix
from specspmv.adaptive.tiers import Tier, Work
from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry
from specspmv.autosolve import mixed
from specspmv.autosolve.diagnosis import residual_and_terms
from specspmv.autosolve.factors import ExactFactors, Factorings, analysis_size, factor_size
from specspmv.autosolve.iteration import Iteration
from specspmv.autosolve.stages import BLOCK_COLUMNS, PRODUCTS, SET_UP
from specspmv.autosolve.survey import survey
from specspmv.direct.estimate import guessed_size
from specspmv.direct.solver import DirectSolver
from specspmv.operator.inside import tuned_of
from specspmv.powers import passes
from specspmv.powers.blocking import SINGLE
from specspmv.preconditioners.saddle import saddle
from specspmv.preconditioners.superlu import ConvertedSuperLU
from specspmv.runtime.context import Context
from specspmv.runtime.target import cache_bytes
from specspmv.runtime.timing import Call
from specspmv.solvers.driver import Column
from specspmv.spmm.many_vectors import search
from specspmv.tuning.general import SELL_FROM, suits_dia
from specspmv.tuning.prices import Size
from specspmv.tuning.tuner import Tuner

ITERATIONS, POWERS = 30, 8
LARGEST_FACTORS, LARGEST_FOREIGN = 5.0, 2_000_000  # seconds and entries, to keep a refit short


class Job(NamedTuple):
    """A call that does the work so many `times`. Its `size` is the matrix's unless given."""

    call: Call
    size: Size | None = None
    times: float = 1


class Rivals(NamedTuple):
    """The calls before and after a set-up. Their `size` is the matrix's unless given."""

    before: Call
    after: Call
    size: Size | None = None


Case = Callable[[sp.csr_array, Context], Any]


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the case does not apply")


def ones(A: sp.csr_array, *vectors: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(1, 2, (A.shape[1], *vectors)).astype(A.dtype)


def product(op: Any, *vectors: int) -> Call:
    x = ones(op, *vectors)
    return partial(op.apply, x, op @ x)


def plain(A: sp.csr_array, context: Context) -> Any:
    return SystemMatrix(A, A, context).operator


def tuned(A: sp.csr_array, context: Context, effort: str = "predict") -> Any:
    return tuned_operator(A, context, Tuner(effort, progress=False))


def system(A: sp.csr_array, context: Context, kind: str | None = None) -> SystemMatrix:
    require(A.shape[0] == A.shape[1] and A.diagonal().all())
    require(kind in (None, survey(Problem(A, context)).kind))
    return SystemMatrix(A, A, context)


def triangle(A: sp.csr_array, context: Context, **options: Any) -> Callable[[], Any]:
    """The lower part under a dominant diagonal, which is the pattern of an incomplete factor."""
    L = lower(A)
    return partial(specspmv.triangular, L, effort="predict", threads=context.threads, **options)


def lower(A: sp.csr_array) -> sp.csr_array:
    require(A.shape[0] == A.shape[1])
    strict = sp.tril(A, -1, "csr")
    return sp.csr_array(strict + sp.diags_array(abs(strict).sum(axis=1) + 1))


def preconditioner(name: str, A: sp.csr_array, context: Context) -> Callable[[], Any]:
    if name == "saddle":
        require(A.shape[0] == A.shape[1] and survey(Problem(A, context)).is_saddle)
        return partial(saddle, plain(A, context))
    S = system(A, context, None if name in ("ilu", "ssor", "amg") else "definite")

    def make() -> Any:
        if name == "amg":
            S.pack()
        return getattr(preconditioners, name)(S.operator)

    return make


def set_up(name: str, A: sp.csr_array, context: Context) -> Job:
    """Up to the first iteration, since each new preconditioner takes a new program."""
    make, S = preconditioner(name, A, context), SystemMatrix(A, A, context)
    column = Column(ones(A), 0.0, 0.0)
    return Job(lambda: Iteration(S, "cg", make()).run(column, None, 1))


def iterating(runner: Iteration, columns: int = 1) -> Job:
    """With a goal that is out of reach, but for which the method must not stop early."""
    column = Column(ones(runner.A.matrix, columns).ravel(), 1e-14, 0.0)
    count = ITERATIONS if isinstance(runner.M, np.ndarray) else ITERATIONS // 5
    require(runner.run(column, None, count).iterations == count)
    return Job(partial(runner.run, column, None, count), times=count)


def with_jacobi(method: str, A: sp.csr_array, context: Context) -> Job:
    S = system(A, context, "definite" if method in ("cg", "minres") else None)
    return iterating(
        Iteration(S, method, 1 / (abs if method == "minres" else np.copy)(A.diagonal()))
    )


def block_runner(name: str, A: sp.csr_array, context: Context) -> Iteration:
    S = system(A, context, "definite")
    M = 1 / A.diagonal() if name == "jacobi" else preconditioner(name, A, context)()
    return Iteration(S, "cg", M)


def first_block(A: sp.csr_array, context: Context) -> Job:
    runner = block_runner("amg", A, context)
    runner.run(Column(ones(A), 0.0, 0.0), None, 1)
    return Job(partial(runner.run_block, ones(A, BLOCK_COLUMNS), None, 1))


def program(A: sp.csr_array, context: Context) -> Job:
    """GMRES's first iteration with a new preconditioner."""
    runner = Iteration(system(A, context), "gmres", preconditioner("ssor", A, context)())
    return Job(partial(runner.run, Column(ones(A), 0.0, 0.0), None, 1))


def single_precision(A: sp.csr_array, context: Context) -> tuple[Iteration, mixed.SinglePrecision]:
    single = mixed.SinglePrecision(S := system(A, context, "definite"))
    single.follow(survey(Problem(A, context))._replace(eigenvalue=1.0))
    require(single.is_possible)
    return Iteration(S, "cg", 1 / A.diagonal(), single), single


def in_single(on_grid: bool, A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    require(suits_dia(Problem(A, context)) == on_grid)
    runner, single = single_precision(A, context)
    single.make_copy()
    after = iterating(runner).call
    require(single.copy)
    return with_jacobi("cg", A, context).call, after


def packing(A: sp.csr_array, context: Context) -> SystemMatrix:
    require(A.nnz >= SELL_FROM)
    return SystemMatrix(A, A, context)


def after_packing(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    before = product((S := packing(A, context)).operator)
    S.pack()
    return before, product(S.operator)


def after_prediction(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    return product(packing(A, context).operator), product(tuned(A, context))


def after_search(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    return after_prediction(A, context)[1], product(tuned(A, context, "measure"))


def general(A: sp.csr_array, context: Context) -> Callable[[], Any]:
    kernels, work = MatrixKernels(A, context, Tuner()), Work(False, A.shape[1:], A.dtype)
    return partial(kernels.build, Tier.GENERAL, work)


def after_general(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    require(A.nnz >= SELL_FROM)
    return partial(A.__matmul__, ones(A)), partial(general(A, context)(), ones(A))


def recall(A: sp.csr_array, context: Context) -> Job:
    """The decision is made by another process, so that this one has none of its code."""
    (other := get_context("fork").Process(target=tuned, args=(A, context, "measure"))).start()
    other.join()
    return Job(partial(tuned, A, context, "measure"))


def width(A: sp.csr_array) -> int:
    """Any that varies among the matrices, so that the fit can tell entries from flops."""
    return (2, 8, 32)[A.nnz % 3]


def many_plain(A: sp.csr_array, context: Context) -> Job:
    op = specspmv.tune(A, calls=1, threads=context.threads)
    return Job(product(op, width(A)), Size.of(A, context, width(A)))


def many(effort: str, A: sp.csr_array, context: Context) -> Job:
    matrix = tuned_of(plain(A, context))
    searching = partial(search, replace(matrix, tuner=Tuner(effort)), A.dtype, width(A))
    return Job(searching, Size.of(A, context, width(A)))


def after_many(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    require(A.nnz >= SELL_FROM)
    X, Y = ones(A, width(A)), np.empty((A.shape[0], width(A)), A.dtype)
    after = partial(many("measure", A, context).call().run, X, Y)
    return many_plain(A, context).call, after


def substitution(A: sp.csr_array, context: Context) -> Job:
    T = triangle(A, context, method="substitution")()
    return Job(partial(T.solve, ones(A), ones(A)), Size.of(lower(A), context))


def after_triangle(A: sp.csr_array, context: Context) -> Rivals:
    require(A.nnz >= SELL_FROM)
    before, size, _ = substitution(A, context)
    return Rivals(before, partial(triangle(A, context)().solve, ones(A), ones(A)), size)


def powers(A: sp.csr_array, context: Context) -> tuple[Call, Call]:
    """By a guess at the blocking, and by the best, which the first call searches for."""
    require(A.shape[0] == A.shape[1] and A.data.nbytes > 4 * context.threads * cache_bytes(2))
    x, out = ones(A), np.empty((POWERS, A.shape[0]), A.dtype)
    patient = tuned_of(tuned(A / abs(A).sum(axis=1).max(), context))
    hasty = replace(patient, tuner=Tuner(calls=1), _states={})
    require(passes.untimed(hasty, A.dtype, POWERS) != SINGLE)  # or there may be nothing to time
    return partial(passes.powers, hasty, x, out), partial(passes.powers, patient, x, out)


def analysis(A: sp.csr_array, context: Context) -> Job:
    require(A.shape[0] == A.shape[1])
    uncached = replace(context, store=None)
    sides = 1 if any(symmetry(problem := Problem(A, context))[:2]) else 2
    size = analysis_size(problem, sides * guessed_size(context, A)[1])
    return Job(lambda: DirectSolver(uncached, A).analysed(), size)


def analysed(
    A: sp.csr_array, context: Context, is_sparse: bool | None = None
) -> tuple[DirectSolver, Size]:
    require(A.shape[0] == A.shape[1])
    factorings = Factorings(SystemMatrix(A, A, context))
    factorings.guess()
    require(factorings.costs.factors < LARGEST_FACTORS)
    symbolic, sides = (solver := DirectSolver(context, A)).analysed()
    require(is_sparse in (None, symbolic.is_sparse))
    counts = sides * symbolic.entries, sides * symbolic.products
    return solver, factor_size(context, A.shape[0], A.dtype, *counts)


def factors(A: sp.csr_array, context: Context) -> Job:
    solver, size = analysed(A, context, is_sparse=False)
    return Job(solver.factored, size)


def replay(A: sp.csr_array, context: Context) -> Job:
    solver, size = analysed(A, context, is_sparse=True)
    return Job(partial(solver.factored().update, A, is_alike=True), size)


def with_factors(A: sp.csr_array, context: Context) -> Job:
    solver, size = analysed(A, context)
    S, factors, b = SystemMatrix(A, A, context), ExactFactors(solver), ones(A)
    return Job(lambda: residual_and_terms(S, b, factors.substitute(b)), size)


def incomplete(A: sp.csr_array, context: Context) -> tuple[Any, Size]:
    require(system(A, context) and A.nnz < LARGEST_FOREIGN / 2)
    try:
        lu = spilu(A.tocsc(), drop_tol=1e-2, fill_factor=3)
    except RuntimeError as error:
        raise ValueError("it is singular") from error
    return lu, Size(A.shape[0], lu.nnz, A.dtype.itemsize, context.threads)


def superlu(A: sp.csr_array, context: Context) -> Job:
    lu, size = incomplete(A, context)
    return Job(partial(lu.solve, ones(A)), size)


def from_superlu(A: sp.csr_array, context: Context) -> Job:
    lu, size = incomplete(A, context)
    return Job(partial(ConvertedSuperLU, lu, context, Tuner(effort="predict")), size)


def hierarchy(A: sp.csr_array, context: Context) -> Any:
    import pyamg

    require(system(A, context, "definite") and A.nnz < LARGEST_FOREIGN)
    return pyamg.smoothed_aggregation_solver(sp.csr_matrix(A), max_coarse=100)


def from_pyamg(A: sp.csr_array, context: Context) -> Job:
    return Job(partial(preconditioners.convert, hierarchy(A, context), threads=context.threads))


def applied(M: Any, A: sp.csr_array) -> Job:
    return Job(partial(M.matvec, ones(A)))


def after_conversion(before: Case, convert: Case, A: sp.csr_array, context: Context) -> Any:
    require(A.nnz >= SELL_FROM)
    return before(A, context).call, applied(convert(A, context).call(), A).call


OPERATIONS: dict[str, Case] = {
    "csr": lambda A, c: Job(product(plain(A, c))),
    "many vectors": many_plain,
    "substitution": substitution,
    **{method: partial(with_jacobi, method) for method in PRODUCTS if method != "cocg"},
    **{M: lambda A, c, M=M: applied(preconditioner(M, A, c)(), A) for M in SET_UP},
    **{
        f"block cg with {M}": lambda A, c, M=M: iterating(block_runner(M, A, c), BLOCK_COLUMNS)
        for M in ("jacobi", "ichol", "amg")
    },
    "factors": with_factors,
    "replay": replay,
    "superlu": superlu,
    "pyamg": lambda A, c: applied(hierarchy(A, c).aspreconditioner(), A),
}
SET_UPS: dict[str, Case] = {
    "runtime": lambda A, c: Job(lambda: None),
    "general": lambda A, c: Job(general(A, c)),
    "to csr": lambda A, c: Job(A.tocsc().tocsr),
    "packing": lambda A, c: Job(packing(A, c).pack),
    **{e: lambda A, c, e=e: Job(partial(tuned, A, c, e)) for e in ("predict", "measure")},
    "recall": recall,
    **{f"many vectors by {effort}": partial(many, effort) for effort in ("predict", "measure")},
    "triangle": lambda A, c: Job(triangle(A, c), Size.of(lower(A), c)),
    "blocking": lambda A, c: Job(powers(A, c)[1]),
    **{M: partial(set_up, M) for M in SET_UP},
    "single": lambda A, c: Job(single_precision(A, c)[1].make_copy),
    "block": first_block,
    "program": program,
    "analysis": analysis,
    "factors": factors,
    "from superlu": from_superlu,
    "from pyamg": from_pyamg,
}
WITHOUT_CODE = {"to csr", "factors"}  # the analysis is charged for the factors' code
# Two cores cannot tell serial work from parallel precisely, so the fit is told what is known.
SERIAL = {"superlu", "pyamg", "to csr", "replay"}
PARALLEL = {"csr", "many vectors", *PRODUCTS, "chebyshev", "block cg with jacobi"}
# The traits that a share depends on, if any. The general loops replace scipy's one thread.
TRAITS = {
    "general": {"usual / threads", "short rows / threads", "far"},
    **{
        name: {"usual", "short rows", "uneven", "far"}
        for name in ("packing", "predict", "many vectors", "triangle")
    },
}
SHARES: dict[str, Case] = {
    "general": after_general,
    "packing": after_packing,
    "predict": after_prediction,
    "measure": after_search,
    "many vectors": after_many,
    "triangle": after_triangle,
    "blocking": powers,
    "single": partial(in_single, False),
    "single on a grid": partial(in_single, True),
    "from superlu": partial(after_conversion, superlu, from_superlu),
    "from pyamg": partial(after_conversion, OPERATIONS["pyamg"], from_pyamg),
}
