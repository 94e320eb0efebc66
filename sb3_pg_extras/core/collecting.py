"""A model's rollouts: from its method's plans to its buffer, with SB3's counters and callbacks kept in step."""

from dataclasses import replace

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pg_extras.actors import blas_threads, make_actor
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.buffer import BufferRecord, fill_buffer, read_batch
from sb3_pg_extras.collection.collector import Collector, EnvPosition
from sb3_pg_extras.collection.envs import try_to_seed
from sb3_pg_extras.collection.plans import draw_seed
from sb3_pg_extras.collection.remote import make_collector
from sb3_pg_extras.collection.rollouts import concatenate
from sb3_pg_extras.collection.vec_normalize import frozen_statistics, restore_statistics
from sb3_pg_extras.core.callbacks import CallbackListener
from sb3_pg_extras.core.envs import get_ready, vec_normalize_statistics
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.state import RestorePoint


def prepare_reset(model: Method, is_new_run: bool) -> None:
    """SB3 is about to reset the envs. Seed that reset if the method pairs its episodes.

    A run that is resumed is reset here instead, since SB3's reset would count in the statistics of a ``VecNormalize``.
    """
    position, state = env_position(model), model.training_state
    position.seed = draw_seed(state.random_stream("env")) if model.common_random_numbers else None
    if state.n_rollouts and not is_new_run:
        collector_of(model).reset(position, position.seed)
        _follow(model, position)
    elif position.seed is not None:
        try_to_seed(collector_of(model).env, position.seed)
        position.is_seeded = True


def collect_for_update(model: Method, callback: BaseCallback, buffer: RolloutBuffer) -> bool:
    """One rollout as callbacks see it. False means that one of them has stopped training."""
    model._restore_point = RestorePoint(model.training_state, model.num_timesteps, vec_normalize_statistics(model))
    buffer.reset()
    model._live.record = None
    callback.on_rollout_start()
    model._live.is_collecting = True
    listener = CallbackListener(model, callback, env_position(model))
    record = _collect(model, buffer, model.training_state.random_stream("actions"), listener)
    if record is None:
        model._restore_point = None
    else:
        model.training_state = replace(model.training_state, n_rollouts=model.training_state.n_rollouts + 1)
        listener.on_rollout_end(record)
    model._live.is_collecting = False
    return record is not None


def collect_probe(model: Method) -> Batch:
    """A batch that no callback and no ``VecNormalize`` learns of, from random numbers that training does not use."""
    with frozen_statistics(get_ready(model)):
        _collect(model, model.rollout_buffer, model._live.probe_stream)
    return latest_batch(model)


def _collect(
    model: Method, buffer: RolloutBuffer, rng: np.random.Generator, listener: CallbackListener | None = None
) -> BufferRecord | None:
    """Have the collector follow the method's plans, and fill the buffer, unless the listener stops it."""
    model.policy.set_training_mode(False)
    collector, actor, position, parts = collector_of(model), make_actor(model.policy), env_position(model), []
    for plan in model.waves(actor, rng):
        part = collector.collect(plan, actor, position, listener)
        _follow(model, position)
        if part is None:
            return None
        parts.append(part)
    rollout = concatenate(parts)
    model.policy.needs_masks = rollout.mask_logits is not None
    n_columns = None if plan.n_steps is None or collector.reset_steps else model.n_envs
    buffer.gamma, buffer.gae_lambda = model.gamma, model.gae_lambda
    with blas_threads(model.policy):
        model._live.record = fill_buffer(buffer, plan, rollout, n_columns, actor, model.has_critic)
    return model._live.record


def roll_back(model: Method, is_failure: bool) -> None:
    """Forget a rollout that was broken off. The env may be anywhere, so the next rollout resets it."""
    if (point := model._restore_point) is not None:
        model.training_state, model.num_timesteps = point.training_state, point.num_timesteps
        restore_statistics(model.env, point.vec_normalize)
    model.training_state = replace(model.training_state, n_failures=model.training_state.n_failures + is_failure)
    model._restore_point, model._last_obs, model._live.is_collecting = None, None, False


def latest_record(model: Method) -> BufferRecord:
    """What goes with the rollout that is in the buffer."""
    if model._live.record is None:
        raise RuntimeError("There is no batch to learn from: call learn(), or collect_rollouts() first")
    return model._live.record


def latest_batch(model: Method) -> Batch:
    """The rollout that is in the buffer, with the policy as it is now."""
    return read_batch(model.rollout_buffer, latest_record(model), make_actor(model.policy))


def collector_of(model: Method) -> Collector:
    """The collector for the model's present env."""
    assert model.env is not None
    if model._live.collector is None or model._live.collector.env is not model.env:
        model._live.collector = make_collector(model.env)
    return model._live.collector


def env_position(model: Method) -> EnvPosition:
    """Where the envs stand. SB3 keeps that in ``_last_obs``, and sets it to None to ask for a reset."""
    position = model._live.position
    position.observations, position.n_steps = model._last_obs, model.num_timesteps
    if model._last_obs is None:
        position.ages, position.seed = np.zeros(model.n_envs, dtype=int), None
    else:
        position.ages = np.where(model._last_episode_starts, 0, position.ages)  # type: ignore[arg-type]
    return position


def _follow(model: Method, position: EnvPosition) -> None:
    model._last_obs, model.num_timesteps = position.observations, position.n_steps
    model._last_episode_starts = position.ages == 0
