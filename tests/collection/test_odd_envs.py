"""Envs as users write them. What PPO trains on, these algorithms train on, with the same result as on a tidy env."""

from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.vec_env import VecEnv

from tests.envs import ACTION_SPACES, VECTOR, Drift, Probe
from tests.support import (
    ALL,
    assert_same_run,
    each,
    logged,
    small,
    state,
    update,
    vec,
)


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
def test_observations_given_as_lists_give_the_same_result(cls):
    as_lists = TransformObservation(Drift(), np.ndarray.tolist, Drift.observation_space)
    assert np.array_equal(state(update(small(cls, as_lists))), state(update(small(cls, Drift()))))


@pytest.mark.parametrize("stub", [lambda *_: [None], lambda *_: None, Mock(side_effect=NotImplementedError)])
@each(ALL)
def test_a_hand_written_vec_env_that_reuses_its_arrays(cls, stub):
    class Reusing(VecEnv):
        get_attr = set_attr = env_method = env_is_wrapped = close = lambda *_: [None]

        def __init__(self):
            self.inner, self.arrays = vec(Probe(), 2), (np.zeros((2, 3), np.float32), np.zeros(2), np.zeros(2, bool))
            super().__init__(2, VECTOR, self.inner.action_space)
            self.get_attr, self.seed = stub, self.inner.seed

        def reset(self):
            self.arrays[0][:] = self.inner.reset()
            return self.arrays[0]

        def step_async(self, actions):
            *self.new, self.infos = self.inner.step(actions)

        def step_wait(self):
            for array, values in zip(self.arrays, self.new, strict=True):
                array[:] = values
            return *self.arrays, self.infos

    assert np.array_equal(state(update(small(cls, Reusing()), 2)), state(update(small(cls, vec(Probe(), 2)), 2)))
