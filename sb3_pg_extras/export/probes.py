"""Observations and masks on which a faulty export would differ from ``predict``."""

import numpy as np
from gymnasium import spaces

from sb3_pg_extras.export.wrappers import Member, Members, Standardize
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import mask_sizes
from sb3_pg_extras.policies.spaces import Observations, choice_sizes, first_value, is_vector

# How far the probes lie from the usual observation, in deviations. The last two are past any clipping.
_DISTANCES = (1, 0.1, 3, 0.5, 30, 1000)
# Bounds beyond this stand for "no bound".
_WIDEST = 1e12


def probe_observations(policy: Policy, members: Members, n_states: int, rng: np.random.Generator) -> Observations:
    """Raw observations: usual ones, far ones, some from all over the bounds, and some beyond them."""
    probes = {}
    for key, member in members.items():
        space, shape = member.space, (n_states, *member.shape)
        if isinstance(space, spaces.Box) and is_vector(space):
            values = _vectors(space, *_usual(policy, key, member), shape, rng)
        elif isinstance(space, spaces.Box):
            # Pure noise looks much the same to a network every time, so each image has its own brightness.
            values = rng.integers(256, size=shape) * rng.random((n_states, 1, 1, 1))
        else:
            values = first_value(space) + rng.integers(choice_sizes(space) or 2, size=shape)
        probes[key] = values.astype(space.dtype)
    return probes.get(None, probes)


def probe_masks(space: spaces.Space, n_states: int, rng: np.random.Generator) -> Array:
    """Masks that forbid about half the values of each choice, and never all."""
    draws = [rng.random((n_states, size)) for size in mask_sizes(space)]
    return np.hstack([draw >= np.minimum(draw.max(axis=1, keepdims=True), 0.5) for draw in draws])


def probe_states(policy: Policy, n_states: int, rng: np.random.Generator) -> Array:
    """States of a policy with memory: that of a new episode, and others of the size of an LSTM's."""
    states = rng.uniform(-1, 1, (n_states, policy.state_size)).astype(policy.numpy_dtype)
    states[::7] = 0
    return states


def _usual(policy: Policy, key: str | None, member: Member) -> tuple[Array, Array]:
    """The mean and the deviation of a member, as far as any statistics tell."""
    if member.stages and isinstance(first := member.stages[0], Standardize):
        return first.mean, first.std
    if (normalizer := policy.normalizer) is not None and key in normalizer.spans:
        shift, scale = (normalizer.read(name)[normalizer.spans[key]] for name in ("shift", "scale"))
        return shift.reshape(member.shape), scale.reshape(member.shape)
    return np.zeros(member.shape), np.ones(member.shape)


def _vectors(space: spaces.Box, mean: Array, std: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    low, high = space.low.astype(float), space.high.astype(float)
    distances = np.resize(_DISTANCES, shape[0]).reshape(-1, *[1] * mean.ndim)
    values = mean + distances * std * rng.standard_normal(shape)
    bounded = np.maximum(-low, high) < _WIDEST
    anywhere = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
    # The rows are taken in a cycle of another length than that of the distances, so that each distance is left some.
    values[1::5] = np.where(bounded, anywhere, values)[1::5]
    probes = values.clip(low, high)
    if np.issubdtype(space.dtype, np.floating):
        # Real readings do not always keep to the bounds, and clipping may show only beyond them.
        probes[2::5] = values[2::5]
    return probes
