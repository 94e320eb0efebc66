"""``sb3-pg evaluate``: which model, on which env, and what it prints."""

import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3

import sb3_pg_extras
from sb3_pg_extras.experiments import TrainOptions, evaluate, evaluation_seed, resolve_config, train
from sb3_pg_extras.experiments.runs import evaluation
from tests.experiments.conftest import PPO, TRPO

RUN = "logs/ppo/Steps-v0_1"


@pytest.mark.parametrize("algo", ["trpo", "stable_baselines3:PPO"])
def test_a_saved_model_scores_as_the_live_one_did(algo):
    settings = {"n_steps": 32, "batch_size": 32, "normalize": True, "frame_stack": 2, "n_envs": 2}
    config = resolve_config(algo, "Pendulum-v1", seed=0, n_timesteps=128, hyperparams=settings, env_kwargs={"g": 3.0})
    run = train(config, options=TrainOptions(eval_episodes=2))
    for path in (run.folder.path, run.folder.final_model):
        assert evaluate(path, n_episodes=2, seed=evaluation_seed(config))["episode_rewards"] == run.evaluation.returns


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("", "Steps-v0.zip"),
        ("--load-best", "best_model.zip"),
        ("--load-checkpoint 32", "rl_model_32_steps.zip"),
        ("--load-last-checkpoint", "rl_model_112_steps.zip"),
    ],
)
def test_flags_pick_the_model(sb3_pg, flag, name):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 112 --seed 0 --save-freq 16")
    assert Path(json.loads(sb3_pg(f"evaluate {RUN} --json {flag}").out)["model"]) == Path(RUN, name)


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


@pytest.mark.parametrize(
    "keys", ["normalize:true", "frame_stack:2 env_wrapper:gymnasium.wrappers.TimeAwareObservation"]
)
def test_a_zip_of_ours_needs_nothing_else(sb3_pg, keys):
    sb3_pg(f"train {TRPO} {keys} --env Pendulum-v1 --env-kwargs g:3.0 -n 64 --seed 0 --eval-freq -1")
    in_folder = evaluate("logs/pg_trpo/Pendulum-v1_1", n_episodes=2)
    shutil.move("logs/pg_trpo/Pendulum-v1_1/Pendulum-v1.zip", "alone.zip")
    alone = sb3_pg("evaluate alone --n-episodes 2 --json")
    assert json.loads(alone.out)["episode_rewards"] == in_folder["episode_rewards"] and not alone.err
    sb3_pg("train -i alone.zip -n 16 --eval-freq -1 -f more")
    assert "g: 3.0" in Path("more/pg_trpo/Pendulum-v1_1/Pendulum-v1/config.yml").read_text()


def test_a_zip_forgets_its_runs_env_once_a_program_gives_it_another(sb3_pg):
    sb3_pg(f"train {TRPO} --env Masked-v0 --env-kwargs length:9 -n 16 --seed 0")
    sb3_pg_extras.load("logs/pg_trpo/Masked-v0_1/Masked-v0.zip", "Steps-v0").save("alone")
    result = sb3_pg("evaluate alone")
    assert "mean length 4.0" in result.out and "does not record its env's keywords" in result.err


def test_a_module_that_was_renamed_can_be_named_anew(sb3_pg):
    Path("old_name.py").touch()
    sb3_pg(f"train {TRPO} --env Steps-v0 --gym-packages old_name -n 16 --seed 0")
    shutil.copy("logs/pg_trpo/Steps-v0_1/Steps-v0.zip", "alone.zip")
    Path("old_name.py").unlink()
    del sys.modules["old_name"]
    importlib.invalidate_caches()
    for path in ("alone.zip", "logs/pg_trpo/Steps-v0_1"):
        assert "PYTHONPATH" in sb3_pg(f"evaluate {path}", code=1).err
        assert "mean length 4.0" in sb3_pg(f"evaluate {path} --gym-packages tests.experiments.envs").out


def test_the_printed_seed_repeats_the_final_score(sb3_pg):
    printed = sb3_pg(f"train {TRPO} --env Pendulum-v1 -n 16 --seed 0").out
    figures, seed = re.search(r"Final model: (.*), evaluation seed (\d+)", printed).groups()
    assert figures in sb3_pg(f"evaluate logs/pg_trpo/Pendulum-v1_1 --n-episodes 5 --seed {seed}").out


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


def test_another_algorithms_zip_never_loses_its_statistics_silently(sb3_pg):
    sb3_pg(f"train {PPO} normalize:true --env Steps-v0 -n 16 --seed 0")
    shutil.copy(f"{RUN}/Steps-v0.zip", "alone.zip")
    assert "pass --algo" in sb3_pg("evaluate alone.zip", code=1).err
    assert "pass --env" in sb3_pg("evaluate alone.zip --algo ppo", code=1).err
    assert evaluate("alone.zip", algo="ppo", env="Steps-v0")["episode_rewards"] == evaluate(RUN)["episode_rewards"]
    normalizer = sb3_pg_extras.TRPO.warm_start("alone.zip", "Steps-v0").get_vec_normalize_env()
    assert normalizer.obs_rms.mean[0] == pytest.approx(101.5, abs=0.2)
    stable_baselines3.PPO.load("alone.zip", normalizer).learn(32).save("plain.zip")  # Its entry is now out of date.
    assert "trained under VecNormalize" in sb3_pg("evaluate plain.zip --algo ppo --env Steps-v0", code=1).err


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("logs/ppo", "is not a run folder"),
        ("nowhere", "does not exist"),
        (f"{RUN} --load-best", "has no best model; it has Steps-v0.zip"),
        (f"{RUN} --load-checkpoint 20", "checkpoints at 16, 32 steps"),
        (f"{RUN}/Steps-v0.zip --load-best", "give its run folder"),
        (f"{RUN} --algo enac", "leave out --algo"),
        (f"{RUN} --env CartPole-v1", "spaces do not match"),
        ("half.zip", "half.zip is damaged"),
    ],
)
def test_bad_input_gets_one_line(sb3_pg, flags, remedy):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 32 --seed 0 --eval-freq -1 --save-freq 16")
    Path("half.zip").write_bytes(Path(RUN, "Steps-v0.zip").read_bytes()[:5000])
    (line,) = sb3_pg(f"evaluate {flags}", code=1).err.splitlines()
    assert remedy in line
