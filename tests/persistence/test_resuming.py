"""A loaded model trains on as if it had never stopped."""

import numpy as np
import pytest
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import ENAC, NAC, TRPO, load
from tests.envs import Drift, Probe, Scripted
from tests.persistence.support import entries
from tests.support import ALL, Subclassed, each, last_batch, logged, small, state, update, vec


@pytest.mark.parametrize("variant", ["plain", "general-path", "vec-normalize", "two-envs", "no-seed"])
@each(ALL)
def test_a_resumed_run_is_bit_identical(cls, variant, path):
    def env():
        envs = vec(Drift(), 2 if variant == "two-envs" else 1)
        return VecNormalize(envs) if variant == "vec-normalize" else envs

    arguments = {"general-path": {"policy": Subclassed}, "no-seed": {"seed": None}}.get(variant, {})
    model = update(small(cls, env(), **arguments, **({"forgetting": 0.5} if cls is NAC and not arguments else {})), 2)
    model.save(path)
    resumed = update(cls.load(path, env()), 2)
    assert np.array_equal(state(resumed), state(update(model, 2)))
    assert (resumed.num_timesteps, logged(resumed, "train/n_updates")) == (model.num_timesteps, 4)


@pytest.mark.parametrize("schedule", ["lin_0.01", lambda progress: 0.01 * progress])
@each(ALL)
def test_any_checkpoint_finishes_the_budget_with_the_same_weights(cls, schedule, tmp_path):
    model = small(cls, Drift(), learning_rate=schedule).learn(300, callback=CheckpointCallback(45, str(tmp_path)))
    checkpoints = list(tmp_path.iterdir())
    assert len(checkpoints) >= 6
    for checkpoint in checkpoints:
        resumed = load(checkpoint, Drift())
        resumed.learn(300 - resumed.num_timesteps, reset_num_timesteps=False)
        assert np.array_equal(state(resumed), state(model)) and resumed.num_timesteps == model.num_timesteps


def test_a_resumed_run_meets_new_start_states(path):
    model = small(ENAC, Probe())
    first = last_batch(model).observations
    model.save(path)
    assert not np.isin(last_batch(load(path, Probe())).observations, first).any()


def test_without_a_forced_reset_the_episodes_under_way_keep_their_ages(path):
    env = vec(Scripted([1] * 100), 2)
    env.envs[1].unwrapped.rewards = [1] * 50
    update(small(TRPO, env, discount_scores=True)).save(path)
    assert entries(path)["episode_ages"] == [64, 14]
    for force_reset, ages in [(False, [64, 14]), (True, [0, 0])]:
        batch = last_batch(load(path, env, force_reset=force_reset))
        # The observation is the step's number.
        assert batch.times[[0, 64]].tolist() == ages and np.array_equal(batch.times, batch.observations.ravel())
