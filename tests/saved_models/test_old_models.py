"""Models and run folders of every released format open whole, act as they did, and train on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_pg_extras import ENAC, load
from sb3_pg_extras.experiments import ModelFile, TrainOptions, evaluate, make_env, resolve_start, run_episodes, train
from tests.envs import Drift
from tests.saved_models.make import summary
from tests.saved_models.make_runs import OBSERVATIONS, RUNS
from tests.support import ALL, each, logged, update

HERE = Path(__file__).parent
released = pytest.mark.parametrize("version", [1, 2])
ODD_MODELS = [(version, name) for version in (1, 2) for name in ("subclass", "gsde", "linear", "numpy_settings")]
ODD_MODELS += [(2, name) for name in ("lstm", "gain", "controller")]


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@released
@each(ALL)
def test_it_loads(cls, version):
    path = HERE / f"format_{version}" / f"{cls.__name__}.zip"
    model, expected = load(path, Drift()), expected_in(path.parent)[cls.__name__]
    assert type(model) is cls
    for name, found in summary(model).items():
        if version > 1 or name not in ("values", "returns"):  # Format 1's summaries lack these.
            assert found == pytest.approx(expected[name], rel=1e-5, abs=1e-6), name
    saved, loaded = load_from_zip_file(path, load_data=False)[1], model.get_parameters()
    weights = {name: loaded["policy"][name] for name in saved["policy"]}
    th.testing.assert_close(weights, dict(saved["policy"]), rtol=0, atol=0, check_dtype=False, check_device=False)
    moments = (each["policy.optimizer"]["state"] for each in (loaded, saved))
    th.testing.assert_close(*moments, rtol=0, atol=0, check_device=False)
    assert logged(update(model), "train/skipped_update") == 0


@pytest.mark.parametrize(("version", "name"), ODD_MODELS)
@pytest.mark.filterwarnings("ignore:This model was trained under VecNormalize")
def test_it_keeps_its_actions_through_a_warm_start_and_another_save(name, version, tmp_path):
    path = HERE / f"format_{version}_runs" / name
    load(path).save(tmp_path / "again")
    models = [load(path), load(tmp_path / "again", "Pendulum-v1")]
    for model in models + ([] if name == "gsde" else [ENAC.warm_start(path, "Pendulum-v1")]):
        actions = model.predict(OBSERVATIONS, deterministic=True)[0].ravel()
        np.testing.assert_allclose(actions, expected_in(path.parent)[name], atol=1e-5)
    assert logged(update(models[1]), "train/skipped_update") == 0


@pytest.mark.on_cpu
def test_gpomdp_goes_on_with_the_baseline_that_it_really_used():
    assert load(HERE / "format_1_runs" / "subclass").baseline == "mean"
    assert load(HERE / "format_1" / "GPOMDP").baseline == "optimal"


@released
@pytest.mark.parametrize("name", RUNS)
def test_a_run_folder_scores_the_same_and_trains_on(name, version, tmp_path):
    source = HERE / f"format_{version}_runs"
    folder = shutil.copytree(source / name / "pg_trpo" / "Pendulum-v1_1", tmp_path / "old")
    expected = pytest.approx(expected_in(source)[name], rel=1e-4)
    assert evaluate(folder, n_episodes=1)["mean_reward"] == expected
    config, start = resolve_start(ModelFile.find(folder), n_timesteps=128)
    resumed = start.make_model(config, make_env(config))
    assert run_episodes(resumed, make_env(config, training=False), 1, seed=0).mean_return == expected

    run = train(config, tmp_path / "new", TrainOptions(eval_freq=100, eval_episodes=1), start)
    assert run.model.num_timesteps == resumed.num_timesteps + 128
    score = evaluate(run.folder.path, n_episodes=1)["mean_reward"]
    if name != "stacked":
        on_raw_env = evaluate_policy(load(run.folder.final_model), make_vec_env("Pendulum-v1", seed=0), 1)[0]
        assert on_raw_env == pytest.approx(score)


def test_trpo_of_format_1_goes_on_with_its_own_settings():
    model = load(HERE / "format_1" / "TRPO")
    assert (model.gamma, model.gae_lambda, model.cg_damping, model.std_step_scale) == (0.99, 0.95, 0.1, 1)
    assert model.barrier_coef == 0
