"""How often the intervals across tasks hold the truth. ``python -m`` with this module prints the manual's table."""

import numpy as np
import scipy

from sb3_pg_extras.experiments.comparison import aggregate_iqm, probability_of_improvement, stratified_interval

#: Each draws the scores of one task.
TASKS = [
    lambda rng, size: rng.normal(0.5, 0.15, size),
    lambda rng, size: rng.normal(np.where(rng.random(size) < 0.3, 0.2, 0.9), 0.05),
    lambda rng, size: rng.exponential(0.3, size),
    lambda rng, size: rng.uniform(0, 1, size),
    lambda rng, size: np.minimum(rng.normal(0.9, 0.2, size), 1),
]


def draw(rng, n_tasks, size):
    """Return the scores of an algorithm, and those of a rival that is 0.1 worse."""
    return [[task(rng, size) - lag for task in TASKS[:n_tasks]] for lag in (0, 0.1)]


def coverage(n_tasks, n_seeds, n_trials, **options):
    """Return the share of trials whose interval holds the true IQM, and the true probability of improvement."""
    rng = np.random.default_rng(0)
    ours, theirs = np.array(draw(rng, n_tasks, 200_000))
    truths = np.array([[scipy.stats.trim_mean(ours, 0.25, axis=None)], [np.mean(ours > theirs)]])
    held = []
    for _ in range(n_trials // 50):
        ours, theirs = draw(rng, n_tasks, (50, n_seeds))
        iqm = stratified_interval(aggregate_iqm, ours, **options)
        chance = stratified_interval(probability_of_improvement, ours, theirs, **options)
        low, high = np.stack([iqm, chance], axis=1)
        held.append((low <= truths) & (truths <= high))
    return np.mean(held, axis=(0, 2))


if __name__ == "__main__":
    for n_tasks, n_seeds in [(2, 5), (2, 10), (5, 3), (5, 5), (5, 10)]:
        print(f"| {n_tasks} | {n_seeds} |", *(f"{share:.1%} |" for share in coverage(n_tasks, n_seeds, 1000)))
