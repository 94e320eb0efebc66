"""One update: estimate a direction from the buffer, step along it, and fit the critic."""

import math
from dataclasses import replace

import numpy as np

from sb3_pg_extras.actors import blas_threads
from sb3_pg_extras.collection.batch import Batch
from sb3_pg_extras.collection.buffer import read_observations
from sb3_pg_extras.core.blind_search import blind_step
from sb3_pg_extras.core.collecting import latest_batch, latest_record
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.core.state import all_or_nothing
from sb3_pg_extras.core.statistics import awaits_statistics, follow_observations, take_first_statistics
from sb3_pg_extras.core.tuning import parameter_logs, within_bounds
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.effects import measure_scales


def update(model: Method) -> None:
    """Make all of the update or, if it fails or is interrupted, none of it."""
    record, tuning = latest_record(model), model.policy.tuning
    with all_or_nothing(model), blas_threads(model.policy):
        if is_first := awaits_statistics(model):
            take_first_statistics(model)
        # Perturbations were drawn in units of the present scales, so those must stay until the step is taken.
        if tuning is not None and not tuning.is_measured and record.plan.perturbations is None:
            measure_scales(model.policy, read_observations(model.rollout_buffer), record.rollout.sequences)
        if model.learning_rate is not None:
            model._update_learning_rate(model.policy.optimizer)

        batch = latest_batch(model)
        no_direction = np.zeros(batch.actor.n_weights)
        direction = _direction(model, batch) if model._can_learn_from(batch) else no_direction
        size = float(np.linalg.norm(direction))
        random_move = blind_step(model, batch) if model._tries_random_policies else None
        step = random_move or model.step(batch, direction if math.isfinite(size) else no_direction)
        critic_logs = model.fit_critic(batch)

        if step.moved and model._moves_statistics() and not (is_first or random_move):
            step = follow_observations(batch, step)
        if model._moves_scales() and not step.went_back:
            measure_scales(model.policy, batch.observations, batch.sequences)
        model._n_updates += 1
        model.training_state, model._restore_point = replace(model.training_state, n_failures=0), None
    _log(model, batch, {"gradient_norm": size, "skipped_update": float(not step.moved)} | step.logs | critic_logs)


def _direction(model: Method, batch: Batch) -> Array:
    state = model.training_state

    def estimate(batch: Batch) -> Array:
        model.training_state = state  # An estimate may add the batch to the memory, which must happen only once.
        direction = np.asarray(model.estimate(batch))
        if direction.shape != (batch.actor.n_weights,):
            raise ValueError(f"estimate() must return {batch.actor.n_weights} numbers, not {direction.shape}")
        return direction

    if model.policy.tuning is None:
        return estimate(batch)
    return within_bounds(batch, estimate(batch), estimate if model.natural else None)


def _log(model: Method, batch: Batch, logs: dict[str, float]) -> None:
    logger = model.logger
    if hasattr(model.policy, "log_std") and not model.deterministic:
        logs["std"] = model.policy.log_std.exp().mean().item()
    for name, value in logs.items():
        logger.record(f"train/{name}", value)
    for name, value in parameter_logs(model.policy).items():
        # SB3's printed table cuts long names short, and raises an error if two of them then look alike.
        logger.record(f"controller/{name}", value, exclude=("stdout", "log") if len(name) > 33 else None)
    logger.record("train/back_end", batch.actor.back_end, exclude="tensorboard")
    logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
    model._log_batch(batch)
