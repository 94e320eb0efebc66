"""Stock SB3 models at the reference policies, so that the oracle is tested without the algorithms that it judges."""

import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_pg_extras.exact import LQREnv, TabularEnv, second_order_lqr, three_state_mdp
from tests.exact import fixtures as fx

OBSERVATION_SCALE = th.tensor([0.5, 4.0])


class Rescaled(FlattenExtractor):
    def forward(self, observations):
        return observations * OBSERVATION_SCALE


def a2c(env, gamma=0.9, use_sde=False, **policy_kwargs):
    return A2C("MlpPolicy", env, gamma=gamma, use_sde=use_sde, policy_kwargs=policy_kwargs, seed=0, device="cpu")


def with_weights(model, weights):
    """Make the actor's last layer the given matrix, with no bias."""
    model.policy.action_net.bias = None
    model.policy.action_net.weight.data.copy_(th.as_tensor(weights))
    return model


def tabular_model(env=None, gamma=0.9):
    return with_weights(a2c(env or TabularEnv(three_state_mdp(), 5), gamma, net_arch=[]), fx.THETA.T)


def lqr_model(horizon=20, **options):
    env = LQREnv(second_order_lqr(), horizon)
    model = a2c(env, net_arch=[], log_std_init=fx.LOG_STD[0], features_extractor_class=Rescaled, **options)
    return with_weights(model, th.as_tensor(fx.GAIN) / OBSERVATION_SCALE)
