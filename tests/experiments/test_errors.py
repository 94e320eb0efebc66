"""An object in place of a name gets an error that says what to give."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from sb3_pg_extras import ENAC
from sb3_pg_extras.experiments import ModelFile, TrainOptions, evaluate, resolve_config, resolve_start, train
from sb3_pg_extras.experiments.comparison import Contender, compare

ID = "CartPole-v1"


@pytest.mark.parametrize("function", [compare, resolve_config])
@pytest.mark.parametrize(
    ("algo", "env", "keywords", "message"),
    [
        ("enac", gym.make(ID), {}, "env is of type TimeLimit; give its id"),
        ("enac", [gym.spec(ID)], {}, "give its id"),
        ("enac", lambda: gym.make(ID), {}, "of type function; give its id"),
        (ENAC, ID, {}, "the class ENAC; give its name"),
        ([Contender(ENAC)], ID, {}, "give its name"),
        ("enac", ID, {"seed": [0, 1]}, "seed is of type list"),
        ("enac", ID, {"hyperparams": ["gamma:0.9"]}, "give a dictionary"),
        ("enac", ID, {"env_kwargs": "g:3"}, "give a dictionary"),
        ("enac", ID, {"conf_file": {"gamma": 0.9}}, "a dictionary as hyperparams"),
        ("enac", ID, {"gym_packages": [gym]}, "give the module's name"),
        ("enac", ID, {"hyperparams": {"env_wrapper": [{gym.wrappers.TimeLimit: {}}]}}, "import path"),
    ],
)
def test_a_config_is_made_of_names(function, algo, env, keywords, message):
    with pytest.raises(ValueError, match=message):
        function(algo, env, **keywords)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train("enac", ID), "resolve_config"),
        (lambda: train(resolve_config("enac", ID), TrainOptions()), "log_folder is of type TrainOptions"),
        (lambda: train(resolve_config("enac", ID), options={"eval_freq": 5}), "give TrainOptions"),
        (lambda: train(resolve_config("enac", ID), options=TrainOptions(eval_episodes=0)), "eval_episodes"),
        (lambda: TrainOptions(eval_freq=None), "eval_freq .* -1 for no evaluations"),
        (lambda: TrainOptions(save_freq="10"), "save_freq is of type str"),
        (lambda: TrainOptions(keep_checkpoints=-1), "keep_checkpoints: -1 is not a positive"),
        (lambda: train(resolve_config("enac", ID), options=TrainOptions(eval_env_kwargs={"f": abs})), "is recorded"),
        (lambda: train(resolve_config("enac", ID), start="model.zip"), "resolve_start"),
        (lambda: train(resolve_config("enac", ID, hyperparams={"target_kl": abs})), "target_kl is recorded"),
        (lambda: resolve_start("model.zip"), "ModelFile.find"),
        (lambda: evaluate(ENAC("MlpPolicy", ID)), "run_episodes takes a live model"),
    ],
)
def test_a_run_takes_what_the_other_functions_return(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not list(Path().iterdir())


def test_evaluate_takes_names_too():
    settings = {"seed": np.int64(0), "n_timesteps": np.int64(1), "device": torch.device("cpu")}
    path = train(resolve_config("enac", "Steps-v0", gym_packages="tests.experiments.envs", **settings)).folder.path
    for keywords in ({"env": gym.make(ID)}, {"algo": ENAC}, {"n_episodes": 0}, {"env_kwargs": "pay:1"}):
        with pytest.raises(ValueError, match=next(iter(keywords))):
            evaluate(path, **keywords)


def test_numpys_numbers_and_paths_are_recorded_as_plain_values():
    settings = {"seed": 0, "n_timesteps": 1, "hyperparams": {"gamma": np.float64(0.5), "n_episodes": np.int64(3)}}
    options = TrainOptions(eval_freq=np.int64(4), save_freq=np.int64(1), tensorboard_log=Path("board"))
    folder = train(resolve_config("enac", "Steps-v0", **settings), options=options).folder
    assert folder.read_config().hyperparams.items() >= {"gamma": 0.5, "n_episodes": 3}.items()
    assert folder.read_arguments().items() >= {"eval_freq": 4, "tensorboard_log": "board"}.items()
    result = json.loads(json.dumps(evaluate(folder.path, which=np.int64(12), seed=np.int64(7))))
    assert (result["timesteps"], result["seed"]) == (12, 7)
    with pytest.raises(ValueError, match="n_timesteps: -5 is not a positive"):
        resolve_start(ModelFile.find(folder.path), n_timesteps=-5)
