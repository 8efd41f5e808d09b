"""A matrix with the number and type of its vectors, and the sizes that decide a layout."""

from __future__ import annotations

from dataclasses import KW_ONLY, fields
from typing import Any

import numpy as np

from specspmv.analysis.problem import Problem
from specspmv.formats import costs
from specspmv.frozen import frozen
from specspmv.runtime.target import LINE_BYTES, cache_bytes
from specspmv.tuning.candidates import threads_for

SUM_REGISTERS = {"avx512": 24, "neon": 24}  # what loads and constants leave; elsewhere 12
TILE_BYTES = 128 << 10  # of Y: several tiles fit in a core's own cache
LATENCY = 4.0  # cycles of a multiply-add, which a row done alone waits for at each entry


@frozen(eq=False)
class SpMMProblem(Problem):
    """X and Y have `vectors` columns of `dtype`, in C order. `row_bytes` is one row of either."""

    _: KW_ONLY
    vectors: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, problem: Problem, vectors: int, dtype: np.dtype[Any]) -> SpMMProblem:
        given = {f.name: getattr(problem, f.name) for f in fields(Problem) if f.init}
        return cls(**given, vectors=vectors, dtype=dtype)

    @property
    def row_bytes(self) -> int:
        return self.vectors * self.dtype.itemsize

    @property
    def register_bytes(self) -> int:
        return 8 * self.lanes

    @property
    def row_registers(self) -> int:
        return -(-self.row_bytes // self.register_bytes)

    @property
    def sum_registers(self) -> int:
        return SUM_REGISTERS.get(self.target.simd.name, 12)

    @property
    def tile_rows(self) -> int:
        return max(1, TILE_BYTES // self.row_bytes)

    @property
    def entry_cycles(self) -> float:
        """Estimated for rows of X in L2. A row of Y takes twice as many."""
        return 1.0 + 2.0 * self.row_bytes / LINE_BYTES

    @property
    def cycles(self) -> float:
        """Roughly, for one product on one thread, whatever the layout."""
        return (self.nnz + 2 * self.rows) * self.entry_cycles

    @property
    def likely_threads(self) -> int:
        return threads_for(self, self.cycles * costs.SECONDS)

    @property
    def exceeds_l2(self) -> bool:
        """Whether X and one thread's share of the matrix and of Y overflow that cache."""
        share = (self.nbytes + self.rows * self.row_bytes) / self.likely_threads
        return self.cols * self.row_bytes + share > cache_bytes(2)
