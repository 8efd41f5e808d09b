"""Many vectors in Fortran order: each is contiguous, so the kernels for one vector serve."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from specspmv.backends.product import Packed, Product
from specspmv.formats.kernel import KernelContext, Loop
from specspmv.frozen import frozen
from specspmv.runtime.arrays import Array
from specspmv.runtime.tasks import Run


@frozen
class EachColumn(Loop[Any]):
    """A loop for one vector, on each of `count` in turn while its tile is in cache.

    `strides` has the distance from one column to the next in x, y and scratch.
    """

    loop: Loop[Any]
    count: int
    strides: tuple[int, int, int]

    @property
    def has_indices(self) -> bool:
        return self.loop.has_indices

    @property
    def permutes(self) -> bool:
        return self.loop.permutes

    def emit(self, k: KernelContext, arrays: Any) -> None:
        starts = k.x, k.y, k.scratch
        with k.b.loop(0, self.count) as column:
            k.x, k.y, k.scratch = (
                start + column * stride for start, stride in zip(starts, self.strides, strict=True)
            )
            self.loop.emit(k, arrays)


def by_columns(product: Product, count: int) -> Product:
    """A product for one vector, turned into one that does all `count` of them tile by tile."""
    (rows, cols), pieces = product.shape, product.scratch

    def repeated(part: Packed, scratch: int = pieces) -> Packed:
        loop = EachColumn(part.loop, count, (cols, rows, scratch))
        return replace(part, loop=loop, costs=part.costs * count)

    return replace(
        product,
        shape=(rows * count, cols * count),
        stage=product.stage and repeated(product.stage, cols),
        parts=list(map(repeated, product.parts)),
        combine=product.combine and repeated(product.combine),
        tiles=None,
        scratch=pieces * count,
    )


def one_by_one(run: Run, X: Array, Y: Array, *scalars: complex) -> bool:
    """Call `run` on each column. False, with nothing written, if X and Y may overlap."""
    if np.may_share_memory(X, Y):
        return False
    return all(run(x, y, *scalars) for x, y in zip(X.T, Y.T, strict=True))
