"""An operator's products with many vectors, which move to better kernels once those pay.

| X and Y    | At first                                | Then                                   |
|------------|-----------------------------------------|----------------------------------------|
| C          | plain CSR                               | the layout that a search finds         |
| Fortran    | the product for one vector, on each one | its kernels, on each within every tile |

The move never changes a result's bits. It is made once the products so far would have repaid it.
An operator that was tuned without regard to cost also makes one move in each order as soon as a
block comes a second time. One on `cse` that has few loads left keeps its sums, and does not move.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from specspmv.analysis.hypersparse import is_hypersparse
from specspmv.backends import cpu
from specspmv.backends.product import Product
from specspmv.formats.kernel import Epilogue
from specspmv.formats.layout import Layout
from specspmv.plan import Plan
from specspmv.program.executable import Executable
from specspmv.program.language import Columns
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Run
from specspmv.spmm.fortran import by_columns, one_by_one
from specspmv.spmm.methods import REGISTRY
from specspmv.spmm.problem import SpMMProblem
from specspmv.spmm.product import general_cycles, many_vectors
from specspmv.spmm.shared_sums import on_shared_sums, shares_sums
from specspmv.spmm.tunable import BuiltSpMM, TunableSpMM
from specspmv.tuned.matrix import TunedMatrix
from specspmv.tuning.payback import repays
from specspmv.tuning.prices import Price, Prices, Size, note_code, share

CALL_SECONDS = 5e-6  # that a move also saves, since only then does a product get its shortcut
LEAST_WORK = 4000  # entries times vectors: with fewer, the call takes longer than any kernel
MOST_BLOCK_BYTES = 512 << 20  # of X and Y, of which a search needs copies of its own
MOST_LAYOUTS = 4  # each is about as large as the matrix
TRANSPOSING_CYCLES = 5.0  # for numpy to copy an element into the other order

SET_UPS = {"predict": "many vectors by predict", "measure": "many vectors by measure"}

Key = tuple[np.dtype[Any], Columns]


def suits_search(matrix: Any, vectors: int, dtype: np.dtype[Any]) -> bool:
    is_small = sum(matrix.shape) * vectors * dtype.itemsize <= MOST_BLOCK_BYTES
    return bool(matrix.data.size * vectors >= LEAST_WORK and is_small)


def block_of(tuned: TunedMatrix, X: Array, Y: Array) -> Columns:
    """The order to multiply in: Fortran's if X and Y have it, unless copying to C's is quicker."""
    count, problem = X.shape[1], tuned.problem
    if not (X.flags.fnc and Y.flags.fnc):
        return Columns(count)
    phases = tuned.product.phases
    one = tuned.remembered("cycles", lambda: sum(p.costs.sum() for g in phases for p in g))
    copying = (
        TRANSPOSING_CYCLES * count * (problem.rows + problem.cols) * tuned.product.plan.threads
    )
    return Columns(count, "F" if count * one <= copying + general_cycles(problem, count) else "C")


class Searched(NamedTuple):
    """A search's winner, compiled for each epilogue. `layout` is kept only once values change."""

    product: Product
    runs: dict[Epilogue, Executable]
    layout: Layout | None = None


@dataclass(eq=False)
class ManyVectors:
    """The state of one tuned matrix's products. Threads that race may each make the same move."""

    _calls: Counter[Key] = field(default_factory=Counter)
    _moved: set[Key] = field(default_factory=set)
    _searched: dict[Key, Searched] = field(default_factory=dict)
    _outdated: dict[Key, Searched] = field(default_factory=dict)
    _offers: dict[Key, tuple[Price, float]] = field(default_factory=dict)

    def run(
        self, tuned: TunedMatrix, dtype: np.dtype[Any], epilogue: Epilogue, block: Columns
    ) -> tuple[Run, bool]:
        """`run(X, Y, *scalars)` for one call, and whether it will also serve all later ones."""
        key = dtype, block
        can_move = block.order == "F" or self._can_search(tuned, block.vectors, dtype)
        if key not in self._moved and can_move and self._is_due(tuned, key):
            self._move(tuned, key)
        self._calls[key] += 1
        if searched := self._current(tuned, key):
            if epilogue not in searched.runs:
                searched.runs[epilogue] = cpu.executable(searched.product, dtype, epilogue, block)
            return searched.runs[epilogue], True
        if block.order == "F" and key not in self._moved:
            return partial(one_by_one, tuned.run(dtype, epilogue)), False
        make = partial(_on_own_arrays, tuned, dtype, epilogue, block)
        return tuned.compiled((key, epilogue), make), key in self._moved or not can_move

    def announce(
        self, tuned: TunedMatrix, dtype: np.dtype[Any], vectors: int, calls: float
    ) -> None:
        """So many products in C order are to come. The move is made now if they repay it."""
        key = dtype, Columns(vectors)
        if key not in self._moved and self._can_search(tuned, vectors, dtype):
            price, saving = self._offer(tuned, key)
            if repays(Price(price.seconds), future=calls * saving):
                self._move(tuned, key)

    def layout(self, tuned: TunedMatrix, dtype: np.dtype[Any], vectors: int) -> Product | None:
        """The searched one for so many vectors in C order, if there is one."""
        searched = self._current(tuned, (dtype, Columns(vectors)))
        return searched.product if searched else None

    def plan(self, dtype: np.dtype[Any], block: Columns) -> Plan | None:
        """The plan that a search chose for a block; None if it runs on the matrix's own arrays."""
        searched = (self._outdated | self._searched).get((dtype, block))
        return searched.product.plan if searched else None

    def successor(self) -> ManyVectors:
        """The state after an update. Each layout takes the new values when it is next used."""
        outdated = self._outdated | self._searched
        return ManyVectors(self._calls.copy(), self._moved.copy(), {}, outdated, self._offers)

    def arrays(self) -> Iterator[Array]:
        for product, runs, layout in (self._outdated | self._searched).values():
            yield from product.arrays()
            yield from (array for run in list(runs.values()) for array in run.arrays())
            yield from layout.orders() if layout else ()

    def _can_search(self, tuned: TunedMatrix, vectors: int, dtype: np.dtype[Any]) -> bool:
        return (
            len(self._outdated | self._searched) < MOST_LAYOUTS
            and not shares_sums(tuned.problem, tuned.product)
            and suits_search(tuned.problem.matrix, vectors, dtype)
            and not is_hypersparse(tuned.problem)
        )

    def _is_due(self, tuned: TunedMatrix, key: Key) -> bool:
        block, calls, effort = key[1], self._calls[key], _effort(tuned)
        is_first = all(other.order != block.order for _, other in self._moved.copy())
        if not calls or (effort != "predict" and tuned.tuner.calls is None and is_first):
            return calls > 0
        price, saving = self._offer(tuned, key)
        return repays(price, past=calls * (saving + CALL_SECONDS))

    def _offer(self, tuned: TunedMatrix, key: Key) -> tuple[Price, float]:
        """The price of the move, and the seconds that it saves in each product."""
        if key not in self._offers:
            block, effort = key[1], _effort(tuned)
            prices = Prices.of(tuned.problem.matrix, tuned.context, block.vectors, variant=key)
            name = "predict" if effort == "predict" or block.order == "F" else "measure"
            left = share("many vectors", Size.of(tuned.problem.matrix, tuned.context))
            saving = (1 - left) * prices.operation("many vectors")
            self._offers[key] = prices.setup(SET_UPS[name]), saving
        return self._offers[key]

    def _move(self, tuned: TunedMatrix, key: Key) -> None:
        if key[1].order == "C" and (built := search(tuned, key[0], key[1].vectors)).layout:
            layout = built.layout if tuned.problem.changing else None
            self._searched[key] = Searched(built.product, {"store": built.run}, layout)
        self._moved.add(key)
        note_code(tuned.context, key, *SET_UPS.values())

    def _current(self, tuned: TunedMatrix, key: Key) -> Searched | None:
        """The search's layout with the present values, and the same code if they fit it."""
        if old := self._outdated.get(key):
            problem, plan = SpMMProblem.of(tuned.problem, key[1].vectors, key[0]), old.product.plan
            method = REGISTRY[plan.method]
            layout = old.layout or method.pack(problem, plan)
            runs = {}
            if product := old.product.refilled(problem, layout):
                product = method.varied(problem, plan, product)
                arrays = list(old.product.arrays()), list(product.arrays())
                runs = {name: run.with_arrays(*arrays) for name, run in old.runs.copy().items()}
            else:
                product = method.product(problem, plan, layout)
            self._searched[key] = Searched(product, runs, layout)
            self._outdated.pop(key, None)
        return self._searched.get(key)


def search(tuned: TunedMatrix, dtype: np.dtype[Any], vectors: int) -> BuiltSpMM:
    """The best layout for so many vectors in C order, with the matrix's own effort."""
    tuner = replace(tuned.tuner, effort=_effort(tuned), method=None, calls=None)
    return tuner.choose(TunableSpMM(SpMMProblem.of(tuned.problem, vectors, dtype))).built


def _effort(tuned: TunedMatrix) -> str:
    """Nothing is timed for a user who named a method or a plan."""
    return tuned.tuner.effort if tuned.tuner.method is None else "predict"


def _on_own_arrays(
    tuned: TunedMatrix, dtype: np.dtype[Any], epilogue: Epilogue, block: Columns
) -> Executable:
    if block.order == "F":
        product = by_columns(tuned.product, block.vectors)
    elif shares_sums(tuned.problem, tuned.product):
        product = on_shared_sums(SpMMProblem.of(tuned.problem, block.vectors, dtype), tuned.product)
    else:
        product = many_vectors(tuned.problem, block.vectors)
    return cpu.executable(product, dtype, epilogue, block)
