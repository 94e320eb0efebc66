"""Drawing a model's learning curve, and the labels and legends that a comparison's plots share with it.

Matplotlib's pyplot is imported only when a new figure is needed.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.curves import LearningCurve
from sb3_pg_extras.maths import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Run = PolicyGradient | LearningCurve

X_LABELS = {"steps": "Environment steps", "episodes": "Training episodes", "time": "Training time (seconds)"}
# A line with more points than this looks no different, and makes a large file.
_MOST_POINTS = 2_000


def plot_learning_curve(
    runs: Run | Sequence[Run] | Mapping[Any, Run | Sequence[Run]],
    *,
    ax: "Axes | None" = None,
    x: Literal["steps", "episodes", "time"] = "steps",
    window: int | None = None,
) -> "Axes":
    """Draw the training episodes' returns as a running mean, and return the axes.

    :param runs: a model or its ``learning_curve()``; a list of them; or a dict from labels to them. In a dict, a list
        holds runs that share a label and a colour, such as several seeds.
    :param ax: the axes to draw on; None makes a new figure. Labels that you have set are kept.
    :param x: what the horizontal axis counts
    :param window: the latest episodes that each point is the mean of; 1 draws the returns themselves. None takes a
        25th of the shortest run's episodes, and at least 10.
    """
    if x not in X_LABELS:
        raise ValueError(f"x must be 'steps', 'episodes' or 'time', not {x!r}")
    if window is not None and (not isinstance(window, Integral) or window < 1):
        raise ValueError(f"window must be a whole number of at least 1, or None, not {window!r}")
    groups = [(label, [_curve_of(run, label) for run in members]) for label, members in _labelled(runs)]
    if not groups or not all(curves for _, curves in groups):
        raise ValueError("There is nothing to draw: give at least one model, and one for each label")
    window = window or max(10, min(len(curve) for _, curves in groups for curve in curves) // 25)
    ax = _new_axes() if ax is None else ax
    for label, curves in groups:
        _draw_group(ax, label, curves, x, window)
    name_axes(ax, "", X_LABELS[x], "Return" if window == 1 else f"Return (mean of the last {window:,} episodes)")
    if not isinstance(runs, LearningCurve):
        add_axes_legend(ax)
    return ax


def _running_mean(values: Array, window: int) -> Array:
    """The mean of the latest ``window`` values, or of all so far where there are fewer."""
    sums = np.cumsum(values)
    sums[window:] = sums[window:] - sums[:-window]
    return sums / np.minimum(np.arange(1, len(values) + 1), window)


def _labelled(runs: Any) -> list[tuple[str, Sequence[Any]]]:
    """Each label with its runs. Without a dict, a run is named after its class, and numbered if others are too."""
    if isinstance(runs, Mapping):
        return [(str(label), _as_list(members)) for label, members in runs.items()]
    runs = _as_list(runs)
    names = ["Run" if isinstance(run, LearningCurve) else type(run).__name__ for run in runs]
    counts = Counter(names)
    return [
        (name if counts[name] == 1 else f"{name} {names[: index + 1].count(name)}", [runs[index]])
        for index, name in enumerate(names)
    ]


def _as_list(runs: Any) -> Sequence[Any]:
    return runs if isinstance(runs, list | tuple) else [runs]


def _curve_of(run: Any, label: str) -> LearningCurve:
    curve = run.learning_curve() if isinstance(run, PolicyGradient) else run
    if not isinstance(curve, LearningCurve):
        raise ValueError(
            f"A {type(run).__name__} has no learning curve: give a model of this package, or a LearningCurve"
        )
    if not len(curve):
        raise ValueError(
            f"{label} has no finished training episode to draw: call learn() first, or for more steps. An env that "
            "never terminates needs a TimeLimit"
        )
    return curve


def _new_axes() -> "Axes":
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(8, 4.5), layout="constrained")[1]
    ax.grid(alpha=0.3)
    return ax


def _draw_group(ax: "Axes", label: str, curves: list[LearningCurve], x: str, window: int) -> None:
    # Matplotlib's ten colours repeat, so the next ten labels get another kind of line.
    n_before = len(ax.get_legend_handles_labels()[1])
    style: dict[str, Any] = {"linestyle": ("-", "--", ":", "-.")[n_before // 10 % 4], "label": as_label(label)}
    if len(curves) > 1:
        style |= {"linewidth": 1.1, "alpha": 0.85}
    for curve in curves:
        positions = {"steps": curve.steps, "episodes": np.arange(1, len(curve) + 1), "time": curve.seconds}[x]
        shown = np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS)).round().astype(int)
        marker = "o" if len(curve) == 1 else None
        (line,) = ax.plot(positions[shown], _running_mean(curve.returns, window)[shown], marker=marker, **style)
        style |= {"color": line.get_color(), "label": None}


def as_label(label: str) -> str:
    """Matplotlib reads text between dollar signs as a formula, and hides a label that starts with an underscore."""
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + label.replace("$", r"\$")


def name_axes(axes: "Axes", title: str, xlabel: str, ylabel: str) -> None:
    """Give axes a title and labels, except where the user has set them."""
    for text, words in ((axes.title, title), (axes.xaxis.label, xlabel), (axes.yaxis.label, ylabel)):
        if not text.get_text():
            text.set_text(words.replace("$", r"\$"))


def add_axes_legend(axes: "Axes") -> None:
    """Give axes a legend of all their labelled lines."""
    labels = axes.get_legend_handles_labels()[1]
    # A long legend would cover the lines. It goes below the axes, if the figure has a layout that makes room for it.
    if len(labels) > 6 and axes.figure.figure.get_layout_engine():
        columns = 1 + (max(map(len, labels)) < 24)
        axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.5, ncols=columns)
    elif labels:
        axes.legend(fontsize="small")
