"""The table and the plot of finished runs."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from sb3_pg_extras.experiments.comparison.intervals import MIN_SEEDS, interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.results import CURVE_POINTS, Run
from sb3_pg_extras.persistence.files import write_atomically

_HEADER = ["Env", "Algorithm", "Seeds", "Steps", "IQM", "95% interval", "Mean", "Min", "Max", "Seconds"]
#: Okabe and Ito's colours, which colour-blind readers can tell apart, without their pale yellow.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_DASHES = ["-", "--", ":", "-."]


def _groups(runs: Sequence[Run]) -> dict[str, dict[str, list[Run]]]:
    """Return the runs by env and algorithm. Those of one group must be different seeds of one experiment."""
    if not runs:
        raise ValueError("there are no finished runs to report; make some with sb3-pg compare")
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    seen = set()
    for run in runs:
        group = groups[run.env][run.algorithm]
        if (run.env, run.algorithm, run.seed) in seen:
            raise ValueError(f"{run.algorithm} on {run.env} has seed {run.seed} twice; drop one run, or rename it")
        seen.add((run.env, run.algorithm, run.seed))
        group.append(run)
        if len({(other.config, other.versions, other.eval_episodes) for other in (run, group[0])}) > 1:
            raise ValueError(f"the runs of {run.algorithm} on {run.env} differ in config or versions; rename one set")
    return groups


def table(runs: Sequence[Run]) -> str:
    """Return a Markdown table of the final returns, with the highest interquartile mean of each env first."""
    rows = [_HEADER]
    for groups in _groups(runs).values():
        ranked = sorted(groups.values(), key=lambda group: -float(interquartile_mean([r.final_return for r in group])))
        # Show an env's largest return with four digits, and its other returns with the same number of decimals.
        largest = max(abs(run.final_return) for group in ranked for run in group)
        decimals = max(0, 3 - int(np.floor(np.log10(largest or 1))))
        rows += [_row(group, f".{decimals}f") for group in ranked]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (width - 1) + ("-" if index < 2 else ":") for index, width in enumerate(widths)])
    pads = [str.ljust] * 2 + [str.rjust] * (len(widths) - 2)
    lines = (" | ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def _row(group: list[Run], style: str) -> list[str]:
    returns = np.array([run.final_return for run in group])
    if (ends := interval(returns)) is None:
        spread = f"needs {MIN_SEEDS} seeds"
    elif ends[0] == ends[1]:
        # When the seeds score alike the interval has no width, and [500, 500] would read as certainty.
        spread = "no spread seen"
    else:
        spread = f"[{ends[0]:{style}}, {ends[1]:{style}}]"
    names = [name.replace("|", r"\|") for name in (group[0].env, group[0].algorithm)]
    steps, seconds = np.mean([(run.steps, run.train_seconds) for run in group], axis=0)
    figures = (interquartile_mean(returns), returns.mean(), returns.min(), returns.max())
    centre, *others = (format(figure, style) for figure in figures)
    return [*names, str(len(group)), f"{steps:,.0f}", centre, spread, *others, f"{seconds:.1f}"]


def plot(runs: Sequence[Run], path: str | Path | None = None) -> Figure:
    """Draw the learning curves, a row for each env, against steps and against training time.

    :param runs: From ``compare`` or ``read_results``
    :param path: Where to save the figure, in the format that its suffix names. Without a suffix it gains ``.png``.
    """
    groups, names = _groups(runs), list(dict.fromkeys(run.algorithm for run in runs))
    styles: dict[str, dict[str, Any]] = {
        name: {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}
        for index, name in enumerate(names)
    }
    figure = Figure(figsize=(10, 0.8 + 3.3 * len(groups) + 0.25 * (len(names) // 3)), layout="constrained")
    rows = figure.subplots(len(groups), 2, sharey="row", squeeze=False)
    for (by_steps, by_time), (env, algorithms) in zip(rows, groups.items(), strict=True):
        for name, group in algorithms.items():
            _draw(by_steps, by_time, [np.array(run.curve) for run in group if run.curve], styles[name])
        _label(by_steps, by_time, env)
    handles = [Line2D([], [], linewidth=2, **style) for style in styles.values()]
    # Matplotlib drops a label that starts with an underscore, so the legend gets placeholders that are then replaced.
    legend = figure.legend(handles, ["name"] * len(names), loc="outside upper center", ncols=3, frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        counts = sorted({len(algorithms[name]) for algorithms in groups.values() if name in algorithms})
        text.set(text=f"{name} ({' or '.join(map(str, counts))} seed{'s' * (counts != [1])})", parse_math=False)
    caption = "Lines: interquartile mean over seeds."
    sizes = [len(group) for algorithms in groups.values() for group in algorithms.values()]
    if max(sizes) >= MIN_SEEDS:
        caption += " Bands: pointwise 95% bootstrap interval."
    if min(sizes) < MIN_SEEDS:
        caption += f" Thin lines: single seeds, where there are fewer than {MIN_SEEDS}."
    figure.supxlabel(caption, fontsize="small", color="0.3")
    if path is not None:
        path = Path(path if Path(path).suffix else f"{path}.png")
        figure.savefig(image := io.BytesIO(), format=path.suffix[1:], dpi=150)
        write_atomically(path, image.getvalue())
    return figure


def _draw(by_steps: Axes, by_time: Axes, curves: list[np.ndarray], style: dict[str, Any]) -> None:
    if not curves:
        return
    # The seeds' curves start and end at different steps. Draw only where all have values, or the line would jump.
    first, last = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    steps = np.linspace(first, last, 2 * CURVE_POINTS) if first < last else np.array([first])
    seconds, returns = (np.array([np.interp(steps, c[:, 0], c[:, column]) for c in curves]) for column in (1, 2))
    ends = interval(returns, n_resamples=2000)
    for axes, x in ((by_steps, steps), (by_time, interquartile_mean(seconds))):
        axes.plot(x, interquartile_mean(returns), linewidth=1.8, marker="o" if len(x) == 1 else "", zorder=3, **style)
        if ends is None:
            axes.plot(x, returns.T, linewidth=0.6, alpha=0.5, **style)
        else:
            axes.fill_between(x, *ends, color=style["color"], alpha=0.18, linewidth=0)


def _label(by_steps: Axes, by_time: Axes, env: str) -> None:
    by_steps.set(xlabel="Environment steps", ylabel="Return of training episodes", xlim=(0, None))
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    durations = [np.max(line.get_xdata()) for line in by_time.lines]
    if durations and max(durations) > 5 * min(durations):
        # On a linear axis the fast methods would be one stroke at the left edge.
        by_time.set(xscale="log", xlabel="Training time (seconds, log scale)")
        by_time.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    else:
        by_time.set(xlabel="Training time (seconds)", xlim=(0, None))
    for axes in (by_steps, by_time):
        axes.set_title(env, parse_math=False)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if not durations:
            axes.text(0.5, 0.5, "No training episode ended", horizontalalignment="center", transform=axes.transAxes)
