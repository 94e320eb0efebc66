"""Discounted sums over time. Steps lie end to end along axis 0."""

import numpy as np

from sb3_pg_extras.maths import Array


def discounted_sums(terms: Array, decay: float, stops: Array) -> Array:
    """``y_t = x_t + decay · y_(t+1)``, with nothing carried back into a step whose ``stops`` is true.

    Each pass doubles the span that is summed, so it takes log₂(longest episode) passes and no loop over steps.

    :param terms: x, of shape (n, ...)
    :param stops: booleans whose shape is that of the leading axes of ``terms``
    """
    sums = np.array(terms, dtype=np.float64)
    carry = np.where(stops, 0.0, decay).reshape(stops.shape + (1,) * (sums.ndim - stops.ndim))
    carry[-1] = 0.0
    span = 1
    while carry.any():
        sums[:-span] += carry[:-span] * sums[span:]
        carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return sums


def td_advantages(
    rewards: Array, values: Array, last_values: Array, stops: Array, gamma: float, gae_lambda: float
) -> Array:
    """``Â_t = δ_t + γλ Â_(t+1)`` with ``δ_t = r_t + γ V(s_(t+1)) − V(s_t)``, both cut where an episode stops.

    :param rewards: shape (steps, envs); at a time limit they already hold γ V(final observation)
    :param last_values: V after the last step, shape (envs,)
    """
    next_values = np.vstack([values[1:], last_values], dtype=np.float64)
    errors = rewards + gamma * np.where(stops, 0.0, next_values) - values
    return discounted_sums(errors, gamma * gae_lambda, stops)


def pad_episodes(terms: Array, bounds: Array) -> Array:
    """One row an episode, extended with zeros to the longest. Episode i is ``terms[bounds[i]:bounds[i + 1]]``."""
    lengths = np.diff(bounds)
    running = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(running.shape)
    padded[running] = terms
    return padded


def spread(values: Array) -> float:
    """The standard deviation as a divisor: 1 where the values are all equal."""
    return float(np.std(values, dtype=np.float64)) if np.ptp(values) > 0 else 1.0


def centred(values: Array) -> Array:
    """Values less their mean along axis 0. Equal values give exact zeros, which subtracting a mean does not."""
    shifted = values - values[0]
    return shifted - shifted.mean(axis=0)


def last_steps(bounds: Array) -> Array:
    """True at each episode's last step. Episode i is the steps from ``bounds[i]`` up to ``bounds[i + 1]``."""
    is_last = np.zeros(bounds[-1], dtype=bool)
    is_last[bounds[1:] - 1] = True
    return is_last
