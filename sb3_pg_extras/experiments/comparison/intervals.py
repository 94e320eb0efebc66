"""The interquartile mean over seeds, and its 95% bootstrap interval."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

#: A bootstrap interval lies within the sample's range, and the range of 4 draws misses their median one time in 8.
MIN_SEEDS = 5

#: The lower and the upper end of an interval.
Ends = tuple[np.ndarray, np.ndarray]


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """Return the mean of what is left without the lowest and the highest quarter, each rounded down."""
    return scipy.stats.trim_mean(values, 0.25, axis=axis)


def interval(values: ArrayLike, n_resamples: int = 10_000) -> Ends | None:
    """Return the ends of a 95% interval for the interquartile mean, or None if there are too few seeds for one.

    :param values: One value for each seed, or one row
    :param n_resamples: How many times the seeds are drawn again
    """
    values = np.sort(values, axis=0)
    return None if len(values) < MIN_SEEDS else bootstrap([values], interquartile_mean, n_resamples, axis=0)


def bootstrap(samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray], n_resamples: int, axis: int) -> Ends:
    """Return a 95% interval for a statistic of some samples, each of which is drawn again on its own along an axis.

    The plain percentile bootstrap is too narrow for small samples. This is the expanded one: it takes the percentiles
    at which a normal distribution is as wide as Student's t interval. The same samples always give the same interval.
    """
    # Most of the spread may come from one sample, so the allowance is that of the smallest alone.
    n_seeds = min(sample.shape[axis] for sample in samples)
    width = np.sqrt(n_seeds / (n_seeds - 1)) * scipy.stats.t.ppf(0.975, n_seeds - 1)
    result = scipy.stats.bootstrap(
        samples,
        statistic,
        n_resamples=n_resamples,
        batch=1000,
        axis=axis,
        confidence_level=1 - 2 * scipy.stats.norm.sf(width),
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return result.confidence_interval.low, result.confidence_interval.high
