"""LSQR: two multiplies an iteration, each with one pass. The notation is Paige and Saunders's."""

from __future__ import annotations

from typing import Any

from specspmv.frozen import frozen
from specspmv.preconditioners.inputs import unrounded
from specspmv.program.language import Namespace
from specspmv.program.symbols import LinearMap, hypot, norm
from specspmv.runtime.arrays import Array
from specspmv.solvers import arguments
from specspmv.solvers.golub_kahan import inverse, next_u, next_v, stop_if_done, zeros
from specspmv.solvers.least_squares import fit

DEFAULT_SWEEPS = 2  # `iter_lim` is this many times the columns, as in scipy


@frozen
class Lsqr:
    """The listing. Each direction `w` is made when it is needed, in the pass that replaces `v`."""

    finds_variances: bool

    def __call__(self, v: Namespace, A: LinearMap, AH: LinearMap) -> None:
        zeros(v, "w")
        v.rho_bar, v.phi_bar = v.alpha, v.beta
        v.carried = v.lost = v.inverse_norm = 0
        with v.loop():
            v.iterations += 1
            next_u(v, A)
            v.A_norm = hypot(hypot(v.A_norm, v.damp), hypot(v.alpha, v.beta))
            v.rho_hat = hypot(v.rho_bar, v.damp)  # one rotation removes the damping
            v.lost = hypot(v.lost, v.damp / v.rho_hat * v.phi_bar)
            v.phi_bar *= v.rho_bar / v.rho_hat
            v.rho = hypot(v.rho_hat, v.beta)  # and another the subdiagonal
            v.cosine, v.sine = v.rho_hat / v.rho, v.beta / v.rho
            v.phi = v.cosine * v.phi_bar
            v.phi_bar *= v.sine

            product = AH @ v.u
            v.w = v.v * inverse(v.v_length) - v.carried * v.w
            v.x += v.phi / v.rho * v.x_unit * v.w
            if self.finds_variances:
                column = v.w * (1 / v.rho / v.A_unit)
                v.variances += (column.conj() * column).real
            v.w_norm, v.x_size = norm(v.w), norm(v.x)
            next_v(v, product)

            v.carried, v.rho_bar = v.sine * v.alpha / v.rho, -v.cosine * v.alpha
            v.inverse_norm = hypot(v.inverse_norm, v.w_norm / v.rho)
            v.condition, v.x_norm = v.A_norm * v.inverse_norm, v.x_size / v.x_unit
            v.r_norm, v.Ar_norm = hypot(v.phi_bar, v.lost), v.alpha * abs(v.sine * v.phi)
            stop_if_done(v, A, AH, settle=lambda: None)


def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> tuple[Array, int, int, float, float, float, float, float, float, Array]:
    """Minimise `norm(b - A @ x)² + damp² norm(x - x0)²` for an A of any shape.

    A: a tuned operator, a matrix, or a LinearOperator with `matvec` and `rmatvec`.
    atol, btol: with r the residual, stop when `norm(r) <= btol norm(b) + atol norm(A) norm(x)`
        (`istop` 1), or when `norm(Aᴴ r) <= atol norm(A) norm(r)` (`istop` 2). `norm(A)` is
        the `anorm` that is returned, which is at most the Frobenius norm.
    conlim: stop when the estimate of A's condition number reaches this (`istop` 3), unless it is 0.
    iter_lim: the most iterations (`istop` 7); by default twice the columns.
    show: print a line about the result.
    calc_var: whether to estimate the diagonal of the inverse of `Aᴴ A + damp² I`, as `var`.

    Returns `(x, istop, itn, r1norm, r2norm, anorm, acond, arnorm, xnorm, var)`, as scipy does. The
    norms of the residuals are true ones. `istop` is 0 if `x0` is the solution, 4 or 5 if the first
    two tests hold at the machine's precision, 6 if rounding allows no better, and -1 if NaN or
    infinity turned up.

    >>> x, istop, *_ = specspmv.solvers.lsqr([[1, 0], [1, 1], [1, 2]], [0, 2, 1])
    >>> x.round(6), istop
    (array([0.5, 0.5]), 2)
    """
    A = unrounded(A, arguments.matrix(A, "A", square=False))
    most = arguments.limit(iter_lim, "iter_lim", DEFAULT_SWEEPS * A.shape[1])
    found = fit(Lsqr(bool(calc_var)), A, b, x0, most, damp, atol, btol, conlim)
    if show:
        print(f"lsqr: {found.summary()}")
    x, var, istop, itn, r1norm, r2norm, arnorm, anorm, acond, xnorm = found
    return x, istop, itn, r1norm, r2norm, anorm, acond, arnorm, xnorm, var
