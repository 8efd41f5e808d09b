"""The look that all figures share, and how they are saved.

Figures are plain objects, so a user's pyplot state, back end and rcParams are left as they are.
"""

from __future__ import annotations

import base64
import io
import warnings
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, RULE = "#1c2430", "#5d6878", "#e2e6ec"
OURS, RIVAL, SCIPY, ROOF = "#1f6fd0", "#a9c6ec", "#8a93a1", "#c8372d"
# Far apart under the usual colour blindnesses too, and dark enough for a lone dot to show.
PALETTE = ("#1f6fd0", "#e8820c", "#0f9d76", "#c2378f", "#6b4fc9", "#8c5a2b", "#12a5c9", "#7d8f00")
# Whatever a file is called, its name is neither mathtext nor TeX.
TEXT: dict[str, Any] = {"fontsize": 9, "color": INK, "parse_math": False, "usetex": False}
DPI = 150


def blank(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained", facecolor="white")


def tidy(axes: Axes, xlabel: str, ylabel: str = "") -> None:
    axes.set(facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(SCIPY)
    axes.tick_params(which="both", color=SCIPY, labelcolor=MUTED, labelsize=8.5)
    axes.set_xlabel(xlabel, **TEXT | {"color": MUTED})
    axes.set_ylabel(ylabel, **TEXT | {"color": MUTED})


def name_rows(axes: Axes, names: list[str], xlabel: str) -> None:
    """Make these the axes of a chart whose row i, from the top, is `names[i]`."""
    tidy(axes, xlabel)
    axes.set_yticks(range(len(names)), names, **TEXT)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color=RULE)


def note(axes: Axes, text: str, x: float, y: float, **style: Any) -> None:
    """Text just to the right of a point, such as the end of a bar."""
    style = TEXT | {"va": "center", "xytext": (4, 0)} | style
    axes.annotate(text, (x, y), textcoords="offset points", **style)


def key(figure: Figure) -> None:
    """A legend above the figure, in one row."""
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=9, labelcolor=INK)


def save(figure: Figure, file: Path | io.BytesIO, kind: str) -> None:
    # An SVG's metadata has a date and web addresses, which a self-contained page can do without.
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box stands in for it
        figure.savefig(file, format=kind, dpi=DPI, facecolor="white", metadata=metadata)


def data_address(figure: Figure) -> str:
    """For an `<img>`, which keeps a figure's ids and styles apart from those of a notebook."""
    svg = io.BytesIO()
    save(figure, svg, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
