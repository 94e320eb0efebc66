"""What ``sb3_internals`` assumes of SB3's private parts. A failure here means that SB3 has changed."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_pg_extras.experiments import close_env, sb3_internals
from tests.experiments.conftest import header_of
from tests.experiments.envs import Lives, Steps


def test_updates_are_counted():
    model = A2C("MlpPolicy", Steps(), n_steps=4)
    assert sb3_internals.update_count(model) == 0
    assert sb3_internals.update_count(model.learn(12)) == 3


def test_a_resized_window_keeps_its_episodes_and_outlasts_a_fresh_start():
    model = A2C("MlpPolicy", Steps(), n_steps=4).learn(20)
    sb3_internals.resize_episode_window(model, 2)
    assert len(model.ep_info_buffer) == len(model.ep_success_buffer) == 2
    assert len(model.learn(20).ep_info_buffer) == 2


@pytest.mark.parametrize("normalized", [False, True])
def test_a_zip_shows_its_budget_and_whether_it_ran_under_vec_normalize(normalized):
    env = make_vec_env(Steps)
    A2C("MlpPolicy", VecNormalize(env) if normalized else env, n_steps=4).learn(7).save("model")
    assert sb3_internals.saved_budget(header_of("model")) == 7
    assert sb3_internals.ran_under_vec_normalize(header_of("model")) == normalized


def test_a_monitor_starts_a_new_list_of_rewards_at_each_reset():
    monitor = Monitor(Steps(pay=2.0))
    monitor.reset()
    rewards = sb3_internals.episode_rewards(monitor)
    monitor.step(0)
    monitor.reset()
    assert (rewards, sb3_internals.episode_rewards(monitor)) == ([2.0], [])


@pytest.mark.parametrize("abandoned", [False, True])
def test_only_an_abandoned_game_starts_again_at_a_reset(abandoned):
    env = EpisodicLifeEnv(game := Lives())
    env.reset()
    env.step(0)
    if abandoned:
        sb3_internals.abandon_game(env)
    env.reset()
    assert (game.time == 0) == abandoned


def test_an_episode_that_a_wrapper_ends_is_logged_as_the_monitor_logs_its_own(tmp_path):
    def logged(env, monitor, folder):
        env.reset()
        *_, info = [env.step(1)[4] for _ in range(3)]
        env.reset()
        counts = monitor.get_episode_rewards(), monitor.get_episode_lengths(), len(monitor.get_episode_times())
        return info["episode"] | {"t": None}, counts, load_results(folder).drop(columns="t").to_dict()

    own, cut = (
        Monitor(Steps(length), str(tmp_path / name / "0"), allow_early_resets=False, info_keywords=("is_success",))
        for name, length in (("own", 3), ("cut", 9))
    )
    wrapped = sb3_internals.LogEpisodeEnds(gym.wrappers.TimeLimit(cut, 3))
    assert logged(wrapped, cut, tmp_path / "cut") == logged(own, own, tmp_path / "own")


def test_an_env_closes_after_an_interrupt_between_its_workers_answers():
    env = SubprocVecEnv([Steps])
    env.reset()
    env.step_async(np.zeros(1, int))
    # An interrupted step_wait() leaves this state: the env still waits for an answer that has been read.
    env.remotes[0].recv()
    for process in env.processes:
        assert process.is_alive()
    close_env(env)
    for process in env.processes:
        process.join(timeout=30)
        assert not process.is_alive()
