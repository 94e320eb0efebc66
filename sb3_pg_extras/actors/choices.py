"""Drawing actions in NumPy, since torch's distributions take longer than a small network does.

Each stock distribution is a choice made on the network's outputs plus noise: Gaussian noise for a Box, Gumbel noise for
a softmax, and logistic noise for bits.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import distributions

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import choice_sizes

#: The distributions that are drawn from in this way.
STOCK_DISTRIBUTIONS = (
    distributions.DiagGaussianDistribution,
    distributions.CategoricalDistribution,
    distributions.MultiCategoricalDistribution,
    distributions.BernoulliDistribution,
)


def draw_noise(space: spaces.Space, rng: Any, log_std: Array, shape: tuple[int, ...]) -> Array:
    """What to add to the outputs. Only a Box uses ``log_std``."""
    if isinstance(space, spaces.Box):
        return rng.standard_normal(shape) * np.exp(log_std)
    return rng.logistic(size=shape) if isinstance(space, spaces.MultiBinary) else rng.gumbel(size=shape)


def chooser(space: spaces.Space) -> Callable[[Array], Array]:
    """The function from the outputs, with their noise and masks added, to actions."""
    if isinstance(space, spaces.Discrete):
        return lambda outputs: outputs.argmax(1)
    if isinstance(space, spaces.MultiDiscrete):
        spans = list(pairwise(np.cumsum([0, *space.nvec]).tolist()))
        return lambda outputs: np.array([outputs[:, start:stop].argmax(1) for start, stop in spans]).T
    if isinstance(space, spaces.MultiBinary):
        return lambda outputs: (outputs > 0).astype(outputs.dtype)
    shape = (-1, *(space.shape or ()))
    return lambda outputs: outputs.reshape(shape)


def draw_evenly(space: spaces.Space, rng: np.random.Generator, n_states: int, mask_logits: Array | None) -> Array:
    """A discrete action for each state, one a row. All that the masks allow are equally likely."""
    n_logits = sum(choice_sizes(space)) or spaces.flatdim(space)
    noise = draw_noise(space, rng, np.empty(0), (n_states, n_logits))
    return chooser(space)(noise if mask_logits is None else noise + mask_logits).reshape(n_states, -1)
