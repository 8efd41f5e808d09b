"""Running powers and Chebyshev series by their fastest blocking.

The operands have been checked: they are contiguous, aligned, not empty, and do not overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from specspmv.backends.cpu import Matrix
from specspmv.plan import Plan
from specspmv.powers import listings
from specspmv.powers.blocking import Blocker, Work
from specspmv.program.executable import Executable
from specspmv.program.language import Program
from specspmv.program.linker import Blocking
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Jobs
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Prices


def powers(tuned: TunedMatrix, x: Array, out: Array) -> None:
    """Row k of `out` becomes `A^(k + 1) x`. Ctrl-C takes effect between passes."""
    key, work = ("powers", x.dtype), partial(_powers, tuned, x, out)
    work(_blocking(tuned, key, 2 * x.nbytes, len(out), work), len(out))


def _blocking(tuned: TunedMatrix, key: object, vectors: int, steps: int, work: Work) -> Plan:
    """Timed, unless the matrix was tuned for too few multiplies to repay that."""
    asked, calls = (tuned.problem, tuned.product, key, vectors, steps), tuned.tuner.calls
    if calls is not None and not tuned.remembered("blocking", lambda: _repays_search(tuned, calls)):
        return tuned.state(Blocker).guess(*asked)
    return tuned.state(Blocker).choose(*asked, work)


def _repays_search(tuned: TunedMatrix, calls: int) -> bool:
    prices = Prices.of(tuned.problem.matrix, tuned.context)
    saving = (1 - prices.share("blocking")) * prices.share("predict") * prices.operation("csr")
    return repays(prices.setup("blocking"), future=calls * saving)


def untimed(tuned: TunedMatrix, dtype: np.dtype[Any], steps: int) -> Plan:
    """A blocking for so many powers within another program, which may end too soon for a search."""
    vectors = 2 * tuned.problem.rows * dtype.itemsize
    return tuned.state(Blocker).guess(
        tuned.problem, tuned.product, ("powers", dtype), vectors, steps
    )


def for_linking(tuned: TunedMatrix, blocking: Plan, name: str) -> Blocking | None:
    """For a program that names this matrix. Its segments take the passes that `powers` would."""
    product, reorder = tuned.state(Blocker).arranged(tuned.product, blocking)
    if reorder is None:
        return None

    def in_passes(steps: list[Jobs]) -> list[Jobs]:
        return [phase for part in _passes(blocking, len(steps)) for phase in reorder(steps[part])]

    return Blocking(in_passes, {name: Matrix(product, tuned.problem.matrix.dtype).pipeline})


def _powers(tuned: TunedMatrix, x: Array, out: Array, blocking: Plan, steps: int) -> Array:
    if blocking["depth"] == 1:
        run = tuned.run(x.dtype)
        for row in out[:steps]:
            run.run_checked(x, row)
            x = row
        return x
    for rows in (out[part] for part in _passes(blocking, steps)):
        _compiled(tuned, blocking, listings.powers, x.dtype.char, len(rows)).run_checked(x, rows)
        x = rows[-1]
    return x


def _passes(blocking: Plan, steps: int) -> list[slice]:
    """The fewest that the depth allows, of nearly equal lengths."""
    count = -(-steps // blocking["depth"])
    return [slice(steps * i // count, steps * (i + 1) // count) for i in range(count)]


def chebyshev(
    tuned: TunedMatrix,
    coefficients: Array,
    bounds: tuple[float, float],
    x: Array,
    out: Array,
    diagonal: Array | None = None,
) -> None:
    """A series of degree one or more, in the matrix plus any `diagonal`.

    The terms have the type of `x`, even if `out` has not.
    """
    low, high = bounds
    centre, scale = low / 2 + high / 2, 2 / (high / 2 - low / 2)
    of_shift = "" if diagonal is None else x.dtype.char.lower()
    shift: float | Array = scale * centre
    if diagonal is not None:
        shift = (scale * (centre - diagonal)).astype(of_shift, copy=False)
    dtypes = x.dtype.char, coefficients.dtype.char, out.dtype.char, of_shift

    def work(blocking: Plan, degree: int) -> Array:
        depth = max(2, blocking["depth"])
        shape = dtypes, listings.first_pass(degree, depth), depth
        run = _compiled(tuned, blocking, listings.chebyshev, *shape)
        tuned.keep_only_workspace_of(run)
        run.run_checked(x, out, coefficients[: degree + 1], shift, scale)
        return out

    key, vectors, degree = ("chebyshev", x.dtype), 3 * x.nbytes, len(coefficients) - 1
    work(_blocking(tuned, key, vectors, degree, work), degree)


def _compiled(
    tuned: TunedMatrix, blocking: Plan, program: Callable[..., Program], *shape: object
) -> Executable:
    def make() -> Executable:
        # On the product's own threads, the vector steps follow its tiles: one phase for each step.
        context = replace(tuned.problem.context, threads=tuned.product.plan.threads)
        product, reorder = tuned.state(Blocker).arranged(tuned.product, blocking)
        A = Matrix(product, tuned.problem.matrix.dtype)
        return Executable(program(A, *shape), context, reorder and Blocking(reorder, {}))

    return tuned.compiled((program, blocking, shape), make)
