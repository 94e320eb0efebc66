"""Running means and standard deviations, and the range that leaves out outliers."""

import math
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array


class Moments(NamedTuple):
    """What is kept of ``size`` samples."""

    size: float
    mean: Array
    std: Array


def merge_moments(old: Moments, samples: Array) -> Moments:
    """The moments of the old samples and these (one a row) together."""
    size = old.size + len(samples)
    share = len(samples) / size
    shift = samples.mean(axis=0, dtype=np.float64) - old.mean
    within = (1 - share) * np.square(old.std, dtype=np.float64) + share * samples.var(axis=0, dtype=np.float64)
    return Moments(size, old.mean + share * shift, np.sqrt(within + share * (1 - share) * shift**2))


def typical_range(samples: Array, n_deviations: float) -> tuple[Array, Array]:
    """The median ± so many deviations, judged from the middle 90% of the samples so that outliers have no say.

    A column that is constant there has no deviation to go by. Its own size stands in for one, or 1 if that is larger.
    """
    skipped = min(math.ceil(len(samples) / 20), (len(samples) - 1) // 2)
    ordered = np.sort(samples, axis=0)
    median = ordered[len(samples) // 2]
    # The middle 90% of a normal distribution is 3.29 deviations wide.
    deviation = (ordered[-1 - skipped] - ordered[skipped]) / 3.29
    reach = n_deviations * np.where(deviation > 0, deviation, np.maximum(np.abs(median), 1))
    return median - reach, median + reach


def matching_factors(before: Array, after: Array) -> Array:
    """For each column, the k from 0 to 1 that brings ``k · after`` closest to ``before``; exactly 1 if they agree."""
    squares = np.einsum("nk,nk->k", after, after)
    return np.clip(1 + np.einsum("nk,nk->k", before - after, after) / np.where(squares > 0, squares, 1), 0, 1)
