"""``learning_curve()`` holds every training episode, whatever the env and however training was cut up."""

import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_pg_extras import REINFORCE, TRPO, WorkerVecEnv, load
from sb3_pg_extras.core import curves
from tests.envs import Drift, Faulty, Scripted
from tests.memory import Uneven
from tests.support import ALL, MODES, Hook, each, small, update, vec, vector_env


def episodes(model):
    curve = model.learning_curve()
    return np.column_stack([curve.steps, curve.returns, curve.lengths])


@each(ALL)
def test_the_curve_is_the_monitors_record_beyond_sb3s_window(cls):
    model = small(cls, vec(Uneven()), stats_window_size=3)
    assert len(model.learning_curve()) == 0
    curve, monitor = update(model, 2).learning_curve(), model.env.envs[0]
    assert len(curve) > 10 and curve.lengths.tolist() == monitor.get_episode_lengths()
    np.testing.assert_allclose(curve.returns, monitor.get_episode_rewards(), atol=1e-6)
    assert np.array_equal(curve.steps, curve.lengths.cumsum())


def test_it_goes_on_and_starts_afresh_with_the_step_counter():
    model = small(TRPO, Scripted([1] * 5))
    assert update(model, 2).learning_curve().steps.tolist() == list(range(5, 128, 5))
    assert model.learn(1).learning_curve().steps.tolist() == list(range(5, 64, 5))


def test_the_seconds_count_only_the_time_in_learn(monkeypatch, tmp_path):
    clock = [100.0]
    monkeypatch.setattr(curves, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    tick = Hook(step=lambda _: clock.__setitem__(0, clock[0] + 1))
    model = small(REINFORCE, Drift())
    for _ in range(2):
        update(model, callback=tick)
        clock[0] += 1000
    model.save(tmp_path / "model")
    for run in update(load(tmp_path / "model", Drift()), callback=tick), model.learn(1, callback=tick):
        assert np.array_equal(run.learning_curve().seconds, run.learning_curve().steps)


def test_a_rollout_that_is_broken_off_is_forgotten():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = small(REINFORCE, Faulty(Drift(), 100, interrupt))
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000)
    assert model.learning_curve().steps.tolist() == list(range(8, 65, 8))
    assert np.array_equal(episodes(update(model)), episodes(update(small(REINFORCE, Drift()), 2)))


def test_a_callback_can_read_the_curve_and_stop_training():
    model = small(REINFORCE, Drift())
    model.learn(1000, callback=Hook(step=lambda hook: len(hook.model.learning_curve()) < 11))
    assert model.learning_curve().steps.tolist() == list(range(8, 89, 8))


def test_a_save_holds_the_curve_up_to_the_last_complete_update(tmp_path):
    path, model = tmp_path / "model", small(REINFORCE, Drift())
    model.learn(128, callback=Hook(step=lambda hook: hook.model.save(path) if hook.num_timesteps == 100 else None))
    assert np.array_equal(episodes(load(path)), episodes(model)[:8])
    assert np.array_equal(episodes(update(load(path, Drift()))), episodes(model))
    model.save(path, exclude=["episode_log"])
    assert len(load(path).learning_curve()) == 0


def test_a_model_that_was_saved_without_a_curve_starts_one_where_it_stands():
    model = load(Path(__file__).parents[1] / "saved_models" / "format_1_runs" / "linear.zip", gym.make("Pendulum-v1"))
    before = model.num_timesteps
    assert before > 0 and len(model.learning_curve()) == 0
    assert model.learn(200, reset_num_timesteps=False).learning_curve().steps[0] == before + 200


@each([REINFORCE, TRPO])
def test_estimates_add_no_episode(cls):
    model = update(small(cls, Drift()))
    before = episodes(model)
    model.estimate_gradient()
    assert np.array_equal(episodes(model), before)
    assert np.array_equal(episodes(update(model)), episodes(update(small(cls, Drift()), 2)))


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
@each([REINFORCE, TRPO])
def test_envs_with_no_monitor_give_the_same_raw_returns(cls, wrap):
    bare, monitored = (update(small(cls, wrap(env)), 3) for env in (DummyVecEnv([Uneven] * 2), vec(Uneven(), 2)))
    assert len(episodes(bare)) >= 24
    np.testing.assert_allclose(episodes(bare), episodes(monitored), rtol=1e-5)


def test_with_no_monitor_an_episode_whose_start_was_not_seen_is_left_out(tmp_path):
    env = DummyVecEnv([lambda: Scripted([2] * 50)])
    update(small(TRPO, env)).save(tmp_path / "model")
    resumed = update(load(tmp_path / "model", env, force_reset=False), 2)
    assert episodes(resumed).tolist() == [[50, 100, 50], [150, 100, 50]]


@pytest.mark.parametrize(("cls", "mode"), list(itertools.product([REINFORCE, TRPO], MODES)))
def test_a_vector_envs_reset_steps_do_not_count(cls, mode):
    curve = update(small(cls, vector_env(Scripted([1, 2, 3]), 2, mode))).learning_curve()
    assert curve.steps[:8].tolist() == [6, 6, 12, 12, 18, 18, 24, 24]
    assert set(curve.returns) == {6} and set(curve.lengths) == {3}


def test_workers_give_the_curve_of_envs_in_this_process():
    makers = [lambda: TimeLimit(Scripted([2] * 7), 3), lambda: Scripted([2] * 7)]
    workers = WorkerVecEnv(makers, n_workers=1)
    try:
        for cls, callback in itertools.product([REINFORCE, TRPO], [None, Hook()]):
            remote, local = (small(cls, env).learn(150, callback=callback) for env in (workers, DummyVecEnv(makers)))
            assert len(episodes(local)) > 20 and np.array_equal(episodes(remote), episodes(local))
    finally:
        workers.close()
