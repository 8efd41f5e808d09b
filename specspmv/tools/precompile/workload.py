"""What users commonly do, as tasks that any process can run. Whatever they compile is shipped."""

from __future__ import annotations

import gc
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import specspmv
from specspmv.adaptive.kernels import MatrixKernels
from specspmv.adaptive.tiers import Tier, Work
from specspmv.analysis.problem import Problem
from specspmv.backends import cpu
from specspmv.direct.estimate import guessed_size
from specspmv.formats.source import FEW_ITEMS, selected
from specspmv.matrix import gallery
from specspmv.plan import Plan
from specspmv.preconditioners.saddle import saddle
from specspmv.runtime import shipped, target
from specspmv.runtime.context import Context
from specspmv.runtime.store import Store
from specspmv.spmm.product import MOST_SUMS
from specspmv.tools.precompile import loops, matrices
from specspmv.tools.precompile.matrices import GRIDS, UNEVEN, Matrix
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.general import BLOCK_PLAN, SELL_PLAN, STREAMED_PLAN
from specspmv.tuning.prices import note_code
from specspmv.tuning.tuner import Tuner

Job = tuple[Callable[..., None], tuple[Any, ...]]  # a function and its arguments
Task = tuple[str, Job]  # with the processor to generate for, if not this one

THREADS = 2  # the code for any more is the same
ITERATIONS = 40  # enough for a solve to review its kernels
# One of each kind of processor that a package built on this one may meet, by instruction set.
OTHERS = {"avx512": ("x86-64-v3", "x86-64-v4", "znver4")}


def tasks() -> list[Task]:
    """For this processor, and then for the others that it can stand in for."""
    others = OTHERS.get(target.host().simd.name, ())
    return [(cpu, job) for cpu in ("", *others) for job in _jobs()]


def isolate() -> None:
    """Keep code that was shipped before from a process, so that all it needs goes to its cache."""
    shipped.building = Store(Path(os.environ["SPECSPMV_CACHE_DIR"]))
    shipped.FILE = shipped.building.folder / "none"
    warnings.simplefilter("ignore", RuntimeWarning)  # solves are cut short
    gc.disable()  # the process ends within seconds


def run(task: Task) -> None:
    os.environ["SPECSPMV_CPU"], (function, arguments) = task
    function(*arguments)


def attempt(task: Task) -> bool:
    """Whether it ran. A failure is printed, and costs only that task's code."""
    try:
        run(task)
    except Exception:
        traceback.print_exc()
        return False
    return True


def _jobs() -> Iterator[Job]:
    yield _predictions, ("d",)
    yield _solves, ("d",)
    yield _factors, ("d",)
    yield _general_products, ("d",)
    yield from ((_multigrid, (size, "d")) for size in (1, 3))
    yield _long_solve, ("d",)
    general, usual = (loops.rows, loops.patterns), ("plain", "constant")
    yield from _loops(general, usual)
    yield from _loops([loops.stencils], ["by diagonal", "plain"])
    yield from ((_solvers_loops, (dtype,)) for dtype in "fd")
    yield _diagonals, ()
    yield from _loops([loops.stacks, loops.short_rows], usual)
    yield _shared_sums, ()
    yield from _loops(general, ["vectors"])
    yield _factors, ("D",)
    yield _other_methods, ()
    yield from _loops([loops.stencils], ["constant"])
    yield from _loops([loops.short_rows], ["vectors"])
    yield _multigrid, (2, "d")
    yield from ((_preconditioned, (name, "d")) for name in ("ichol", "ilu"))
    yield from _loops(general, usual, prefetch=128)
    yield from _loops([loops.stencils], ["by diagonal", "plain"], prefetch=128)
    yield _many_vectors, ()
    for dtype in "Df":
        yield from ((job, (dtype,)) for job in (_general_products, _predictions, _solves))
    yield _multigrid, (1, "D")
    yield _factors, ("f",)
    yield _functions, ()
    yield _saddle_points, ()
    yield _preconditioned, ("ilu", "D")
    yield from _loops([loops.stencils], ["vectors"])
    yield from _loops(general, ["table", "bytes", "single"])
    yield from _loops([loops.short_rows], ["table"])
    yield from _loops([loops.short_rows], usual, prefetch=128)
    yield from _loops(general, ["vectors"], prefetch=128)


def _loops(families: Iterable[Any], encodings: Iterable[str], prefetch: int = 0) -> Iterator[Job]:
    return ((loops.compile_all, (*pair, prefetch)) for pair in product(families, encodings))


def _multiply(A: Matrix, plan: Plan) -> None:
    specspmv.tune(A, method=plan, threads=THREADS)


def _predictions(dtype: str) -> None:
    graph, mesh = gallery.graph(8000, 12), gallery.mesh(12_000)
    usual = [graph, mesh, gallery.blocks(2000, 3), gallery.poisson(120, 120)]
    if dtype == "d":
        usual += [matrices.with_few_values(matrices.of_lengths([30, 31], 2000))]
        few = map(matrices.with_few_values, [graph, gallery.poisson(150, 150)])
        usual += [
            *few,
            gallery.poisson(160, 160),
            gallery.arrow(20_000),
            matrices.tall(mesh),
            matrices.dense_rows(900),
        ]
        _multiply(graph, Plan("compressed", THREADS, reorder=True))  # it counts the columns' uses
    for A in usual:
        specspmv.tune(A, effort="predict", dtype=dtype, threads=THREADS).explain()
    for index in (np.uint8, np.int32):  # for the codes of a table, and for entries
        selected(Context.of(THREADS), np.ones(1, dtype), np.zeros(FEW_ITEMS, index))
    specspmv.tune(mesh, effort="predict", dtype=dtype, values="changing", threads=THREADS)


def _general_products(dtype: str) -> None:
    """What `accelerate` moves to before it tunes."""
    shapes = *map(matrices.of_lengths, [(3, 4), (40, 50)]), gallery.graph(20_000, 4)
    for A, index in product(shapes, [np.int32, np.int64]):
        A = A.astype(dtype)
        A.indices, A.indptr = A.indices.astype(index), A.indptr.astype(index)
        _in_solver(A, STREAMED_PLAN, ["store"])
        kernels = MatrixKernels(A, Context.of(THREADS), Tuner())
        blocks = [(count,) for count in (2, 3, 4, 8)] if index is np.int32 else []
        for block in ((), *blocks):
            kernels.build(Tier.GENERAL, Work(False, (A.shape[1], *block), A.dtype))
    for A in (gallery.graph(12_000, 12), gallery.mesh(20_000), gallery.blocks(2000, 3)):
        kernels = MatrixKernels(A.astype(dtype), Context.of(THREADS), Tuner())
        kernels.build(Tier.PACKED, Work(False, A.shape[1:], np.dtype(dtype)))


def _many_vectors() -> None:
    """The general loop for each count that one strip takes."""
    A = matrices.of_lengths([3, 4])
    kernels = MatrixKernels(A, Context.of(THREADS), Tuner())
    for count in range(2, MOST_SUMS + 1):
        kernels.build(Tier.GENERAL, Work(False, (A.shape[1], count), A.dtype))


def _diagonals() -> None:
    for grid, mirrored, dtype in product(GRIDS, [True, False], "df"):
        plan = Plan("diagonal", symmetric=mirrored, values="plain")
        _in_solver(matrices.grid(*grid).astype(dtype), plan, ["store"])


def _other_methods() -> None:
    for size in (2, 3, 6):
        A = matrices.varied(matrices.elastic(gallery.mesh(300), size)[0])
        _multiply(A, Plan("symmetric", side=size))
    for height, width in [(2, 1), (2, 2), (3, 3)]:
        plan = Plan("oski", height=height, width=width, indices="narrow")
        _multiply(gallery.blocks(300, height), plan)
        _multiply(Matrix(sp.kron(matrices.of_lengths([20], 64), np.ones((height, width)))), plan)
    links = gallery.graph(8000, 12)
    for A in (links, matrices.varied(links)):
        _multiply(A, Plan("csb", values="fast", prefetch=128))
    links.data /= np.bincount(links.indices)[links.indices]
    _multiply(links, loops.INDEXED.replace(values="column"))


def _shared_sums() -> None:
    """With each kind of product, and each width of the rows' and of the terms' numbers."""
    A = matrices.of_lengths(UNEVEN, 16, 4)
    for B in (A, matrices.tall(A), matrices.spread(A, 9000), matrices.spread(A, 3 * matrices.WIDE)):
        _multiply(B, Plan("cse", THREADS))
    _multiply(matrices.varied(A), Plan("cse"))
    links = matrices.varied(gallery.graph(8000, 12))
    _multiply(links, loops.INDEXED.replace(values="factored"))


def _in_solver(A: Matrix, plan: Plan, epilogues: Iterable[Any]) -> None:
    tuned = TunedMatrix.unchecked(Problem(A, Context.of(THREADS), generic=True), plan)
    for epilogue in epilogues:
        cpu.pipeline(tuned.product, A.dtype, epilogue)


def _solvers_loops(dtype: str) -> None:
    """Those that a solve, and each level of multigrid, packs a matrix for without a search."""
    epilogues = ("store", "update") if dtype in "fF" else ("store",)
    for height, plan in [(1, SELL_PLAN), *product([1, 2, 3, 4, 5, 6], [BLOCK_PLAN])]:
        for lengths in (UNEVEN, [8]):  # with masks and without
            A = matrices.of_lengths(lengths, 420 // len(lengths), height).astype(dtype)
            for wide in islice(matrices.widths(A), 1, None):
                _in_solver(wide, plan, epilogues)
                if dtype == "d":  # `accelerate` keeps the one value of a graph in a register
                    _in_solver(wide, plan.replace(values="fast"), epilogues)


def _solve(A: Matrix, **options: Any) -> specspmv.Solver:
    solver = specspmv.Solver(A, threads=THREADS, maxiter=ITERATIONS, rtol=_rtol(A), **options)
    solver.solve(np.arange(A.shape[0]).astype(A.dtype))
    return solver


def _rtol(A: Matrix) -> float:
    return 1e-5 if A.dtype.char in "fF" else 1e-12


def _solves(dtype: str) -> None:
    mesh = gallery.mesh(16_000).astype(dtype)
    solver = _solve(mesh, M="jacobi")
    solver.update(2 * mesh)
    solver.solve(np.ones(mesh.shape[0], dtype))
    small = gallery.diffusion(20, 20).astype(dtype)
    for method in ("cg", "minres", "bicgstab", "gmres"):
        _solve(small, method=method, M="jacobi")
    for A in (small, matrices.unsymmetric(small), small[::-1], *[small * 1j] * (dtype == "D")):
        specspmv.Solver(A, threads=THREADS, rtol=_rtol(A)).solve(np.ones((A.shape[0], 3), dtype))


def _factors(dtype: str) -> None:
    """In panels and replayed, by each ordering, with partners and with a matching."""
    for A in (gallery.poisson(130, 130), gallery.poisson(50)):
        A = A.astype(dtype) * (1j if dtype == "D" else 1)
        bordered = sp.block_array([[A, A[:, :1]], [A[:1], None]])
        skewed = matrices.unsymmetric(A)
        rolled = skewed[np.roll(np.arange(A.shape[0]), 7)]  # no row has a partner
        for B in (bordered, skewed, rolled, *[A * -1j] * (dtype == "D")):
            factors = specspmv.factorize(B, threads=THREADS)
            for columns in (1, 2, 4, 8) if dtype == "d" else (1,):
                factors.solve(np.ones((B.shape[0], columns), dtype))
            factors.slogdet()
    if dtype != "f":
        A = matrices.unsymmetric(gallery.poisson(90, 90)).astype(dtype)
        guessed_size(Context.of(THREADS), A)
        M = specspmv.factorize(A, threads=THREADS)
        _solve(A, method="gmres", M=M)
        note_code(Context.of(THREADS), dtype, "program")
        _solve(sp.diags_array(np.logspace(0, 8, A.shape[0])) @ A, method="direct")


def _saddle_points() -> None:
    K = gallery.diffusion(60, 60)
    B = (K - sp.triu(K, 1))[::3]
    for method, block in (("minres", K), ("bicgstab", matrices.unsymmetric(K))):
        A = sp.block_array([[block, B.T], [B, None]], format="csr")
        _solve(A, method=method, M=saddle(A, threads=THREADS))
    note_code(Context.of(THREADS), "d", "saddle")


def _long_solve(dtype: str) -> None:
    """One that moves to packed kernels and to single precision, and is followed by others."""
    solver = specspmv.Solver(gallery.poisson(42, 42, 42).astype(dtype), M="jacobi", threads=THREADS)
    for b in np.random.default_rng(0).random((3, 42**3)):
        solver.solve(b)
    solver.solve(np.random.default_rng(1).random((42**3, 9)))


def _multigrid(size: int, dtype: str) -> None:
    """With `size` unknowns at each node."""
    nodes = gallery.diffusion(*[(150, 150), (60, 60), (12, 12, 12)][size - 1])
    A, modes = matrices.elastic(nodes, size)
    A, skewed = A.astype(dtype), matrices.unsymmetric(A).astype(dtype)
    _solve(A, method="cg", M="amg")
    _solve(skewed, method="bicgstab", M="amg")
    if size > 1:
        _solve(A, method="cg", M="amg", near_nullspace=modes)
        return
    _solve(skewed, method="gmres", M="amg")
    _solve(gallery.poisson(20_000).astype(dtype), M="amg")  # too ill conditioned for single
    for B in (A, skewed):
        specspmv.preconditioners.amg(B, method="classical", threads=THREADS) @ np.ones(B.shape[0])


def _preconditioned(name: str, dtype: str) -> None:
    for A in (gallery.mesh(20_000), gallery.diffusion(160, 160), gallery.poisson(20, 20)):
        for method in ["cg"] if name == "ichol" else ["bicgstab", "gmres"]:
            _solve(A.astype(dtype), method=method, M=name)


def _functions() -> None:
    """Those with scipy's signatures."""
    A, solvers = gallery.diffusion(20, 20), specspmv.solvers
    b = np.ones(A.shape[0])
    for solve in (solvers.cg, solvers.minres, solvers.bicgstab, solvers.gmres):
        solve(A, b)
        solve(A, b, M="jacobi")
    solvers.lsqr(A, b)
    solvers.lsmr(A, b)
    solvers.eigsh(A, 2)
    M = gallery.poisson(20, 20)
    for options in ({"M": M, "sigma": 0}, {"sigma": 1.0}, {"M": M}):
        solvers.eigsh(A, 10, **options)
    solvers.expm_multiply(-1j * A, b + 0j)
