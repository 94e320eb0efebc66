"""What was collected."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_pg_extras.collection.observation_log import ArrayLog, DictLog
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.sequences import Sequences
from sb3_pg_extras.policies.spaces import Observations, map_leaves, take


class Segment(NamedTuple):
    """One env's steps from ``start`` up to ``stop``: an episode, or the part of one that lies in the rollout.

    :param episode: its number in the plan; 0 if the plan is for a fixed number of env steps
    :param age: the env steps that the episode had taken before ``start``
    """

    episode: int
    env: int
    start: int
    stop: int
    age: int
    terminated: bool
    truncated: bool
    final_observation: Observations


class Rollout(NamedTuple):
    """The env steps that are kept, segment after segment. From ``lengths`` on, the fields have one entry a segment.

    :param times: each env step's number in its episode
    :param episodes: each segment's number in the plan
    :param states: for a policy with memory, its state before each segment
    """

    observations: Observations
    actions: Array
    rewards: Array
    mask_logits: Array | None
    times: Array
    lengths: Array
    episodes: Array
    terminated: Array
    truncated: Array
    final_observations: Observations
    states: Array | None = None

    @property
    def sequences(self) -> Sequences | None:
        """The segments as a policy with memory reads them."""
        return None if self.states is None else Sequences(self.lengths, self.states)


def pack(
    observations: ArrayLog | DictLog,
    steps: Sequence[tuple],
    segments: Sequence[Segment],
    first_states: Array | None = None,
) -> Rollout:
    """Lay the segments end to end, in the order of their numbers, and then env after env.

    :param steps: for each env step, all the envs' actions, rewards and mask logits (or None)
    :param first_states: for a policy with memory, each env's state at the start of the rollout
    """
    *columns, finals = zip(*sorted(segments, key=lambda segment: segment[:3]), strict=True)
    episodes, envs, starts, stops, ages, terminated, truncated = map(np.array, columns)
    lengths = stops - starts
    into_segment = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    rows = np.repeat(starts, lengths) + into_segment, np.repeat(envs, lengths)
    actions, rewards, mask_logits = (
        None if column[0] is None else take(_stack(column), rows) for column in zip(*steps, strict=True)
    )
    assert actions is not None and rewards is not None
    times = np.repeat(ages, lengths) + into_segment
    per_step = observations.gather(*rows), actions.reshape(len(times), -1), rewards, mask_logits, times
    states = None if first_states is None else np.where(ages[:, None] > 0, first_states[envs], 0)
    return Rollout(*per_step, lengths, episodes, terminated, truncated, _stack(finals), states)


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    """Several rollouts as one."""
    if len(rollouts) == 1:
        return rollouts[0]
    return Rollout._make(
        None if field[0] is None else map_leaves(lambda *parts: np.concatenate(parts), *field)
        for field in zip(*rollouts, strict=True)
    )


def in_plan_order(rollout: Rollout) -> Rollout:
    """The rollout with its segments in the order of their numbers."""
    if (np.diff(rollout.episodes) >= 0).all():
        return rollout
    rows = np.argsort(np.repeat(rollout.episodes, rollout.lengths), kind="stable")
    segments, n_per_step = np.argsort(rollout.episodes, kind="stable"), Rollout._fields.index("lengths")
    return Rollout._make(
        None if field is None else take(field, rows if index < n_per_step else segments)
        for index, field in enumerate(rollout)
    )


def _stack(items: Sequence[Observations]) -> Observations:
    return map_leaves(lambda *parts: np.array(parts), *items)
