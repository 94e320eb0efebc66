"""From a rollout into SB3's buffer, and from the buffer, as callbacks left it, into a batch."""

import functools
import zlib
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_pg_extras.actors.base import Actor, Scores
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.plans import CollectionPlan
from sb3_pg_extras.collection.rollouts import Rollout
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import discounted_sums, last_steps, td_advantages
from sb3_pg_extras.policies.spaces import Observations, map_leaves, members, take


class BufferRecord(NamedTuple):
    """What SB3's buffer lacks, and a copy of what was written to it, to tell what a callback changed.

    :param bootstraps: the discounted value that was added to the reward at each time limit, as SB3 does
    :param scores: those that gave the log-probabilities. They spare the update a pass, if their checksum still holds.
    """

    plan: CollectionPlan
    rollout: Rollout
    scores: Scores
    checksum: int
    last_values: Array
    dones: Array
    bootstraps: Array
    rewards: Array
    advantages: Array
    returns: Array


def fill_buffer(
    buffer: RolloutBuffer, plan: CollectionPlan, rollout: Rollout, n_envs: int | None, actor: Actor, has_critic: bool
) -> BufferRecord:
    """Fill the buffer as SB3's loop would have, with values and log-probabilities from one pass over all steps.

    :param n_envs: the columns of the buffer, if each env has given the same number of steps. With None it has one
        column, in which the rollout's segments lie end to end.
    """
    size, last_rows = len(rollout.times), np.cumsum(rollout.lengths) - 1
    n_columns, starts, ended = n_envs or 1, rollout.times == 0, rollout.terminated | rollout.truncated
    if n_envs is None:
        # What follows a segment in the column is another env's, so the end of the rollout counts as a time limit.
        starts[last_rows[:-1] + 1], ended = True, np.ones_like(ended)
    values, final_values = np.zeros(size, np.float32), np.zeros(len(last_rows), np.float32)
    if has_critic:
        critic = actor.critic().along(rollout.sequences)
        values, final_values = critic.rollout_values(rollout.observations, rollout.final_observations)
    if plan.n_steps is None:
        # In a batch of whole episodes a time limit ends the return, even if there is a critic.
        final_values = np.zeros_like(final_values)
    rewards = rollout.rewards.astype(np.float32)
    rewards[last_rows] += buffer.gamma * final_values * (ended & ~rollout.terminated)
    scores = actor.at(rollout.observations, rollout.actions, rollout.mask_logits, rollout.sequences)
    log_probs, checksum = scores.log_probs(), _checksum(actor, rollout.observations, rollout.actions)

    def columns(flat: Array) -> Array:
        return flat.reshape(n_columns, -1, *flat.shape[1:]).swapaxes(0, 1)

    buffer.buffer_size, buffer.n_envs = size // n_columns, n_columns
    fields = rollout.observations, rollout.actions, rewards, starts, values, log_probs
    _add_all(buffer, *(map_leaves(columns, field) for field in fields))
    lasts = np.searchsorted(last_rows, columns(np.arange(size))[-1])
    last_values, dones = final_values[lasts], ended[lasts]
    _add_advantages(buffer, last_values, dones)
    written = (_flat(getattr(buffer, name)).astype(float) for name in ("rewards", "advantages", "returns"))
    bootstraps = rewards.astype(float) - rollout.rewards.astype(np.float32)
    return BufferRecord(
        plan, rollout._replace(observations=None), scores, checksum, last_values, dones, bootstraps, *written
    )


def _add_all(buffer: RolloutBuffer, obs: Observations, *fields: Array) -> None:
    actions, rewards, starts, values, log_probs = fields
    buffer.reset()
    # The buffer has the types of the spaces. Those cannot always hold what the policy saw and drew, as when a Box of
    # integers is normalised, or its actions are drawn from a Gaussian.
    buffer.observations = map_leaves(_to_hold, buffer.observations, obs)
    if isinstance(buffer.action_space, spaces.Box):
        buffer.actions = _to_hold(buffer.actions, actions)
    if type(buffer).add not in (RolloutBuffer.add, DictRolloutBuffer.add):
        for t in range(buffer.buffer_size):
            buffer.add(take(obs, t), actions[t], rewards[t], starts[t], th.tensor(values[t]), th.tensor(log_probs[t]))
        return
    # The observations are not copied, since images are most of a run's memory.
    buffer.observations = map_leaves(_in_place_of, buffer.observations, obs)
    for name, field in zip(("actions", "rewards", "episode_starts", "values", "log_probs"), fields, strict=True):
        np.copyto(into := getattr(buffer, name), field.reshape(into.shape), casting="unsafe")
    buffer.pos, buffer.full = buffer.buffer_size, True


def _to_hold(array: Array, values: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, values.dtype), copy=False)


def _in_place_of(array: Array, values: Array) -> Array:
    return values.reshape(array.shape).astype(array.dtype, copy=False)


def _add_advantages(buffer: RolloutBuffer, last_values: Array, dones: Array) -> None:
    if type(buffer).compute_returns_and_advantage is not RolloutBuffer.compute_returns_and_advantage:
        return buffer.compute_returns_and_advantage(th.tensor(last_values), dones)
    stops = np.vstack([buffer.episode_starts[1:] > 0, dones])
    buffer.advantages[:] = td_advantages(
        buffer.rewards, buffer.values, last_values, stops, buffer.gamma, buffer.gae_lambda
    )
    buffer.returns[:] = buffer.advantages + buffer.values


def read_observations(buffer: RolloutBuffer) -> Observations:
    """The batch's observations as the buffer now has them."""
    return map_leaves(functools.partial(_rows_of, buffer), buffer.observations)


def read_batch(buffer: RolloutBuffer, record: BufferRecord, actor: Actor) -> Batch:
    """The batch as the buffer now has it."""
    rollout, flat = record.rollout, functools.partial(_rows_of, buffer)
    fields = {name: flat(getattr(buffer, name)).astype(float).ravel() for name in ("advantages", "returns", "values")}
    rewards = _flat(buffer.rewards).astype(float)
    for name, field in {"rewards": rewards, **fields}.items():
        if not np.isfinite(field).all():
            raise ValueError(f"The rollout buffer's {name} are not all finite: check the callbacks and reward scale")
    bounds, edit = np.append(0, np.cumsum(rollout.lengths)), rewards - record.rewards
    # A callback that changed rewards and recomputed nothing still expects them to count.
    for name in ("advantages", "returns"):
        if edit.any() and np.array_equal(fields[name], getattr(record, name)):
            fields[name] += discounted_sums(edit, buffer.gamma * buffer.gae_lambda, last_steps(bounds))
    observations, actions = read_observations(buffer), flat(buffer.actions)
    is_unchanged = record.checksum == _checksum(actor, observations, actions)
    scores = record.scores if is_unchanged else actor.at(observations, actions, rollout.mask_logits, rollout.sequences)
    return Batch(
        actor=actor,
        scores=scores,
        gamma=buffer.gamma,
        observations=observations,
        actions=actions,
        log_probs=flat(buffer.log_probs).astype(float).ravel(),
        rewards=rewards - record.bootstraps,
        times=rollout.times,
        bounds=bounds,
        terminated=rollout.terminated,
        final_observations=rollout.final_observations,
        offsets=rollout.mask_logits,
        episode_ids=rollout.episodes,
        perturbations=record.plan.perturbations,
        sequences=rollout.sequences,
        **fields,
    )


def _checksum(actor: Actor, observations: Observations, actions: Array) -> int:
    """A number that changes with anything that the scores depend on."""
    # Frozen parameters are not the actor's, and yet a callback that edits one changes the scores.
    tensors = [tensor.numpy(force=True) for tensor in (*actor.policy.parameters(), *actor.policy.buffers())]
    checksum = zlib.crc32(f"{actor.back_end} {actor.n_weights}".encode())
    for array in (*members(observations), actions.astype(float), *tensors):
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _rows_of(buffer: RolloutBuffer, array: Array) -> Array:
    """One of the buffer's fields, env after env. Its ``get`` does that in place, to all but the rewards."""
    return array if buffer.generator_ready else _flat(array)


def _flat(array: Array) -> Array:
    return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])
