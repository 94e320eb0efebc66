"""Runs on Gymnasium's vector envs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.monitor import load_results

from sb3_pg_extras.collection.vector_infos import VectorInfos
from sb3_pg_extras.experiments import close_env, evaluate, make_env, make_model, resolve_config, run_episodes, train
from sb3_pg_extras.experiments.comparison.recording import TrainingCurve
from sb3_pg_extras.experiments.runs import evaluation
from tests.experiments.conftest import PPO, TRPO, header_of

NATIVE = "--env Native-v0 --vec-env gymnasium --seed 0"
FOLDER = Path("logs/pg_trpo/Native-v0_1")
ENVS = "tests.experiments.envs"


def config_of(env, vec_env, algo="trpo", env_kwargs=None, **settings):
    settings = {"n_steps": 32, "n_envs": 2} | settings
    return resolve_config(
        algo, env, seed=0, n_timesteps=1, hyperparams=settings, env_kwargs=env_kwargs, vec_env=vec_env
    )


def test_native_env_is_logged_evaluated_and_resumed_without_its_reset_steps(sb3_pg):
    sb3_pg(f"train {TRPO} n_envs:2 normalize:true {NATIVE} -n 60 --eval-freq 7")
    episodes = load_results(FOLDER)
    assert set(episodes["l"]) == {3, 4} and (episodes["r"] == episodes["l"]).all()
    with np.load(FOLDER / "evaluations.npz") as history:
        # The step count rises by 1 or 2 at a time, and each multiple still gets its one evaluation.
        steps = header_of(FOLDER / "Native-v0.zip")["num_timesteps"]
        assert list(history["timesteps"] // 7) == list(range(1, steps // 7 + 1))
        assert (history["ep_lengths"] == 3).all()
    shutil.copy(FOLDER / "Native-v0.zip", "alone.zip")
    for path in (FOLDER, "alone.zip"):
        result = json.loads(sb3_pg(f"evaluate {path} --json --n-episodes 3").out)
        assert result["episode_lengths"] == result["episode_rewards"] == [3, 3, 3]
        sb3_pg(f"train -i {path} -n 10 --verbose 0")
    sb3_pg(f"train -i {FOLDER} --algo npg -n 10 --verbose 0 --hyperparams n_steps:16")
    assert "spaces do not match" in sb3_pg(f"evaluate {FOLDER} --vec-env dummy", code=1).err


def test_reward_scale_leaves_out_reset_steps():
    env = make_env(config_of("Native-v0", "gymnasium", n_envs=1, normalize={"gamma": 1.0}))
    env.reset()
    for _ in range(8):
        env.step(np.zeros(1, int))
    assert (env.ret_rms.count, env.ret_rms.mean) == pytest.approx((6, 2), abs=1e-3)


def test_run_builds_an_info_only_at_the_end_of_an_episode(sb3_pg, monkeypatch):
    made, make = [], VectorInfos._make
    monkeypatch.setattr(VectorInfos, "_make", lambda self, env: made.append(env) or make(self, env))
    sb3_pg(f"train {TRPO} n_envs:8 {NATIVE} -n 60 --eval-freq -1")
    assert len(made) == len(load_results(FOLDER))


def test_endless_native_episode_is_cut_off(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 5)
    config = config_of("Native-v0", "gymnasium", env_kwargs={"length": 99})
    env = make_env(config, training=False)
    episodes = run_episodes(make_model(config, env), env, 2, seed=0)
    assert episodes.returns == episodes.lengths == [5, 5]


def test_curve_counts_every_episode_of_a_wide_step():
    config = config_of("Native-v0", "gymnasium", n_envs=300, n_steps=4)
    model = make_model(config, make_env(config))
    model.learn(1, callback=(curve := TrainingCurve(1)))
    assert [point[2] for point in curve.points] == [3.5]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (f"{TRPO} env_wrapper:gymnasium.wrappers.TimeAwareObservation", "env_wrapper needs separate envs"),
        (f"{TRPO} frame_stack:2", "frame_stack would take as real; use --vec-env sync"),
        (f"{TRPO} vec_env_wrapper:stable_baselines3.common.vec_env.VecMonitor", "VecMonitor would take as real"),
        (PPO, "stable_baselines3:PPO would take as real"),
        (f"{TRPO} --workers 2", "do not go with --vec-env gymnasium"),
    ],
)
def test_what_a_native_env_would_mislead_is_refused(sb3_pg, flags, named):
    assert named in sb3_pg(f"train {flags} {NATIVE}", code=1).err
    assert not Path("logs").exists()


@pytest.mark.parametrize("vec_env", ["gymnasium", "async"])
def test_separate_envs_give_what_a_dummy_vec_env_does(vec_env):
    wrappers = [{f"{ENVS}.Scale": {"factor": 10}}, {f"{ENVS}.EndAt": {"time": 3}}]
    settings = {"env_wrapper": wrappers, "frame_stack": 2, "batch_size": 64, "n_epochs": 1}
    dummy, run = (train(config_of("Steps-v0", kind, "ppo", **settings)) for kind in ("dummy", vec_env))
    assert np.array_equal(dummy.model.rollout_buffer.observations, run.model.rollout_buffer.observations)
    assert dummy.evaluation == run.evaluation
    logged = [sorted(load_results(each.folder.path)[["r", "l"]].values.tolist()) for each in (dummy, run)]
    assert logged[0] == logged[1] != []


def test_lost_life_ends_no_logged_episode():
    run = train(config_of("Lives-v0", "sync", env_wrapper="stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"))
    assert set(load_results(run.folder.path)["l"]) == {info["l"] for info in run.model.ep_info_buffer} == {15}


def test_async_env_closes_in_the_middle_of_a_step():
    env = make_env(config_of("Steps-v0", "async"))
    env.reset()
    env.env.step_async(np.zeros(2, int))
    env.env.parent_pipes[0].recv()
    close_env(env)
    assert not any(process.is_alive() for process in env.env.processes)


def test_atari_runs_on_its_native_env():
    pytest.importorskip("ale_py")
    settings = {"policy": "CnnPolicy", "n_steps": 4, "env_kwargs": {"max_num_frames_per_episode": 40, "noop_max": 1}}
    run = train(config_of("ALE/Pong-v5", "gymnasium", "td_ac", **settings))
    assert run.model.observation_space.shape == (4, 84, 84)
    assert evaluate(run.folder.path, n_episodes=1)["mean_length"] < 11
