"""The interquartile mean over seeds, and its 95% bootstrap interval."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

#: A bootstrap interval lies within the sample's range, and the range of 4 draws misses their median one time in 8.
MIN_SEEDS = 5


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """Return the mean of what is left without the lowest and the highest quarter, each rounded down."""
    return scipy.stats.trim_mean(values, 0.25, axis=axis)


def interval(values: ArrayLike, n_resamples: int = 10_000) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the ends of a 95% interval for the interquartile mean, or None if there are too few seeds for one.

    The plain percentile bootstrap is too narrow for small samples. This is the expanded one: it takes the percentiles
    at which a normal distribution is as wide as Student's t interval. The same values always give the same interval.

    :param values: One value for each seed, or one row
    :param n_resamples: How many times the seeds are drawn again
    """
    values = np.sort(values, axis=0)
    if (n_seeds := len(values)) < MIN_SEEDS:
        return None
    width = np.sqrt(n_seeds / (n_seeds - 1)) * scipy.stats.t.ppf(0.975, n_seeds - 1)
    result = scipy.stats.bootstrap(
        (values,),
        interquartile_mean,
        n_resamples=n_resamples,
        batch=1000,
        confidence_level=1 - 2 * scipy.stats.norm.sf(width),
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return result.confidence_interval.low, result.confidence_interval.high
