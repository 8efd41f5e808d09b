"""A benchmark's speed-ups over scipy: their means, and each matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from specspmv.report import canvas
from specspmv.report.canvas import INK, PALETTE, RIVAL, SCIPY

# For each matrix, by its name: the speed-up of each entrant that served it.
Speedups = Sequence[tuple[str, Mapping[str, float]]]

ROW_INCHES = 0.24
MOST_NAMED = 150  # matrices: past this the rows shrink, and go without names
NAME_LENGTH = 36
MARKERS = "oDs^"


def plot(path: Path, speedups: Speedups, rivals: Sequence[str], title: str) -> None:
    """`rivals` get a colour each, and the first of them orders the matrices."""
    means = {
        name: geometric_mean(found[name] for _, found in speedups if name in found)
        for name in dict.fromkeys(name for _, found in speedups for name in found)
    }
    colours = {name: shade for name, shade in zip(rivals, PALETTE, strict=False) if name in means}
    heights = [len(means) + 1, min(len(speedups), MOST_NAMED) + 1]
    figure = canvas.blank(8, 1.9 + ROW_INCHES * sum(heights))
    above, below = figure.subplots(2, height_ratios=heights)
    _means(above, means, colours, len(speedups))
    _matrices(below, sorted(speedups, key=lambda row: -row[1].get(rivals[0], 0)), colours)
    above.set_title(title, **canvas.TEXT | {"fontsize": 11, "weight": 700})
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9, labelcolor=INK)
    canvas.save(figure, path, path.suffix[1:].lower())


def _means(axes: Axes, means: Mapping[str, float], colours: Mapping[str, str], count: int) -> None:
    names = sorted(means, key=lambda name: -means[name])
    over = f", geometric mean of up to {count} matrices" if count > 1 else ""
    canvas.name_rows(axes, names, f"speed-up over scipy{over}")
    for row, name in enumerate(names):
        shade = colours.get(name, SCIPY if name == "scipy" else RIVAL)
        axes.barh(row, means[name], 0.7, color=shade)
        canvas.note(axes, f"{means[name]:.2f}×", means[name], row)
    axes.set_xlim(0, 1.12 * means[names[0]])
    axes.xaxis.set_major_formatter("{x:g}×")


def _matrices(axes: Axes, speedups: Speedups, colours: Mapping[str, str]) -> None:
    names = [n if len(n) <= NAME_LENGTH else "…" + n[1 - NAME_LENGTH :] for n, _ in speedups]
    canvas.name_rows(axes, names, "speed-up over scipy on each matrix")
    if len(names) > MOST_NAMED:
        axes.set_yticks([])
    axes.grid(axis="y", color=canvas.RULE, linewidth=0.5)
    axes.axvline(1, color=SCIPY, label="scipy")
    points = [
        (name, s, row) for row, (_, found) in enumerate(speedups) for name, s in found.items()
    ]
    if others := [(s, row) for name, s, row in points if name not in (*colours, "scipy")]:
        axes.scatter(*zip(*others, strict=True), s=16, color=RIVAL, label="a single method")
    for i, (rival, shade) in enumerate(colours.items()):
        own = [(s, row) for name, s, row in points if name == rival]
        style = {"color": shade, "marker": MARKERS[i % len(MARKERS)], "zorder": 3 + (i == 0)}
        axes.scatter(*zip(*own, strict=True), s=22 if i else 44, label=rival, **style)
    axes.set_xscale("log", base=2)
    least, most = min(s for _, s, _ in points), max(s for _, s, _ in points)
    axes.set_xlim(min(least, 1) / 1.15, max(most, 2) * 1.15)
    axes.xaxis.set(major_locator=LogLocator(2), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:.3g}×")
