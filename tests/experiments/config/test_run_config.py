"""From a config file to the env and the model."""

import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecNormalize

from sb3_pg_extras.experiments import make_env, make_model, resolve_config
from sb3_pg_extras.experiments.config.run_config import shipped_config
from sb3_pg_extras.experiments.config.yaml_files import read_yaml
from sb3_pg_extras.registry import ALGORITHMS
from tests.experiments.envs import Steps

TIDY = """
CartPole-v1:
  n_timesteps: 3000
  n_steps: 100
  gamma: 0.9
  target_kl: lin_0.02
  normalize: {norm_obs: false}
  policy_kwargs: {net_arch: [8], activation_fn: torch.nn.ReLU}
"""
TYPED = """
base: &base {n_steps: 1e2, gamma: .5}
CartPole-v1:
    <<: *base
    gamma: '0.9'
    n_timesteps: !!float 3e3
    target_kl: lin_2e-2
    normalize: "{'norm_obs': False}"
    frame_stack: null
    policy_kwargs: "dict(net_arch=[8e0],
                         activation_fn=nn.ReLU)"
"""


def resolve(text, algo="trpo", env="CartPole-v1", **kwargs):
    Path("c.yml").write_text(text)
    return resolve_config(algo, env, seed=0, conf_file="c.yml", **kwargs)


def build(config):
    return make_model(config, make_env(config))


def test_two_spellings_give_one_plain_config():
    tidy, typed = resolve(TIDY), resolve(TYPED, algo="pg_trpo")
    assert json.dumps(tidy.to_dict()) == json.dumps(typed.to_dict())
    assert pickle.loads(pickle.dumps(typed)) == tidy
    assert b"sb3_pg_extras" not in pickle.dumps(typed.to_dict())
    model = build(typed)
    assert (model.n_steps, model.policy.activation_fn, model.target_kl) == (100, torch.nn.ReLU, "lin_0.02")


def test_flags_win_over_the_file():
    text = "Steps-v0: {n_timesteps: 5, gamma: 0.5, env_kwargs: {length: 2, pay: 1.0}}"
    config = resolve(text, env="Steps-v0", n_timesteps=7, hyperparams={"gamma": 0.6}, env_kwargs={"pay": 3.0})
    assert config.hyperparams == {"n_timesteps": 7, "gamma": 0.6, "env_kwargs": {"length": 2, "pay": 3.0}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gama: 0.9", "unknown key 'gama'.*did you mean 'gamma'"),
        ("normalise: true", "did you mean 'normalize'"),
        ("learning_rate: cos_0.001", "learning_rate: unknown schedule 'cos_0.001'; did you mean 'lin_0.001'"),
        ("learning_rate: fast", "learning_rate: 'fast' is neither"),
        ("gamma: 0,9", "gamma: '0,9' is not a number"),
        ("gamma: 1.5", "gamma"),
        ("n_timesteps: 100,000", "n_timesteps: '100,000' is not a positive whole number"),
        ("n_envs: 2.5", "n_envs: 2.5"),
        ("seed: 3", "pass --seed"),
        ("policy: MLPPolicy", "did you mean 'MlpPolicy'"),
        ("policy_kwargs: dict(net_arc=[8])", "did you mean 'net_arch'"),
        ("policy_kwargs: {activation_fn: nn.Relu}", "did you mean nn.ReLU"),
        ("policy_kwargs: [8]", "not a mapping"),
        ("normalize: dict(norm_ob=True)", "did you mean 'norm_obs'"),
        ("env_wrapper: tests.experiments.envs.Scal", "did you mean 'Scale'"),
        ("env_wrapper: {tests.experiments.envs.Scale: {factr: 2}}", "did you mean 'factor'"),
        ("env_wrapper: {tests.experiments.envs.Scale: , factor: 2}", "indentation"),
        ("env_wrapper: Scale", "not an import path"),
        ("callback: {os.mkdir: {path: ran}}", "not a callback"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_entry(line, cause):
    with pytest.raises(ValueError, match=rf"^c\.yml, entry 'CartPole-v1': .*{cause}"):
        build(resolve(f"CartPole-v1:\n  {line}"))


@pytest.mark.parametrize("listed", ["CartPole-v0", "cartpole-v1", "CartPole", "CartPole_v1"])
def test_a_near_miss_is_named(listed, caplog):
    text = f"{listed}: {{gamma: 0.5}}\n"
    assert resolve(text + "default: {gamma: 0.6}").hyperparams["gamma"] == 0.6
    assert f"uses 'default'; its nearest is '{listed}'" in caplog.text
    with pytest.raises(ValueError, match=f"no entry for CartPole-v1.*'{listed}'"):
        resolve(text)
    assert resolve(text, entry=listed).hyperparams["gamma"] == 0.5


def test_an_env_without_an_entry_gets_the_defaults(caplog):
    assert resolve_config("enac", "Steps-v0").hyperparams == {"n_timesteps": 100_000}
    assert "no entry for Steps-v0, so the run uses the class's defaults" in caplog.text


@pytest.mark.parametrize(
    "other", ["", "n_timesteps: 5", "normalize: {norm_obs: false}", "env_wrapper: {tests.experiments.envs.Scale: {}}"]
)
def test_a_file_of_settings_is_itself_the_entry(other):
    assert resolve(f"gamma: 0.5\n{other}").hyperparams["gamma"] == 0.5


def test_settings_that_are_not_indented_below_their_env_are_refused():
    with pytest.raises(ValueError, match="indent them below it"):
        resolve("CartPole-v1:\nn_timesteps: 5")


def test_a_key_outside_its_entry_is_reported(caplog):
    resolve("CartPole-v1:\n  n_steps: 8\ngamma: 0.5")
    assert "'gamma' is outside every entry" in caplog.text


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_shipped_configs_are_found_and_valid(algo):
    path = shipped_config(algo)
    assert read_yaml(path)
    for entry in read_yaml(path):
        assert str(path) in resolve_config(algo, "CartPole-v1", entry=entry).origin


@pytest.mark.parametrize(
    ("algo", "settings", "gamma"),
    [
        ("trpo", "normalize: true, gamma: 0.9", 0.9),
        ("trpo", "normalize: {gamma: 0.5}, gamma: 0.9", 0.9),
        ("trpo", "normalize: {gamma: 0.5}", 0.5),
        ("enac", "normalize: true", 1.0),
    ],
)
def test_the_reward_normaliser_has_the_models_discount(algo, settings, gamma):
    assert build(resolve(f"default: {{{settings}}}", algo)).get_vec_normalize_env().gamma == gamma


def test_wrappers_are_in_the_zoos_order():
    text = """
    Steps-v0:
      n_envs: 3
      frame_stack: 2
      normalize: {norm_reward: false}
      env_kwargs: {pay: 1.5}
      monitor_kwargs: {info_keywords: [is_success]}
      vec_env_wrapper: stable_baselines3.common.vec_env.VecCheckNan
      env_wrapper:
        - tests.experiments.envs.Scale: {factor: 2}
        - gymnasium.wrappers.ClipReward: {max_reward: 2.5}
    """
    env = make_env(resolve(text, env="Steps-v0"))
    assert [type(env), type(env.venv), type(env.venv.venv)] == [VecFrameStack, VecNormalize, VecCheckNan]
    assert env.reset().shape == (3, 4)
    for _ in range(4):
        _, rewards, _, infos = env.step(np.zeros(3, int))
    assert list(rewards) == [2.5] * 3
    assert (infos[0]["episode"]["r"], infos[0]["episode"]["is_success"]) == (6.0, True)


def test_none_in_lower_case_is_a_choice():
    assert build(resolve('default: {baseline: "none"}', "reinforce")).baseline == "none"


def test_a_float_stays_a_float():
    model = build(resolve("default:\n  policy_kwargs: dict(optimizer_kwargs=dict(betas=(0.0, 0.99)))", "reinforce"))
    assert repr(model.policy.optimizer.defaults["betas"]) == "(0.0, 0.99)"


@pytest.mark.parametrize("algo", ["trpo", "ppo"])
def test_the_zoos_float_counts_are_integers(algo):
    config = resolve("default: {n_timesteps: !!float 1e5, n_steps: !!float 1.28e2, n_envs: 2.0}", algo)
    model = build(config)
    assert repr((config.hyperparams["n_timesteps"], model.n_steps, model.n_envs)) == "(100000, 128, 2)"


@pytest.mark.parametrize(
    "line",
    [
        "env_wrapper: tests.experiments.envs.Scale",
        "vec_env_wrapper: stable_baselines3.common.vec_env.VecTransposeImage",
        "normalize: {norm_obs_keys: [state]}",
    ],
)
def test_a_wrapper_that_fails_leaves_no_env_open(line):
    with mock.patch.object(Steps, "close") as close, pytest.raises(ValueError, match="cannot make"):
        make_env(resolve(f"default:\n  {line}", env="Steps-v0"))
    close.assert_called_once()


def test_other_algorithms_get_sb3s_schedule():
    model = build(resolve("default: {learning_rate: lin_0.01, clip_range: lin_0.2}", "stable_baselines3:PPO"))
    assert (model.lr_schedule(0.5), model.clip_range(0.25)) == pytest.approx((0.005, 0.05))
