"""pyamg's smoothers, each as the approximate inverses N of its steps `x += N @ (b - A @ x)`.

Its block smoothers set `x_i = Dinv_i (b_i - sum of A_ij x_j for j != i)`. That is such a step only
if `Dinv` is the inverse of the diagonal blocks D. Otherwise it also adds `(Dinv D - I) x`.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.matrix.canonical import canonical
from specspmv.multigrid.cycle import InexactSweep, StoredMap, stored
from specspmv.multigrid.smoothers import JacobiSweep
from specspmv.plan import NotApplicable
from specspmv.program.row_factors import RowFactors
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.runtime.lazy import cached_property
from specspmv.spmm.packed_matrix import PackedMatrix, prepared
from specspmv.trisolve.tuned import TunedTriangle
from specspmv.tuning.tuner import Tuner

TRIANGULAR_SOLVES = 60  # expected with each triangle, which tells the tuner what set-up pays
# For each sweep of Gauss-Seidel, whether it solves with the lower triangle.
DIRECTIONS = {"forward": (True,), "backward": (False,), "symmetric": (True, False)}
# The keywords that pyamg's set-up binds to each function of `pyamg.relaxation.relaxation`.
SETTINGS = {
    "jacobi": {"iterations", "omega"},
    "gauss_seidel": {"iterations", "sweep"},
    "block_jacobi": {"iterations", "omega", "Dinv", "blocksize"},
    "block_gauss_seidel": {"iterations", "sweep", "Dinv", "blocksize"},
}
ROUNDINGS = 100  # machine epsilons, up to which `Dinv D` is the identity


@frozen(eq=False)
class Chain:
    """Maps that are applied in turn."""

    maps: Sequence[StoredMap]

    def apply(self, x: Symbol) -> Symbol:
        for each in self.maps:
            x = each.apply(x)
        return x

    def arrays(self) -> Iterator[Array]:
        return (array for each in self.maps for array in each.arrays())


@frozen(eq=False)
class Horner:
    """A polynomial in A, with its highest coefficient first."""

    A: PackedMatrix
    coefficients: Sequence[complex]

    def apply(self, x: Symbol) -> Symbol:
        x = stored(x)
        y = self.coefficients[0] * x
        for coefficient in self.coefficients[1:]:
            y = coefficient * x + self.A.apply(y)
        return y

    def arrays(self) -> Iterator[Array]:
        return self.A.arrays()


class Relaxations:
    """Translates the smoothers of one level. Pre- and post-smoothers share their triangles."""

    def __init__(self, context: Context, matrix: sp.csr_array) -> None:
        self.context, self.matrix = context, matrix
        self._gauss_seidel: dict[tuple[bool, int], StoredMap] = {}  # by triangle and `id(Dinv)`

    @cached_property
    def A(self) -> PackedMatrix:
        return prepared(self.context, self.matrix)

    def sweeps(self, smoother: Any) -> list[StoredMap]:
        name, settings = described(smoother)
        if name == "none":
            return []
        once: list[StoredMap]
        omega, blocks = settings.get("omega", 1.0), settings.get("Dinv")
        if name in ("chebyshev", "richardson"):
            once = [Horner(self.A, [complex(c) for c in settings.get("coefficients", [omega])])]
        elif name in ("jacobi", "block_jacobi"):
            once = [self._sweep(omega, blocks, None)]
        else:
            once = [self._triangular(low, blocks) for low in DIRECTIONS[settings["sweep"]]]
        return once * settings["iterations"]

    def _triangular(self, lower: bool, blocks: Array | None) -> StoredMap:
        if (key := (lower, id(blocks))) not in self._gauss_seidel:
            self._gauss_seidel[key] = self._sweep(1.0, blocks, lower)
        return self._gauss_seidel[key]

    def _sweep(self, omega: float, blocks: Array | None, lower: bool | None) -> StoredMap:
        """`S = omega D⁻¹`, for Jacobi; or `(D + L)⁻¹` as `(I + S L)⁻¹ S`, or the same for U."""
        scaling, S = self._scaling(omega, blocks)
        solves = []
        if lower is not None:
            side = 1 if blocks is None else blocks.shape[1]
            strict = canonical(S @ self._part(np.less if lower else np.greater, side))
            tuner = Tuner("predict", None, False, TRIANGULAR_SOLVES)
            solves = [
                TunedTriangle.of(strict, self.context, tuner, lower=lower, unit_diagonal=True)
            ]
        if blocks is not None:
            identity = sp.eye_array(S.shape[0], dtype=S.dtype)
            defect = canonical(
                S @ self._part(np.equal, blocks.shape[1]) - omega * identity, S.dtype
            )
            if (abs(defect.data) > ROUNDINGS * np.finfo(S.dtype).eps * abs(omega)).any():
                return InexactSweep(scaling, prepared(self.context, defect), Chain(solves))
        return Chain([scaling, *solves])

    def _scaling(self, omega: float, blocks: Array | None) -> tuple[StoredMap, sp.csr_array]:
        """`omega` over the diagonal, or times the inverses of its `blocks`; also as a matrix."""
        if blocks is None:
            diagonal = self.matrix.diagonal()
            factors = np.divide(omega, diagonal, out=np.zeros_like(diagonal), where=diagonal != 0)
            return JacobiSweep(1.0, RowFactors(factors)), sp.diags_array(factors, format="csr")
        nodes = np.arange(len(blocks) + 1)
        matrix = canonical(sp.bsr_array((omega * blocks, nodes[:-1], nodes)), self.matrix.dtype)
        return prepared(self.context, matrix), matrix

    def _part(self, compare: np.ufunc, side: int) -> sp.csr_array:
        """The blocks of the matrix for which `compare(column, row)` holds."""
        A = self.matrix
        nodes = np.repeat(np.arange(A.shape[0], dtype=np.int32) // side, np.diff(A.indptr))
        kept = np.flatnonzero(compare(A.indices // side, nodes))
        arrays = A.data[kept], A.indices[kept], np.searchsorted(kept, A.indptr)
        return sp.csr_array(arrays, A.shape)


def described(smoother: Any) -> tuple[str, dict[str, Any]]:
    """The name and settings of a smoother that can be translated.

    pyamg binds the settings to some as keywords, and keeps those of others in a closure.
    Its `sor` is left out, because whether that heeds `omega` depends on the sweep and the format.
    """
    is_bound = type(smoother) is partial
    function = smoother.func if is_bound else smoother
    name = getattr(function, "__name__", repr(function))
    if is_bound and name in SETTINGS and is_defined_in(function, "pyamg.relaxation.relaxation"):
        given = {key for key, value in smoother.keywords.items() if value is not None}
        if smoother.args or given != SETTINGS[name]:
            raise NotApplicable(
                f"the smoother {name} can be converted with the settings {sorted(SETTINGS[name])}, "
                f"not {sorted(given)}"
            )
        return name, smoother.keywords
    is_closure = not is_bound and is_defined_in(function, "pyamg.relaxation.smoothing")
    if is_closure and name in ("chebyshev", "richardson", "none"):
        return name, dict(inspect.getclosurevars(function).nonlocals)
    raise NotApplicable(f"the smoother {name} cannot be converted")


def is_defined_in(function: Any, module: str) -> bool:
    """Whether a function or method comes from the module. A wrapper may copy `__module__`."""
    return bool(getattr(function, "__globals__", {}).get("__name__") == module)
