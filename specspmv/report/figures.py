"""The figures of a tuning: sparsity, candidates, bytes, bandwidth and break-even."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from specspmv.operator.explain import describe, duration
from specspmv.plan import Plan
from specspmv.report import canvas
from specspmv.report.canvas import INK, MUTED, OURS, PALETTE, RIVAL, ROOF, SCIPY
from specspmv.report.measure import Traffic
from specspmv.report.regions import Region
from specspmv.runtime.program import Array

WIDE, HALF = 9.0, 4.4  # inches
FAINTEST = 0.4  # of full colour, for the emptiest cell, so that a lone entry still shows
MOST_STRETCH = 3  # a longer picture would be too thin to read
MOST_BARS = 10
LONGEST_BAR = 1.6  # times scipy's or the winner's, so that one slow plan does not flatten the rest
NEVER_REPAID_MULTIPLIES = 1000


def colour(region: int) -> str:
    return PALETTE[region % len(PALETTE)]


def sparsity(regions: Sequence[Region], shape: tuple[int, int]) -> Figure:
    rows, cols = shape
    aspect = min(max(rows / cols, 1 / MOST_STRETCH), MOST_STRETCH)
    figure = canvas.blank(4.9, 0.6 + 4.1 * min(aspect, 1))
    axes = figure.subplots()
    extent = (-0.5, cols - 0.5, rows - 0.5, -0.5)
    axes.imshow(
        _pixels(regions), extent=extent, origin="upper", aspect="auto", interpolation="none"
    )
    axes.set_box_aspect(aspect)
    canvas.tidy(axes, "column", "row")
    axes.spines[:].set_visible(True)
    axes.grid(False)
    for axis, ticks in ((axes.xaxis, 2 if aspect > 2 else 5), (axes.yaxis, 5)):
        axis.set_major_locator(MaxNLocator(ticks, integer=True, min_n_ticks=1))
        axis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _pixels(regions: Sequence[Region]) -> Array:
    """Each cell has the colour of the region with most entries in it, deeper the more there are."""
    counts = np.stack([region.counts for region in regions])
    total = counts.sum(axis=0)
    depth = np.log(np.maximum(total, 1)) / np.log(total.max()) if total.max() > 1 else 1
    strength = np.where(total > 0, FAINTEST + (1 - FAINTEST) * depth, 0)
    colours = np.array([to_rgb(colour(i)) for i in range(len(regions))])[counts.argmax(axis=0)]
    return np.rint(255 * (1 - strength[..., None] * (1 - colours))).astype(np.uint8)


def candidates(seconds: dict[Plan, float], chosen: Plan, scipy: float) -> Figure:
    """The chosen plan and its nearest rivals."""
    plans = sorted(seconds, key=lambda plan: (plan != chosen, seconds[plan]))[:MOST_BARS]
    bars = [(describe(plan), seconds[plan], OURS if plan == chosen else RIVAL) for plan in plans]
    bars = sorted([*bars, ("scipy", scipy, SCIPY)], key=lambda bar: bar[1])
    longest = min(bars[-1][1], LONGEST_BAR * max(scipy, seconds[chosen]))
    figure = canvas.blank(WIDE, 0.65 + 0.34 * len(bars))
    axes = figure.subplots()
    canvas.name_rows(axes, [textwrap.fill(name, 50) for name, _, _ in bars], "one multiply")
    for row, (_, taken, shade) in enumerate(bars):
        axes.barh(row, min(taken, longest), 0.66, color=shade)
        text = duration(taken) + ("" if shade == SCIPY else f"   {scipy / taken:.2f}×")
        text = ("… " if taken > longest else "") + text + ("   chosen" if shade == OURS else "")
        canvas.note(axes, text, min(taken, longest), row, weight=700 if shade == OURS else 400)
    axes.set_xlim(0, max(1.28 * longest, 1.5 * seconds[chosen]))
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    return figure


def bytes_moved(ours: Traffic, scipy: Traffic) -> Figure:
    figure = canvas.blank(HALF, 1.9)
    axes = figure.subplots()
    canvas.name_rows(axes, ["specspmv", "scipy"], "moved by one multiply")
    sizes = np.array([ours, scipy])
    starts = sizes.cumsum(axis=1) - sizes
    kinds = (("values", "#30425c"), ("indices", "#7f97b8"), ("x and y", "#cfd9e8"))
    for i, (name, shade) in enumerate(kinds):
        axes.barh([0, 1], sizes[:, i], 0.6, starts[:, i], color=shade, label=name)
    for row, total in enumerate(sizes.sum(axis=1)):
        canvas.note(axes, size(total), total, row)
    axes.set_xlim(0, 1.27 * sizes.sum(axis=1).max())
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    canvas.key(figure)
    return figure


def bandwidth(ours: float, scipy: float, roof: float) -> Figure:
    """All three are in bytes a second."""
    figure = canvas.blank(HALF, 1.9)
    axes = figure.subplots()
    canvas.name_rows(axes, ["specspmv", "scipy"], "GB/s")
    axes.barh([0, 1], [ours / 1e9, scipy / 1e9], 0.6, color=[OURS, SCIPY])
    axes.axvline(roof / 1e9, color=ROOF, linestyle="--", label=f"roof: {roof / 1e9:.3g} GB/s")
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
    for row, rate in enumerate((ours, scipy)):
        canvas.note(axes, f"{rate / 1e9:.3g}", rate / 1e9, row, bbox=backing)
    axes.set_xlim(0, 1.16 * max(ours, scipy, roof) / 1e9)
    canvas.key(figure)
    return figure


def payback(setup: float, ours: float, scipy: float, break_even: int | None) -> Figure:
    """Time spent so far against multiplies done, with and without tuning."""
    figure = canvas.blank(WIDE, 2.6)
    axes = figure.subplots()
    canvas.tidy(axes, "multiplies", "time in all")
    last = 2.5 * break_even if break_even else max(NEVER_REPAID_MULTIPLIES, 2 * setup / ours)
    ends = np.array([0, last])
    axes.plot(ends, setup + ours * ends, color=OURS, linewidth=2, label="specspmv, with set-up")
    axes.plot(ends, scipy * ends, color=SCIPY, linewidth=2, label="scipy")
    if break_even:
        count = setup / (scipy - ours)
        later = np.array([count, last])
        axes.fill_between(later, setup + ours * later, scipy * later, color=OURS, alpha=0.1, lw=0)
        axes.vlines(count, 0, scipy * count, color=MUTED, linestyle=":", linewidth=1)
        axes.plot(count, scipy * count, "o", color=INK)
        text = f"even after {break_even:,}"
        canvas.note(axes, text, count, scipy * count, xytext=(-6, 12), ha="right", weight=700)
    axes.set(xlim=(0, last), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    canvas.key(figure)
    return figure


def size(nbytes: float) -> str:
    return EngFormatter("B", usetex=False, useMathText=False)(float(f"{nbytes:.3g}"))
