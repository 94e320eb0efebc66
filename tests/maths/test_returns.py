"""Discounted sums against their recursion."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.maths.returns import discounted_sums
from tests.maths.support import shares, streams


@given(streams, st.integers(1, 70), shares)
def test_discounted_sums_are_the_recursion(rng, n, decay):
    terms, stops = rng.normal(size=(n, 2)), rng.random(n) < 0.1
    expected, carried = np.zeros_like(terms), 0
    for t in reversed(range(n)):
        expected[t] = carried = terms[t] + (0 if stops[t] else decay * carried)
    np.testing.assert_allclose(discounted_sums(terms, decay, stops), expected, atol=1e-12)
