"""What differs between Gymnasium's spaces: which are supported, how they become vectors, and batches of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pg_extras.maths import Array

#: A batch of observations: an array, or one for each key of a Dict space.
Observations = Any

# A chunk holds about 64 stacks of Atari frames. Small observations still make hidden layers' worth of numbers.
_CHUNK_NUMBERS, _MOST_ROWS = 64 * 4 * 84 * 84, 2**14


def leaves(space: spaces.Space) -> dict[str | None, spaces.Space]:
    """The members of a Dict space, or the space itself under the key None."""
    return dict(space.spaces.items()) if isinstance(space, spaces.Dict) else {None: space}


def leaf(observations: Observations, key: str | None) -> Any:
    """One member of a batch, by a key of :func:`leaves`."""
    return observations if key is None else observations[key]


def members(observations: Observations) -> list[Any]:
    """The arrays of a batch or of one observation: one for each key of a dict, or else just the one."""
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def map_leaves(function: Callable[..., Any], *batches: Observations) -> Observations:
    """Apply a function to one or more batches, key by key if they are dicts."""
    if isinstance(batches[0], dict):
        return {key: function(*(batch[key] for batch in batches)) for key in batches[0]}
    return function(*batches)


def batch_size(observations: Observations) -> int:
    """The number of observations in a batch."""
    return len(members(observations)[0])


def take(observations: Observations, rows: Any) -> Observations:
    """Some rows of a batch."""
    return map_leaves(lambda values: values[rows], observations)


def chunks(observations: Observations) -> list[slice]:
    """A batch's rows in the chunks that torch should take them in, so that its memory does not grow with the batch."""
    row_size = sum(math.prod(member.shape[1:]) for member in members(observations))
    size = min(max(_CHUNK_NUMBERS // row_size, 16), _MOST_ROWS)
    return [slice(first, first + size) for first in range(0, batch_size(observations), size)]


def as_env_gives(observations: Observations, space: spaces.Space) -> Observations:
    """A batch for a user's function: a copy, which it may edit, in the env's shapes and not those of SB3's buffer."""
    shaped = {key: leaf(observations, key).reshape(-1, *(member.shape or ())) for key, member in leaves(space).items()}
    copies = {key: part.clone() if isinstance(part, th.Tensor) else np.copy(part) for key, part in shaped.items()}
    return copies.get(None, copies)


def is_vector(space: spaces.Space) -> bool:
    """Whether a space holds real numbers that are not an image."""
    return isinstance(space, spaces.Box) and not is_image_space(space)


def has_images(space: spaces.Space) -> bool:
    """Whether a space is an image, or has one among its members."""
    return any(map(is_image_space, leaves(space).values()))


def first_value(space: spaces.Space) -> Any:
    """What a discrete space counts from. SB3's networks count from 0."""
    return getattr(space, "start", 0)


def choice_sizes(space: spaces.Space) -> list[int]:
    """The number of values of each choice in a Discrete or MultiDiscrete space; empty for any other."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else []


def check_supported(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuse, by name, a space that the policies cannot take."""
    parts = [("observation", space) for space in leaves(observation_space).values()] + [("action", action_space)]
    for role, space in parts:
        known = isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
        nested_choices = isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim > 1
        nested_bits = isinstance(space, spaces.MultiBinary) and role == "action" and not isinstance(space.n, int)
        if not known or nested_choices or nested_bits:
            wrapper = "FlattenObservation" if role == "observation" else "TransformAction"
            raise ValueError(
                f"The {role} space {space} is not supported: use Box, Discrete, or a flat MultiDiscrete or "
                f"MultiBinary (or a Dict of them, for observations), for example through gymnasium.wrappers.{wrapper}"
            )
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        raise ValueError(f"The action space {action_space} is not bounded: give it finite bounds, however wide")


def flatten(observations: Array, space: spaces.Space) -> Array:
    """One row an observation, with choices one-hot, as SB3's networks see them."""
    rows = observations.reshape(len(observations), -1)
    sizes = choice_sizes(space)
    if not sizes:
        return rows
    indices = rows.astype(int) - first_value(space)
    if (indices < 0).any() or (indices >= sizes).any():
        raise ValueError(f"The env gave an observation outside its space, {space}: correct one or the other")
    encoded = np.zeros((len(rows), sum(sizes)), dtype=np.float32)
    encoded[np.arange(len(rows))[:, None], indices + np.cumsum([0, *sizes[:-1]])] = 1
    return encoded


def env_action_map(space: spaces.Space, squashed: bool) -> Callable[[Array], Array]:
    """The function from a batch of the policy's samples to members of the action space.

    They are always in a new array, since an env may edit the action that it is given.
    """
    if not isinstance(space, spaces.Box):
        start = first_value(space)
        if np.any(start):
            return lambda actions: (actions + start).astype(space.dtype)
        return lambda actions: actions.astype(space.dtype)
    low, high, whole = space.low, space.high, not np.issubdtype(space.dtype, np.floating)

    def bound(actions: Array) -> Array:
        if squashed:
            actions = low + (actions + 1) / 2 * (high.astype(float) - low)
        if whole:
            actions = np.rint(actions)
        # np.clip takes several times as long on arrays this small.
        return np.minimum(np.maximum(actions, low), high).astype(space.dtype, copy=False)

    return bound


def example_observations(space: spaces.Space, n_states: int) -> Observations:
    """A batch of valid observations of ordinary size, however wide the bounds. No other random stream is touched."""
    rng, examples = np.random.default_rng(0), {}
    for key, member in leaves(space).items():
        shape = (n_states, *(member.shape or ()))
        if isinstance(member, spaces.Box):
            values = np.clip(rng.standard_normal(shape), member.low, member.high)
        else:
            values = first_value(member) + rng.integers(choice_sizes(member) or 2, size=shape)
        examples[key] = values.astype(member.dtype)
    return examples.get(None, examples)


def is_finite(observations: Observations) -> bool:
    """Whether there is no NaN and no infinity."""
    return all(np.isfinite(part).all() for part in members(observations))
