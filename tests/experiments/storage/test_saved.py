"""Finding a saved model, and what its zip knows of its run."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import stable_baselines3

import sb3_pg_extras
from sb3_pg_extras.experiments import evaluate
from tests.experiments.conftest import PPO, TRPO

RUN = "logs/ppo/Steps-v0_1"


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
