"""Default batch sizes follow the number of envs, and wide batches waste no steps that can be saved."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor

from sb3_pg_extras import ENAC, PGPE, TRPO, TDActorCritic, VectorEnvAdapter, load
from sb3_pg_extras.core.callbacks import StepProgressBar
from tests.envs import ShortOrLong
from tests.support import ALL, EPISODIC, PERTURBED, Hook, each, logged, small, update, vec


def cartpoles(n_envs):
    return gym.make_vec("CartPole-v1", n_envs)


@pytest.mark.parametrize(
    ("cls", "name", "sizes"),
    [
        (TRPO, "n_steps", [2048, 2048, 64, 16]),
        (TDActorCritic, "n_steps", [512, 512, 16, 16]),
        (ENAC, "n_episodes", [10, 12, 256, 4096]),
        (PGPE, "n_delta", [8, 8, 256, 4096]),
    ],
)
def test_a_default_size_is_chosen_again_on_load_and_a_given_one_is_kept(cls, name, sizes, tmp_path):
    assert [getattr(cls("MlpPolicy", cartpoles(n_envs)), name) for n_envs in (1, 4, 256, 4096)] == sizes
    model, path = cls("MlpPolicy", cartpoles(256)), tmp_path / "model"
    model.save(path)
    assert [getattr(load(path, env), name) for env in (None, cartpoles(1))] == [sizes[2], sizes[0]]
    assert getattr(load(path, cartpoles(1), **{name: 20}), name) == 20
    setattr(model, name, 21)
    for given in (model, cls("MlpPolicy", cartpoles(256), **{name: 21})):
        given.save(path)
        assert getattr(load(path, cartpoles(1)), name) == 21


@pytest.mark.parametrize(("n_steps", "batch_size"), [(None, 512), (32, 256), (4, 128)])
def test_the_critics_default_minibatch_follows_a_given_n_steps(n_steps, batch_size):
    assert TRPO("MlpPolicy", cartpoles(256), n_steps=n_steps).batch_size == batch_size


@pytest.mark.parametrize(("n_envs", "budget"), [(1, 100_000), (256, 1_280_000)])
def test_the_default_budget_follows_the_number_of_envs(n_envs, budget):
    seen = []
    callback = Hook(step=lambda hook: seen.append(hook.locals["total_timesteps"]) or False)
    ENAC("MlpPolicy", cartpoles(n_envs)).learn(callback=callback)
    assert seen == [budget]


@pytest.mark.parametrize("n_envs", [3, 20])
@each(EPISODIC + PERTURBED)
def test_an_env_that_has_played_its_share_waits(cls, n_envs):
    env, seen = vec(ShortOrLong(), n_envs), []
    callback = Hook(step=lambda hook: seen.append((hook.locals["active"], hook.locals["dones"], hook.locals["infos"])))
    model = update(small(cls, env), 3, callback=callback, log_interval=None)
    n_taken = sum(len(member.unwrapped.actions) for member in env.envs)
    assert model.num_timesteps == n_taken == sum(episode["l"] for episode in model.ep_info_buffer)
    assert logged(model, "rollout/dropped_steps") == 0
    active, dones, infos = map(np.array, zip(*seen, strict=True))
    assert (
        active.sum() == n_taken < active.size and dones.sum() == sum("episode" in info for info in infos.ravel()) == 24
    )


def test_the_progress_bar_counts_only_the_steps_that_were_taken(monkeypatch):
    counts = []
    monkeypatch.setattr(StepProgressBar, "_on_training_end", lambda bar: counts.append(bar.pbar.n) or bar.pbar.close())
    assert [update(small(ENAC, vec(ShortOrLong(), 8)), progress_bar=True).num_timesteps] == counts


@each(EPISODIC + PERTURBED)
def test_under_a_wrapper_with_state_no_env_waits(cls):
    env = vec(ShortOrLong(), 3)
    with pytest.warns(UserWarning, match="already wrapped"):
        update(small(cls, VecMonitor(env)))
    assert len({len(member.unwrapped.actions) for member in env.envs}) == 1


@each(ALL)
def test_the_defaults_solve_a_wide_cartpole(cls):
    model = cls("MlpPolicy", cartpoles(256), seed=0).learn(150_000 if cls.bootstraps else 500_000)
    env = VectorEnvAdapter(cartpoles(20))
    env.seed(0)
    assert evaluate_policy(model, env, 20)[0] >= 475
