"""The figures of a tuning: sparsity, bytes, bandwidth and break-even."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from specspmv.formats.shared_sums import Loads
from specspmv.report import canvas
from specspmv.report.canvas import INK, MUTED, OURS, PALETTE, PAPER, ROOF, SCIPY
from specspmv.report.measure import Traffic
from specspmv.report.regions import Region
from specspmv.runtime.arrays import Array

WIDTH = 4.4  # inches: two fit across a page, and one can still be read on a phone
FAINTEST = 0.4  # of full colour, for the emptiest cell, so that a lone entry still shows
MOST_STRETCH = 3  # a longer picture would be too thin to read
NEVER_REPAID_MULTIPLIES = 1000
SHADES = "#30425c", "#7f97b8", "#cfd9e8"


def colour(region: int) -> str:
    return PALETTE[region % len(PALETTE)]


def sparsity(regions: Sequence[Region], shape: tuple[int, int]) -> Figure:
    rows, cols = shape
    aspect = min(max(rows / cols, 1 / MOST_STRETCH), MOST_STRETCH)
    figure = Figure((WIDTH, 0.6 + 3.7 * min(aspect, 1)))
    axes = figure.subplots()
    extent = (-0.5, cols - 0.5, rows - 0.5, -0.5)
    axes.imshow(
        _pixels(regions), extent=extent, origin="upper", aspect="auto", interpolation="none"
    )
    axes.set_box_aspect(aspect)
    axes.set(xlabel="column", ylabel="row")
    axes.spines[:].set_visible(True)
    for axis, ticks in ((axes.xaxis, 2 if aspect > 2 else 5), (axes.yaxis, 5)):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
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


def bytes_moved(ours: Traffic, scipy: Traffic) -> Figure:
    return _stacks([ours, scipy], ("values", "indices", "x and y"), "moved by one multiply", "B")


def loads(ours: Loads, entries: int) -> Figure:
    kinds = "products", "shared sums", "rows"
    return _stacks([ours, (entries, 0, 0)], kinds, "loads for one multiply", "")


def _stacks(bars: Sequence[Sequence[int]], kinds: Sequence[str], label: str, unit: str) -> Figure:
    """Our bar and scipy's, each in three parts."""
    figure = Figure((WIDTH, 1.9))
    axes = figure.subplots()
    canvas.name_rows(axes, ["specspmv", "scipy"])
    axes.set_xlabel(label)
    sizes = np.array(bars)
    starts = sizes.cumsum(axis=1) - sizes
    for i, (name, shade) in enumerate(zip(kinds, SHADES, strict=True)):
        axes.barh([0, 1], sizes[:, i], 0.6, starts[:, i], color=shade, label=name)
    for row, total in enumerate(sizes.sum(axis=1)):
        canvas.note(axes, size(total, unit), total, row)
    axes.set_xlim(0, 1.27 * sizes.sum(axis=1).max())
    axes.xaxis.set_major_formatter(EngFormatter(unit))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    canvas.key(figure)
    return figure


def bandwidth(ours: float, scipy: float, roof: float) -> Figure:
    """A bar chart of our bandwidth and scipy's, under the roof. All are in bytes a second."""
    figure = Figure((WIDTH, 1.9))
    axes = figure.subplots()
    canvas.name_rows(axes, ["specspmv", "scipy"])
    axes.set_xlabel("GB/s")
    axes.barh([0, 1], [ours / 1e9, scipy / 1e9], 0.6, color=[OURS, SCIPY])
    axes.axvline(roof / 1e9, color=ROOF, linestyle="--", label=f"roof: {roof / 1e9:.3g} GB/s")
    backing = {"facecolor": PAPER, "linewidth": 0, "pad": 1}
    for row, rate in enumerate((ours, scipy)):
        canvas.note(axes, f"{rate / 1e9:.3g}", rate / 1e9, row, bbox=backing)
    axes.set_xlim(0, 1.16 * max(ours, scipy, roof) / 1e9)
    canvas.key(figure)
    return figure


def payback(setup: float, ours: float, scipy: float, break_even: int | None) -> Figure:
    """Time spent so far against multiplies done, with and without tuning."""
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    axes.set(xlabel="multiplies", ylabel="total time")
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
        text = f"{break_even:,}"
        canvas.note(axes, text, count, scipy * count, xytext=(-5, 11), ha="right", weight="bold")
    axes.set(xlim=(0, last), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    canvas.key(figure)
    return figure


def size(amount: float, unit: str = "B") -> str:
    return EngFormatter(unit)(float(f"{amount:.3g}"))
