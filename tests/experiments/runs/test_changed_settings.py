"""A setting that is given with a saved model takes effect, or is refused."""

from pathlib import Path

import pytest
import torch

from sb3_pg_extras.experiments import ModelFile, TrainOptions, make_env, make_model, resolve_start, train
from tests.experiments.runs.test_episodes import EVERY, NORMALIZE, SCALE, small

QUIET = TrainOptions(eval_freq=-1)
SETTINGS = {"clip_obs": 2, "clip_reward": 3, "epsilon": 0.1, "gamma": 0.5, "norm_reward": False, "training": False}


def saved(algo, env="Steps-v0", **settings):
    return ModelFile.find(train(small(algo, env, **settings), options=QUIET).folder.path)


def go_on(source, algo=None, entry=None, **hyperparams):
    if entry:
        Path("c.yml").write_text(f"default: {{{entry}}}")
    config, start = resolve_start(source, algo, n_timesteps=1, conf_file=entry and "c.yml", hyperparams=hyperparams)
    return train(config, "more", QUIET, start)


@pytest.mark.parametrize(("first", "second"), [*((algo, None) for algo in EVERY), ("ppo", "enac"), ("npg", "enac")])
def test_the_normaliser_has_the_settings_of_the_record(first, second):
    run = go_on(saved(first, normalize={"clip_obs": 5}), second, normalize=SETTINGS)
    assert SETTINGS.items() <= vars(run.model.get_vec_normalize_env()).items()
    assert run.folder.read_config().hyperparams["normalize"] == SETTINGS
    normalizer = go_on(ModelFile.find(run.folder.path), normalize=True).model.get_vec_normalize_env()
    assert (normalizer.clip_obs, normalizer.epsilon, normalizer.norm_reward) == (10, 1e-8, True)


def test_a_normaliser_among_the_wrappers_has_its_settings_too():
    run = go_on(saved("ppo", vec_env_wrapper=NORMALIZE), vec_env_wrapper={NORMALIZE: SETTINGS})
    assert SETTINGS.items() <= vars(run.model.get_vec_normalize_env()).items()


def test_the_record_has_the_discount_that_the_normaliser_used():
    source = saved("ppo", normalize={"gamma": 0.5}, gamma=0.9)
    assert source.config().hyperparams["normalize"] == {"gamma": 0.9}
    assert go_on(source, gamma=0.8).folder.read_config().hyperparams["normalize"] == {"gamma": 0.8}


@pytest.mark.parametrize("second", [None, "enac"], ids=["resume", "warm"])
def test_a_file_changes_and_removes_settings(second):
    source = saved("ppo", normalize=True, env_wrapper=[SCALE], policy_kwargs={"net_arch": [8]})
    entry = "env_wrapper: null, normalize: {clip_obs: 2}, policy: MlpPolicy, policy_kwargs: {net_arch: [8]}"
    run = go_on(source, second, entry)
    assert "env_wrapper" not in run.folder.read_config().hyperparams and not run.model.env.has_attr("factor")
    assert run.model.get_vec_normalize_env().clip_obs == 2


@pytest.mark.parametrize(("first", "second"), [("trpo", None), ("ppo", None), ("ppo", "enac"), ("npg", "enac")])
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("normalize: false", "trained under VecNormalize"),
        ("normalize: {norm_obs: false}", "cannot change"),
        ("normalize: {gamma: 0.5}, gamma: 0.9", "change gamma itself"),
        ("policy_kwargs: {activation_fn: nn.ReLU}", "activation_fn is another"),
        ("policy: CnnPolicy", "whose policy is another"),
    ],
)
def test_what_cannot_take_effect_is_refused(first, second, entry, message):
    with pytest.raises(ValueError, match=message):
        go_on(saved(first, normalize=True), second, entry)
    assert not Path("more").exists()


def test_an_argument_that_only_a_constructor_reads_is_refused():
    with pytest.raises(ValueError, match="use_rms_prop is fixed"):
        go_on(saved("a2c"), use_rms_prop=False)


@pytest.mark.parametrize("algo", ["enac", "ppo"])
def test_the_window_of_the_logged_means_changes(algo):
    assert len(go_on(saved(algo), stats_window_size=2).model.ep_info_buffer) == 2


@pytest.mark.parametrize("algo", ["enac", "ppo"])
def test_a_zip_alone_resumes_with_a_file_that_describes_its_policy(algo):
    config = small(algo, "Steps-v0", policy_kwargs={"net_arch": [8]})
    trained = make_model(config, make_env(config)).learn(1)
    trained.save("alone")
    Path("c.yml").write_text("default: {policy: MlpPolicy, policy_kwargs: {net_arch: [8]}}")
    config, start = resolve_start(ModelFile.find("alone"), algo, "Steps-v0", n_timesteps=1, conf_file="c.yml")
    resumed = start.make_model(config, make_env(config))
    assert resumed.num_timesteps == trained.num_timesteps
    torch.testing.assert_close(resumed.policy.state_dict(), trained.policy.state_dict(), rtol=0, atol=0)
    recorded = train(config, "more", QUIET, start).folder.read_config()
    assert recorded.hyperparams["policy_kwargs"] == {"net_arch": [8]}


def test_the_record_keeps_the_policy_settings_that_a_file_does_not_repeat():
    settings = {"net_arch": [8], "activation_fn": "torch.nn.ELU"}
    run = go_on(saved("ppo", policy_kwargs=settings), entry="policy_kwargs: {net_arch: [8]}")
    assert run.folder.read_config().hyperparams["policy_kwargs"] == settings


def test_a_warm_start_warns_of_plain_steps_once(caplog):
    go_on(saved("ppo"), "enac", "learning_rate: 0.001")
    assert caplog.text.count("a plain step") == 1
