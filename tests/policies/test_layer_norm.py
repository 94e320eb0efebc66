"""The critic's layer norm: who gets it, that both back ends agree, and that weights keep their meaning."""

import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from torch import nn

from sb3_pg_extras import NPG, TRPO, load
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.policies import MlpPolicy
from sb3_pg_extras.policies.layer_norm import NormedReLU
from sb3_pg_extras.policies.spaces import example_observations
from tests.envs import ACTION_SPACES, VECTOR, Probe
from tests.support import Subclassed, each, logged, outputs, small, update

WIDE = {"net_arch": [16, 20]}
BOX = Probe(action_space=ACTION_SPACES["box"])
OBSERVATIONS = example_observations(VECTOR, 30)


def has_layer_norm(policy):
    return any(isinstance(module, NormedReLU) for module in policy.modules())


def test_it_is_torchs_rms_norm_and_then_relu():
    values = th.randn(5, 16, generator=th.Generator().manual_seed(0))
    th.testing.assert_close(NormedReLU()(values), nn.functional.rms_norm(values, [16], eps=1e-5).relu())


@pytest.mark.on_cpu
@each([NPG, TRPO])
def test_the_default_critic_has_it_and_is_on_the_fast_path(cls):
    model = update(cls("MlpPolicy", Probe(), n_steps=16))
    assert has_layer_norm(model.policy.mlp_extractor.value_net) and logged(model, "train/back_end") == "closed_form"
    assert not has_layer_norm(model.policy.mlp_extractor.policy_net)


@pytest.mark.parametrize(
    ("policy", "policy_kwargs"),
    [("MlpPolicy", {"activation_fn": nn.Tanh}), ("MlpPolicy", {"net_arch": [64, 2]}), (Subclassed, {})],
)
def test_a_chosen_activation_a_narrow_layer_and_a_subclass_stay_as_they_are(policy, policy_kwargs):
    assert not has_layer_norm(small(TRPO, Probe(), policy, policy_kwargs=policy_kwargs).policy)


def test_the_closed_form_fits_it_as_autograd_does():
    policy, rng = small(TRPO, Probe(), policy_kwargs=WIDE, device="cpu").policy.double(), np.random.default_rng(0)
    for parameter in policy.parameters():
        nn.init.normal_(parameter, std=0.4)
    policy.optimizer.param_groups[0]["lr"] = 0.01
    critics = make_actor(policy).critic(), AutogradActor(copy.deepcopy(policy)).critic()
    assert has_layer_norm(policy) and type(critics[0]) is not type(critics[1])
    before, targets = critics[0].values(OBSERVATIONS), rng.normal(size=30)
    minibatches = [rng.permutation(30)[:10] for _ in range(5)]
    fast, general = (
        (each.fit(OBSERVATIONS, targets, 2.0, minibatches), *each.values(OBSERVATIONS)) for each in critics
    )
    np.testing.assert_allclose(fast, general, rtol=1e-9)
    assert np.abs(fast[1:] - before).max() > 0.1


def test_saved_weights_bring_it_along(tmp_path):
    model = update(small(TRPO, BOX, policy_kwargs=WIDE), 2)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    plain = small(TRPO, BOX, policy_kwargs=WIDE | {"activation_fn": nn.Tanh})
    plain.set_parameters(str(tmp_path / "model"))
    for policy in (load(tmp_path / "model").policy, MlpPolicy.load(tmp_path / "policy"), plain.policy):
        th.testing.assert_close(outputs(policy, OBSERVATIONS), outputs(model.policy, OBSERVATIONS))


def test_weights_that_were_trained_without_it_take_it_away(tmp_path):
    ppo = PPO("MlpPolicy", BOX, n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(16)
    ppo.save(tmp_path / "ppo")
    TRPO.warm_start(tmp_path / "ppo", BOX).save(tmp_path / "warm")
    th.testing.assert_close(outputs(load(tmp_path / "warm").policy, OBSERVATIONS), outputs(ppo.policy, OBSERVATIONS))


def test_so_do_those_of_the_critic_alone():
    theirs, ours = PPO("MlpPolicy", BOX, seed=0).policy, TRPO("MlpPolicy", BOX, normalize_observations=False).policy
    ours.load_state_dict({name: entry for name, entry in theirs.state_dict().items() if "value" in name}, strict=False)
    th.testing.assert_close(outputs(ours, OBSERVATIONS)[:, -1], outputs(theirs, OBSERVATIONS)[:, -1])
