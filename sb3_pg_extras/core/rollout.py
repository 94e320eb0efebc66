"""What to collect, and what was collected."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.actors.base import Sampler
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, map_leaves, take


class Wave(NamedTuple):
    """A stretch of steps under one sampler. A rollout is one wave, or several where the envs must be seeded anew.

    :param n_steps: with no quota, the steps to take in each env; with one, the longest that an episode may last
    :param quota: the whole episodes to keep from each env, fixed in advance: the first to finish are the short ones
    :param seed: to seed and reset the envs with first
    """

    sample: Sampler
    n_steps: int
    quota: Array | None = None
    seed: int | None = None


class Segment(NamedTuple):
    """One env's steps from ``start`` up to ``stop``: an episode, or the part of one that lies in the wave.

    :param age: the steps that the episode had taken before ``start``
    """

    env: int
    start: int
    stop: int
    age: int
    terminated: bool
    truncated: bool
    final_observation: Observations


class Rollout(NamedTuple):
    """The steps that are kept, segment after segment, and then one entry a segment."""

    observations: Observations
    actions: Array
    rewards: Array
    offsets: Array | None
    times: Array
    lengths: Array
    terminated: Array
    truncated: Array
    final_observations: Observations


def pack(steps: Sequence[tuple], segments: Sequence[Segment]) -> Rollout:
    """Lay a wave's segments end to end, env after env.

    :param steps: for each step, all the envs' observations, actions, rewards and mask offsets (or None)
    """
    *columns, finals = zip(*sorted(segments, key=lambda segment: segment[:2]), strict=True)
    envs, starts, stops, ages, terminated, truncated = map(np.array, columns)
    lengths = stops - starts
    into_segment = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows = np.repeat(starts, lengths) + into_segment, np.repeat(envs, lengths)
    observations, actions, rewards, offsets = (
        None if column[0] is None else take(_stack(column), rows) for column in zip(*steps, strict=True)
    )
    assert actions is not None and rewards is not None
    times = np.repeat(ages, lengths) + into_segment
    actions = actions.reshape(len(times), -1)
    return Rollout(observations, actions, rewards, offsets, times, lengths, terminated, truncated, _stack(finals))


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    """Several waves as one rollout."""
    if len(rollouts) == 1:
        return rollouts[0]
    return Rollout._make(
        None if field[0] is None else map_leaves(lambda *parts: np.concatenate(parts), *field)
        for field in zip(*rollouts, strict=True)
    )


def _stack(items: Sequence[Observations]) -> Observations:
    return map_leaves(lambda *parts: np.array(parts), *items)
