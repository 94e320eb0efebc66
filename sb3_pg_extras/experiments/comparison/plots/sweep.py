"""The score against a swept value."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_pg_extras.experiments.comparison.groups import group_runs
from sb3_pg_extras.experiments.comparison.intervals import MIN_SEEDS, interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.plots import drawing
from sb3_pg_extras.experiments.comparison.results import Run
from sb3_pg_extras.experiments.comparison.sweeps import name_suffix, spell
from sb3_pg_extras.hints import suggestion
from sb3_pg_extras.plotting import add_axes_legend, as_label, name_axes


def plot_sweep(
    runs: Sequence[Run], path: str | Path | None = None, *, key: str | None = None, ax: drawing.UsersAxes | None = None
) -> Figure:
    """Draw the score against a swept value, and return the figure.

    There is a line for each algorithm and each combination of its other swept values.

    :param runs: From ``compare`` with a sweep, or ``read_results``
    :param path: Where to save the figure, as in ``plot``
    :param key: The key on the x axis. The default is panels for each swept key in turn.
    :param ax: Your axes, one for each key and env, in place of a new figure
    """
    groups, keys = group_runs(runs), _keys(runs, key)
    if ax is None:
        panels = _new_panels(runs, keys, len(groups))
    else:
        panels = drawing.users_axes(ax, len(keys) * len(groups), "one for each key and env, or choose key and runs")
    for index, its_key in enumerate(keys):
        its_panels = panels[index * len(groups) : (index + 1) * len(groups)]
        styles, (places, scale) = _styles(runs, its_key, beside=its_panels[0]), _places(runs, its_key)
        for axes, (env, algorithms) in zip(its_panels, groups.items(), strict=True):
            _draw(axes, list(algorithms.values()), its_key, places, scale, styles)
            _mark_values(axes, places, scale)
            name_axes(axes, env, its_key + " (log scale)" * (scale == "log"), "Final return")
            if ax is not None:
                add_axes_legend(axes)
    return drawing.finish(panels[0], path)


def _keys(runs: Sequence[Run], key: str | None) -> list[str]:
    keys = list(dict.fromkeys(swept for run in runs for swept in json.loads(run.sweep)))
    if not keys:
        raise ValueError("these runs are not from a sweep; make them with --sweep, or sweep in Python")
    if key is not None and key not in keys:
        raise ValueError(f"{key!r} was not swept; {suggestion(key, keys)}")
    return keys if key is None else [key]


def _line_name(run: Run, key: str) -> str:
    return run.algorithm.replace(name_suffix(run.sweep), name_suffix(run.sweep, but=key), 1)


def _styles(runs: Sequence[Run], key: str, beside: Axes | None = None) -> dict[str, drawing.Style]:
    swept = {_line_name(run, key) for run in runs if key in json.loads(run.sweep)}
    # Those that are not swept come first, so that they have the same colours under every key.
    styles = drawing.line_styles(sorted((_line_name(run, key) for run in runs), key=swept.__contains__), beside)
    # Points that are not joined show no dashes, so each dash also has a marker of its own.
    markers = {"-": "o", "--": "s", ":": "^", "-.": "D"}
    return {name: style | {"marker": markers[style["linestyle"]] * (name in swept)} for name, style in styles.items()}


def _new_panels(runs: Sequence[Run], keys: list[str], n_envs: int) -> list[Axes]:
    """Return the axes of a new figure. Each key has a part of it with its own legend, since its lines are its own."""
    styles = [_styles(runs, key) for key in keys]
    heights = [drawing.legend_height(list(lines)) + drawing.panels_height(n_envs) for lines in styles]
    figure, panels = Figure((drawing.WIDTH, sum(heights)), layout="constrained"), []
    caption = ["Points: interquartile mean over seeds."]
    sizes = [len(group) for algorithms in group_runs(runs).values() for group in algorithms.values()]
    if max(sizes) >= MIN_SEEDS:
        caption.append("Bars and bands: 95% bootstrap interval.")
    if min(sizes) < MIN_SEEDS:
        caption.append(f"Small dots: single seeds, where there are fewer than {MIN_SEEDS}.")
    if not all(style["marker"] for lines in styles for style in lines.values()):
        caption.append("Lines without points: not swept over this key.")
    drawing.add_caption(figure, caption)
    for part, lines in zip(
        figure.subfigures(len(keys), squeeze=False, height_ratios=heights).flat, styles, strict=True
    ):
        drawing.add_legend(part, list(lines), lines.values())
        panels += drawing.add_panels(part, n_envs)
    return panels


def _places(runs: Sequence[Run], key: str) -> tuple[dict[str, float], str]:
    """Return where each value lies on the x axis, by its spelling, and the scale: linear, log, ranks or categories."""
    values: dict[str, Any] = {spell(point[key]): point[key] for run in runs if key in (point := json.loads(run.sweep))}
    if len(values) == 1 or not all(type(value) in (int, float) and np.isfinite(value) for value in values.values()):
        return {text: index for index, text in enumerate(values)}, "categories"
    numbers = np.sort(list(values.values()))
    options = {"linear": numbers} | ({"log": np.log(numbers)} if numbers[0] > 0 and len(numbers) > 2 else {})
    # Take the scale on which the two closest values are furthest apart.
    gaps = {scale: np.diff(places).min() / (np.ptp(places) or 1) for scale, places in options.items()}
    scale, values = max(gaps, key=gaps.__getitem__), dict(sorted(values.items(), key=lambda item: item[1]))
    # Values such as 0, 0.001, 0.01 and 0.1 fit neither scale, so they are spaced evenly.
    if gaps[scale] < 0.15 / len(values):
        return {text: index for index, text in enumerate(values)}, "ranks"
    return values, scale


def _draw(
    axes: Axes,
    groups: list[list[Run]],
    key: str,
    places: dict[str, float],
    scale: str,
    styles: dict[str, drawing.Style],
) -> None:
    lines = defaultdict(list)
    for group in groups:
        name, point, returns = _line_name(group[0], key), json.loads(group[0].sweep), [r.final_return for r in group]
        if key in point:
            lines[name].append((places[spell(point[key])], returns))
        else:
            level: drawing.Style = styles[name] | {"marker": "", "label": as_label(name)}
            axes.axhline(float(interquartile_mean(returns)), linewidth=1.2, **level)
            if (ends := interval(returns)) is not None:
                axes.axhspan(float(ends[0]), float(ends[1]), color=level["color"], alpha=0.07, linewidth=0)
    for index, (name, points) in enumerate(lines.items()):
        xs, seeds = zip(*sorted(points), strict=True)
        x = _shifted(np.array(xs, float), places, scale, share=(index + 0.5) / len(lines) - 0.5)
        # Categories have no order, so a line between them would suggest a trend that is not there.
        style: drawing.Style = styles[name] | ({"linestyle": ""} if scale == "categories" else {})
        axes.plot(x, list(map(interquartile_mean, seeds)), label=as_label(name), zorder=3, **style)
        for place, returns in zip(x, seeds, strict=True):
            if (ends := interval(returns)) is None:
                axes.scatter([place] * len(returns), returns, s=8, color=style["color"], alpha=0.5, linewidths=0)
            else:
                axes.vlines(place, *ends, color=style["color"], alpha=0.6, linewidth=1.2)


def _shifted(x: np.ndarray, places: dict[str, float], scale: str, share: float) -> np.ndarray:
    """Move a line's points a little sideways, so that its bars do not hide those of the other lines."""
    ticks = np.sort(np.log(list(places.values())) if scale == "log" else list(places.values()))
    shift = share * (0.6 if scale == "categories" else 0.2) * min(np.diff(ticks), default=1)
    return x * np.exp(shift) if scale == "log" else x + shift


def _mark_values(axes: Axes, places: dict[str, float], scale: str) -> None:
    if scale == "log":
        axes.set_xscale("log")
    # A number such as 0.0031622776601683794, from np.logspace, is cut short. Long text is broken into lines.
    width = max(12, 54 // len(places))
    if scale == "categories":
        labels = [textwrap.fill(text, width) for text in places]
    else:
        labels = [text if len(text) <= 8 else f"{float(text):.4g}" for text in places]
    room = len(labels) * max(len(line) + 1 for label in labels for line in label.splitlines() or [""])
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if room > 60 else {}
    axes.set_xticks(list(places.values()), labels, parse_math=False, **slant)
    axes.set_xticks([], minor=True)
    if scale == "categories":
        axes.set_xlim(-0.5, len(places) - 0.5)
