"""An env is reset once to begin with and once for each episode, and a mirrored pair still shares its start."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_pg_extras import PGPE
from sb3_pg_extras.experiments import close_env, make_env, resolve_config
from tests.support import ALL, EPISODIC, FIXED_LENGTH, PERTURBED, each, logged, small, update, vec


class Counted(gym.Env):
    """Episodes of random length from a random start. It refuses a reset in the middle of an episode or at its start."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)
    left = n_resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert self.left == 0, "an extra reset"
        self.n_resets += 1
        self.left = self.np_random.integers(1, 8)
        return np.float32([(options or {}).get("start", self.np_random.random())]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), float(action), self.left == 0, False, {}


gym.register("Counted-v0", Counted, disable_env_checker=True)


def assert_one_reset_for_each_episode(env):
    """Every env has one more episode under way than its ``Monitor`` has seen end."""
    assert env.get_attr("n_resets") == [len(lengths) + 1 for lengths in env.env_method("get_episode_lengths")]


def starts(model):
    buffer = model.rollout_buffer
    return buffer.observations[buffer.episode_starts > 0]


def assert_pairs_share_their_starts(model):
    assert np.array_equal(starts(model)[::2], starts(model)[1::2]) and logged(model, "rollout/shared_starts") == 1
    assert len(np.unique(starts(model), axis=0)) == model.n_delta


@pytest.mark.parametrize("n_envs", [1, 3, 12])
@each(ALL)
def test_no_reset_is_made_beyond_those_that_episodes_need(cls, n_envs):
    model = update(small(cls, vec(Counted(), n_envs, monitor_kwargs={"allow_early_resets": False})), 3)
    model.estimate_gradient()
    update(model)
    assert_one_reset_for_each_episode(model.env)
    if cls in PERTURBED:
        assert_pairs_share_their_starts(model)


@each(EPISODIC + FIXED_LENGTH + PERTURBED[:1])
def test_the_users_own_workers_get_no_extra_reset_unless_they_must_be_seeded(cls):
    env = vec(Counted(), 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    try:
        update(small(cls, env, **({"common_random_numbers": False} if cls in PERTURBED else {})), 3)
        assert_one_reset_for_each_episode(env)
    finally:
        env.close()


def test_the_commands_workers_are_seeded_with_no_extra_reset():
    env = make_env(resolve_config("pgpe", "Counted-v0", seed=0, hyperparams={"n_envs": 2}, vec_env="subproc"))
    try:
        assert_pairs_share_their_starts(update(small(PGPE, env), 3))
    finally:
        close_env(env)


@each(PERTURBED)
def test_each_batch_has_new_starts(cls):
    model = small(cls, vec(Counted(), 2))
    assert len(np.unique([starts(update(model)) for _ in range(5)])) == 5 * model.n_delta


@each(ALL)
def test_the_options_of_the_first_reset_go_to_an_episode_that_is_learned_from(cls):
    model = small(cls, vec(Counted()))
    model.env.set_options({"start": 7.0})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert starts(update(model))[0] == 7


class Game(gym.Env):
    """Three lives of four steps each, with the parts of Atari's interface that SB3's wrapper uses."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self):
        self.ale = self

    def lives(self):
        return 3 - self.time // 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.luck = 0, self.np_random.random()
        return np.float32([self.time, self.luck]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time, self.luck]), float(action), self.lives() == 0, False, {"lives": self.lives()}


@each(PERTURBED)
def test_a_pair_plays_whole_games_since_a_lost_life_cannot_be_seeded(cls):
    model = update(small(cls, EpisodicLifeEnv(Monitor(Game()))), 2)
    assert_pairs_share_their_starts(model)
    assert [episode["l"] for episode in model.ep_info_buffer] == [12] * 16


@each(PERTURBED)
def test_pairs_are_not_said_to_share_a_start_in_an_env_that_ignores_its_seed(cls):
    class Unseeded(Counted):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=0 if self._np_random is None else None)

    with pytest.warns(UserWarning, match="different observations"):
        assert logged(update(small(cls, Unseeded())), "rollout/shared_starts") == 0
