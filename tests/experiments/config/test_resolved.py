"""A run's names are looked up once, however much the run then builds."""

from unittest import mock

import pytest

from sb3_pg_extras.experiments import ModelFile, TrainOptions, resolve_start, train
from sb3_pg_extras.experiments.config import names
from tests.experiments.runs.test_episodes import SCALE, small


@pytest.mark.parametrize("resumed", [False, True])
def test_training_imports_each_name_of_its_config_once(resumed):
    config, start = small("ppo", "Steps-v0", env_wrapper=[SCALE], policy_kwargs={"activation_fn": "nn.ELU"}), None
    if resumed:
        train(config).model.save("alone")
        settings = {"n_timesteps": 16, "hyperparams": {"env_wrapper": [SCALE]}}
        config, start = resolve_start(ModelFile.find("alone"), "ppo", "Steps-v0", **settings)
    with mock.patch.object(names, "require", wraps=names.require) as require:
        train(config, options=TrainOptions(eval_freq=16, save_freq=16), start=start)
    expected = ["stable_baselines3", "tests.experiments.envs"] + ([] if resumed else ["torch.nn"])
    assert sorted(call.args[0] for call in require.call_args_list) == expected
