"""The V-cycle as one straight-line listing, and the kernels of its matrices.

x = sweeps from zero            the first needs no multiply
x += P @ cycle(R @ (b - A @ x))
x = sweeps from x               each is x + N @ (b - A @ x), in the phase of its multiply
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from specspmv.frozen import frozen
from specspmv.program.language import Namespace
from specspmv.program.symbols import Symbol, binade, maximum, minimum, norm, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.spmm.packed_matrix import PackedMatrix


class StoredMap(Protocol):
    """A linear map in a listing, with the arrays that it holds."""

    def apply(self, x: Symbol) -> Symbol: ...

    def arrays(self) -> Iterable[Array]: ...


@frozen(eq=False)
class InexactSweep:
    """A sweep that adds `inverse @ (scaling @ (b - A @ x) + defect @ x)`, even to an exact x.

    That is block relaxation whose `scaling` is not the inverse of the diagonal blocks.
    """

    scaling: StoredMap
    defect: StoredMap
    inverse: StoredMap

    def apply(self, x: Symbol, iterate: Symbol | None = None) -> Symbol:
        x = self.scaling.apply(x)
        return self.inverse.apply(x if iterate is None else stored(x) + self.defect.apply(iterate))

    def arrays(self) -> Iterator[Array]:
        return (a for part in (self.scaling, self.defect, self.inverse) for a in part.arrays())


@frozen(eq=False)
class Level:
    """A matrix, with its pre-smoother's sweeps (`before`) and its post-smoother's (`after`).

    The last level has no transfers. If it is solved directly, that is its one sweep, and it
    needs no matrix either.
    """

    rows: int
    nnz: int
    dtype: str
    A: PackedMatrix | None
    before: Sequence[StoredMap]
    after: Sequence[StoredMap] = ()
    transfers: tuple[PackedMatrix, PackedMatrix] | None = None  # R and P

    def arrays(self) -> Iterator[Array]:
        for part in (self.A, *self.before, *self.after, *(self.transfers or ())):
            yield from part.arrays() if part else ()

    def residual(self, b: Symbol, x: Symbol | None) -> Symbol:
        """`b - A @ x`, where None stands for a zero x."""
        if x is None:
            return b
        assert self.A is not None
        return b - self.A.apply(x)

    def smoothed(self, sweeps: Sequence[StoredMap], b: Symbol, x: Symbol | None) -> Symbol | None:
        for sweep in sweeps:
            r = self.residual(b, x)
            change = sweep.apply(r, x) if isinstance(sweep, InexactSweep) else sweep.apply(r)
            x = stored(change if x is None else x + change)
        return x


@frozen(eq=False)
class Cycle:
    """An `Inverse`: one V-cycle from zero. Its levels are those of `scale` times the matrix."""

    context: Context
    levels: Sequence[Level]
    scale: float = 1.0

    @property
    def is_single(self) -> bool:
        return any(level.dtype in "fF" for level in self.levels)

    def apply(self, x: Symbol) -> Symbol:
        wide = promoted(x.dtype, self.levels[0].dtype)
        if not self.is_single and self.scale == 1:
            return self._descend(0, x.astype(wide))
        # A power of two brings the vector into the range of single precision, and rounds nothing.
        x, tiny = stored(x), float(np.finfo(wide).tiny)
        unit = stored(minimum(maximum(binade(norm(x)), tiny), 1 / tiny))
        inward, outward = stored(1 / unit), stored(unit * Namespace(x.trace).given(self.scale))
        return self._descend(0, x.astype(wide) * inward).astype(wide) * outward

    def _descend(self, depth: int, b: Symbol) -> Symbol:
        level = self.levels[depth]
        b = stored(b.astype(promoted(level.dtype, "F" if b.dtype in "FD" else "f")))
        x = level.smoothed(level.before, b, None)
        if level.transfers:
            R, P = level.transfers
            correction = self._descend(depth + 1, R.apply(level.residual(b, x)))
            if x is None:
                x = stored(P.apply(correction))
            else:
                target = x.stored()
                # As data, or a solver's control flow would set it once for each level.
                one = Namespace(x.trace).given(1)
                P.kernels(x.columns(level.rows)).update(x, correction, one, one)
                x = Symbol.of(x.trace, target)
        x = level.smoothed(level.after, b, x)
        assert x is not None
        return x

    def arrays(self) -> Iterator[Array]:
        return (array for level in self.levels for array in level.arrays())

    @property
    def complexity(self) -> float:
        """Operator complexity: the entries of all the levels' matrices, over the finest's."""
        return sum(level.nnz for level in self.levels) / max(self.levels[0].nnz, 1)

    def __str__(self) -> str:
        rows = " > ".join(f"{level.rows:,}" for level in self.levels)
        precision = "single" if self.is_single else "double"
        return f"rows {rows}, operator complexity {self.complexity:.2f}, {precision} precision"


def stored(value: Symbol) -> Symbol:
    """The value in a variable, so that it is worked out once."""
    return Symbol.of(value.trace, value.stored())
