"""Hypothesis strategies for the maths tests."""

import numpy as np
from hypothesis import strategies as st

streams = st.integers(0, 2**32).map(np.random.default_rng)
shares = st.floats(0, 1)
