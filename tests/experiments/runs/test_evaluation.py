"""``sb3-pg evaluate``: which model, on which env, and what it prints."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sb3_pg_extras.experiments import TrainOptions, evaluate, evaluation_seed, resolve_config, train
from sb3_pg_extras.experiments.runs import evaluation
from tests.experiments.conftest import PPO, TRPO


@pytest.mark.parametrize("algo", ["trpo", "stable_baselines3:PPO"])
def test_a_saved_model_scores_as_the_live_one_did(algo):
    settings = {"n_steps": 32, "batch_size": 32, "normalize": True, "frame_stack": 2, "n_envs": 2}
    config = resolve_config(algo, "Pendulum-v1", seed=0, n_timesteps=128, hyperparams=settings, env_kwargs={"g": 3.0})
    run = train(config, options=TrainOptions(eval_episodes=2))
    for path in (run.folder.path, run.folder.final_model):
        assert evaluate(path, n_episodes=2, seed=evaluation_seed(config))["episode_rewards"] == run.evaluation.returns


def test_returns_are_the_envs_own_and_rendering_leaves_the_json_whole(sb3_pg):
    wrapper = "\"env_wrapper:{'tests.experiments.envs.Scale': {'factor': 9}}\""
    sb3_pg(f"train {TRPO} normalize:true {wrapper} --env Masked-v0 --env-kwargs pay:2 -n 16 --seed 0")
    result = sb3_pg("evaluate logs/pg_trpo/Masked-v0_1 --json --render --n-episodes 2 --env-kwargs length:3")
    figures = json.loads(result.out)
    assert (figures["episode_rewards"], figures["episode_lengths"], figures["success_rate"]) == ([7, 7], [3, 3], 1)
    assert result.err.count("frame") == 6


@pytest.mark.parametrize(("algo", "key"), [(PPO, "ppo"), (TRPO, "pg_trpo")], ids=["ppo", "trpo"])
def test_sampled_actions_follow_the_seed(sb3_pg, algo, key):
    sb3_pg(f"train {algo} --env Steps-v0 -n 16 --seed 0")
    returns = [
        json.loads(sb3_pg(f"evaluate logs/{key}/Steps-v0_1 --json {flags}").out)["episode_rewards"]
        for flags in ("", "--stochastic", "--stochastic", "--stochastic --seed 1")
    ]
    assert np.std(returns[0]) == 0 < np.std(returns[1])
    assert returns[1] == returns[2] != returns[3]


def test_an_endless_episode_is_cut_off_unless_the_env_has_a_limit(sb3_pg, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 6)
    sb3_pg(f"train {TRPO} --env Masked-v0 --env-kwargs length:-1 -n 16 --seed 0")
    result = sb3_pg("evaluate logs/pg_trpo/Masked-v0_1")
    assert "return 2.00" in result.out
    assert result.err.count("cut off after 6 steps") == 1
    wrapper = "{gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}}"
    Path("limit.yml").write_text(f"default:\n  env_wrapper: {wrapper}")
    for flags in ("--env-kwargs max_episode_steps:9", "--conf-file limit.yml"):
        assert "return 3.00" in sb3_pg(f"evaluate logs/pg_trpo/Masked-v0_1 {flags}").out


@pytest.mark.parametrize("name", ["Mine", "TRPO"])
def test_a_subclass_is_evaluated_as_itself(sb3_pg, name):
    algo = f"tests.experiments.envs:{name}"
    sb3_pg(f"train {TRPO} normalize:true --algo {algo} --env Steps-v0 -n 16 --seed 0")
    in_folder = evaluate(f"logs/{name.lower()}/Steps-v0_1")
    shutil.move(in_folder["model"], "alone.zip")
    assert in_folder["algo"] == algo
    assert evaluate("alone.zip", algo=algo) == in_folder | {"model": "alone.zip"}


def test_the_seed_decides_what_an_env_draws_as_it_is_built(sb3_pg):
    sb3_pg(f"train {TRPO} --algo tests.experiments.envs:TRPO --env Drawn-v0 -n 16 --seed 0")
    result = evaluate("logs/trpo/Drawn-v0_1", n_episodes=1, seed=5)
    assert result["mean_reward"] == pytest.approx(4 * (1 + np.random.RandomState(5).random()))
