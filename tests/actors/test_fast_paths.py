"""Each shortcut gives what the general way gives."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.collection import observation_log
from sb3_pg_extras.maths import dense
from sb3_pg_extras.policies import spaces as policy_spaces
from tests.envs import ACTION_SPACES, IMAGE, MIXED, VECTOR, Masked, Probe
from tests.support import ALL, Hook, Subclassed, each, small, state, update, vec

OBSERVATIONS = np.random.default_rng(0).normal(0, 30, (50, 3)).astype(np.float32)


def trained(head="box", space=VECTOR, policy="MlpPolicy", **kwargs):
    return update(small(TRPO, Probe(space, ACTION_SPACES[head]), policy, target_kl=0.5, **kwargs), 2)


def answers(policy, kind, observations, actions):
    actor, rng = kind(policy), np.random.default_rng(1)
    scores, vector, weights = actor.at(observations, actions, None), rng.normal(size=actor.n_weights), rng.random(50)
    found = [scores.log_probs(), scores.entropy(), scores.sum(weights), scores.entropy_gradient(weights)]
    found += [scores.episode_sums(weights, np.array([0, 3, 4, 16, 40, 50])), scores.rows(np.array([49, 2]))]
    found += [scores.dot(vector), scores.fisher_product(vector, weights), scores.fisher_product(-vector, weights)]
    found += [*scores.trial(actor.read() + 0.01 * vector), scores.subset(np.arange(5, 45)).sum(weights[:40])]
    return [*found, actor.critic().values(observations)]


@pytest.mark.parametrize("kind", [make_actor, AutogradActor])
@pytest.mark.parametrize("head", ACTION_SPACES)
def test_a_batch_in_blocks_or_chunks_gives_the_answers_of_a_whole_one(head, kind, monkeypatch):
    policy = trained(head).policy.double()
    actions = make_actor(policy).sampler(np.random.default_rng(0))(OBSERVATIONS, None).reshape(50, -1)
    whole = answers(policy, kind, OBSERVATIONS, actions)
    for size in (16, 8):
        monkeypatch.setattr(dense, "_BLOCK_NUMBERS", 1)
        monkeypatch.setattr(dense, "_FEWEST_ROWS", size)
        monkeypatch.setattr(policy_spaces, "_MOST_ROWS", size)
        for found, expected in zip(answers(policy, kind, OBSERVATIONS, actions), whole, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


class SpreadFromMean(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent):
        means = self.action_net(latent)
        return self.action_dist.proba_distribution(means, self.log_std + means.tanh())


def test_a_fisher_product_is_right_when_the_spread_is_computed_from_the_mean():
    actor = make_actor(trained(policy=SpreadFromMean).policy.double())
    scores = actor.at(OBSERVATIONS / 30, np.zeros((50, 2)), None)
    change = 1e-5 * np.random.default_rng(0).normal(size=actor.n_weights)
    kl = sum(scores.trial(actor.read() + sign * change).kl.sum() for sign in (1, -1))
    assert change @ scores.fisher_product(change, np.ones(50)) == pytest.approx(kl, rel=1e-3)


@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy"])
def test_acting_for_one_env_gives_the_actions_of_acting_for_many(policy):
    actor = make_actor(trained(policy=policy).policy)
    one_by_one = [actor.sampler(None)(observation[None], None)[0] for observation in 10 * OBSERVATIONS]
    np.testing.assert_allclose(one_by_one, actor.sampler(None)(10 * OBSERVATIONS, None), rtol=1e-5, atol=1e-5)
    assert np.ptp(one_by_one, axis=0).min() > 0.1


@pytest.mark.parametrize("squash", [False, True])
def test_state_dependent_noise_is_that_of_sb3s_own_distribution(squash):
    policy = trained(use_sde=True, policy_kwargs={"squash_output": squash}).policy
    quick = make_actor(policy).sampler(np.random.default_rng(0))(OBSERVATIONS, None)
    policy.register_forward_hook(lambda *_: None)
    np.testing.assert_allclose(
        quick, make_actor(policy).sampler(np.random.default_rng(0))(OBSERVATIONS, None), atol=1e-4
    )


def test_the_critic_of_a_cnn_learns_the_same_from_features_that_are_computed_once():
    policies = [small(TRPO, Probe(IMAGE), "CnnPolicy").policy for _ in range(2)]
    policies[1].__class__ = type("Own", (type(policies[1]),), {"method": lambda self: None})
    frames = np.random.default_rng(0).integers(256, size=(8, 1, 36, 36), dtype=np.uint8)
    for policy in policies:
        policy.optimizer.param_groups[0]["lr"] = 1e-3
        make_actor(policy).critic().fit(frames, np.arange(8.0), 1.0, [np.arange(4), np.arange(4, 8)] * 2)
    values = [make_actor(policy).critic().values(frames) for policy in policies]
    np.testing.assert_allclose(*values, atol=1e-5)
    assert np.ptp(values[0]) > 1e-4


def test_a_hook_on_a_cnn_gets_tensors_in_the_usual_layout():
    model, layouts = small(TRPO, Probe(IMAGE), "CnnPolicy", n_steps=8), []
    model.policy.features_extractor.cnn[0].register_forward_hook(
        lambda *given: layouts.append(given[2].is_contiguous())
    )
    update(model)
    assert len(layouts) > 8 and all(layouts)


@each(ALL)
def test_observations_kept_in_several_blocks_give_the_same_run(cls, monkeypatch):
    expected = state(update(small(cls, vec(Probe(MIXED), 2), "MultiInputPolicy")))
    monkeypatch.setattr(observation_log, "_LONGEST_BLOCK", 3)
    assert np.array_equal(state(update(small(cls, vec(Probe(MIXED), 2), "MultiInputPolicy"))), expected)


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@pytest.mark.parametrize("edited", ["observations", "actions", "weights"])
def test_the_update_sees_what_a_callback_has_changed_since_the_log_probs_were_taken(edited, policy):
    def edit(hook):
        buffer = hook.model.rollout_buffer
        (hook.model.policy.log_std.data if edited == "weights" else getattr(buffer, edited))[...] += 1

    model, gaps = trained(policy=policy), []

    def estimate(batch):
        fresh = batch.actor.at(batch.observations, batch.actions, None).log_probs()
        gaps.append((np.abs(batch.scores.log_probs() - fresh).max(), np.abs(batch.log_probs - fresh).max()))
        return np.zeros(batch.actor.n_weights)

    model.estimate = estimate
    update(model, callback=Hook(end=edit))
    assert gaps[0][0] == 0 and gaps[0][1] > 1e-3


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(4, start=2), spaces.Dict(a=VECTOR, b=spaces.Discrete(2))])
@pytest.mark.parametrize("head", ACTION_SPACES)
def test_predict_gives_what_the_policy_does(head, space):
    model = trained(head, space, "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy")
    batch = policy_spaces.example_observations(space, 5)
    for observation in (batch, policy_spaces.take(batch, 0), policy_spaces.take(batch, slice(1))):
        found, expected = (each.predict(observation, deterministic=True)[0] for each in (model, model.policy))
        assert (type(found), found.shape, found.dtype) == (type(expected), expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    many = policy_spaces.take(batch, np.zeros(4000, dtype=int))
    th.manual_seed(0)
    found, expected = (each.predict(many)[0] for each in (model, model.policy))
    np.testing.assert_allclose([found.mean(0), found.std(0)], [expected.mean(0), expected.std(0)], atol=0.12)
    th.manual_seed(0)
    assert np.array_equal(model.predict(many)[0], found)


def test_predict_obeys_masks():
    model, masks = update(small(TRPO, Masked())), np.tile([False, True, False], (50, 1))
    assert set(model.predict(OBSERVATIONS, action_masks=masks)[0]) == {1}


CHANGES = {
    "training": lambda model: update(model),
    "data in place": lambda model: model.policy.action_net.bias.data.add_(0.1),
    "new data": lambda model: setattr(model.policy.action_net.bias, "data", th.ones(2) / 4),
    "new parameter": lambda model: setattr(model.policy.action_net, "bias", nn.Parameter(th.ones(2) / 4)),
    "new activation": lambda model: model.policy.mlp_extractor.policy_net.__setitem__(1, nn.Sigmoid()),
    "hook": lambda model: model.policy.action_net.register_forward_hook(lambda *given: given[2] + 0.1),
    "new method": lambda model: setattr(model.policy.action_net, "forward", lambda latent: latent[:, :2] / 4),
    "statistics": lambda model: model.policy.normalizer.shift.add_(3),
    "no normaliser": lambda model: setattr(model.policy, "normalizer", None),
    "action scale": lambda model: model.policy.scaler.center.add_(0.1),
}


@pytest.mark.on_cpu
@pytest.mark.parametrize("name", CHANGES)
def test_predict_follows_every_change_of_the_policy(name):
    original = trained()
    before = original.predict(OBSERVATIONS / 30, deterministic=True)[0]
    for model in (copy.deepcopy(original), original):
        model.predict(OBSERVATIONS)
        CHANGES[name](model)
        found, expected = (each.predict(OBSERVATIONS / 30, deterministic=True)[0] for each in (model, model.policy))
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert np.abs(found - before).max() > 1e-3
