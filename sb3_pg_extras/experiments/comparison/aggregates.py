"""Figures across tasks, after Agarwal et al. (2021).

``scores`` holds an array for each task, whose last axis is the seeds. Tasks may have different numbers of seeds. Each
task has the same weight, which its runs share.
"""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sb3_pg_extras.experiments.comparison.intervals import MIN_SEEDS, Ends, bootstrap

Scores = Sequence[ArrayLike] | np.ndarray


def _tasks(scores: Scores) -> list[np.ndarray]:
    tasks = [np.asarray(task, float) for task in scores]
    if not tasks or not all(task.ndim and task.size and np.isfinite(task).all() for task in tasks):
        raise ValueError("scores needs a list of finite numbers for each task, as in [[0.1, 0.4], [0.9, 0.7, 0.8]]")
    return tasks


def normalize_scores(returns: ArrayLike, low: float, high: float) -> np.ndarray:
    """Return one task's returns on the scale where ``low`` is 0 and ``high`` is 1. If the two are equal, all is 0.5."""
    returns = np.asarray(returns, float)
    return np.full_like(returns, 0.5) if low == high else (returns - low) / (high - low)


def aggregate_iqm(scores: Scores) -> np.ndarray:
    """Return the interquartile mean of the runs of all tasks together.

    With equal numbers of seeds, this is ``interquartile_mean`` of all the scores. Otherwise the same share of the
    total weight is cut from each end, and a run that lies across a cut counts in part.
    """
    tasks = _tasks(scores)
    values = np.concatenate(tasks, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / (task.shape[-1] * len(tasks))) for task in tasks])
    order, cut = np.argsort(values, axis=-1), (len(weights) // 4) / len(weights)
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=-1), cut, 1 - cut), axis=-1, prepend=cut)
    return np.average(np.take_along_axis(values, order, axis=-1), axis=-1, weights=kept)


def performance_profile(scores: Scores, thresholds: ArrayLike) -> np.ndarray:
    """Return, for each threshold, the share of a task's runs that score above it, averaged over the tasks."""
    tasks = _tasks(scores)
    return np.divide(sum(np.less.outer(thresholds, task).mean(axis=-1) for task in tasks), len(tasks))


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """Return the chance that a run of ``scores`` beats a run of ``others`` on a random task. A tie counts as half."""
    if len(scores) != len(others):
        raise ValueError(f"scores has {len(scores)} tasks and others has {len(others)}; give both the same tasks")
    chances = []
    for ours, theirs in zip(_tasks(scores), _tasks(others), strict=True):
        n_ours, n_theirs = ours.shape[-1], theirs.shape[-1]
        ranks = scipy.stats.rankdata(np.concatenate([ours, theirs], axis=-1), axis=-1)
        # Mann and Whitney's U: the sum of our ranks, less what they would be if we won no pair.
        wins = ranks[..., :n_ours].sum(axis=-1) - n_ours * (n_ours + 1) / 2
        chances.append(wins / (n_ours * n_theirs))
    return np.mean(chances, axis=0)


def seeds_needed(n_tasks: int) -> int:
    """Return the fewest seeds on each task for an interval. With 3 seeds on 2 tasks, it would miss one time in 5."""
    return 3 if n_tasks >= 5 else MIN_SEEDS


def stratified_interval(statistic: Callable[..., np.ndarray], *scores: Scores, n_resamples: int = 5000) -> Ends | None:
    """Return the ends of a 95% interval for a figure across tasks, or None if a task has too few seeds for one.

    The seeds of each task are drawn again on their own, and the tasks stay as they are.

    :param statistic: ``aggregate_iqm``, ``probability_of_improvement``, or a like function of the last axis
    :param scores: The arguments of ``statistic``
    :param n_resamples: How many times the seeds are drawn again
    """
    samples = [np.sort(task) for table in scores for task in _tasks(table)]
    if min(sample.shape[-1] for sample in samples) < seeds_needed(len(scores[0])):
        return None

    def of_samples(*drawn: np.ndarray, axis: int) -> np.ndarray:
        # SciPy passes one flat list of samples, with the seeds on the last axis.
        remaining = iter(drawn)
        return statistic(*(list(islice(remaining, len(table))) for table in scores))

    return bootstrap(samples, of_samples, n_resamples, axis=-1)
