import ast
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TimeLimit
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_pg_extras import exact
from sb3_pg_extras.exact import LQREnv, TabularEnv, TabularMDP, exact_gradient, exact_return, policy_gain
from tests.exact import fixtures as fx
from tests.exact.models import OBSERVATION_SCALE, a2c, lqr_model, tabular_model, with_weights
from tests.exact.support import assert_close, random_lqr

MDP, REGULATOR = exact.three_state_mdp(), exact.second_order_lqr()
SINGLE = 2e-6


class Squared(FlattenExtractor):
    def forward(self, observations):
        return observations**2


def vectorised(*envs):
    return DummyVecEnv([lambda env=env: env for env in envs])


def rate_of_change(model, direction, measure, step):
    """The derivative of ``measure()`` along a direction in the weights."""
    start, ends = {name: model.policy.get_parameter(name).detach().clone() for name in direction}, []
    for distance in step, -step, 0:
        for name, change in direction.items():
            model.policy.get_parameter(name).data.copy_(start[name] + distance * th.as_tensor(change))
        ends.append(measure())
    return (ends[0] - ends[1]) / (2 * step)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, fx.GRADIENT_5),
        ({"horizon": None}, fx.GRADIENT),
        ({"discount_scores": False}, fx.GRADIENT_5_UNDISCOUNTED_SCORES),
        ({"bootstrap": True}, fx.GRADIENT_5_BOOTSTRAPPED),
        ({"natural": True}, fx.NATURAL_GRADIENT_5),
        ({"natural": True, "bootstrap": True, "discount_scores": False, "per_step": True}, fx.NATURAL_GRADIENT),
    ],
)
def test_tabular_targets(options, expected):
    ((name, gradient),) = exact_gradient(tabular_model(), **options).items()
    assert name == "action_net.weight"
    assert_close(gradient.T, expected, SINGLE)


@pytest.mark.parametrize(
    ("options", "expected", "power"),
    [
        ({}, fx.LQR_GRADIENT_20, 1),
        ({"per_step": True}, fx.LQR_GRADIENT_20 / 20, 1),
        ({"natural": True}, fx.LQR_NATURAL_GRADIENT_20, -1),
    ],
)
def test_lqr_targets_follow_the_rescaling_of_observations(options, expected, power):
    gradient = exact_gradient(lqr_model(), **options)
    assert list(gradient) == ["log_std", "action_net.weight"]
    assert_close(gradient["action_net.weight"][0], expected[:2] * OBSERVATION_SCALE.numpy() ** power, SINGLE)
    assert_close(gradient["log_std"], expected[2:], SINGLE)


def test_several_action_dimensions_keep_their_places():
    lqr, gain, _ = random_lqr(np.random.default_rng(4))
    assert min(gain.shape) > 1
    model = with_weights(a2c(LQREnv(lqr, 3), lqr.gamma, net_arch=[]), gain)
    gradient = exact_gradient(model)
    expected = lqr.gradient(gain, 0, horizon=3)
    np.testing.assert_allclose(np.append(gradient["action_net.weight"], gradient["log_std"]), expected, rtol=1e-4)


def test_returns_and_gain():
    assert_close(exact_return(tabular_model()), fx.OBJECTIVE_5, SINGLE)
    assert_close(exact_return(lqr_model()), fx.LQR_OBJECTIVE_20, SINGLE)
    assert_close(policy_gain(lqr_model()), fx.GAIN, SINGLE)
    best = with_weights(tabular_model(), np.eye(2)[list(fx.OPTIMAL_ACTIONS)].T)
    assert_close(exact_return(best, deterministic=True, horizon=None), fx.OPTIMUM)
    best = with_weights(lqr_model(), fx.OPTIMAL_GAIN / OBSERVATION_SCALE.numpy())
    assert_close(exact_return(best, deterministic=True, horizon=None), fx.LQR_OPTIMUM, SINGLE)


def test_the_model_sets_the_discount_and_a_wrapper_can_set_the_horizon():
    model = tabular_model(TimeLimit(TabularEnv(MDP.with_gamma(0.3), horizon=8), 5), gamma=0.9)
    assert_close(exact_return(model), fx.OBJECTIVE_5, SINGLE)


def test_masks_apply_to_a_policy_that_does_not_know_them():
    mdp = TabularMDP(MDP.transitions, MDP.rewards, MDP.start, MDP.gamma, [[1, 1], [0, 1], [1, 1]])
    natural = exact_gradient(tabular_model(TabularEnv(mdp)), natural=True)["action_net.weight"]
    assert_close(natural.T, mdp.natural_gradient(fx.THETA), SINGLE)


def test_network_gradient_is_the_slope_of_its_return():
    model, rng = a2c(TabularEnv(MDP, 5), ortho_init=False), np.random.default_rng(0)
    with th.no_grad():
        gradient = exact_gradient(model)
    assert list(gradient) == [name for name, _ in model.policy.named_parameters() if "value" not in name]
    for name, part in gradient.items():
        direction = rng.normal(size=part.shape)
        slope = rate_of_change(model, {name: direction}, lambda: exact_return(model), 3e-3)
        assert_close(np.vdot(part, direction), slope, 1e-4)


def test_network_natural_gradient_moves_the_logits_as_the_tabular_one_does():
    model = a2c(TabularEnv(MDP, 5), ortho_init=False)

    def centred_logits():
        logits = model.policy.get_distribution(th.arange(3)).distribution.logits.numpy(force=True)
        return logits - logits.mean(axis=1, keepdims=True)

    change = rate_of_change(model, exact_gradient(model, natural=True), centred_logits, 1e-2)
    assert_close(change, MDP.natural_gradient(centred_logits(), horizon=5), 1e-3)


def test_dropout_is_off_and_the_policy_is_left_as_it_was():
    model = a2c(TabularEnv(MDP, 5), activation_fn=th.nn.Dropout)
    model.policy.set_training_mode(True)
    np.testing.assert_equal(exact_gradient(model), exact_gradient(model))
    assert model.policy.training
    assert all(weight.grad is None for weight in model.policy.parameters())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: a2c(LQREnv(REGULATOR), net_arch=[]), "no bias"),
        (lambda: with_weights(a2c(LQREnv(REGULATOR), net_arch=[2]), fx.GAIN), "no hidden layer"),
        (lambda: with_weights(a2c(LQREnv(REGULATOR), net_arch=[], features_extractor_class=Squared), 0), "linear"),
        (lambda: lqr_model(use_sde=True), "use_sde"),
        (lambda: a2c("CartPole-v1"), "TabularEnv or an LQREnv"),
        (lambda: a2c(VecNormalize(vectorised(LQREnv(REGULATOR)))), "VecNormalize"),
        (lambda: a2c(VecFrameStack(vectorised(LQREnv(REGULATOR)), 2)), "A wrapper"),
        (lambda: a2c(vectorised(TabularEnv(MDP, 5), TabularEnv(MDP))), "different time limits"),
        (lambda: a2c(vectorised(TabularEnv(MDP), TabularEnv(MDP.with_gamma(0.5)))), "different problems"),
        (lambda: RecurrentPPO("MlpLstmPolicy", TabularEnv(MDP)), "without memory"),
        (lambda: DQN("MlpPolicy", TabularEnv(MDP), buffer_size=1), "ActorCriticPolicy"),
    ],
)
def test_models_without_an_exact_gradient_are_refused(build, message):
    model = build()
    with pytest.raises(ValueError, match=message):
        exact_gradient(model)


def test_a_tabular_policy_has_no_gain():
    with pytest.raises(ValueError, match="LQREnv"):
        policy_gain(tabular_model())


def test_the_oracle_imports_nothing_that_it_judges():
    nodes = [
        node for path in Path(exact.__file__).parent.glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    statements = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    own = [statement for statement in statements if "sb3_pg_extras" in statement or statement.startswith("from .")]
    assert own and all(statement.startswith("from sb3_pg_extras.exact") for statement in own)
