"""Boosted regression trees as plain arrays, so that predicting needs nothing but numpy."""

from __future__ import annotations

from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from specspmv.frozen import frozen
from specspmv.runtime.arrays import Array

_STORED = {"inputs": "<i2", "thresholds": "<f8", "leaves": "<f8"}


@frozen
class Trees:
    """`offset` plus one leaf of each tree.

    All trees are complete and equally deep. Node n sends a sample on to node 2n + 1 if its
    input `inputs[tree, n]` is at most `thresholds[tree, n]`, and else to node 2n + 2.
    """

    offset: float
    inputs: Array
    thresholds: Array
    leaves: Array

    def predict(self, samples: Array) -> Array:
        trees, inner = self.inputs.shape
        tree, sample = np.arange(trees), np.arange(len(samples))[:, None]
        node = np.zeros((len(samples), trees), np.intp)
        for _ in range(inner.bit_length()):
            above = samples[sample, self.inputs[tree, node]] > self.thresholds[tree, node]
            node = 2 * node + 1 + above
        return self.offset + self.leaves[tree, node - inner].sum(axis=1)

    def saved(self) -> dict[str, Any]:
        """Each array is its shape and its bytes in base 64, which load far sooner than numbers."""
        arrays = {name: getattr(self, name).astype(dtype) for name, dtype in _STORED.items()}
        packed = {name: [a.shape, b64encode(a.tobytes()).decode()] for name, a in arrays.items()}
        return {"offset": self.offset, **packed}

    @classmethod
    def restored(cls, saved: dict[str, Any], input_count: int, version: int) -> Trees:
        """Version 1 has the arrays as nested lists."""
        inputs, thresholds, leaves = (
            np.array(saved[name], np.intp if name == "inputs" else float)
            if version == 1
            else np.frombuffer(b64decode(saved[name][1]), dtype).reshape(saved[name][0])
            for name, dtype in _STORED.items()
        )
        trees, inner = inputs.shape
        is_complete = inner & (inner + 1) == 0 and leaves.shape == (trees, inner + 1)
        if not (is_complete and thresholds.shape == inputs.shape and np.isfinite(leaves).all()):
            raise ValueError("its trees are malformed")
        if not ((inputs >= 0) & (inputs < input_count)).all():
            raise ValueError("its trees test inputs that it does not name")
        return cls(float(saved["offset"]), inputs, thresholds, leaves)
