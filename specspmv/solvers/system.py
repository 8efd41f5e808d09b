"""One solve by scipy's conventions: from its arguments to the driver, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.adaptive.system_matrix import SolveClock, SystemMatrix
from specspmv.operator.inside import tuned_of
from specspmv.operator.operands import flat
from specspmv.operator.operator import Operator
from specspmv.preconditioners.inputs import unrounded
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.solvers import arguments
from specspmv.solvers.arguments import NO_LIMIT
from specspmv.solvers.driver import Column, Driver
from specspmv.solvers.restarts import Listing

DEFAULT_SWEEPS = 10  # `maxiter` is this many times the rows

Solution = tuple[Array, int]


def solve(
    listing: Listing,
    A: Any,
    b: Any,
    x0: Any,
    rtol: float,
    atol: float,
    maxiter: int | None,
    M: Any,
    callback: Callable[[Any], object] | None,
    shift: float = 0.0,
    steps: int = 1,
) -> Solution:
    """Run a solver's listing for `A - shift I`. `steps` is the length of its matrix powers."""
    arguments.check_callback(callback)
    rtol, atol = arguments.tolerance(rtol, "rtol"), arguments.tolerance(atol, "atol")
    original, A = A, arguments.matrix(A, "A")
    b, guess = arguments.vector(b, "b", A.shape), arguments.guess(x0, A.shape)
    M = arguments.preconditioner(M, A, getattr(original, "psolve", None))
    maxiter = arguments.limit(maxiter, "maxiter", DEFAULT_SWEEPS * len(b))
    dtype = arguments.element_type(A, b, M, guess)
    if not len(b):
        return np.zeros(0, dtype), 0
    A, column = unrounded(original, A, dtype), Column(flat(b, dtype), rtol, atol, callback)
    x0 = flat(guess, dtype) if isinstance(guess, np.ndarray) else guess
    M, clock = arguments.built(M, A, dtype, 2 * maxiter), None
    if type(A) is sp.csr_array:
        plain = SystemMatrix(A, A, Context.of(None, cache=True))
        A, clock = plain.tuned, SolveClock(plain)
    elif isinstance(A, Operator):
        A = tuned_of(A)
    driver = Driver(listing, A, M, (lambda: clock.kernels()[0]) if clock else None, shift, steps)
    try:
        x, _, info, *_ = driver.run(column, x0, min(maxiter, NO_LIMIT))
    finally:
        driver.trim()
    return x, maxiter if info == NO_LIMIT else info
