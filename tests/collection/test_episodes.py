"""Which episodes are played and kept, and how their steps are counted."""

import numpy as np
import pytest

from tests.envs import Probe, Scripted, ShortOrLong
from tests.support import (
    EPISODIC,
    FIXED_LENGTH,
    PERTURBED,
    each,
    last_batch,
    logged,
    small,
    update,
    vec,
)


@each(EPISODIC + PERTURBED)
def test_only_kept_episodes_are_reported_and_dropped_steps_are_counted(cls):
    model = small(cls, vec(ShortOrLong(), 8), normalize_observations=False).learn(1, log_interval=None)
    kept = model.rollout_buffer.buffer_size
    assert len(model.ep_info_buffer) == model.rollout_buffer.episode_starts.sum() == 8
    assert sum(episode["l"] for episode in model.ep_info_buffer) == kept < model.num_timesteps
    assert logged(model, "rollout/dropped_steps") == pytest.approx(1 - kept / model.num_timesteps)


@each(EPISODIC + PERTURBED)
def test_short_episodes_are_not_over_sampled(cls):
    model, lengths = small(cls, vec(ShortOrLong(), 8)), []
    for _ in range(60):
        model.estimate_gradient()
        lengths.append(model.rollout_buffer.buffer_size / 8)
    assert abs(np.mean(lengths) - 10.5) < 4 * np.std(lengths) / np.sqrt(60)


@each(EPISODIC)
def test_every_env_takes_its_turn_when_the_episodes_are_fewer(cls):
    env = vec(Probe(), 5)
    for index, member in enumerate(env.envs):
        member.unwrapped.length = index + 1
    model = update(small(cls, env, n_episodes=3), 10)
    assert {episode["l"] for episode in model.ep_info_buffer} == {1, 2, 3, 4, 5}


@each(FIXED_LENGTH)
def test_an_episodes_clock_runs_on_from_one_rollout_to_the_next(cls):
    model = small(cls, Scripted([1] * 100), gamma=0.9, discount_scores=True)
    batch = last_batch(model, 2)
    # The observation is the step's number.
    assert batch.times[0] == 64
    np.testing.assert_allclose(model.step_weights(batch), 0.9 ** batch.observations.ravel() / 64)
