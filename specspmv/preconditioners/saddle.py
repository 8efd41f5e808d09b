"""A block preconditioner for saddle points `[[K, G], [B, -C]]`, whose rows may be in any order.

K gets a multigrid cycle, and `schur.py` approximates the Schur complement `S = B K⁻¹ G + C`.
For the parts f and g of a vector:

    Hermitian, for MINRES:    p = S⁻¹ g / 3     u = K⁻¹ f
    otherwise, for GMRES:     p = -S⁻¹ g        u = K⁻¹ (f - G p)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from specspmv.analysis.problem import Problem
from specspmv.analysis.symmetry import symmetry
from specspmv.frozen import frozen
from specspmv.multigrid.choice import order_by_node
from specspmv.multigrid.cycle import StoredMap, stored
from specspmv.preconditioners.amg import Multigrid, checked_modes
from specspmv.preconditioners.base import Inverse, Preconditioner, inverse_of
from specspmv.preconditioners.inputs import CacheChoice, context_for, entries
from specspmv.preconditioners.schur import SaddleBlocks, SchurComplement, Term, renew, unsuited
from specspmv.program.symbols import Symbol, promoted
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.spmm.packed_matrix import prepared

# The weight of S⁻¹ for MINRES. A smaller one draws the positive eigenvalues together, and a larger
# one keeps the negative ones from zero.
SCHUR_WEIGHT = 1 / 3


def constraints(diagonal: Array) -> Array | None:
    """Which rows form the second block, or None if the diagonal is not that of a saddle point.

    They are those whose entry is zero, or has the rarer sign. They cannot outnumber the others.
    """
    positive, negative = diagonal.real > 0, diagonal.real < 0
    is_second = ~(positive if positive.sum() >= negative.sum() else negative)
    return is_second if 0 < 2 * is_second.sum() <= len(diagonal) else None


def saddle(
    A: Any, near_nullspace: Any = None, *, threads: int | None = None, cache: CacheChoice = True
) -> SaddlePreconditioner:
    """A block preconditioner for a saddle point, with multigrid on its first block.

    A: a square matrix or a tuned operator, whose diagonal `constraints` accepts.
    near_nullspace: as for `amg`, with a row for each row of A or of its first block.
    threads, cache: as for `tune`.

    For a Hermitian A it is positive definite, and suits `minres`. Otherwise it suits `gmres`.
    """
    return SaddlePreconditioner(A, near_nullspace, context_for(A, threads, cache))


@frozen(eq=False)
class BlockInverse:
    """An `Inverse`. It is block diagonal, or else triangular with G for its `coupling`."""

    context: Context
    dtype: str
    gathers: Sequence[StoredMap]  # from a whole vector to each block's part
    scatters: Sequence[StoredMap]
    first: Term
    schur: dict[str, Term]
    coupling: StoredMap | None

    def apply(self, x: Symbol) -> Symbol:
        x = stored(x.astype(promoted(x.dtype, self.dtype)))
        f, g = (stored(gather.apply(x)) for gather in self.gathers)
        p, *others = [term.apply(g) for term in self.schur.values()]
        p = stored(sum(others, p))
        u = self.first.apply(f - self.coupling.apply(p) if self.coupling else f)
        return self.scatters[0].apply(u) + self.scatters[1].apply(p)

    def arrays(self) -> Iterator[Array]:
        for part in (*self.gathers, *self.scatters, self.first, *self.schur.values()):
            yield from part.arrays()
        yield from self.coupling.arrays() if self.coupling else ()


class SaddlePreconditioner(Preconditioner):
    """What `saddle` returns."""

    _inverse: BlockInverse

    def __init__(self, A: Any, near_nullspace: Any, context: Context) -> None:
        matrix = entries(A, "saddle")
        self._context, self._cycles = context, dict[str, Multigrid]()
        self._modes = None if near_nullspace is None else np.array(near_nullspace)
        self._first: Array = np.empty(0, np.intp)
        super().__init__(self._built(matrix), matrix.dtype, matrix.shape[0])

    @property
    def is_hermitian(self) -> bool:
        """Whether it is Hermitian positive definite, as it is for a Hermitian A."""
        return self._inverse.coupling is None

    def update(self, A: Any) -> None:
        """Rebuild for a new matrix. The same pattern keeps the aggregates of the cycles."""
        matrix = entries(A, "saddle", self.shape)
        self._use(self._built(matrix))
        self.dtype = matrix.dtype

    def __repr__(self) -> str:
        inverse, form = self._inverse, "diagonal" if self.is_hermitian else "triangular"
        schur = f"{' + '.join(inverse.schur)} for {self.shape[0] - len(self._first):,} constraints"
        return f"<saddle of {self.dtype}: block {form}, {schur}, amg on {inverse.first.maps[0]}>"

    def _make_adjoint(self) -> Inverse:
        if not self.is_hermitian:
            raise NotImplementedError(f"{self!r} is not Hermitian, and has no adjoint")
        return self._inverse

    def _built(self, A: sp.csr_array) -> BlockInverse:
        context, diagonal = self._context, A.diagonal()
        blocks = _blocks(A, diagonal)
        hermitian = symmetry(Problem(A, context), diagonal).is_hermitian
        cycles = dict(self._cycles) if np.array_equal(blocks.first, self._first) else {}
        renew(cycles, "K", blocks.K, self._first_modes(blocks), context)
        schur = SchurComplement(context, blocks, cycles, hermitian).terms()
        sign = float(np.sign(diagonal[blocks.first[0]].real)) if hermitian else 1.0
        weight = sign * SCHUR_WEIGHT if hermitian else -1.0
        selections = [_selection(rows, A) for rows in (blocks.first, blocks.second)]
        self._cycles, self._first = cycles, blocks.first
        return BlockInverse(
            context,
            A.dtype.char,
            [prepared(context, selection) for selection in selections],
            [prepared(context, selection.T.tocsr()) for selection in selections],
            Term(sign, [inverse_of(cycles["K"])]),
            {name: Term(weight * term.weight, term.maps) for name, term in schur.items()},
            None if hermitian else prepared(context, blocks.G),
        )

    def _first_modes(self, blocks: SaddleBlocks) -> Array | None:
        if (modes := self._modes) is None:
            return None
        if modes.shape[:1] == blocks.first.shape:
            return modes[np.searchsorted(np.sort(blocks.first), blocks.first)]
        return checked_modes(modes, len(blocks.first) + len(blocks.second))[blocks.first]


def _blocks(A: sp.csr_array, diagonal: Array) -> SaddleBlocks:
    if (is_second := constraints(diagonal)) is None:
        raise unsuited(
            "at least one entry of its diagonal, and at most half, must be zero or differ in sign "
            "from the rest"
        )
    first, second = np.flatnonzero(~is_second), np.flatnonzero(is_second)
    upper, lower = A[first], A[second]
    K, C = upper[:, first], -lower[:, second]
    if (order := order_by_node(K)) is not None:
        first, K = first[order], K[order][:, order]
        upper = A[first]
    C.eliminate_zeros()
    if len(rows := second[(diagonal[second] == 0) & (np.diff(C.indptr) > 0)]):
        raise unsuited(f"row {rows[0]} has a zero diagonal, but involves another constraint")
    return SaddleBlocks(first, second, K, upper[:, second], lower[:, first], C)


def _selection(rows: Array, A: sp.csr_array) -> sp.csr_array:
    """These rows of the identity."""
    index, ones = A.indices.dtype, np.ones(len(rows), A.dtype.char.lower())
    arrays = ones, rows.astype(index), np.arange(len(rows) + 1, dtype=index)
    return sp.csr_array(arrays, (len(rows), A.shape[0]))
