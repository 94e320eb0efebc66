"""``GPOMDP(baseline="value")``. Its mean is checked with the other estimators', in ``test_exact_targets.py``."""

import numpy as np
import pytest
import torch as th

from sb3_pg_extras import GPOMDP, load
from sb3_pg_extras.exact import TabularEnv, TabularMDP, measure_estimator, three_state_mdp
from sb3_pg_extras.maths.likelihood_ratio import time_limit_baselines
from tests.controllers import tuner, values
from tests.envs import Drift, Masked, Scripted
from tests.memory import SMALL, Recall
from tests.support import MODES, Subclassed, actor_weights, assign, last_batch, logged, small, state, update, vector_env


def valued(env, policy="MlpPolicy", **kwargs):
    return small(GPOMDP, env, policy, **{"baseline": "value"} | kwargs)


def critic_values(model, states):
    with th.no_grad():
        return model.policy.predict_values(th.tensor(states, device=model.device)).cpu().numpy().ravel()


@pytest.mark.parametrize(("n_episodes", "terminated"), [(1, True), (1, False), (4, True)])
def test_the_estimate_is_the_textbooks(n_episodes, terminated):
    env, critic = Scripted([1, 2, 4], terminated, not terminated), np.array([3.0, -1.0, 2.0, 50.0])
    model = valued(env, "LinearPolicy", gamma=0.5, n_episodes=n_episodes, policy_kwargs={"net_arch": []})
    assign(model.policy.action_net.weight, np.zeros((2, 4)))
    assign(model.policy.value_net.weight, critic)
    estimate = model.estimate_gradient()["action_net.weight"]
    scores = model.rollout_buffer.actions.reshape(n_episodes, 3) - 0.5
    expected = scores.mean(axis=0) * [1, 0.5, 0.25] * (np.array([3, 4, 4]) - critic[:3])
    np.testing.assert_allclose(estimate[1], [*expected, 0], atol=1e-6)


def test_the_time_term_comes_from_the_other_episodes_once_one_of_them_is_truncated():
    errors, bounds = np.array([1.0, 2, 3, 10, 20, 100]), np.array([0, 3, 5, 6])
    terms = time_limit_baselines(errors, bounds, truncated=np.array([True, False, False]))
    assert terms.tolist() == [0, 0, 0, 50.5, 2, 5.5]


def test_the_critic_learns_the_values_and_lowers_the_variance():
    """The states' values differ much, which a baseline that knows only the step cannot follow."""
    mdp = TabularMDP(0.2 * np.eye(2)[:, None].repeat(2, axis=1), [[0, 1], [4, 5]], [0.5, 0.5], 1.0)
    options = {"learning_rate": 0, "n_episodes": 20, "critic_learning_rate": "lin_0.01"}
    model = valued(TabularEnv(mdp), **options).learn(2000)
    np.testing.assert_allclose(critic_values(model, [0, 1]), mdp.value(np.zeros((2, 2))), atol=0.4)
    others = (valued(TabularEnv(mdp), baseline=name, **options) for name in ("mean", "none"))
    assert all(1.5 * measure_estimator(model, 100).variance < measure_estimator(each, 100).variance for each in others)


def test_the_critic_is_not_taught_the_time():
    """Every state here has the same value. Only the time that is left, which the state gives away, differs."""
    model = update(valued(Scripted([1] * 9, False, True), critic_learning_rate=0.02), 20)
    np.testing.assert_allclose(critic_values(model, list(range(9))), 5, atol=0.1)


def test_the_actor_and_the_critic_each_have_their_own_rate():
    env = TabularEnv(three_state_mdp(), 5)
    before = actor_weights(valued(env))
    still_actor = update(valued(env, learning_rate=0), 2)
    assert np.array_equal(actor_weights(still_actor), before) and np.ptp(critic_values(still_actor, [0, 1, 2])) > 0
    still_critic = update(valued(env, learning_rate=0.01, critic_learning_rate=0))
    first = actor_weights(still_critic)
    assert np.abs(first - before).max() == pytest.approx(0.01, rel=1e-2)
    assert np.abs(actor_weights(update(still_critic)) - first).max() > 0.005
    assert np.ptp(critic_values(still_critic, [0, 1, 2])) == 0 and logged(still_critic, "train/learning_rate") == 0.01


@pytest.mark.parametrize(("options", "skipped"), [({}, 1), ({"ent_coef": 0.1}, 0), ({"normalize_gradient": False}, 0)])
def test_the_critics_errors_alone_get_no_full_step(options, skipped):
    model = valued(Scripted([1] * 4, False, True), n_episodes=1, **options)
    assert logged(update(model, 2), "train/skipped_update") == skipped


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed, "MlpLstmPolicy"])
def test_a_resumed_run_is_bit_identical(policy, tmp_path):
    model = update(valued(Drift(), policy, policy_kwargs=SMALL if policy == "MlpLstmPolicy" else {}), 2)
    model.save(tmp_path / "model")
    resumed = update(load(tmp_path / "model", Drift()), 2)
    assert np.array_equal(state(resumed), state(update(model, 2))) and logged(resumed, "train/value_loss") > 0


def test_a_saved_model_can_go_on_with_this_baseline(tmp_path):
    update(small(GPOMDP, Drift())).save(tmp_path / "model")
    assert last_batch(load(tmp_path / "model", Drift(), baseline="value"), 2).values.all()


@pytest.mark.parametrize("mode", MODES)
def test_masks_in_a_vector_env(mode):
    batch = last_batch(valued(vector_env(Masked(), 2, mode)), 2)
    assert batch.offsets is not None and batch.values.all()
    np.testing.assert_allclose(batch.returns[batch.bounds[:-1]], batch.episode_returns, rtol=1e-5)


def test_it_tunes_a_controller():
    model = tuner(GPOMDP, arguments={"baseline": "value"})
    before = values(model)
    assert last_batch(model, 2).values.all() and (values(model) != before).any()


def test_a_policy_with_memory_learns():
    model = valued(
        Recall(delay=2), "MlpLstmPolicy", n_episodes=16, policy_kwargs={"net_arch": [], "lstm_hidden_size": 8}
    )
    assert update(model, 40).learning_curve().returns[-100:].mean() > 0.9


def test_it_learns_cartpole_at_its_defaults():
    assert (
        GPOMDP("MlpPolicy", "CartPole-v1", baseline="value", seed=0).learn(20_000).learning_curve().returns[-10:].mean()
        > 150
    )
