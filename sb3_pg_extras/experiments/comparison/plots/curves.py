"""The learning curves."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, StrMethodFormatter

from sb3_pg_extras.experiments.comparison.groups import group_runs
from sb3_pg_extras.experiments.comparison.intervals import MIN_SEEDS, interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.plots import drawing
from sb3_pg_extras.experiments.comparison.results import CURVE_POINTS, Run
from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.plotting import X_LABELS, add_axes_legend, as_label, name_axes

#: For each choice of x, its column in a run's points.
_X_COLUMNS = {"steps": 0, "time": 1, "episodes": 3}
_Y_LABELS = {"training": "Return of training episodes", "evaluation": "Return of evaluation episodes"}


def plot(
    runs: Sequence[Run],
    path: str | Path | None = None,
    *,
    x: Literal["steps", "episodes", "time"] | None = None,
    curve: Literal["training", "evaluation"] | None = None,
    ax: drawing.UsersAxes | None = None,
) -> Figure:
    """Draw the learning curves of each env, and return the figure.

    :param runs: From ``compare`` or ``read_results``
    :param path: Where to save the figure, in the format that its suffix names. Without a suffix it gains ``.png``.
    :param x: What the returns are plotted against. The default is a panel for steps and one for time.
    :param curve: Which returns. The default is training, with evaluation beside it if any run has it.
    :param ax: Your axes, one for each env, in place of a new figure. The defaults are then steps and training.
    """
    n_names = len({run.algorithm for run in runs})
    runs = _best(runs) if ax is None and n_names > drawing.MAX_LINES else runs
    groups = group_runs(runs)
    _check_choices(runs, x, curve)
    xs = [x] if x else ["steps", "time"]
    curves = [curve] if curve else list(_Y_LABELS)[: 1 + any(run.eval_curve for run in runs)]
    if ax is None:
        contents = list(product(groups, xs, curves))
        panels = _new_panels(groups, runs, len(contents), n_names)
    else:
        contents = list(product(groups, xs[:1], curves[:1]))
        panels = drawing.users_axes(ax, len(groups), "one for each env, or give only one env's runs")
    styles = drawing.line_styles((run.algorithm for run in runs), beside=panels[0])
    first_of_env: dict[str, Axes] = {}
    for axes, (env, its_x, its_curve) in zip(panels, contents, strict=True):
        for name, group in groups[env].items():
            points = [each for run in group if len(each := _points(run, its_curve, its_x))]
            _draw(axes, points, _X_COLUMNS[its_x], name, styles[name], drawing.band_opacity(len(groups[env])))
        name_axes(axes, env, X_LABELS[its_x], _Y_LABELS[its_curve])
        if not axes.lines:
            axes.text(0.5, 0.5, f"No {its_curve} episode ended", horizontalalignment="center", transform=axes.transAxes)
        if ax is None:
            _scale(axes, its_x)
            if first_of_env.setdefault(env, axes) is not axes:
                axes.sharey(first_of_env[env])
                axes.autoscale(axis="y")
        else:
            add_axes_legend(axes)
    return drawing.finish(panels[0], path)


def _best(runs: Sequence[Run]) -> list[Run]:
    """Return the runs of as many algorithms as a legend can tell apart: those that beat the most others."""
    wins: Counter[str] = Counter()
    for groups in group_runs(runs).values():
        scores = {
            name: float(interquartile_mean([run.final_return for run in group])) for name, group in groups.items()
        }
        wins.update({name: beaten for beaten, name in enumerate(sorted(scores, key=scores.__getitem__))})
    names = dict(wins.most_common(drawing.MAX_LINES))
    return [run for run in runs if run.algorithm in names]


def _check_choices(runs: Sequence[Run], x: str | None, curve: str | None) -> None:
    for name, value, choices in (("x", x, X_LABELS), ("curve", curve, _Y_LABELS)):
        if value not in (None, *choices):
            raise ValueError(f"unknown {name} {value!r}; {suggestion(value, choices)}")
    if curve == "evaluation" and not any(run.eval_curve for run in runs):
        raise ValueError("these runs have no evaluation curves; make them with --eval-freq, or eval_freq in Python")
    for run in runs if x == "episodes" else ():
        if len(run.curve_episodes) != len(run.curve):
            raise ValueError(f'{run.algorithm} on {run.env} has no count of episodes; use x="steps", or run it again')


def _new_panels(groups: dict[str, dict[str, list[Run]]], runs: Sequence[Run], count: int, n_names: int) -> list[Axes]:
    """Return the axes of a new figure, which has its legend and its caption."""
    styles, labels = drawing.line_styles(run.algorithm for run in runs), []
    for name in styles:
        counts = sorted({len(algorithms[name]) for algorithms in groups.values() if name in algorithms})
        labels.append(f"{name} ({' or '.join(map(str, counts))} seed{'s' * (counts != [1])})")
    figure = Figure((drawing.WIDTH, drawing.legend_height(labels) + drawing.panels_height(count)), layout="constrained")
    drawing.add_legend(figure, labels, styles.values())
    caption = ["Lines: interquartile mean over seeds."]
    sizes = [len(group) for algorithms in groups.values() for group in algorithms.values()]
    if max(sizes) >= MIN_SEEDS:
        caption.append("Bands: pointwise 95% bootstrap interval.")
    if min(sizes) < MIN_SEEDS:
        caption.append(f"Thin lines: single seeds, where there are fewer than {MIN_SEEDS}.")
    if n_names > len(styles):
        caption.append(f"Only the {len(styles)} best of {n_names} algorithms are shown.")
    drawing.add_caption(figure, caption)
    return drawing.add_panels(figure, count)


def _points(run: Run, curve: str, x: str) -> np.ndarray:
    """Return rows of steps, seconds and return, followed by the episodes if they are to be plotted."""
    if curve == "evaluation":
        return np.array(run.eval_curve)
    return np.column_stack([run.curve, run.curve_episodes]) if x == "episodes" else np.array(run.curve)


def _draw(axes: Axes, seeds: list[np.ndarray], column: int, name: str, style: drawing.Style, opacity: float) -> None:
    if not seeds:
        return
    # A machine's load stretches one seed's time, so for the time axis the seeds are matched by their steps.
    matched = 0 if column == _X_COLUMNS["time"] else column
    # The seeds' curves start and end at different places. Draw only where all have values, or the line would jump.
    first, last = max(points[0, matched] for points in seeds), min(points[-1, matched] for points in seeds)
    grid = np.linspace(first, last, 2 * CURVE_POINTS) if first < last else np.array([first])
    xs, returns = (np.array([np.interp(grid, p[:, matched], p[:, index]) for p in seeds]) for index in (column, 2))
    x, marker, label = interquartile_mean(xs), "o" if len(grid) == 1 else "", as_label(name)
    axes.plot(x, interquartile_mean(returns), linewidth=1.8, marker=marker, label=label, zorder=3, **style)
    if (ends := interval(returns, n_resamples=2000)) is None:
        axes.plot(x, returns.T, linewidth=0.6, alpha=0.15 + 2 * opacity, **style)
    else:
        axes.fill_between(x, *ends, color=style["color"], alpha=opacity, linewidth=0)


def _scale(axes: Axes, x: str) -> None:
    """Choose the scale and the ticks of the x axis, on axes of our own."""
    lines = [np.asarray(line.get_xdata()) for line in axes.lines]
    ends = [line[-1] for line in lines]
    if x != "steps" and ends and max(ends) > 5 * min(ends) > 0:
        # On a linear axis the short curves would be one stroke at the left edge.
        axes.set(xscale="log", xlabel=f"{axes.get_xlabel()}, log scale")
        # An evaluation curve starts at about 0, which would stretch the axis by several empty decades.
        left = min(line[min(1, len(line) - 1)] for line in lines)
        axes.set_xlim(max(left, min(ends) / 100), 1.2 * max(ends))
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
    else:
        axes.set_xlim(0, None)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}") if x == "time" else EngFormatter(sep=""))
