"""Forward and backward through a graph's adjacency in PyTorch, against torch.sparse.mm on CSR.

python benchmarks/graph_layer.py [--own-threads] [FILE_OR_FOLDER...]

Each figure is the peer's time over ours, in float32, and the peer has the better of its two index
types. "product" is the multiply and its gradient alone. "kept" gives the peer a transpose that was
made once, which it would otherwise make in each backward pass. "layer" puts a Linear before the
product and a ReLU after it, so that PyTorch's threads are busy in between. Tuning is not timed.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import sleep
from typing import Any

import inputs
import numpy as np
import scipy.sparse as sp
import torch

import specspmv
from specspmv import gallery
from specspmv.interop.torch import product
from specspmv.runtime import timing
from specspmv.tuning.training.collect import matrix_files

FEATURES = 16, 64
GOAL = 2.0  # for "product"
TURN_SECONDS = 30e-3  # longer than OpenMP's threads spin, so that a turn meets only its own
WARM_UP_SECONDS = 1.5  # in which products with many vectors settle on their kernels

Layer = Callable[[torch.Tensor], torch.Tensor]


def generated() -> Iterator[tuple[str, sp.csr_array]]:
    """Of the sizes of the usual citation graphs, normalised as in a GCN or as a mean."""
    for nodes, degree in [(2_700, 4), (20_000, 5), (170_000, 14)]:
        A = gallery.graph(nodes, degree) + sp.eye_array(nodes)
        scale = sp.diags_array(A.sum(axis=1) ** -0.5)
        yield f"gcn_{nodes}", (scale @ A @ scale).tocsr()
        yield f"mean_{nodes}", (scale @ scale @ A).tocsr()


def stored(places: list[Path]) -> Iterator[tuple[str, sp.csr_array]]:
    for path in matrix_files(places):
        A = specspmv.read(path)
        if A.nnz and A.dtype.kind != "c":
            yield path.name.split(".")[0], A / abs(A.data).max()


def as_csr(A: Any, index_type: type) -> torch.Tensor:
    A = A.tocsr().sorted_indices()
    arrays = A.indptr.astype(index_type), A.indices.astype(index_type), A.data
    return torch.sparse_csr_tensor(*map(torch.from_numpy, arrays), A.shape, check_invariants=True)


class KeptTranspose(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, A: torch.Tensor, transpose: torch.Tensor, X: torch.Tensor) -> Any:
        context.transpose = transpose
        return torch.sparse.mm(A, X)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return None, None, torch.sparse.mm(context.transpose, gradient)


def step(layer: Layer, X: torch.Tensor, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
    Y = layer(X)
    return Y, *torch.autograd.grad(Y, X, gradient)


def best_seconds(
    layers: list[Layer], X: torch.Tensor, gradient: torch.Tensor, rounds: int
) -> list[float]:
    def turn(call: timing.Call) -> float:
        sleep(TURN_SECONDS)
        return timing.long_turn(call, TURN_SECONDS)

    calls = {i: partial(step, layer, X, gradient) for i, layer in enumerate(layers)}
    return list(timing.race(calls, rounds, turn).values())


def leads(A: sp.csr_array, features: int, rounds: int) -> dict[str, float]:
    ours = specspmv.torch.sparse_operator(A, cache=False, progress=False)
    pairs = [(as_csr(A, kind), as_csr(A.T, kind)) for kind in (np.int32, np.int64)]
    plain = [partial(torch.sparse.mm, matrix) for matrix, _ in pairs]
    kept = [partial(KeptTranspose.apply, *pair) for pair in pairs]
    gradient, X = (torch.rand(side, features) for side in A.shape)
    X.requires_grad_()
    timing.long_turn(partial(step, ours, X, gradient), WARM_UP_SECONDS)
    linear = torch.nn.Linear(features, features)
    mine, *theirs = best_seconds([ours, *plain, *kept], X, gradient, rounds)
    layers = [lambda X, multiply=m: multiply(linear(X)).relu() for m in (ours, *plain)]
    whole, *others = best_seconds(layers, X, gradient, rounds)
    expected = A @ X.numpy(force=True).astype(float), A.T @ gradient.numpy().astype(float)
    for layer in (ours, *plain, *kept):
        for found, wanted in zip(step(layer, X, gradient), expected, strict=True):
            assert abs(found.numpy(force=True) - wanted).max() <= 1e-3 * abs(wanted).max()
    return {
        "product": min(theirs[: len(plain)]) / mine,
        "kept": min(theirs[len(plain) :]) / mine,
        "layer": min(others) / whole,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("places", nargs="*", type=Path, help="matrix files, or their folders")
    parser.add_argument("--own-threads", action="store_true", help="our workers, not PyTorch's")
    parser.add_argument("--rounds", type=inputs.positive, default=5)
    options = parser.parse_args()
    if options.own_threads:
        product.TEAM.disband()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'matrix':20}{'nonzeros':>10}{'features':>9}{'product':>9}{'kept':>9}{'layer':>9}")
    rows: dict[int, list[dict[str, float]]] = {features: [] for features in FEATURES}
    for name, A in stored(options.places) if options.places else generated():
        for features in FEATURES:
            found = leads(A.astype(np.float32), features, options.rounds)
            rows[features].append(found)
            figures = "".join(f"{ratio:9.2f}" for ratio in found.values())
            print(f"{name:20}{A.nnz:10}{features:9}{figures}", flush=True)
    for features, own in rows.items():
        for kind in own[0]:
            mean = geometric_mean(ratios := [row[kind] for row in own])
            verdict = f"; goal {GOAL}, {'met' if mean >= GOAL else 'MISSED'}" * (kind == "product")
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{features} features, {kind}: geometric mean {mean:.2f}, {spread}{verdict}")


if __name__ == "__main__":
    main()
