"""The stages of a solve, each a method with a preconditioner, and their expected costs."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from specspmv.adaptive.system_matrix import product_seconds
from specspmv.autosolve.survey import MatrixSurvey
from specspmv.frozen import frozen
from specspmv.preconditioners.complete import BLOCK_COLUMNS
from specspmv.tuning.prices import Price, Prices

METHODS = {
    "definite": ("cg", "minres", "gmres"),
    "Hermitian": ("minres", "gmres"),
    "symmetric": ("cocg", "bicgstab", "gmres"),
    "general": ("bicgstab", "gmres"),
}
PRECONDITIONERS = {
    "cg": ("jacobi", "ichol", "amg"),
    "minres": ("jacobi",),  # the others would be indefinite too
    "cocg": ("jacobi", "ilu", "amg"),
    "bicgstab": ("jacobi", "ilu", "amg"),
    "gmres": ("jacobi", "ilu", "amg"),
}
NAMED_METHODS = "cg", "minres", "bicgstab", "gmres", "direct"
SET_UP = "ichol", "ilu", "ssor", "chebyshev", "amg", "saddle"  # those that take a set-up
PRODUCTS = {"cg": 1, "cocg": 1, "minres": 1, "bicgstab": 2, "gmres": 1}  # with A, in an iteration


class Stage(NamedTuple):
    """A method with a preconditioner. That is "given" if the user made it."""

    method: str
    preconditioner: str

    def __str__(self) -> str:
        if self.method == "direct":
            return "direct solve"
        names = {"none": "no preconditioner", "given": "the given M"}
        return f"{self.method} with {names.get(self.preconditioner, self.preconditioner)}"


DIRECT, JACOBI_CG = Stage("direct", "none"), Stage("cg", "jacobi")


def allowed(survey: MatrixSurvey, method: str, M: str) -> list[Stage]:
    """All that the user's arguments allow for this matrix, in the order of trial."""
    if method == "direct":
        return [DIRECT]
    blocks = ("saddle",) * survey.is_saddle
    found = [
        Stage(name, preconditioner)
        for name in (METHODS[survey.kind] if method == "auto" else (method,))
        for preconditioner in ((*PRECONDITIONERS[name], *blocks) if M == "auto" else (M,))
    ]
    return [*found, DIRECT] if method == "auto" else found


class DirectCosts(NamedTuple):
    """Seconds, which are infinite for factors that do not fit or have not been priced."""

    analysis: float = 0.0
    factors: float = math.inf
    solve: float = math.inf


@frozen
class StageCosts:
    """The price list as it applies to a solve whose matrix is on these `kernels`.

    `single` names the share that single precision would leave of cg with Jacobi, if it may be used.
    The preconditioners that are `made` need no set-up.
    """

    prices: Prices
    kernels: str = "csr"
    single: str | None = None
    direct: DirectCosts = DirectCosts()
    made: Collection[str] = ()

    def setup(self, stage: Stage) -> Price:
        if stage.preconditioner in SET_UP and stage.preconditioner not in self.made:
            return self.prices.setup(stage.preconditioner)
        return Price(self.direct.analysis + self.direct.factors if stage == DIRECT else 0.0)

    def iteration(self, stage: Stage) -> float:
        """In seconds. The list has each method's with Jacobi, on plain CSR."""
        prices, plain = self.prices, self.prices.operation(stage.method.replace("cocg", "cg"))
        if self.single and stage == JACOBI_CG:
            return prices.share(self.single) * plain
        vectors = max(plain / PRODUCTS[stage.method] - prices.operation("csr"), 0)
        each = vectors + product_seconds(prices, self.kernels) + self._application(stage)
        return PRODUCTS[stage.method] * each

    def block_share(self, stage: Stage) -> float:
        """The time of an iteration on a block of columns, over that on one column after another."""
        M = {"none": "jacobi", "jacobi": "jacobi", "amg": "amg", "saddle": "amg"}.get(
            stage.preconditioner, "ichol"
        )
        packed = StageCosts(self.prices, "packing", self.single)
        block = self.prices.operation(f"block cg with {M}")
        return block / (BLOCK_COLUMNS * packed.iteration(Stage("cg", M)))

    def _application(self, stage: Stage) -> float:
        """The user's own M is taken to cost what incomplete factors do."""
        name = "ichol" if stage.preconditioner == "given" else stage.preconditioner
        return self.prices.operation(name) if name in SET_UP else 0.0
