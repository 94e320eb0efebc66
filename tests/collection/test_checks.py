"""What cannot be learned from gets a quick error that names the cause."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_pg_extras import PGPE, REINFORCE, TRPO, load
from tests.envs import Drift, Faulty
from tests.support import (
    ALL,
    EPISODIC,
    FIXED_LENGTH,
    PERTURBED,
    assert_same_run,
    assert_same_weights,
    each,
    logged,
    small,
    state,
    update,
    vec,
)


@each(EPISODIC + PERTURBED)
def test_an_endless_episode_is_an_error_at_the_cap(cls):
    env = Drift(length=None)
    with pytest.raises(ValueError, match=r"after 300 steps.*TimeLimit.*max_episode_length"):
        small(cls, env, max_episode_length=300).learn()
    assert env.n_steps == 300


@each(EPISODIC + PERTURBED)
def test_an_episode_that_ends_exactly_at_the_cap_is_learned_from_as_any_other(cls):
    capped = small(cls, Drift(length=8), max_episode_length=8)
    assert_same_weights(update(capped), update(small(cls, Drift(length=8))))


def test_the_default_cap_on_an_episode():
    with pytest.raises(ValueError, match="after 50,000 steps"):
        REINFORCE("MlpPolicy", Drift(length=None)).learn()


FAULTS = {
    "reward (nan)": lambda obs, reward, *rest: (obs, np.nan, *rest),
    "reward (-inf)": lambda obs, reward, *rest: (obs, -np.inf, *rest),
    "observation (inf)": lambda obs, *rest: (obs + np.array([0, np.inf], np.float32), *rest),
    "final observation (nan)": lambda obs, reward, *rest: (obs * np.nan, reward, False, True, {}),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@pytest.mark.parametrize(
    ("cls", "fault"), [(cls, fault) for cls in ALL for fault in FAULTS if cls.bootstraps or "final" not in fault]
)
def test_a_non_finite_value_is_named_and_the_last_update_remains(cls, fault, wrap, tmp_path):
    envs = vec(Drift(), 2)
    model = update(small(cls, wrap(envs)))
    before, steps = state(model), model.num_timesteps
    envs.envs[1] = Faulty(envs.envs[1], 3, FAULTS[fault])
    with pytest.raises(ValueError) as error:
        update(model)
    assert f"non-finite {fault} came from env 1 at step {steps + 6}" in str(error.value)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", vec(Drift(), 2))
    assert np.array_equal(state(loaded), before) and loaded.num_timesteps == steps
    assert np.array_equal(state(update(model)), state(update(loaded)))


def test_huge_finite_observations_are_not_taken_for_infinite():
    env = Faulty(Drift(), 70, lambda obs, *rest: (obs + np.float32(1e25), *rest))
    assert np.isfinite(state(update(small(PGPE, env), 2))).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_non_finite_first_observation_does_not_stay_in_the_statistics(monkeypatch):
    model = update(small(TRPO, VecNormalize(vec(Drift()))))
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="non-finite observation"):
        patch.setattr(Drift, "observe", lambda _: np.full(2, np.nan, np.float32))
        model.learn(1)
    unbroken = update(small(TRPO, VecNormalize(vec(Drift()))))
    np.testing.assert_equal(vars(model.env.obs_rms), vars(unbroken.env.obs_rms))
    assert logged(update(model), "train/skipped_update") == 0


class RunsOn(Drift):
    """A plant that no reset disturbs, so its final observation really is the next episode's first."""

    x = 1.0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.x, self.n_steps / 10])


@each(FIXED_LENGTH)
def test_workers_that_have_lost_the_final_observation_are_refused_and_honest_ones_are_not(cls):
    losing, *honest = (
        SubprocVecEnv([make], start_method="fork")
        for make in (lambda: gym.wrappers.TimeLimit(OneArray(), 8), Drift, RunsOn)
    )
    try:
        with pytest.raises(ValueError, match="reuses its observation array"):
            update(small(cls, losing), 3)
        for workers, local in zip(honest, (Drift(), RunsOn()), strict=True):
            assert_same_weights(update(small(cls, workers), 3), update(small(cls, local), 3))
    finally:
        for env in (losing, *honest):
            env.close()


class OneArray(Drift):
    array = np.zeros(2, np.float32)

    def observe(self):
        self.array[:] = super().observe()
        return self.array


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("cls", "flags"), [(cls, (True, False)) for cls in ALL] + [(cls, (False, True)) for cls in EPISODIC + PERTURBED]
)
def test_a_final_observation_that_is_never_read_may_be_anything(cls, flags, value):
    def ending_with(last):
        return Faulty(Drift(), 5, lambda obs, reward, *_: (np.full(2, last, np.float32), reward, *flags, {}))

    assert_same_run(cls, ending_with(value), ending_with(0))


@each(ALL)
def test_a_missing_reading_that_the_users_extractor_fills_in(cls):
    class Filling(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 2)

        def forward(self, observations):
            return th.nan_to_num(observations)

    def env(missing):
        return gym.wrappers.TransformObservation(Drift(), lambda obs: np.where(obs % 3 == 2, missing, obs), None)

    assert_same_run(cls, env(np.nan), env(0), policy_kwargs={"features_extractor_class": Filling})
