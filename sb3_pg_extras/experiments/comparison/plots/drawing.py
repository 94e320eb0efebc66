"""What the pictures share: a look for each name, legends and captions that keep names as text, axes and saving."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D

from sb3_pg_extras.persistence.files import write_atomically

#: The width of every figure, in inches.
WIDTH = 10
#: The characters of a name that fit on one line of a legend.
_LEGEND_WIDTH = 110
#: Okabe and Ito's colours, which colour-blind readers can tell apart, without their pale yellow.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_LOOKS = [(colour, dash) for dash in ("-", "--", ":", "-.") for colour in _COLOURS]
#: The most lines that a reader can tell apart.
MAX_LINES = len(_LOOKS)

Style = dict[str, Any]
UsersAxes = Axes | Sequence[Axes] | np.ndarray


def line_styles(names: Iterable[str], beside: Axes | None = None) -> dict[str, Style]:
    """Return a colour and a dash for each name, other than those of the lines that ``beside`` already has."""
    used = {(to_hex(line.get_color()).upper(), line.get_linestyle()) for line in beside.lines} if beside else set()
    free = [look for look in _LOOKS if look not in used] or _LOOKS
    return {
        name: {"color": colour, "linestyle": dash} for name, (colour, dash) in zip(dict.fromkeys(names), cycle(free))
    }


def band_opacity(n_lines: int) -> float:
    """Return the opacity of each line's band. Many bands on top of each other would hide the lines."""
    return float(np.clip(0.45 / n_lines, 0.05, 0.18))


def _legend_columns(labels: Sequence[str]) -> int:
    # About 125 characters fit across the figure, and a legend's line takes the room of 9.
    return int(np.clip(125 // (9 + max(map(len, labels))), 1, 4))


def legend_height(labels: Sequence[str]) -> float:
    """Return the inches that ``add_legend`` needs."""
    n_lines = sum(len(textwrap.wrap(label, _LEGEND_WIDTH)) for label in labels)
    return 0.15 + 0.22 * math.ceil(n_lines / _legend_columns(labels))


def add_legend(figure: FigureBase, labels: Sequence[str], styles: Iterable[Style]) -> None:
    """Put a legend above all of a figure's axes."""
    handles = [Line2D([], [], linewidth=2, **style) for style in styles]
    # Matplotlib drops a label that starts with an underscore, so the legend gets placeholders that are then replaced.
    options = {"ncols": _legend_columns(labels), "handlelength": 3, "frameon": False}
    legend = figure.legend(handles, ["name"] * len(labels), loc="outside upper center", **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=textwrap.fill(label, _LEGEND_WIDTH), parse_math=False)


def add_caption(figure: Figure, sentences: Iterable[str]) -> None:
    """Put small print below a figure, which grows to hold it."""
    lines = textwrap.wrap(" ".join(sentences), 150, break_on_hyphens=False)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.15 * len(lines))
    figure.supxlabel("\n".join(lines), fontsize="small", color="0.3", parse_math=False)


def add_panels(figure: FigureBase, count: int) -> list[Axes]:
    """Return new axes, two to a row."""
    return [tidy(figure.add_subplot(math.ceil(count / 2), min(count, 2), index + 1)) for index in range(count)]


def panels_height(count: int) -> float:
    """Return the inches that ``add_panels`` needs."""
    return 4.5 if count == 1 else 3.4 * math.ceil(count / 2)


def tidy(axes: Axes) -> Axes:
    """Give axes of our own a faint grid and an open frame."""
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def users_axes(ax: UsersAxes, count: int, needed_for: str) -> list[Axes]:
    """Return the ``ax`` argument as a list, after checking that it has ``count`` axes."""
    panels = list(np.ravel(np.array(ax, object)))
    if not all(isinstance(panel, Axes) for panel in panels):
        raise ValueError(f"ax is of type {type(ax).__name__}; give Matplotlib axes, as from plt.subplots(), or a list")
    if len(panels) != count:
        raise ValueError(f"ax has {len(panels)} axes; give {count}, {needed_for}")
    return panels


def finish(axes: Axes, path: str | Path | None) -> Figure:
    """Return the whole figure that some axes are in, after saving it if there is a path."""
    figure = axes.figure.figure
    if path is not None:
        path = Path(path if Path(path).suffix else f"{path}.png")
        figure.savefig(image := io.BytesIO(), format=path.suffix[1:], dpi=150)
        write_atomically(path, image.getvalue())
    return figure
