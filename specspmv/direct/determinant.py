"""The determinant, from the pivots, the scales and the permutations."""

from __future__ import annotations

from typing import Any

import numpy as np

from specspmv.direct.factors import Factors
from specspmv.ir.builder import Builder
from specspmv.ir.memory import Pointer
from specspmv.ir.values import Value
from specspmv.runtime.passes import compiled


def slogdet(factors: Factors) -> tuple[Any, Any]:
    """Its sign, or its phase if it is complex, and the logarithm of its size."""
    pivots, permutations = factors.determinant()
    sizes, dtype = abs(pivots), factors.dtype
    swaps = sum(_count_swaps(factors.context, len(p), p.astype(np.int64)) for p in permutations)
    sign = (-1) ** swaps * np.prod(pivots / sizes)
    logarithm = np.log(sizes).sum() - sum(np.log(scales).sum() for scales in factors.scales)
    return dtype.type(sign / abs(sign)), np.finfo(dtype).dtype.type(logarithm)


@compiled
def _count_swaps(b: Builder, count: Value, permutation: Pointer) -> Value:
    """Sort it by swaps."""
    swaps = b.variable(0)
    with b.loop(0, count) as place, b.repeat() as leave_if:
        home = permutation[place]
        leave_if(home == place)
        permutation[place], permutation[home] = permutation[home], home
        swaps += 1
    return swaps
