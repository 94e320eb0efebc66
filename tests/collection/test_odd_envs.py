"""Envs as users write them. What PPO trains on, these algorithms train on, with the same result as on a tidy env."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_pg_extras import ENAC, TRPO
from tests.envs import ACTION_SPACES, VECTOR, Drift, Faulty, Probe
from tests.support import ALL, EPISODIC, FIXED_LENGTH, PERTURBED, each, logged, small, state, update, vec


def assert_same_run(cls, odd, tidy, **kwargs):
    assert np.array_equal(*(state(update(small(cls, env, **kwargs), 2)) for env in (odd, tidy)))


class EditsItsAction(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action.copy())
        action[...] = 0
        return result


@pytest.mark.parametrize("head", ["box", "multi_discrete", "multi_binary"])
@each(ALL)
def test_an_env_that_edits_its_action(cls, head):
    assert_same_run(
        cls, EditsItsAction(Probe(action_space=ACTION_SPACES[head])), Probe(action_space=ACTION_SPACES[head])
    )


class Reuses(gym.Wrapper):
    """Writes every observation into one array, and every info into one dict."""

    def __init__(self, env):
        super().__init__(env)
        self.array, self.info = np.zeros(env.observation_space.shape, np.float32), {}

    def reset(self, **kwargs):
        self.array[:] = self.env.reset(**kwargs)[0]
        self.info.clear()
        return self.array[:], self.info

    def step(self, action):
        self.array[:], *rest, _ = self.env.step(action)
        return self.array[:], *rest, self.info


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: vec(env, 2)], ids=["bare", "vec"])
@each(ALL)
def test_an_env_that_reuses_its_observation_and_its_info(cls, wrap):
    assert_same_run(cls, wrap(Reuses(Drift())), wrap(Drift()))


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
        assert [update(small(cls, env), 3)._n_updates for env in honest] == [3, 3]
    finally:
        for env in (losing, *honest):
            env.close()


class OneArray(Drift):
    array = np.zeros(2, np.float32)

    def observe(self):
        self.array[:] = super().observe()
        return self.array


def test_a_basis_that_edits_its_argument():
    def in_place(observations):
        observations *= 0.1
        return observations

    edited, tidy = (
        update(small(ENAC, Drift(), "LinearPolicy", policy_kwargs={"basis": basis}), 2)
        for basis in (in_place, lambda observations: 0.1 * observations)
    )
    assert np.array_equal(state(edited), state(tidy))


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


class Adapter(VecEnv):
    """Implements only what SB3's own loop calls, with plain lists, and with None for the keys that do not apply."""

    def __init__(self):
        self.inner = vec(Probe(), 2, seed=0)
        self.num_envs, self.observation_space, self.action_space = 2, VECTOR, self.inner.action_space

    def reset(self):
        return self.inner.reset()

    def step_async(self, actions):
        self.inner.step_async(actions)

    def step_wait(self):
        observations, rewards, dones, infos = self.inner.step_wait()
        blank = dict.fromkeys(["terminal_observation", "episode", "is_success", "lives"])
        return observations, rewards.tolist(), dones.astype(np.float32), tuple(blank | info for info in infos)

    def close(self, *_, **__):
        raise NotImplementedError

    get_attr = set_attr = env_method = env_is_wrapped = seed = close


@each(ALL)
@pytest.mark.filterwarnings("ignore:The two episodes of a pair")
def test_a_hand_written_vec_env_with_only_the_essentials(cls):
    np.random.seed(0)
    model = update(small(cls, Adapter(), seed=None), 2)
    assert logged(model, "train/skipped_update") == 0 and {episode["l"] for episode in model.ep_info_buffer} == {5}


@each(ALL)
def test_a_compiled_policy(cls, tmp_path):
    model = small(cls, Drift())
    model.policy = compiled = th.compile(model.policy, backend="eager")
    model.estimate_gradient()
    update(model, 2).save(tmp_path / "model")
    assert model.policy is compiled
    assert np.array_equal(state(cls.load(tmp_path / "model")), state(update(small(cls, Drift()), 2)))


def test_the_envs_of_a_dummy_vec_env_are_left_as_they_were():
    env = DummyVecEnv([lambda: Faulty(Drift(), 70, lambda *_: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        update(small(TRPO, env), 2)
    assert "reset" not in vars(env.envs[0]) and type(env.buf_infos) is list
