"""Running moments against those of all the samples at once."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths.moments import Moments, merge_moments
from tests.maths.support import streams


@given(streams, st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_merged_moments_are_those_of_all_the_samples(rng, sizes):
    parts, moments = [1e6 + rng.normal(size=(size, 2)) for size in sizes], Moments(0, np.zeros(2), np.zeros(2))
    for part in parts:
        moments = merge_moments(moments, part)
    np.testing.assert_allclose(moments[1:], [np.vstack(parts).mean(axis=0), np.vstack(parts).std(axis=0)], atol=1e-7)
