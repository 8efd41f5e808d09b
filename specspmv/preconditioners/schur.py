"""The inverse of a saddle point's Schur complement `S = B K⁻¹ G + C`, from the matrix alone.

It is made from `L = B D⁻¹ G`, where D is the diagonal of K.
S⁻¹ is a sum of up to three terms, each of which is the largest on its own kind of pressure:

    rough       a diagonal, from that of L      the mass matrix, for Stokes flow
    smooth      a cycle for L / λ + C           Darcy flow, short time steps, long channels
    constant    of rank one                     a pressure that is pinned at one node

Here λ is the least eigenvalue of D⁻¹ K. Under convection, S⁻¹ is instead the least-squares
commutator `L⁻¹ B D⁻¹ K D⁻¹ G L⁻¹` of Elman and others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from specspmv.frozen import frozen
from specspmv.multigrid import spgemm
from specspmv.multigrid.block_rows import from_csr, to_csr
from specspmv.multigrid.cycle import StoredMap
from specspmv.preconditioners.amg import Multigrid
from specspmv.preconditioners.base import inverse_of
from specspmv.preconditioners.permutation import ScaledPermutation
from specspmv.program.language import Namespace
from specspmv.program.symbols import Symbol
from specspmv.runtime.arrays import Array
from specspmv.runtime.context import Context
from specspmv.spmm.packed_matrix import prepared

# The smooth term is worth its cycle if it is so many times the rough one on the smoothest pressure.
SMOOTH_GAIN = 4.0
# The share of the rough term that stays however much the smooth one covers, as L may be singular.
LEAST_ROUGH = 0.1
# A constant is nearly null if S gives it less than this share of what its diagonal does. It is
# null, and best left alone, if it gets less than NULL_ROWS of what pinning one row would give.
NEARLY_NULL, NULL_ROWS = 0.05, 1e-3
# The ratio of K's skew part to its Hermitian part, on a smooth vector, from which the commutator
# saves more iterations than its two cycles cost.
CONVECTIVE = 0.35
# The most multiplications that forming L may take, for each entry of the blocks. Taylor-Hood
# elements take about three, and an unknown that is in most of the constraints would make L dense.
MOST_PRODUCTS = 50


@frozen(eq=False)
class Term:
    """`weight` times the maps, which are applied from first to last."""

    weight: float
    maps: Sequence[StoredMap]

    def apply(self, x: Symbol) -> Symbol:
        for factor in self.maps:
            x = factor.apply(x)
        return x if self.weight == 1 else Namespace(x.trace).given(self.weight) * x

    def arrays(self) -> Iterator[Array]:
        return (array for factor in self.maps for array in factor.arrays())


class SaddleBlocks(NamedTuple):
    """The matrix `[[K, G], [B, -C]]`, and the rows of A that make its two block rows."""

    first: Array
    second: Array
    K: sp.csr_array
    G: sp.csr_array
    B: sp.csr_array
    C: sp.csr_array


class SchurComplement:
    """Measures S on a few vectors, and chooses the `terms` of its inverse."""

    def __init__(
        self, context: Context, blocks: SaddleBlocks, cycles: dict[str, Multigrid], hermitian: bool
    ) -> None:
        self.context, self.blocks, self.cycles, self.hermitian = context, blocks, cycles, hermitian
        self.random, self.dtype = np.random.default_rng(0), blocks.K.dtype
        self.D = blocks.K.diagonal().astype(np.promote_types(self.dtype, np.float64))
        B, G = blocks.B, blocks.G
        products = np.bincount(B.indices, minlength=B.shape[1]) * np.diff(G.indptr).astype(float)
        if products.sum() > MOST_PRODUCTS * (blocks.K.nnz + B.nnz + G.nnz):
            raise unsuited(f"unknown {blocks.first[products.argmax()]} is in too many constraints")
        scaled = sp.csr_array((B.data / self.D[B.indices], B.indices, B.indptr), B.shape)
        L = spgemm.product(context, from_csr(context, scaled, 1), from_csr(context, G, 1))
        self.L = to_csr(context, L, self.D.dtype).sorted_indices()
        self.sizes = abs(self.L.diagonal() + blocks.C.diagonal())
        if len(rows := blocks.second[self.sizes == 0]):
            raise unsuited(f"row {rows[0]} has a zero diagonal, and constrains nothing")

    def terms(self) -> dict[str, Term]:
        K, C, D = self.blocks.K, self.blocks.C, self.D
        smooth = self.cycles["K"] @ (D * self.random.random(len(D)))
        image = K @ smooth
        if not self.hermitian and not C.nnz and self._is_convective(smooth, image):
            return {"commutator": self._commutator()}
        least = np.vdot(smooth, image) / np.vdot(smooth, D * smooth)
        if self.hermitian and not least.real > -np.finfo(self.dtype).eps:
            raise unsuited("its first block is indefinite")
        least, rough = max(abs(least), float(np.finfo(self.dtype).eps)), self._roughness()
        diagonal = rough * self.L.diagonal() + C.diagonal()
        diagonal = diagonal.real if self.hermitian else diagonal
        constant, share = self._constant(diagonal), 1.0
        cycle = self._cycle(self.L + least * C)
        terms = {} if constant is None else {"constant": constant}
        if least * self._smoothness(cycle, diagonal) > SMOOTH_GAIN or least * rough > 1 / 2:
            terms["amg"], share = Term(least, [inverse_of(cycle)]), 1 - least * rough
        factors = (max(share, LEAST_ROUGH) / diagonal).astype(self.dtype)
        return {"diagonal": Term(1, [ScaledPermutation(self.context, None, factors)]), **terms}

    def _cycle(self, matrix: sp.csr_array) -> Multigrid:
        return renew(self.cycles, "L", matrix.astype(self.dtype, copy=False), None, self.context)

    def _energy(self, p: Array) -> complex:
        """`p.H B K⁻¹ G p`, with the cycle for K."""
        return complex(np.vdot(p, self.blocks.B @ (self.cycles["K"] @ (self.blocks.G @ p))))

    def _roughness(self) -> float:
        """The ratio of `B K⁻¹ G` to the diagonal of L, on a random pressure."""
        p = self.random.standard_normal(len(self.sizes)) / np.sqrt(self.sizes)
        expected = complex(np.vdot(p, self.L.diagonal() * p))
        return abs(self._energy(p) / expected) if expected else 1.0

    def _smoothness(self, cycle: Multigrid, diagonal: Array) -> float:
        """The ratio of the cycle to `1 / diagonal`, on a smooth pressure with no constant in it."""
        weights = abs(diagonal) / abs(diagonal).sum()
        p, ratio = self.random.standard_normal(len(weights)), 0.0
        for _ in range(3):
            p = p - weights @ p
            if not (length := np.sqrt(weights @ abs(p) ** 2)):
                break
            before, p = p / length, cycle @ (diagonal * p / length)
            ratio = float(abs(np.vdot(before, weights * p)))
        return ratio

    def _constant(self, diagonal: Array) -> Term | None:
        """The inverse of S on a constant pressure, if that is nearly null."""
        rows = len(diagonal)
        energy = self._energy(np.ones(rows)) + self.blocks.C.sum()
        if not NULL_ROWS / rows < abs(energy / diagonal.sum()) < NEARLY_NULL:
            return None
        ones = np.ones((1, rows), self.dtype)
        maps = [prepared(self.context, sp.csr_array(matrix)) for matrix in (ones, ones.T)]
        return Term(float((1 / energy).real), maps)

    def _is_convective(self, smooth: Array, image: Array) -> bool:
        mirrored = (smooth.conj() @ self.blocks.K).conj()
        skew, even = (abs((image + sign * mirrored) / self.D).sum() for sign in (-1, 1))
        return bool(skew > CONVECTIVE * even)

    def _commutator(self) -> Term:
        context, blocks = self.context, self.blocks
        cycle = inverse_of(self._cycle(self.L))
        scaling = ScaledPermutation(context, None, (1 / self.D).astype(self.dtype))
        G, K, B = (prepared(context, matrix) for matrix in (blocks.G, blocks.K, blocks.B))
        return Term(1, [cycle, G, scaling, K, scaling, B, cycle])


def renew(
    cycles: dict[str, Multigrid], name: str, A: sp.csr_array, modes: Any, context: Context
) -> Multigrid:
    """Update the cycle of this name, or make it."""
    if name in cycles:
        cycles[name].update(A)
    else:
        cycles[name] = Multigrid(A, modes, "auto", context)
    return cycles[name]


def unsuited(reason: str) -> ValueError:
    return ValueError(f"saddle does not suit this matrix: {reason}")
