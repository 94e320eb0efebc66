"""ENAC's regression, on returns that are made from known weights."""

import numpy as np
from hypothesis import given

from sb3_pg_extras.maths import compatible
from tests.maths.support import streams


@given(streams)
def test_enac_recovers_the_weights_whatever_the_start_state_adds(rng):
    scores, starts, weights = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), rng.normal(size=3)
    returns = scores @ weights + 100 * (starts[:, 0] * starts[:, 1] + starts[:, 0] - 3)
    basis = compatible.best_start_basis(starts, returns)
    np.testing.assert_allclose(compatible.episodic_natural_gradient(scores, returns, basis, 0.0), weights, atol=1e-8)


def test_enac_spends_no_episodes_on_start_states_that_do_not_matter():
    rng = np.random.default_rng(0)
    sizes = [compatible.best_start_basis(rng.normal(size=(10, 4)), rng.normal(size=10)).shape[1] for _ in range(100)]
    assert sizes.count(1) > 80
