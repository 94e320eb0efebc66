"""Runs that are interrupted, killed, resumed and warm-started."""

import json
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sb3_pg_extras
from sb3_pg_extras.experiments import ModelFile, RunFolder, make_env, resolve_start
from tests.experiments.conftest import PPO, TRPO, files, header_of, signal_at, weights


def steps_in(path):
    return header_of(path)["num_timesteps"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signalled_run_resumes_to_the_weights_of_an_unbroken_one(sb3_pg, name):
    line = f"train --env Steps-v0 -n 128 --seed 0 --eval-freq 32 {TRPO} target_kl:lin_0.05"
    sb3_pg(f"{line} -f unbroken")
    handler = signal.getsignal(signal.Signals[name])
    err = sb3_pg(f"{line} {signal_at(name, 70)} -f 'my runs'", code=128 + signal.Signals[name]).err
    assert signal.getsignal(signal.Signals[name]) == handler
    assert steps_in("my runs/pg_trpo/Steps-v0_1/Steps-v0.zip") == 64
    assert "trained for 64 of 128 steps" in sb3_pg("evaluate 'my runs/pg_trpo/Steps-v0_1'").out

    before = files("my runs")
    sb3_pg(err.partition("to go on: sb3-pg")[2].splitlines()[0] + " --hyperparams callback:None")
    resumed, unbroken = Path("my runs/pg_trpo/Steps-v0_2"), Path("unbroken/pg_trpo/Steps-v0_1")
    assert torch.equal(weights(resumed / "Steps-v0.zip"), weights(unbroken / "Steps-v0.zip"))
    assert list(np.load(resumed / "evaluations.npz")["timesteps"]) == [32, 64, 96, 128]
    assert files("my runs/pg_trpo/Steps-v0_1") == before


def test_a_failed_run_keeps_its_last_update(sb3_pg):
    err = sb3_pg(f"train {TRPO} --env Steps-v0 --env-kwargs fail_at:70 -n 128 --seed 0", code=1).err
    assert "the simulator broke" in err
    assert [path.name for path in Path("logs").rglob("*.zip")] == ["rl_model_64_steps.zip"]
    err = sb3_pg("train -i logs/pg_trpo/Steps-v0_1 --env-kwargs fail_at:None").err
    assert "last checkpoint is used" in err
    assert steps_in("logs/pg_trpo/Steps-v0_2/Steps-v0.zip") == 128


@pytest.mark.parametrize(("algo", "key"), [(PPO, "ppo"), (TRPO, "pg_trpo")], ids=["ppo", "trpo"])
def test_a_checkpoint_resumes_with_its_own_statistics_and_wrappers(sb3_pg, algo, key):
    sb3_pg(f"train {algo} normalize:true frame_stack:2 gamma:0.9 --env Steps-v0 -n 96 --seed 0 --save-freq 32")
    config, start = resolve_start(ModelFile.find(f"logs/{key}/Steps-v0_1/rl_model_32_steps.zip"))
    normalizer = start.make_model(config, make_env(config)).get_vec_normalize_env()
    assert (round(normalizer.ret_rms.count), normalizer.gamma, normalizer.training) == (32, 0.9, True)
    assert config.hyperparams["n_timesteps"] == 96


def test_a_finished_run_says_so_and_takes_more_steps(sb3_pg):
    sb3_pg(f"train {TRPO} --env Steps-v0 -n 32 --seed 0")
    assert "finished its budget (32 of 32 steps); pass -n" in sb3_pg("train -i logs/pg_trpo/Steps-v0_1", code=1).err
    sb3_pg("train -i logs/pg_trpo/Steps-v0_1/Steps-v0.zip -n 16 --hyperparams gamma:0.5")
    header = header_of("logs/pg_trpo/Steps-v0_2/Steps-v0.zip")
    assert (header["num_timesteps"], header["gamma"]) == (48, 0.5)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--algo ppo", "trained by pg_trpo, not stable_baselines3:PPO"),
        ("--hyperparams normalize:true", "has no VecNormalize statistics"),
        ("--env-kwargs fail_at:3", "the simulator broke"),
        ("--env CartPole-v1", "space"),
        ("--hyperparams policy:CnnPolicy", "the policy comes from"),
    ],
)
def test_a_resume_that_contradicts_the_model_is_refused(sb3_pg, flags, remedy):
    sb3_pg(f"train {TRPO} --env Steps-v0 -n 32 --seed 0")
    assert remedy in sb3_pg(f"train -i logs/pg_trpo/Steps-v0_1 -n 16 -f new {flags}", code=1).err
    assert not Path("new").exists()


def test_a_zip_alone_resumes_with_its_own_settings(sb3_pg):
    env = VecNormalize(make_vec_env("CartPole-v1", 3))
    sb3_pg_extras.TRPO("MlpPolicy", env, n_steps=8, gamma=0.5, seed=0).learn(24).save("alone")
    sb3_pg("train -i alone.zip -n 24")
    header = header_of("logs/pg_trpo/CartPole-v1_1/CartPole-v1.zip")
    assert [header[key] for key in ("num_timesteps", "n_envs", "n_steps", "gamma")] == [48, 3, 8, 0.5]
    assert "norm_obs: true" in Path("logs/pg_trpo/CartPole-v1_1/CartPole-v1/config.yml").read_text()


@pytest.mark.parametrize(
    ("algo", "key"), [(PPO, "ppo"), (TRPO.replace("trpo", "td_ac"), "td_ac")], ids=["ppo", "td_ac"]
)
def test_a_warm_start_acts_as_its_source_did(sb3_pg, algo, key):
    settings = "normalize:true frame_stack:2 learning_rate:0.01 'policy_kwargs:dict(net_arch=[8])'"
    sb3_pg(f"train {algo} {settings} --env CartPole-v1 -n 160 --seed 0")
    sb3_pg(f"train -i logs/{key}/CartPole-v1_1 {TRPO} {signal_at('SIGINT', 4)} n_envs:1 -n 32 --seed 0", code=130)
    source, started = (
        json.loads(sb3_pg(f"evaluate logs/{name}/CartPole-v1_1 --json --n-episodes 5").out) for name in (key, "pg_trpo")
    )
    assert (started["timesteps"], started["total_timesteps"]) == (0, 32)
    assert started["episode_rewards"] == source["episode_rewards"]


@pytest.mark.parametrize(
    ("flags", "first"),
    [
        ("--hyperparams gamma:0.5", 16),
        ("--env-kwargs pay:0", 48),
        ("--eval-env-kwargs pay:0", 48),
        ("--hyperparams env_kwargs:None", 48),
        ("--hyperparams \"env_wrapper:{'tests.experiments.envs.Scale': {'factor': 2}}\"", 48),
        ("--env space/Steps-v0", 48),
    ],
)
def test_evaluations_go_on_only_on_the_same_env(sb3_pg, flags, first):
    sb3_pg(f"train {PPO} --env Steps-v0 --env-kwargs pay:5 -n 32 --seed 0 --eval-freq 16")
    sb3_pg(f"train -i logs/ppo/Steps-v0_1 -n 16 -f new {flags}")
    (folder,) = Path("new/ppo").iterdir()
    assert np.load(folder / "evaluations.npz")["timesteps"][0] == first
    assert steps_in(folder / "best_model.zip") >= first


def test_a_final_model_that_was_the_best_outlasts_a_worse_resume(sb3_pg, monkeypatch):
    def predict(model, *_):
        return np.array([int(model.num_timesteps == 32)]), None

    monkeypatch.setattr(sb3_pg_extras.TRPO, "predict", predict)
    sb3_pg(f"train {TRPO} --env Steps-v0 -n 32 --seed 0 --eval-freq 25 --save-freq 16")
    sb3_pg("train -i logs/pg_trpo/Steps-v0_1 -n 32")
    assert steps_in("logs/pg_trpo/Steps-v0_2/best_model.zip") == 32
    # From an earlier checkpoint, that model is no part of the run.
    sb3_pg("train -i logs/pg_trpo/Steps-v0_1/rl_model_16_steps.zip -n 8 --hyperparams n_steps:8 batch_size:8")
    assert steps_in("logs/pg_trpo/Steps-v0_3/best_model.zip") == 24


def test_a_subclass_resumes_to_the_weights_of_an_unbroken_run(sb3_pg):
    sb3_pg(f"train {TRPO} --algo tests.experiments.envs:Mine --env Steps-v0 -n 64 --seed 0 --save-freq 32")
    sb3_pg("train -i logs/mine/Steps-v0_1/rl_model_32_steps.zip --algo tests.experiments.envs:Mine")
    assert torch.equal(*(weights(f"logs/mine/Steps-v0_{number}/Steps-v0.zip") for number in (1, 2)))


def test_a_named_config_sets_the_total_only_if_it_has_one(sb3_pg):
    sb3_pg(f"train {TRPO} --env Steps-v0 -n 32 --seed 0 --save-freq 16")
    Path("c.yml").write_text("Steps-v0: {n_timesteps: 80}\nother: {gamma: 0.5}")
    saved = ModelFile.find("logs/pg_trpo/Steps-v0_1", 16)
    for given, total in [({}, 80), ({"entry": "other"}, 32), ({"n_timesteps": 5}, 21)]:
        assert resolve_start(saved, conf_file="c.yml", **given)[0].hyperparams["n_timesteps"] == total


@pytest.mark.parametrize(("source", "kept"), [(PPO, False), (TRPO, False), (f"{TRPO} policy:LinearPolicy", True)])
def test_a_warm_start_takes_shipped_settings_only_for_their_policy(sb3_pg, monkeypatch, caplog, source, kept):
    sb3_pg(f"train {source} --env Steps-v0 -n 16 --seed 0")
    Path("shipped.yml").write_text("Steps-v0: {policy: LinearPolicy, n_timesteps: 7, delta_std: 0.7}")
    monkeypatch.setattr("sb3_pg_extras.experiments.config.run_config.shipped_config", lambda _: Path("shipped.yml"))
    config, _ = resolve_start(ModelFile.find(*Path("logs").glob("*/*")), "pgpe")
    assert config.hyperparams == {"n_timesteps": 7} | ({"delta_std": 0.7} if kept else {})
    assert ("left out: delta_std" in caplog.text) != kept


def test_a_killed_run_goes_on_from_its_newest_checkpoint(sb3_pg):
    moments, steps = random.Random(0), 0
    line = f"train {TRPO} normalize:true --env CartPole-v1 -n 1e7 --seed 0 --save-freq 1 --keep-checkpoints 2"
    for number in (1, 2):
        path = Path(f"logs/pg_trpo/CartPole-v1_{number}")
        process = subprocess.Popen(
            [sys.executable, "-m", "sb3_pg_extras", *shlex.split(line)], stdout=subprocess.DEVNULL
        )
        try:
            while not ((folder := RunFolder.find(path)) and max(folder.checkpoints(), default=0) > steps):
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.2))
        finally:
            process.kill()
            process.wait()
        saved = [sb3_pg_extras.load(file).num_timesteps for file in path.glob("*.zip")]
        assert sorted(saved) == folder.checkpoints()
        assert max(saved) > steps
        steps, line = max(saved), f"train -i {path.as_posix()}"
    sb3_pg(f"{line} -n 16")
    assert steps_in("logs/pg_trpo/CartPole-v1_3/CartPole-v1.zip") == steps + 16


def test_a_learning_rate_that_ends_the_trust_region_gets_a_warning_in_a_warm_start(sb3_pg):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 16 --seed 0")
    result = sb3_pg("train --algo enac -i logs/ppo/Steps-v0_1 -n 16 --hyperparams learning_rate:0.001")
    assert "gives ENAC a plain step" in result.err
