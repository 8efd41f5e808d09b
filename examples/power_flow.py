"""Find the voltages of a power grid by Newton's method, with `factorize` and `update`.

Bus 0 balances the grid. Every other bus injects a known real power. A generator also holds the size
of its voltage, and a load draws a known reactive power.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

import specspmv


def admittances(side: int, rng: np.random.Generator) -> sp.csr_array:
    """Buses on a square, with a line along each row and some between the rows."""
    buses = np.arange(side * side).reshape(side, side)
    is_tie = rng.random((side - 1, side)) < 0.3
    is_tie[:, 0] = True
    start = np.r_[buses[:, :-1].ravel(), buses[:-1][is_tie]]
    end = np.r_[buses[:, 1:].ravel(), buses[1:][is_tie]]
    identity = sp.eye_array(buses.size, format="csr")
    lines = identity[start] - identity[end]
    impedances = rng.uniform(0.02, 0.08, len(start)) * (0.2 + 1j)
    return (lines.T @ sp.diags_array(1 / impedances) @ lines).tocsr()


def powers(Y: sp.csr_array, state: np.ndarray) -> np.ndarray:
    """The real and then the reactive powers, from the voltages' angles and then their sizes."""
    angles, sizes = np.split(state, 2)
    V = sizes * np.exp(1j * angles)
    S = V * (Y @ V).conj()
    return np.r_[S.real, S.imag]


def jacobian(Y: sp.csr_array, state: np.ndarray) -> sp.csr_array:
    angles, sizes = np.split(state, 2)
    V = sizes * np.exp(1j * angles)
    own = sp.diags_array(V * (Y @ V).conj())
    others = sp.diags_array(V) @ (Y @ sp.diags_array(V)).conj()
    both = sp.hstack([1j * (own - others), (own + others) @ sp.diags_array(1 / sizes)])
    return sp.vstack([both.real, both.imag], format="csr")


def main(side: int = 50) -> None:
    rng, buses = np.random.default_rng(0), side * side
    Y, is_load = admittances(side, rng), rng.random(buses) < 0.85
    is_load[0] = False
    unknown = np.r_[np.arange(buses) > 0, is_load]
    x, y = np.indices((side, side)).reshape(2, -1) / side
    exact = np.r_[0.4 * np.sin(5 * x) * np.cos(3 * y), 1 - 0.01 * is_load * rng.random(buses)]
    scheduled = powers(Y, exact)

    state = np.r_[np.zeros(buses), np.ones(buses)]  # a flat start
    factors = specspmv.factorize(jacobian(Y, state)[unknown][:, unknown])
    for step in range(1, 11):
        state[unknown] += factors.solve((scheduled - powers(Y, state))[unknown])
        mismatch = abs(scheduled - powers(Y, state))[unknown].max()
        print(f"step {step}: mismatch {mismatch:.1e}")
        if mismatch < 1e-11:
            break
        factors.update(jacobian(Y, state)[unknown][:, unknown])  # the analysis is kept

    print(factors.explain())
    assert abs(state - exact).max() < 1e-8


if __name__ == "__main__":
    main()
