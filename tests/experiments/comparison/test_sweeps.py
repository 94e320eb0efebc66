import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from sb3_pg_extras.experiments.comparison import Contender, compare, read_results
from sb3_pg_extras.experiments.comparison.contenders import expand_sweeps, share_settings
from sb3_pg_extras.experiments.comparison.store import Store
from sb3_pg_extras.experiments.config.literals import parse_pairs, parse_sweeps
from tests.experiments.comparison.conftest import ENV

LINE = f"--algo enac {ENV} --defaults --n-seeds 1 -n 40 --eval-episodes 1"


def names(contenders, hyperparams=(), **sweep):
    return [each.label for each in expand_sweeps(share_settings(contenders, None, dict(hyperparams), sweep, False))]


def test_values_are_read_as_hyperparams_reads_them():
    values = ["1e3", "-0.5", "lin_0.02", "None", "none", "true", "[64, 64]", "(1,2)", "'a,b'", "{'a': ')', 'b': 2}"]
    values += ["dict(net_arch=[8,8],activation_fn=nn.ReLU)", "module:Class"]
    (swept,) = parse_sweeps([f"key:{','.join(values)}"], "--sweep").values()
    assert repr(swept) == repr([parse_pairs([f"key:{value}"], "--hyperparams")["key"] for value in values])


def test_a_grid_goes_to_the_algorithms_that_take_its_keys(caplog):
    assert names([Contender("trpo"), Contender("enac")], n_steps=np.array([8, 16]), gamma=(0.9, 1)) == [
        "TRPO, n_steps=8, gamma=0.9",
        "TRPO, n_steps=8, gamma=1",
        "TRPO, n_steps=16, gamma=0.9",
        "TRPO, n_steps=16, gamma=1",
        "ENAC, gamma=0.9",
        "ENAC, gamma=1",
    ]
    assert "--sweep: 'n_steps' is not a key of ENAC" in caplog.text


def test_an_algorithms_own_value_or_sweep_goes_before_the_shared_one():
    own_sweep, own_value = Contender("trpo", sweep={"gamma": [0.5]}), Contender("npg", hyperparams={"gamma": 0.1})
    assert names([own_sweep, own_value, Contender("enac")], gamma=[1]) == ["TRPO, gamma=0.5", "NPG", "ENAC, gamma=1"]
    assert names([own_sweep], {"gamma": 0.9}) == ["TRPO, gamma=0.5"]


def test_a_sweep_that_is_stopped_or_widened_repeats_no_finished_run(in_process, monkeypatch):
    saved, save = [], Store.save

    def save_and_stop_once(store, job, run):
        saved.append(job.config.hyperparams["gamma"])
        save(store, job, run)
        if len(saved) == 1:
            raise KeyboardInterrupt
        return run

    monkeypatch.setattr(Store, "save", save_and_stop_once)
    in_process(f"{LINE} --sweep gamma:0.5,0.9", code=130)
    printed = in_process(f"{LINE} --sweep enac=gamma:0.7,0.9,5e-1")
    assert saved == [0.5, 0.7, 0.9] and "sweep.png" in printed.out and Path("comparison/sweep.png").is_file()
    found = [
        (r.algorithm, json.loads(r.sweep), json.loads(r.config)["hyperparams"]) for r in read_results("comparison")
    ]
    assert found == [(f"ENAC, gamma={g}", {"gamma": g}, {"gamma": g, "n_timesteps": 40}) for g in (0.7, 0.9, 0.5)]
    monkeypatch.setattr(Store, "write_reports", mock.Mock(return_value=[Path("results.csv")]))
    assert "1 of 1 runs are already finished" in in_process(f"{LINE} -params gamma:0.9").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep gama:0.9,1", "--sweep: no algorithm here takes 'gama'; did you mean 'gamma'"),
        ("--sweep enac=n_steps:8,9", "--sweep for ENAC"),
        ("--sweep gamma:0.9,7", "ENAC, gamma=7"),
        ("--sweep policy:MlpPolicy,MlpPolcy", "ENAC, policy=MlpPolcy"),
        ("--sweep gamma:0.9,", "empty value"),
        ("--sweep gamma:0.9, 1", "empty value"),
        ("--sweep gamma", "key:value,value"),
        ("--sweep policy_kwargs:dict(net_arch=[8),None", "check its brackets"),
        ("--sweep gamma:0.9,0.90", "ENAC, gamma=0.9 is given twice"),
        ("--sweep target_kl:lin_0.02,lin_2e-2", "have the same config"),
        ("--sweep gamma:0.9 gamma:1", "'gamma' is given twice"),
        ("--sweep gamma:0.9,1 -params gamma:0.5", "both --sweep and --hyperparams"),
        ("--sweep gamma:0.9,1 -params enac=gamma:0.5", "a setting of its own"),
        ("--sweep n_timesteps:10,20", "both -n and --sweep"),
        ("--reference-scores Noisy-v0:1", "ENV:LOW,HIGH"),
        ("--reference-scores Noisy-v0:1,1", "then a higher one"),
        ("--reference-scores Noisy-v0:nan,1", "finite"),
        ("--reference-scores Noisy-v1:0,1", "is 'Noisy-v1' meant for it"),
        ("--eval-freq 0", "eval_freq"),
    ],
)
def test_bad_input_stops_before_any_training(command, flags, message):
    assert message in command(f"{LINE} {flags}", code=1).err.splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({key: range(1000) for key in ("gamma", "target_kl", "n_episodes")}, "1,000,000,000 contenders"),
        ({"n_episodes": range(10**12)}, "at most 1,000"),
        ({"gamma": 0.9}, "no list of values"),
        ({"policy": "MlpPolicy"}, "no list of values"),
        ({"gamma": []}, "no list of values"),
        ({"target_kl": [abs]}, "use only numbers"),
        (["gamma"], "dictionary of lists"),
    ],
)
def test_bad_sweep_in_python_is_refused(sweep, message):
    with pytest.raises(ValueError, match=message):
        compare("enac", "CartPole-v1", sweep=sweep)
