"""Whole runs reach the return that they should."""

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pg_extras.exact import LQREnv, policy_gain, second_order_lqr
from tests.support import ALL, each


@each(ALL)
def test_the_defaults_solve_cartpole(cls):
    model = cls("MlpPolicy", "CartPole-v1", seed=0).learn()
    assert evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=1000), n_eval_episodes=20)[0] >= 475


@each(ALL)
def test_a_linear_policy_closes_the_gap_to_the_riccati_optimum(cls):
    lqr = second_order_lqr()
    model = cls("LinearPolicy", LQREnv(lqr, horizon=20), gamma=lqr.gamma, seed=0)
    start, best = (lqr.objective(gain, -np.inf) for gain in (policy_gain(model), lqr.optimum().gain))
    assert lqr.objective(policy_gain(model.learn()), -np.inf) - start >= 0.95 * (best - start)
