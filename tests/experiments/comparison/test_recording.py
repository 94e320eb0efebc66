import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_pg_extras import load
from sb3_pg_extras.experiments import evaluate, evaluation_seed, resolve_config
from sb3_pg_extras.experiments.comparison import jobs, read_results, recording
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.comparison.store import Store
from sb3_pg_extras.experiments.config.resolved import resolve_run
from tests.experiments.comparison.conftest import ENV


def job(algo, env, hyperparams, **options):
    config = resolve_config(algo, f"tests.experiments.comparison.envs:{env}", seed=3, hyperparams=hyperparams)
    return jobs.Job("name", config, 2, software(resolve_run(config)), **options)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("trpo", {"n_steps": 16, "batch_size": 16}), ("pgpe", {"n_delta": 2}), ("stable_baselines3:A2C", {"n_steps": 16})],
)
def test_evaluating_leaves_the_weights_alone_and_the_kept_model_repeats_its_score(algo, settings):
    plain = job(algo, "Noisy-v0", settings | {"n_timesteps": 64, "normalize": True}, keep_model=True)
    store, made = Store(Path()), []
    for each in (plain, replace(plain, eval_freq=20)):
        store.save(each, jobs.execute(each))
        made.append(store.load(each))
    without, evaluated = made
    assert without.model != evaluated.model
    torch.testing.assert_close(*(load_from_zip_file(run.model)[1]["policy"] for run in made), rtol=0, atol=0)
    assert [point[::2] for point in without.curve] == [point[::2] for point in evaluated.curve]
    assert not without.eval_curve and [point[0] for point in evaluated.eval_curve] == [0, 32, 48, 64]
    again = evaluate(evaluated.model, n_episodes=2, seed=evaluation_seed(plain.config))
    assert again["mean_reward"] == evaluated.eval_curve[-1][2] == without.final_return


def test_evaluations_take_no_training_time_and_episodes_are_counted(monkeypatch):
    # Only an evaluation moves this clock.
    clock, hours = SimpleNamespace(now=0.0), count(1)
    monkeypatch.setattr(recording, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(jobs, "_score", lambda *_: setattr(clock, "now", 3600.0 * next(hours)) or clock.now)
    run = jobs.execute(job("stable_baselines3:A2C", "Noisy-v0", {"n_steps": 8, "n_timesteps": 24}, eval_freq=16))
    assert run.eval_curve == [[0, 0, 3600, 0], [16, 0, 7200, 4], [24, 0, 10800, 6]]
    assert (run.train_seconds, [point[1] for point in run.curve], run.curve_episodes) == (0, [0, 0, 0], [2, 4, 6])


def test_models_are_made_when_asked_for_and_follow_their_folder(in_process, monkeypatch):
    monkeypatch.setattr("sb3_pg_extras.experiments.comparison.store.plot", lambda *_: None)
    line = f"--algo enac {ENV} --n-seeds 1 -n 40 --eval-episodes 1 --eval-freq 20"
    in_process(line)
    assert read_results("comparison")[0].model == "" and not Path("comparison/models").exists()
    assert "0 of 1 runs are already" in in_process(f"{line} --keep-models").err
    assert "1 of 1 runs are already" in in_process(f"{line} --keep-models").err
    in_process(f"{line} --seed 1")
    shutil.move("comparison", "moved")
    (run,) = read_results(max(Path("moved").glob("earlier_*")))
    assert load(run.model).num_timesteps == run.steps == run.eval_curve[-1][0]
