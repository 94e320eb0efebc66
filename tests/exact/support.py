"""Random problems and numerical derivatives."""

import numpy as np
from hypothesis import strategies as st

from sb3_pg_extras.exact import LQR, TabularMDP

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
horizons = st.none() | st.integers(1, 6)


def assert_close(actual, expected, tolerance=1e-7):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def random_mdp(rng):
    """An MDP that may have termination and masks, and logits for it."""
    n_states, n_actions = rng.integers(1, 5), rng.integers(2, 4)
    outcomes = rng.dirichlet(np.ones(n_states + rng.integers(2)), size=(n_states, n_actions))
    masks = rng.random((n_states, n_actions)) < 0.6
    masks[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    rewards, logits = rng.normal(size=(2, n_states, n_actions))
    start, gamma = rng.dirichlet(np.ones(n_states)), rng.uniform(0.3, 0.95)
    return TabularMDP(outcomes[..., :n_states], rewards, start, gamma, masks if rng.integers(2) else None), logits


def random_lqr(rng):
    """A regulator, a stable gain and a log σ."""
    n, m = rng.integers(1, 4, size=2)
    Q, R, noise, start = (np.atleast_2d(np.cov(rng.normal(size=(size, 8)))) for size in (n, m, n, n))
    B, gain, closed_loop = rng.normal(size=(n, m)), 0.5 * rng.normal(size=(m, n)), rng.normal(size=(n, n))
    A = 0.8 * closed_loop / np.linalg.norm(closed_loop, 2) - B @ gain
    return LQR(A, B, Q, R, 0.1 * noise, start, rng.uniform(0.3, 0.9)), gain, rng.uniform(-1.5, 0, size=m)


def numerical_gradient(function, point, step=1e-5):
    """Central differences; the axes of ``point`` come first in the result."""
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = np.array([(function(point + move) - function(point - move)) / (2 * step) for move in moves])
    return slopes.reshape(point.shape + slopes.shape[1:])


def numerical_hessian(function, point):
    return numerical_gradient(lambda inner: numerical_gradient(function, inner, 1e-4), point, 1e-4)
