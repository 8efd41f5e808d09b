"""The text of an accelerated matrix's `explain()`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from specspmv.adaptive.tiers import Tier, TierSet, Work
from specspmv.interop.copies import is_mapped
from specspmv.interop.storage import UNTIMED_PRODUCTS, Storage, any_addressed, is_held

KERNELS = {
    Tier.SCIPY: "scipy's kernel",
    Tier.GENERAL: "the general kernel",
    Tier.PACKED: "packed kernels",
    Tier.PREDICTED: "predicted kernels",
    Tier.MEASURED: "measured kernels",
}
NO_KERNELS = (
    "All products run on scipy's kernel. Ours need a 2-D matrix with entries, in contiguous "
    "arrays, and take no long doubles."
)


def explanation(matrix: Any, storage: Storage, is_transposed: bool) -> str:
    """`storage` is the matrix's own, and open. It holds the transpose if `is_transposed`."""
    shape = " × ".join(f"{side:,}" for side in matrix.shape)
    lines = [f"{shape}, {matrix.nnz:,} nonzeros, {matrix.dtype}, {matrix.format.upper()}"]
    if any(map(is_mapped, storage.arrays)):
        lines[0] += ", mapped from a file"
    if storage.product is None or storage.account is None:
        return "\n".join([*lines, NO_KERNELS])
    products = list(_products(storage, is_transposed))
    if storage.untimed:
        products[:0] = [
            f"A or A.T @ a vector: the first {storage.untimed} on {KERNELS[Tier.SCIPY]}, untimed",
            f"  A matrix this small stays there for {UNTIMED_PRODUCTS} products.",
        ]
    if storage.transpose:  # BSR's has a storage of its own
        products += _products(storage.transpose[0], True)
    lines += products or ["No products on its present arrays"]
    lines.append(f"Building kernels: {_time(storage.account.building)}")
    lines.append(f"  of which compiling: {_time(storage.account.compiling)}")
    return "\n".join(lines)


def _products(storage: Storage, is_transposed: bool) -> Iterator[str]:
    for tier_set, tier in storage.product.progress() if storage.product else ():
        yield f"{_name(tier_set.work, is_transposed)}: now on {KERNELS[tier]}"
        times = {kernel.tier: kernel.seconds for kernel in tier_set.built if kernel.samples}
        for used in Tier:
            if count := tier_set.products(used):
                each = f", {_time(times[used])} each" if used in times else ""
                yield f"  {count:,} on {KERNELS[used]}{each}"
        yield from (f"  {reason}" for reason in _reasons(storage, tier_set, tier))


def _name(work: Work, is_transposed: bool) -> str:
    matrix = "A" if work.transposed == is_transposed else "A.T"
    operand = "a vector" if len(work.shape) == 1 else f"{work.vectors:,} vectors"
    return f"{matrix} @ {operand} of {work.dtype}"


def _reasons(storage: Storage, tier_set: TierSet, reached: Tier) -> Iterator[str]:
    """Why these products are not on a higher tier: for those that have failed, and the next."""
    assert storage.product
    if not (tiers := storage.product.kernels.tiers(tier_set.work)):
        yield "Our kernels take only vectors of float32, float64, complex64 or complex128."
    elif reached is tiers[-1]:
        yield "There is no higher tier."
    for tier in (tier for tier in tiers if tier > reached):
        if (until := tier_set.barred_until.get(tier, 0)) == math.inf:
            yield f"Not on {KERNELS[tier]}, which could not be built for this matrix."
        elif tier_set.elapsed < until:
            yield f"Not on {KERNELS[tier]}, which proved slower. There will be another try."
        else:
            yield _obstacle(storage, tier_set, tier)
            return


def _obstacle(storage: Storage, tier_set: TierSet, tier: Tier) -> str:
    assert storage.product
    kernels, work, lead = storage.product.kernels, tier_set.work, f"Not on {KERNELS[tier]}"
    if storage.product.is_building:
        return f"{lead} yet: kernels are being built on another core."
    if not kernels.is_live(tier, work):
        if is_held(storage.arrays):
            return f"{lead}: that takes a copy, and other code still holds one of the arrays."
        if any(map(is_mapped, storage.arrays)) and not storage.can_load():
            return f"{lead}: that takes a copy, and this matrix must stay mapped. Try A.copy()."
        if any_addressed(storage.arrays):
            return (
                f"{lead}: other code has had the arrays, so a copy needs a checksum in each "
                "product, which seldom pays. A.copy() needs none."
            )
    if any(kernel.tier is tier for kernel in tier_set.built):
        return f"{lead} until a checksum has shown that the matrix is unchanged."
    price, saved = kernels.price(tier, work, math.inf), kernels.gain(tier, work) * tier_set.elapsed
    cost = f"{lead}: building takes about {_time(price.seconds)}"
    if saved <= price.seconds:
        return f"{cost}, and would have saved {_time(saved)} so far."
    if (credit := storage.product.account.credit) < price.seconds:
        return f"{cost}, and the bound on the total time leaves {_time(max(credit, 0))}."
    return f"{lead} yet, but the products so far have paid for that."


def _time(seconds: float) -> str:
    if seconds >= 0.9995 or seconds <= 0:
        return f"{seconds:,.2f} s" if seconds else "0 s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"
