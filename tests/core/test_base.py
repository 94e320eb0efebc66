"""What the base class gives every algorithm: seeded runs, and ``estimate_gradient``."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import TRPO
from tests.envs import VECTOR, Drift, Probe
from tests.support import (
    ALL,
    FIXED_LENGTH,
    Hook,
    Subclassed,
    assert_same_weights,
    each,
    flat,
    small,
    state,
    update,
    vec,
)


@each(FIXED_LENGTH)
def test_estimating_in_the_middle_of_a_rollout_is_refused(cls):
    model = small(cls, Drift())
    with pytest.raises(RuntimeError, match="on_rollout_start"):
        model.learn(1, callback=Hook(step=lambda _: model.estimate_gradient()))
    update(model, callback=Hook(start=lambda _: model.estimate_gradient()))
    assert_same_weights(model, update(small(cls, Drift())))


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_the_seed_alone_decides_the_run(cls, policy):
    def disturb(callback):
        np.random.random(), th.rand(1), callback.model.predict(VECTOR.sample())

    def run(seed, **kwargs):
        return state(update(small(cls, vec(Probe(), 3), policy, seed=seed), 2, **kwargs))

    assert np.array_equal(run(1), run(1, callback=Hook(disturb, disturb, disturb)))
    assert not np.array_equal(run(1), run(2))


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@each(ALL)
def test_estimating_changes_nothing(cls, wrap):
    probed, plain = (update(small(cls, wrap(vec(Drift())))) for _ in range(2))
    first, second = probed.estimate_gradient(), probed.estimate_gradient()
    shapes = {name: p.shape for name, p in probed.policy.named_parameters() if "value" not in name}
    assert {name: part.shape for name, part in first.items()} == shapes
    assert not np.array_equal(flat(first), flat(second))
    assert (probed.num_timesteps, len(probed.ep_info_buffer)) == (plain.num_timesteps, len(plain.ep_info_buffer))
    assert np.array_equal(state(probed), state(plain))
    if wrap is VecNormalize:
        assert probed.env.obs_rms.count == plain.env.obs_rms.count and probed.env.training
    else:
        assert np.array_equal(state(update(probed)), state(update(plain)))


@each(ALL)
def test_a_compiled_policy(cls, tmp_path):
    model = small(cls, Drift())
    model.policy = compiled = th.compile(model.policy, backend="eager")
    model.estimate_gradient()
    update(model, 2).save(tmp_path / "model")
    assert model.policy is compiled
    assert np.array_equal(state(cls.load(tmp_path / "model")), state(update(small(cls, Drift()), 2)))


@pytest.mark.filterwarnings("error:.*render_mode")
def test_the_id_of_an_env_that_cannot_render_gives_no_warning(monkeypatch):
    monkeypatch.setitem(gym.registry, "Plain-v0", gym.envs.registration.EnvSpec("Plain-v0", Drift))
    assert TRPO("MlpPolicy", "Plain-v0").env_id == "Plain-v0"
