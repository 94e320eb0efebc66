import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from sb3_pg_extras.experiments import evaluation_seed, resolve_config
from sb3_pg_extras.experiments.comparison import Contender, compare, read_results, table
from sb3_pg_extras.experiments.comparison.jobs import Job, execute
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.comparison.store import Store
from sb3_pg_extras.experiments.config import run_config
from sb3_pg_extras.experiments.config.names import algorithm_class
from sb3_pg_extras.experiments.config.resolved import resolve_run
from tests.experiments.comparison.conftest import ENV, outcomes

ONE = f"--algo enac {ENV} --n-seeds 1 -n 100 --eval-episodes 2 --verbose 1"
PAIR = f"--algo enac trpo {ENV} --n-seeds 1 --eval-episodes 1"


def hyperparams():
    return [json.loads(run.config)["hyperparams"] for run in read_results("comparison")]


def job(algo, env, **settings):
    run = resolve_config(algo, env, seed=3, gym_packages=["tests.experiments.comparison.envs"], **settings)
    return Job("name", run, 20, software(resolve_run(run)))


def test_curve_has_each_episode_once_though_a_rollout_overruns_the_window():
    settings = {"n_steps": 10, "stats_window_size": 3, "normalize": True}
    run = execute(job("stable_baselines3:A2C", "Counting-v0", n_timesteps=1000, hyperparams=settings))
    steps, seconds, returns = np.transpose(run.curve)
    np.testing.assert_array_equal(steps, np.arange(20, 1001, 20))
    np.testing.assert_array_equal(returns, steps - 9.5)
    assert np.all(np.diff(seconds) >= 0) and seconds[-1] <= run.train_seconds


def test_a_curves_points_are_the_means_of_whole_batches():
    run = execute(job("enac", "Counting-v0", n_timesteps=100, hyperparams={"n_episodes": 10}))
    assert run.curve[0][0] == 10
    assert [value for _, _, value in run.curve] == [steps - 4.5 for steps, _, _ in run.curve]


def test_score_is_deterministic_and_on_a_seed_apart_from_training():
    paying = job("stable_baselines3:A2C", "Paying-v0", n_timesteps=12)
    run = execute(paying)
    assert (run.budget, run.steps) == (12, 15)
    assert run.final_return - evaluation_seed(paying.config) in (0, 1)


def test_worker_with_other_versions_refuses():
    ours = job("enac", "Noisy-v0")
    with pytest.raises(ValueError, match=r"worker has numpy .* began with 0\.1"):
        execute(Job("name", ours.config, 1, ours.versions | {"numpy": "0.1"}))


def test_versions_name_only_the_optional_packages_in_use():
    assert "sb3-contrib" not in software(resolve_run(resolve_config("enac", "CartPole-v1")))
    assert "sb3-contrib" in software(resolve_run(resolve_config("sb3_contrib:TRPO", "CartPole-v1")))


@pytest.mark.parametrize(
    "change", ["-n 200", "--seed 1", "--eval-episodes 3", "-params gamma:0.5", "--env-kwargs length:5"]
)
def test_changed_setting_is_a_new_run_and_the_old_results_survive(in_process, change):
    in_process(ONE)
    before = read_results("comparison")
    printed = in_process(f"{ONE} {change}")
    assert "0 of 1 runs are already finished" in printed.err and "earlier_1" in printed.err
    (run,) = read_results("comparison")
    assert run.key != before[0].key
    assert read_results("comparison/earlier_1") == before


def test_edited_code_is_a_new_run(in_process):
    line = f"{ONE} --algo edited_algorithm:Mine --n-seeds 1"
    source = "from sb3_pg_extras import ENAC\nclass Mine(ENAC): pass\n"
    Path("edited_algorithm.py").write_text(source)
    in_process(line)
    Path("edited_algorithm.py").write_text(source + "Mine.discount_scores = False\n")
    del sys.modules["edited_algorithm"]
    assert "1 of 2 runs are already finished" in in_process(line).err


def test_more_seeds_add_to_the_finished_ones_and_a_damaged_run_is_made_again(in_process):
    in_process(f"{ONE} --n-seeds 2")
    before = outcomes("comparison")
    printed = in_process(f"{ONE} --n-seeds 3")
    assert "2 of 3 runs are already finished" in printed.err and "earlier" not in printed.err
    assert table(read_results("comparison")) in printed.out
    next(Path("comparison/runs").glob("*seed0*")).write_text("{")
    assert "is damaged" in in_process(f"{ONE} --n-seeds 2").err
    assert outcomes("comparison") == before


def test_a_file_of_the_users_is_not_overwritten(in_process):
    Path("results.csv").write_text("mine")
    in_process(f"{ONE} -f .")
    assert Path("earlier_1/results.csv").read_text() == "mine"


def test_hyperparameter_goes_to_the_algorithms_that_take_it(in_process):
    printed = in_process(f"{PAIR} -n 64 -params n_steps:32 gamma:0.9 enac=gamma:0.5")
    assert "'n_steps' is not a key of ENAC" in printed.err
    assert hyperparams() == [{"gamma": 0.5, "n_timesteps": 64}, {"gamma": 0.9, "n_steps": 32, "n_timesteps": 64}]


def test_each_algorithm_can_have_its_own_file_and_budget(in_process):
    Path("all.yml").write_text("Noisy-v0: {n_timesteps: 50}")
    Path("trpo.yml").write_text("Noisy-v0: {n_timesteps: 64, n_steps: 32}")
    assert "budgets on Noisy-v0 differ" in in_process(f"{PAIR} -conf all.yml trpo=trpo.yml").err
    assert hyperparams() == [{"n_timesteps": 50}, {"n_steps": 32, "n_timesteps": 64}]


def test_defaults_ignore_the_shipped_config(in_process, monkeypatch):
    Path("shipped.yml").write_text("default: {gamma: 0.5}")
    monkeypatch.setattr(run_config, "shipped_config", lambda algo: Path("shipped.yml"))
    in_process(ONE)
    assert hyperparams() == [{"gamma": 0.5, "n_timesteps": 100}]
    in_process(f"{ONE} --defaults")
    assert hyperparams() == [{"n_timesteps": 100}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algo enca", "did you mean 'enac'"),
        ("--algo pg_trpo", "TRPO is given twice"),
        ("--env Noisy-v0", "Noisy-v0 is given twice"),
        ("--env CartPole-v9", "unknown env"),
        ("--algo stable_baselines3:SAC", "stable_baselines3:SAC on Noisy-v0"),
        ("-params gama:0.9", "did you mean 'gamma'"),
        ("-params trpo=target_kl:0", "target_kl"),
        ("-params enac=n_steps:8", "unknown key 'n_steps' for ENAC"),
        ("-params npg=gamma:0.9", "not for any of --algo enac trpo"),
        ("-conf trpo.yml", "ALGO=FILE"),
        ("-conf a.yml b.yml", "for the same algorithm"),
        ("-conf trpo.yml --defaults", "both --defaults"),
        ("--env-kwargs lenght:3", "did you mean 'length'"),
        ("--seed -1", "out of range"),
        ("-f trpo.yml/out", "cannot write to the folder"),
        ("-j 2 --scheduler 127.0.0.1:8786", "--nthreads"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(command, flags, message):
    Path("trpo.yml").write_text("Noisy-v0: {n_steps: 32}")
    printed = command(f"{PAIR} {flags}", code=1)
    assert printed.err.splitlines()[-1].startswith("sb3-pg: error: ") and message in printed.err.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["trpo.yml"]


@pytest.mark.parametrize("arguments", [{"n_seeds": 0}, {"eval_episodes": 1.5}, {"n_workers": -1}, {"algos": []}])
def test_bad_argument_in_python_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        compare(**{"algos": [Contender("enac")], "envs": "CartPole-v1", **arguments})


def test_missing_dask_gives_the_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    (line,) = command(f"{PAIR} --scheduler 127.0.0.1:8786", code=1).err.splitlines()
    assert 'pip install "sb3-pg-extras[dask]"' in line


@pytest.mark.parametrize(
    ("flags", "warnings"),
    [
        ("--algo enac pgpe -n 2000", []),
        ("--algo enac pgpe -n 2000 --hyperparams learning_rate:1e-3", ["gives ENAC a plain step", "far larger"]),
        ("--algo enac trpo -n 1000", ["20% past their budget (TRPO on Noisy-v0)"]),
    ],
)
def test_settings_that_would_skew_the_ranking_get_a_warning(in_process, flags, warnings):
    lines = in_process(f"{flags} {ENV} --defaults --n-seeds 1 --eval-episodes 1 --verbose 0").err.splitlines()
    assert len(lines) == len(warnings) and all(words in line for words, line in zip(warnings, lines, strict=True))


def test_an_interrupt_says_how_to_go_on(in_process, monkeypatch):
    monkeypatch.setattr(Store, "save", mock.Mock(side_effect=KeyboardInterrupt))
    assert "the same command makes the rest" in in_process(ONE, code=130).err


@pytest.mark.parametrize(("algo", "key", "meant"), [("enac", "n_steps", "n_episodes"), ("pgpe", "n_steps", "n_delta")])
def test_another_methods_batch_size_points_to_this_ones(algo, key, meant):
    with pytest.raises(ValueError, match=f"did you mean '{meant}'"):
        resolve_config(algo, "CartPole-v1", hyperparams={key: 8})
    with pytest.raises(TypeError, match=f"did you mean '{meant}'"):
        algorithm_class(algo)("MlpPolicy", "CartPole-v1", **{key: 8})


def test_native_vector_env_is_for_our_algorithms_only(in_process):
    line = "--env CartPole-v1 --vec-env gymnasium --n-seeds 1 -n 100 --eval-episodes 1 --defaults"
    assert "PPO would take as real; use --vec-env sync" in in_process(f"--algo enac ppo {line}", code=1).err
    in_process(f"--algo enac {line}")
    (run,) = read_results("comparison")
    assert '"vec_env": "gymnasium"' in run.config and run.curve
