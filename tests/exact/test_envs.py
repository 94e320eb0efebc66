import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_pg_extras.exact import LQREnv, TabularEnv, TabularMDP, second_order_lqr, three_state_mdp, two_state_mdp
from tests.exact import fixtures as fx
from tests.exact.support import random_lqr


def masked_env():
    mdp = two_state_mdp()
    return TabularEnv(TabularMDP(mdp.transitions, mdp.rewards, mdp.start, mdp.gamma, [[True, True], [False, True]]))


def play(env, act):
    """The rewards of one episode."""
    observation, rewards, done = env.reset()[0], [], False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        rewards.append(reward)
        done = terminated or truncated
    return np.array(rewards)


def assert_mean_return(env, act, expected, n_episodes):
    env.reset(seed=0)
    returns = [np.polyval(play(env, act)[::-1], env.problem.gamma) for _ in range(n_episodes)]
    assert abs(np.mean(returns) - expected) < 4 * np.std(returns) / np.sqrt(n_episodes)


# The checker advises bounded observations and actions in [-1, 1], and a regulator has neither.
@pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")
@pytest.mark.parametrize("env", [TabularEnv(three_state_mdp(), 5), LQREnv(second_order_lqr())])
def test_envs_pass_the_checker_and_continue_after_pickling(env):
    check_env(env, skip_render_check=True)
    action = np.zeros(env.action_space.shape, env.action_space.dtype)
    twin = pickle.loads(pickle.dumps(env))
    for _ in range(5):
        np.testing.assert_array_equal(play(env, lambda _: action), play(twin, lambda _: action))


@pytest.mark.parametrize(("horizon", "expected"), [(5, fx.OBJECTIVE_5), (None, fx.OBJECTIVE)])
def test_tabular_returns_average_to_the_objective(horizon, expected):
    env, rng = TabularEnv(three_state_mdp(), horizon), np.random.default_rng(1)
    first = env.problem.policy(fx.THETA)[:, 0]
    assert_mean_return(env, lambda state: int(rng.random() > first[state]), expected, 10_000)


@pytest.mark.parametrize("seed", [0, 4])
def test_lqr_returns_average_to_the_objective(seed):
    rng = np.random.default_rng(seed)
    lqr, gain, log_std = random_lqr(rng)
    expected = lqr.objective(gain, log_std, horizon=4)
    assert_mean_return(LQREnv(lqr, 4), lambda x: gain @ x + rng.normal(0, np.exp(log_std)), expected, 5_000)


def test_termination_takes_precedence_over_truncation():
    env = TabularEnv(TabularMDP([[[1.0], [0.0]]], [[0, 0]], [1], 0.9), horizon=1)
    for action, flags in (0, (False, True)), (1, (True, False)):
        env.reset()
        assert env.step(action)[2:4] == flags


def test_masks_exist_only_where_the_mdp_has_them():
    assert not hasattr(TabularEnv(two_state_mdp()), "action_masks")
    env = pickle.loads(pickle.dumps(masked_env()))
    env.reset(seed=0)
    assert env.action_masks().tolist() == [True, True]
    env.step(1)
    assert env.action_masks().tolist() == [False, True]
    with pytest.raises(ValueError, match=r"Action 0 is not legal in state 1.*\[1\]"):
        env.step(0)


def test_an_unstable_gain_neither_overflows_nor_reaches_the_action_bounds():
    env = LQREnv(second_order_lqr(), horizon=1000)
    env.reset(seed=0)

    def act(state):
        action = np.float32([[20, 20]]) @ state
        assert action in env.action_space
        return action

    rewards = play(env, act).astype(np.float32)
    assert len(rewards) == 1000 and -np.inf < rewards.sum() < -1e12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TabularEnv(three_state_mdp), "Pass a TabularMDP"),
        (lambda: LQREnv(three_state_mdp()), "Pass an LQR"),
        (lambda: TabularEnv(three_state_mdp(), horizon=2.5), "`horizon`"),
        (lambda: TabularEnv(three_state_mdp()).step(-1), "not legal"),
        (lambda: LQREnv(second_order_lqr()).step(np.zeros(2)), r"shape \(1,\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
