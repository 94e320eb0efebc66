"""Any policy that the closed form does not cover trains by autograd."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_pg_extras import TRPO
from tests.envs import Drift, Probe
from tests.support import (
    Subclassed,
    actor_weights,
    logged,
    small,
    update,
)


def test_a_policy_whose_forward_has_a_distribution_of_its_own_is_refused():
    class TwoFaced(Subclassed):
        def forward(self, obs, deterministic=False):
            return super().forward(10 * obs, deterministic)

    with pytest.raises(ValueError, match="get_distribution disagree"):
        small(TRPO, Probe(), TwoFaced)


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


@pytest.mark.parametrize(
    ("arguments", "alter"),
    [
        ({"policy": Subclassed}, None),
        ({"use_sde": True}, None),
        ({"policy_kwargs": {"activation_fn": nn.ELU}}, None),
        ({"policy_kwargs": {"features_extractor_class": Doubling}}, None),
        ({}, lambda policy: policy.action_net.register_forward_hook(lambda *_: None)),
        ({}, lambda policy: setattr(policy.action_net, "forward", policy.action_net.forward)),
        ({}, lambda policy: policy.log_std.requires_grad_(False)),
        ({}, lambda policy: policy.mlp_extractor.policy_net.append(nn.Dropout())),
    ],
)
def test_anything_unusual_takes_the_general_path_and_trains(arguments, alter):
    model = small(TRPO, Drift(), **arguments)
    if alter:
        alter(model.policy)
    before = actor_weights(model)
    assert not np.array_equal(actor_weights(update(model)), before)
    assert logged(model, "train/back_end") == "autograd"
    assert ("log_std" in model.estimate_gradient()) == model.policy.log_std.requires_grad


def test_the_actor_is_found_by_what_it_computes_and_may_have_any_distribution():
    class Gumbel(DiagGaussianDistribution):
        def proba_distribution(self, mean_actions, log_std):
            self.distribution = th.distributions.Gumbel(mean_actions, log_std.exp())
            return self

    class Misnamed(Subclassed):
        def _build(self, lr_schedule):
            self.value_gain, self.action_spare = nn.Parameter(th.ones(1)), nn.Parameter(th.ones(1))
            self.action_dist = Gumbel(1)
            super()._build(lr_schedule)

        def _get_action_dist_from_latent(self, latent_pi):
            return super()._get_action_dist_from_latent(latent_pi * self.value_gain)

    model = update(small(TRPO, Drift(), Misnamed))
    names = model.estimate_gradient().keys()
    assert "value_gain" in names and "action_spare" not in names and "value_net.weight" not in names
    assert model.policy.value_gain.item() != 1
