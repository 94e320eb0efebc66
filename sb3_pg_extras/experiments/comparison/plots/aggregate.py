"""The figures across tasks: the interquartile mean, the performance profiles and the probability of improvement."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sb3_pg_extras.experiments.comparison.across_tasks import Aggregate, References, aggregate
from sb3_pg_extras.experiments.comparison.intervals import Ends
from sb3_pg_extras.experiments.comparison.plots import drawing
from sb3_pg_extras.experiments.comparison.results import Run
from sb3_pg_extras.plotting import add_axes_legend, as_label, name_axes

#: The characters of a name that fit beside a panel.
_NAME_WIDTH = 44


def plot_aggregate(
    runs: Sequence[Run],
    path: str | Path | None = None,
    *,
    reference_scores: References | None = None,
    ax: drawing.UsersAxes | None = None,
) -> Figure:
    """Draw the normalised interquartile means, the performance profiles and the probabilities of improvement.

    :param runs: From ``compare`` or ``read_results``
    :param path: Where to save the figure, as in ``plot``
    :param reference_scores: As in ``aggregate``
    :param ax: Three axes of yours, in place of a new figure
    """
    result = aggregate(runs, reference_scores)
    notes = result.notes()
    if len(result.scores) > drawing.MAX_LINES:
        notes.append(f"Only the {drawing.MAX_LINES} best of {len(result.scores)} algorithms are shown.")
        result = replace(result, scores=dict(islice(result.scores.items(), drawing.MAX_LINES)))
        runs = [run for run in runs if run.algorithm in result.scores]
    # The styles go by the order of the runs, not by rank, so that each name has its colour from the curves.
    styles = drawing.line_styles(run.algorithm for run in runs)
    if ax is None:
        means, profiles, chances = _new_panels(result, styles, notes)
    else:
        means, profiles, chances = drawing.users_axes(ax, 3, "for the means, the profiles and the probabilities")
    _draw_rows(means, list(result.scores), [result.iqm(name) for name in result.scores], styles)
    name_axes(means, f"Interquartile mean across {len(result.references)} tasks", "Normalised score", "")
    _draw_profiles(profiles, result, styles)
    if ax is not None:
        add_axes_legend(profiles)
    _draw_chances(chances, result, styles)
    return drawing.finish(means, path)


def _new_panels(result: Aggregate, styles: dict[str, drawing.Style], notes: list[str]) -> list[Axes]:
    names = list(result.scores)
    row = 0.1 + 0.15 * max(len(textwrap.wrap(name, _NAME_WIDTH)) for name in names)
    heights = [1 + row * len(names), 3.6 + drawing.legend_height(names), 1 + row * max(1, len(result.pairs()))]
    figure = Figure((drawing.WIDTH, sum(heights)), layout="constrained")
    drawing.add_caption(figure, notes)
    parts = figure.subfigures(3, squeeze=False, height_ratios=heights).ravel()
    drawing.add_legend(parts[1], names, [styles[name] for name in names])
    return [drawing.tidy(part.subplots()) for part in parts]


def _wrapped(names: Sequence[str]) -> list[str]:
    return [textwrap.fill(name, _NAME_WIDTH) for name in names]


def _draw_rows(
    axes: Axes, names: Sequence[str], figures: list[tuple[float, Ends | None]], styles: dict[str, drawing.Style]
) -> None:
    """Draw a point and its interval for each name, from the top down."""
    for row, (name, (value, ends)) in enumerate(zip(names, figures, strict=True)):
        if ends is not None:
            axes.hlines(row, *ends, color=styles[name]["color"], linewidth=7, alpha=0.4)
        axes.plot(value, row, "o", color=styles[name]["color"], zorder=3)
    axes.set_yticks(range(len(names)), _wrapped(names), parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _draw_profiles(axes: Axes, result: Aggregate, styles: dict[str, drawing.Style]) -> None:
    everything = np.concatenate([task for scores in result.scores.values() for task in scores])
    low, high = min(0, everything.min()), max(1, everything.max())
    thresholds = np.linspace(low - (high - low) / 50, high + (high - low) / 50, 300)
    alpha = drawing.band_opacity(len(result.scores))
    for name in result.scores:
        shares, ends = result.profile(name, thresholds)
        axes.plot(thresholds, shares, linewidth=1.8, zorder=3, label=as_label(name), **styles[name])
        if ends is not None:
            axes.fill_between(thresholds, *ends, color=styles[name]["color"], alpha=alpha, linewidth=0)
    axes.margins(x=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    name_axes(axes, "Performance profiles", "Normalised score", "Runs above the score")


def _draw_chances(axes: Axes, result: Aggregate, styles: dict[str, drawing.Style]) -> None:
    pairs = result.pairs()
    if not pairs:
        axes.text(0.5, 0.5, "One algorithm has nothing to improve on", ha="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    _draw_rows(axes, [name for name, _ in pairs], [result.improvement(*pair) for pair in pairs], styles)
    rivals = axes.secondary_yaxis("right")
    rivals.set_yticks(range(len(pairs)), _wrapped([other for _, other in pairs]), parse_math=False)
    axes.axvline(0.5, color="0.4", linewidth=1, linestyle=":")
    axes.set_xlim(-0.03, 1.03)
    name_axes(axes, "Probability of improvement", "Chance that a run of the left beats one of the right", "")
