"""The Markdown tables of finished runs."""

import textwrap
from collections.abc import Sequence

import numpy as np

from sb3_pg_extras.experiments.comparison.across_tasks import Aggregate, References, aggregate, complete_contenders
from sb3_pg_extras.experiments.comparison.aggregates import performance_profile, seeds_needed
from sb3_pg_extras.experiments.comparison.groups import group_runs
from sb3_pg_extras.experiments.comparison.intervals import MIN_SEEDS, Ends, interquartile_mean, interval
from sb3_pg_extras.experiments.comparison.results import Run

_HEADER = ["Env", "Algorithm", "Seeds", "Steps", "IQM", "95% interval", "Mean", "Min", "Max", "Seconds"]
#: The points of the performance profile that the table gives.
_THRESHOLDS = (0.25, 0.5, 0.75)


def table(runs: Sequence[Run], reference_scores: References | None = None) -> str:
    """Return a Markdown table of the final returns, with the highest interquartile mean of each env first.

    With several envs, the figures across tasks follow it. ``reference_scores`` is as in ``aggregate``.
    """
    rows, envs = [_HEADER], group_runs(runs)
    for groups in envs.values():
        ranked = sorted(groups.values(), key=lambda group: -float(interquartile_mean([r.final_return for r in group])))
        # Show an env's largest return with four digits, and its other returns with the same number of decimals.
        largest = max(abs(run.final_return) for group in ranked for run in group)
        decimals = max(0, 3 - int(np.floor(np.log10(largest or 1))))
        rows += [_row(group, f".{decimals}f") for group in ranked]
    parts = [_markdown(rows, n_names=2)]
    if len(envs) > 1 and complete_contenders(runs):
        parts += _across_tasks(aggregate(runs, reference_scores))
    elif len(envs) > 1:
        parts.append("There are no figures across tasks, since no algorithm has a finished run on every env.")
    return "\n\n".join(parts)


def _across_tasks(result: Aggregate) -> list[str]:
    needed = seeds_needed(len(result.references))
    rows = [["Algorithm", "Seeds", "Normalised IQM", "95% interval", *(f"Runs above {at}" for at in _THRESHOLDS)]]
    for name, scores in result.scores.items():
        seeds = " to ".join(map(str, sorted({min(map(len, scores)), max(map(len, scores))})))
        centre, ends = result.iqm(name)
        shares = (f"{share:.0%}" for share in performance_profile(scores, _THRESHOLDS))
        rows.append([name, seeds, f"{centre:.3f}", _spread(ends, ".3f", needed), *shares])
    pairs = [["Algorithm", "Over", "Probability of improvement", "95% interval"]]
    for name, other in result.pairs():
        chance, ends = result.improvement(name, other)
        pairs.append([name, other, f"{chance:.2f}", _spread(ends, ".2f", needed)])
    tables = [_markdown(rows, n_names=1), *([_markdown(pairs, n_names=2)] if pairs[1:] else [])]
    notes = textwrap.fill(" ".join(result.notes()), 120, break_long_words=False, break_on_hyphens=False)
    return [f"Across {len(result.references)} tasks:", *tables, notes]


def _markdown(rows: list[list[str]], n_names: int) -> str:
    """Return a header and rows as a table. The first ``n_names`` columns hold text, and the rest hold figures."""
    rows = [[" ".join(cell.splitlines()).replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (width - 1) + ("-" if index < n_names else ":") for index, width in enumerate(widths)])
    pads = [str.ljust] * n_names + [str.rjust] * (len(widths) - n_names)
    lines = (" | ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def _spread(ends: Ends | None, style: str, min_seeds: int) -> str:
    if ends is None:
        return f"needs {min_seeds} seeds"
    # When the seeds score alike the interval has no width, and [500, 500] would read as certainty.
    return "no spread seen" if np.isclose(*ends, rtol=1e-12, atol=0) else f"[{ends[0]:{style}}, {ends[1]:{style}}]"


def _row(group: list[Run], style: str) -> list[str]:
    returns = np.array([run.final_return for run in group])
    spread = _spread(interval(returns), style, MIN_SEEDS)
    steps, seconds = np.mean([(run.steps, run.train_seconds) for run in group], axis=0)
    figures = (interquartile_mean(returns), returns.mean(), returns.min(), returns.max())
    centre, *others = (format(figure, style) for figure in figures)
    return [
        group[0].env,
        group[0].algorithm,
        str(len(group)),
        f"{steps:,.0f}",
        centre,
        spread,
        *others,
        f"{seconds:.1f}",
    ]
