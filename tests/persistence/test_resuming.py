"""A loaded model trains on as if it had never stopped."""

import numpy as np
import pytest
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import ENAC, NAC, load
from tests.envs import Drift, Probe
from tests.support import ALL, Hook, Subclassed, each, small, state, update, vec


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
    assert (resumed.num_timesteps, resumed._n_updates) == (model.num_timesteps, 4)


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
    first = []
    model = update(small(ENAC, Probe()), callback=Hook(start=lambda callback: first.append(callback.model._last_obs)))
    model.save(path)
    assert not np.array_equal(load(path, Probe()).env.reset(), first[0])
