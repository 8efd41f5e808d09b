"""The Arnoldi process in blocks of s vectors, which read the old basis twice between them.

From the newest basis vector `w_0`, a block follows the Chebyshev recurrence of B = M A:

    beta w_(i+1) = B w_i - alpha w_i - gamma w_(i-1)

Its coefficients are the means of the three central diagonals of the Hessenberg matrix `H` in the
last block, so they fit an ellipse to the spectrum, and are real if the problem is. One sweep finds
the block's projections on the basis and its Gram matrix, and a second subtracts the former and
divides by the Cholesky factor of the rest: a tall-skinny QR. Both are repeated if orthogonality has
suffered. A block is cut short at the first vector that adds too little or would spoil `H`, and the
next ones grow back by a vector each.

With a diagonal M, a whole block's recurrence is one straight segment of multiplies, which the
linker can block as it does matrix powers.

`F` has the coordinates of `w_(-1)` to `w_s` in the basis, from which the columns of `H` follow.
The least-squares problem is that of `arnoldi`, whose `begin` and `grow` this class replaces. It
reads the `aim` of `gmres`, and its `lowest` residual at the start of an earlier cycle.
"""

from __future__ import annotations

import math

from specspmv.frozen import frozen
from specspmv.program.indexed import ScalarArray
from specspmv.program.language import NamedMatrix, Namespace, array, vector
from specspmv.program.symbols import (
    LinearMap,
    Operand,
    Symbol,
    dot,
    isfinite,
    maximum,
    minimum,
    norm,
    sqrt,
    where,
)
from specspmv.solvers import arnoldi
from specspmv.solvers.maps import is_elementwise
from specspmv.solvers.restarts import limits

MOST_STEPS = 8  # more would spill the sums of a sweep out of the registers, and lose rank anyway
MOST_SWEEPS = 3  # of one block's QR. A vector that is not orthogonal by then is only rounding
# Powers of the machine epsilon. A vector must keep so much of its squared length, for the Cholesky
# factor to be accurate; and its overlap with the basis may be so large.
LEAST_KEPT, MOST_OVERLAP = 0.5, 0.6
# The error of a column of H may always be so many roundings, and more if a matrix of this condition
# would still meet the cycle's aim. Both balance long blocks against a further cycle.
SAFE_GROWTH, CONDITION = 100, 1e5


@frozen
class BlockArnoldi:
    """For blocks of up to `steps` vectors, in cycles of up to `most`."""

    steps: int
    most: int

    def declare(self, v: Namespace) -> None:
        dtype, s, pitch = v.b.dtype, self.steps, self.most + 2
        arnoldi.declare(v, self.most, spare=s - 1)
        v.pitch = v.given(pitch)
        v.H, v.F = array(dtype, pitch * self.most), array(dtype, pitch * (s + 2))
        v.C, v.G = array(dtype, pitch * s), array(dtype, s * s)
        v.growth = array("d", self.most)
        for i in range(s):
            setattr(v, f"w{i}", vector(dtype, v.b.length))
            setattr(v, f"w{i}", 0)
            setattr(v, f"c{i}", array(dtype, self.most + 1))
        v.alpha = v.gamma = v.given(0).astype("D" if dtype in "FD" else "d")
        v.beta, v.reach, v.built = 0, 1, 0

    def begin(self, v: Namespace, M: LinearMap) -> None:
        v.w0 = M @ v.r
        v.g[0] = v.estimate = norm(v.w0)
        v.k, v.built, v.exhausted = 0, 0, (v.estimate == 0) | ~isfinite(v.estimate)
        v.V[0] = v.w0 * (1 / v.estimate)
        # No cycle is expected to go below its aim, or to gain over twice the digits of the last.
        gain = v.estimate * v.unit / v.lowest
        v.bottom = maximum(v.aim / v.unit, v.estimate * gain * gain)

    def grow(self, v: Namespace, A: LinearMap, M: LinearMap) -> None:
        """Take one more dimension, from a new block if the last is used up."""
        with v.when(v.k == v.built):
            self._powers(v, A, M)
            self._orthonormalise(v)
            _limit_growth(v)
            _hessenberg(v)
            v.built += v.taken
            v.reach = where(v.taken < v.asked, v.taken, minimum(v.reach + 1, self.steps))
        v.column, v.lengths[v.k], v.before = v.k * (v.k + 1) * 0.5, 1, 0
        with v.range(0, v.k + 1) as i:
            v.R[v.column + i] = v.H[v.k * v.pitch + i]
            v.before += abs(v.R[v.column + i])
        v.left = v.H[v.k * v.pitch + v.k + 1].real
        with v.when(~isfinite(v.before + v.left)):
            v.estimate = math.nan
            v.break_if(True)
        v.exhausted = v.left <= limits(v)[0] * v.before
        arnoldi.rotate(v, where(v.exhausted, 0, v.left))
        v.k += 1

    def _vector(self, v: Namespace, i: int) -> Symbol:
        """`w_(i+1)`."""
        return getattr(v, f"w{i}") if i >= 0 else v.V[maximum(v.k + i + 1, 0)]

    def _powers(self, v: Namespace, A: LinearMap, M: LinearMap) -> None:
        with v.when(~(v.beta > 0)):  # the first block knows nothing of B, not even its scale
            v.beta = norm(M @ (A @ v.V[v.k]))
            v.beta = where(v.beta == 0, 1, v.beta)
        v.asked = v.taken = minimum(v.reach, v.given(self.most) - v.k)
        v.scale, v.of_last, v.of_older = 1 / v.beta, v.alpha / v.beta, v.gamma / v.beta
        v.of_oldest, v.singly = where(v.k > 0, v.of_older, 0), v.asked
        is_straight = is_elementwise(M) and isinstance(A, NamedMatrix)
        if is_straight:
            with v.when(v.asked == self.steps):
                for i in range(self.steps):
                    self._step(v, A, M, i)
                v.singly = 0
        for i in range(self.steps - is_straight):
            with v.when(v.singly > i):
                self._step(v, A, M, i)

    def _step(self, v: Namespace, A: LinearMap, M: LinearMap, i: int) -> None:
        last, older = self._vector(v, i - 1), self._vector(v, i - 2)
        product, of_older = M @ (A @ last), v.of_older if i else v.of_oldest
        setattr(v, f"w{i}", v.scale * product - v.of_last * last - of_older * older)

    def _orthonormalise(self, v: Namespace) -> None:
        s, overlap = self.steps, limits(v)[0] ** MOST_OVERLAP
        coefficients: list[ScalarArray] = [getattr(v, f"c{i}") for i in range(s)]
        v.size, v.sweeps = v.k + 1, 0
        with v.range(-1, v.taken + 1) as i, v.range(0, v.pitch) as j:
            v.F[_place(v, i, j)] = where(j == v.k + i, 1, 0)
        with v.loop():
            block = [self._vector(v, i) for i in range(s)]
            v.V.project(v.size, *zip(block, coefficients, strict=True))
            products = {i * s + j: dot(block[j], block[i]) for i in range(s) for j in range(i + 1)}
            for place, product in products.items():
                v.G[place] = product
            with v.range(0, v.size) as j:
                for n, c in enumerate(coefficients):
                    v.C[n * v.pitch + j] = c[j]
                    c[j] = -c[j]
            _cholesky(v, s)
            _change_coordinates(v, s)
            self._subtract_and_divide(v, coefficients)
            v.sweeps, v.overlap = v.sweeps + 1, abs(v.c[v.k + v.taken] - 1)
            with v.range(0, v.k + v.taken) as j:
                v.overlap = maximum(v.overlap, abs(v.c[j]))
            v.break_if(~(v.overlap > overlap) | (v.sweeps == MOST_SWEEPS))
        with v.when(v.overlap > math.sqrt(overlap)):
            v.taken, v.F[_place(v, 1, v.k + 1)] = 1, 0

    def _subtract_and_divide(self, v: Namespace, coefficients: list[ScalarArray]) -> None:
        """The same sweep leaves in `c` the projections of the last vector, which are the worst."""
        s = self.steps
        for i in range(s):
            v.pivot = where(v.taken > i, v.G[i * s + i].real, 0)
            v.G[i * s + i] = where(v.pivot > 0, 1 / v.pivot, 0)
        v.new_size = v.size + v.taken
        for n, c in enumerate(coefficients):
            v.V.combine(v.size, c, into=self._vector(v, n))
        for i in range(s):
            rest = self._vector(v, i)
            for j in range(i):
                rest = rest - v.G[i * s + j] * self._vector(v, j)
            setattr(v, f"w{i}", rest * v.G[i * s + i].real)
            v.V[v.size + i] = self._vector(v, i)
        v.V.project(v.new_size, (v.V[v.k + v.taken], v.c))


def _place(v: Namespace, i: Operand, j: Operand) -> Symbol:
    """In `F`, of coordinate j of `w_i`."""
    return (i + 1) * v.pitch + j


def _cholesky(v: Namespace, s: int) -> None:
    """`G` becomes the factor of `G - Cᴴ C`, by columns, as far as the block has full rank."""
    eps, _ = limits(v)
    with v.range(0, v.taken) as i:
        v.whole = v.G[i * s + i].real
        with v.range(0, i + 1) as j:
            v.total = v.G[i * s + j]
            with v.range(0, v.size) as n:
                v.total -= v.C[j * v.pitch + n].conj() * v.C[i * v.pitch + n]
            with v.range(0, j) as n:
                v.total -= v.G[j * s + n].conj() * v.G[i * s + n]
            v.G[i * s + j] = where(j < i, v.total / v.G[j * s + j].real, v.total)
        v.kept = v.G[i * s + i].real
        v.G[i * s + i] = sqrt(maximum(v.kept, eps * v.whole))
        with v.when(~(v.kept > eps**LEAST_KEPT * v.whole)):
            v.taken = maximum(i, 1)  # a first vector stays, for further sweeps to clean
            v.break_if(True)


def _change_coordinates(v: Namespace, s: int) -> None:
    """The block so far is the old basis times `C`, plus the new block times `G`."""
    with v.range(1, v.taken + 1) as i, v.range(0, i) as n:
        v.total = v.F[_place(v, i, v.size + n)]
        with v.range(0, v.size) as j:
            v.F[_place(v, i, j)] += v.total * v.C[n * v.pitch + j]
        v.F[_place(v, i, v.size + n)] = 0
        with v.range(0, n + 1) as j:
            v.F[_place(v, i, v.size + j)] += v.total * v.G[n * s + j]


def _limit_growth(v: Namespace) -> None:
    """End the block before a column of `H` that would be too far from satisfying `B V = V H`.

    Each is solved for from the earlier ones, so their errors compound, from block to block too.
    `growth` estimates the square of each column's, as a multiple of one rounding's. That of a
    block's first column is 1. The true residual parts from the estimate by each error times the
    residual at that column, so later ones may be larger, as in Simoncini and Szyld's inexact GMRES.
    """
    eps, _ = limits(v)
    harmless = minimum(v.bottom / v.estimate / CONDITION, math.sqrt(eps)) / eps
    v.most_growth = maximum(harmless, SAFE_GROWTH)
    with v.range(0, v.taken) as i:
        v.whole, v.kept = 0, abs(v.F[_place(v, i, v.k + i)])
        with v.range(0, v.k + i) as n:
            v.share = abs(v.F[_place(v, i, n)]) / v.kept
            v.whole += v.share * v.share * (1 + v.growth[n])
        v.growth[v.k + i] = 1 + v.whole
        v.taken = where(v.whole > v.most_growth * v.most_growth, i, v.taken)
        v.break_if(v.taken == i)


def _hessenberg(v: Namespace) -> None:
    """The block's columns of `H`, from its recurrence; and from them the next recurrence."""
    with v.range(0, v.taken) as i, v.range(0, v.k + i + 2) as j:
        v.total = v.beta * v.F[_place(v, i + 1, j)] + v.alpha * v.F[_place(v, i, j)]
        v.total += v.gamma * v.F[_place(v, i - 1, j)]
        with v.range(maximum(j - 1, 0), v.k + i) as n:
            v.total -= v.F[_place(v, i, n)] * v.H[n * v.pitch + j]
        v.H[(v.k + i) * v.pitch + j] = v.total / v.F[_place(v, i, v.k + i)].real
    v.alpha = v.beta = v.gamma = 0
    with v.range(v.k, v.k + v.taken) as j:
        v.diagonal_at = j * v.pitch + j
        v.alpha += v.H[v.diagonal_at] / v.taken
        v.beta += v.H[v.diagonal_at + 1].real / v.taken
        with v.when(j > 0):
            v.gamma += v.H[v.diagonal_at - 1] / v.taken
