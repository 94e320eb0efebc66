"""Which episodes are logged and scored, and that scoring them leaves training alone."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.monitor import load_results

from sb3_pg_extras.experiments import (
    ModelFile,
    TrainOptions,
    evaluate,
    evaluation_seed,
    make_env,
    make_model,
    resolve_config,
    resolve_start,
    run_episodes,
    train,
)
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo, keywords
from sb3_pg_extras.experiments.runs import evaluation
from sb3_pg_extras.experiments.sb3_internals import normalizers
from sb3_pg_extras.registry import ALGORITHMS
from tests.experiments.conftest import weights

EVERY = [*ALGORITHMS, "ppo"]
LIFE = "stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"
NORMALIZE = "stable_baselines3.common.vec_env.VecNormalize"
SCALE = {"tests.experiments.envs.Scale": {"factor": 9}}


def limit(steps):
    return {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": steps}}


def small(algo, env, env_kwargs=None, vec_env="dummy", **settings):
    taken = keywords(algorithm_class(canonical_algo(algo)))
    sizes = {"n_steps": 16, "batch_size": 16, "n_episodes": 4, "n_delta": 2, "n_epochs": 1, "n_critic_updates": 1}
    settings |= {key: size for key, size in sizes.items() if key in taken}
    return resolve_config(
        algo, env, seed=0, n_timesteps=64, hyperparams=settings, env_kwargs=env_kwargs, vec_env=vec_env
    )


@pytest.mark.parametrize("algo", EVERY)
def test_evaluations_leave_the_weights_alone_and_can_be_repeated(algo):
    config = small(algo, "Wandering-v0", vec_env_wrapper=NORMALIZE, normalize=True)
    quiet, watched = (train(config, options=TrainOptions(eval_freq=freq, eval_episodes=2)) for freq in (-1, 10))
    assert torch.equal(weights(quiet.folder.final_model), weights(watched.folder.final_model))
    again = evaluate(watched.folder.path, n_episodes=2, seed=evaluation_seed(config))
    assert again["episode_rewards"] == watched.evaluation.returns

    config, start = resolve_start(ModelFile.find(watched.folder.path), n_timesteps=32)
    resumed = [train(config, "more", TrainOptions(eval_freq=freq, eval_episodes=2), start) for freq in (-1, 10)]
    assert torch.equal(*(weights(run.folder.final_model) for run in resumed))


def test_a_worker_process_has_seeded_global_generators():
    env = make_env(small("ppo", "Drawn-v0", vec_env="subproc"))
    try:
        assert env.get_attr("pay") == [np.random.RandomState(0).random()]
    finally:
        env.close()


@pytest.mark.parametrize("training", [False, True])
def test_each_normaliser_gets_a_copy_and_learns_nothing(training):
    config = small("ppo", "Steps-v0", vec_env_wrapper=NORMALIZE, normalize=True)
    model, env = make_model(config, make_env(config)).learn(16), make_env(config, training=training)
    run_episodes(model, env, 2, seed=0)
    for source, target in zip(normalizers(model.env), normalizers(env), strict=True):
        assert target.obs_rms is not source.obs_rms and target.training == training
        assert round(target.obs_rms.count) == round(source.obs_rms.count) == 17


def test_a_saved_model_brings_the_statistics_of_each_normaliser():
    for algo in ("trpo", "ppo"):
        run = train(small(algo, "Steps-v0", vec_env_wrapper=NORMALIZE, normalize=True))
        config, start = resolve_start(ModelFile.find(run.folder.path), n_timesteps=1)
        loaded = start.make_model(config, make_env(config))
        means = [[each.obs_rms.mean for each in normalizers(model.env)] for model in (run.model, loaded)]
        np.testing.assert_array_equal(*means)


def test_evaluation_plays_every_episode_that_it_starts():
    config = small("ppo", "Wandering-v0")
    model, env = make_model(config, make_env(config)), make_env(config, training=False)
    run_episodes(model, env, 3, seed=0)
    assert env.get_attr("resets") == [4]


@pytest.mark.parametrize("algo", EVERY)
def test_episodes_that_a_wrapper_ends_are_logged_in_the_envs_own_rewards(algo):
    run = train(small(algo, "Lives-v0", env_wrapper=[SCALE, limit(3)]))
    logged = load_results(run.folder.path)
    assert len(logged) >= 20 and set(logged["r"]) == set(logged["l"]) == {3}
    assert {info["r"] for info in run.model.ep_info_buffer} == set(run.evaluation.returns) == {3}


@pytest.mark.parametrize(
    ("wrappers", "length", "score"),
    [
        ([LIFE, SCALE], 15, 15),
        ([LIFE], 11, 11),  # The game ends in the step that the wrapper takes after a lost life.
        ([limit(7), LIFE], 15, 7),
        ([LIFE, limit(3)], 15, 3),
        ([LIFE, limit(7)], 15, 15),
        ([limit(15)], 15, 15),
        ([{"tests.experiments.envs.EndAt": {"time": 7}}], 15, 7),
    ],
)
def test_a_game_is_one_episode_however_many_lives_it_has(wrappers, length, score):
    monitor = {"allow_early_resets": False, "info_keywords": ["lives"]}
    run = train(small("ppo", "Lives-v0", {"length": length}, env_wrapper=wrappers, monitor_kwargs=monitor))
    logged = list(load_results(run.folder.path)["r"])
    assert logged == [info["r"] for info in run.model.ep_info_buffer] and set(logged) == {score}
    assert run.evaluation.returns == run.evaluation.lengths == [score] * 5


@pytest.mark.parametrize(
    ("settings", "env_kwargs", "score"),
    [
        ({"env_wrapper": [LIFE]}, {}, 8),
        ({"env_wrapper": [LIFE, limit(9)]}, {"length": -1, "regained": True}, 10),
        ({"env_wrapper": [LIFE]}, {"max_num_frames_per_episode": 15}, 15),
        ({"env_wrapper": [LIFE, SCALE], "vec_env_wrapper": NORMALIZE}, {"max_episode_steps": 99}, 15),
    ],
)
def test_each_evaluation_episode_is_a_new_game_and_ends(monkeypatch, settings, env_kwargs, score):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 7)
    config = small("trpo", "Lives-v0", env_kwargs, **settings)
    model, env = make_model(config, make_env(config)), make_env(config, training=False)
    assert [run_episodes(model, env, 3, seed=0).returns for _ in range(2)] == [[score] * 3] * 2
