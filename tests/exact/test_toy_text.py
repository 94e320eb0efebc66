"""``TabularMDP.from_env`` against episodes of Gymnasium's own envs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from sb3_pg_extras import GPOMDP, TRPO
from sb3_pg_extras.exact import TabularMDP, exact_gradient, exact_return, measure_estimator

# The versions in these ids differ between releases of Gymnasium, and so do the envs' options.
CLIFF, TAXI = (max(name for name in gym.registry if name.startswith(f"{game}-")) for game in ("CliffWalking", "Taxi"))
LAKE = "FrozenLake-v1"
needs_weather = pytest.mark.skipif(
    not hasattr(gym.envs.toy_text.TaxiEnv, "_build_rainy_transitions"), reason="this Taxi has no rain or fickleness"
)


def returns_of(env, probabilities, gamma, n_episodes):
    rng, thresholds, returns = np.random.default_rng(0), probabilities.cumsum(axis=1), np.zeros(n_episodes)
    for episode in range(n_episodes):
        (state, _), discount, is_over = env.reset(seed=None if episode else 0), 1.0, False
        while not is_over:
            state, reward, terminated, truncated, _ = env.step(int(thresholds[state].searchsorted(rng.random())))
            returns[episode] += discount * reward
            discount, is_over = discount * gamma, terminated or truncated
    return returns


@pytest.mark.parametrize(
    ("env_id", "options", "gamma"),
    [
        (LAKE, {}, 1.0),
        (LAKE, {"max_episode_steps": 15}, 1.0),
        (LAKE, {"desc": ["SFH", "FFS", "HFG"], "is_slippery": False}, 0.8),
        (CLIFF, {}, 1.0),
        (CLIFF, {"is_slippery": True, "max_episode_steps": 20}, 0.95),
        (TAXI, {}, 1.0),
        pytest.param(TAXI, {"is_rainy": True, "max_episode_steps": 18}, 1.0, marks=needs_weather),
    ],
)
def test_the_value_of_a_policy_is_its_mean_return_in_the_env(env_id, options, gamma):
    env = gym.make(env_id, **options)
    mdp = TabularMDP.from_env(env, gamma)
    logits = 4.0 * np.eye(mdp.n_actions)[mdp.with_gamma(0.95).optimum().actions]
    returns = returns_of(env, mdp.policy(logits), gamma, 600)
    error = returns.std(ddof=1) / np.sqrt(len(returns))
    assert abs(returns.mean() - mdp.objective(logits, horizon=mdp.time_limit)) < 4 * error
    if "max_episode_steps" in options:
        assert abs(returns.mean() - mdp.objective(logits)) > 4 * error


def test_the_optima_are_the_known_ones():
    lake = TabularMDP.from_env(LAKE)
    assert lake.time_limit == 100 and lake.optimum(horizon=100).objective == pytest.approx(0.744, abs=1e-3)
    assert lake.optimum().objective == pytest.approx(14 / 17)
    assert TabularMDP.from_env(CLIFF).optimum().objective == pytest.approx(-13)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.TimeLimit(gym.wrappers.RecordEpisodeStatistics(gym.make(LAKE)), 7),
        lambda: gym.wrappers.TimeLimit(gym.make(LAKE, max_episode_steps=7), 50),
        lambda: VecMonitor(make_vec_env(LAKE, 2, env_kwargs={"max_episode_steps": 7})),
        lambda: gym.make_vec(LAKE, 2, max_episode_steps=7),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_a_model_on_the_real_env_has_an_exact_return(make):
    model = GPOMDP("LinearPolicy", make(), gamma=0.9, seed=0)
    model.policy.action_net.weight.data.zero_()
    expected = TabularMDP.from_env(LAKE, 0.9).objective(np.zeros((16, 4)), horizon=7)
    assert exact_return(model) == pytest.approx(expected, rel=1e-5)


def test_a_time_limit_is_read_after_the_zoo_has_replaced_its_class(monkeypatch):
    class Patched(gym.wrappers.TimeLimit):
        def step(self, action):
            return super().step(action)

    made_before = gym.make(LAKE)
    monkeypatch.setattr(gym.wrappers, "TimeLimit", Patched)
    assert [TabularMDP.from_env(env).time_limit for env in (made_before, Patched(made_before, 7))] == [100, 7]


def test_an_estimate_from_the_real_env_agrees_with_the_truth():
    env = gym.make(LAKE, desc=["SF", "HG"], max_episode_steps=4)
    report = measure_estimator(GPOMDP("LinearPolicy", env, n_episodes=100, gamma=0.9, baseline="mean", seed=0), 30)
    assert report.bias < 3 * report.bias_error < report.truth_norm / 2


def test_taxi_has_a_gradient_and_too_large_a_fisher_matrix():
    model = TRPO("MlpPolicy", TAXI, n_steps=32, seed=0)
    assert exact_gradient(model)["action_net.weight"].any()
    with pytest.raises(ValueError, match="3,000 logits is too large"):
        exact_gradient(model, natural=True)
    assert "too large" in measure_estimator(model, 2).why_no_truth


class Shaped(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


class WithMasks(gym.Wrapper):
    def action_masks(self):
        return [True, True, True, False]


def unequal_lakes():
    return gym.vector.SyncVectorEnv([FrozenLakeEnv, lambda: FrozenLakeEnv(is_slippery=False)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "Blackjack-v1", "BlackjackEnv"),
        (Shaped, "`step` and `reset` of Shaped"),
        pytest.param(lambda: gym.make(TAXI, fickle_passenger=True), "fickle", marks=needs_weather),
        (lambda: gym.wrappers.TransformReward(gym.make(LAKE), abs), "TransformReward"),
        (lambda: gym.wrappers.FlattenObservation(gym.make(LAKE)), "FlattenObservation"),
        (lambda: WithMasks(gym.make(LAKE)), "action_masks"),
        (lambda: VecNormalize(make_vec_env(LAKE), norm_obs=False), "VecNormalize"),
        (unequal_lakes, "different tables"),
        (lambda: FrozenLakeEnv(desc=["S" + "F" * 2_000]), "2,001 states"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        TabularMDP.from_env(make())
