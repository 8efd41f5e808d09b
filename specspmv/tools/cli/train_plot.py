"""The plot of `specspmv train`: predicted against measured times, on held-out matrices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from specspmv.report import canvas
from specspmv.tuning.training.quality import Evaluation

RATIOS = 1, 1.2, 1.5, 2, 3, 5  # the ticks in each decade


def plot(evaluations: Sequence[Evaluation], path: Path) -> None:
    """Each plan is a dot. Choosing depends on the second panel alone."""
    pairs = [
        np.array([(e.record.plans[p].measured.multiply, t.multiply) for p, t in e.expected.items()])
        for e in evaluations
    ]
    panels = {
        "A multiply": (pairs, EngFormatter("s"), (1,)),
        "Over the matrix's fastest plan": ([p / p.min(axis=0) for p in pairs], "{x:g}×", RATIOS),
    }
    with canvas.style():
        figure = Figure((8.4, 4.1))
        for axes, title in zip(figure.subplots(1, 2), panels, strict=True):
            parts, labels, ticks = panels[title]
            dots = np.concatenate(parts)
            ends = dots.min() / 1.1, dots.max() * 1.1
            axes.plot(ends, ends, color=canvas.MUTED, linewidth=1)
            axes.scatter(*dots.T, s=9, color=canvas.OURS, alpha=0.4, linewidths=0, rasterized=True)
            axes.set(xscale="log", yscale="log", xlabel="measured", ylabel="predicted")
            axes.set_title(title)
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_locator(LogLocator(subs=ticks))
                axis.set_major_formatter(labels)
                axis.set_minor_formatter(NullFormatter())
        canvas.save(figure, path)
