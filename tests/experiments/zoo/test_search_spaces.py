"""What the zoo's ``--optimize`` draws."""

import optuna
import pytest

from sb3_pg_extras.experiments import make_env, resolve_config
from sb3_pg_extras.experiments.config.names import algorithm_class
from sb3_pg_extras.experiments.zoo.search_spaces import convert_params, sample_params
from sb3_pg_extras.registry import ALGORITHMS


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_trial_is_valid_and_reaches_the_model(algo):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    env = make_env(resolve_config(algo, "Pendulum-v1", seed=0))
    for _ in range(10):
        trial = study.ask()
        kwargs = sample_params(algo, trial, 1, 1, {})
        model = algorithm_class(algo)("MlpPolicy", env, **kwargs)
        assert {name: getattr(model, name) for name in kwargs} == kwargs


def test_a_stored_fraction_becomes_a_number_of_perturbations():
    assert convert_params({"n_delta": 16, "top_fraction": 0.75}) == {"n_delta": 16, "n_top": 12}
