"""The features of NAC's critic."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths import features
from tests.maths.support import streams


@given(streams, st.integers(1, 40), st.integers(0, 300))
def test_value_features_keep_to_their_budget_and_depend_on_the_point_alone(rng, n_dims, budget):
    points = rng.normal(size=(5, n_dims))
    values = features.value_features(points, budget)
    assert values.shape[1] <= max(budget, 4)
    np.testing.assert_allclose(features.value_features(points[3:], budget), values[3:], atol=1e-12)
