"""Running mean and standard deviation."""

from typing import NamedTuple

import numpy as np

from sb3_pg_extras.maths import Array


class Moments(NamedTuple):
    """What is kept of ``size`` samples."""

    size: int
    mean: Array
    std: Array


def merge_moments(old: Moments, samples: Array) -> Moments:
    """The moments of the old samples and these (one a row) together."""
    size = old.size + len(samples)
    share = len(samples) / size
    shift = samples.mean(axis=0, dtype=np.float64) - old.mean
    within = (1 - share) * np.square(old.std, dtype=np.float64) + share * samples.var(axis=0, dtype=np.float64)
    return Moments(size, old.mean + share * shift, np.sqrt(within + share * (1 - share) * shift**2))
