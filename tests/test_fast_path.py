"""The closed form against autograd, in float64, and the choice between them."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.stats import chisquare, kstest
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_pg_extras import NAC, TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.dense import DenseActor
from sb3_pg_extras.collection.sb3_internals import quick_copies
from sb3_pg_extras.policies.spaces import example_observations, to_mask_logits
from sb3_pg_extras.policies.statistics import set_first_statistics
from tests.envs import ACTION_SPACES, VECTOR, Drift, Masked, Probe
from tests.support import ALL, Hook, Subclassed, actor_weights, each, flat, small, state, update, vec

MIXED = spaces.Dict(a=spaces.Discrete(3, start=2), b=VECTOR, c=spaces.MultiDiscrete([2, 3]), d=spaces.MultiBinary(2))
NETS = {
    "tanh": ("MlpPolicy", VECTOR, {"net_arch": [7, 5]}),
    "relu-dict": ("MultiInputPolicy", MIXED, {"net_arch": [7, 5], "activation_fn": nn.ReLU}),
    "linear": ("LinearPolicy", VECTOR, {"basis": "polynomial"}),
}
heads = pytest.mark.parametrize("head", ACTION_SPACES)


def random_policy(head, net="tanh"):
    name, observation_space, policy_kwargs = NETS[net]
    policy = small(
        TRPO, Probe(observation_space, ACTION_SPACES[head]), name, policy_kwargs=policy_kwargs
    ).policy.double()
    set_first_statistics(policy, example_observations(observation_space, 20))
    policy.normalizer.set_clip_obs(1.0)
    for parameter in policy.parameters():
        nn.init.normal_(parameter, std=0.4)
    return policy


def random_offsets(head, n):
    env, masks = Masked(action_space=ACTION_SPACES[head]), []
    for env.t in range(n):
        masks.append(env.action_masks())
    return to_mask_logits(masks, env.action_space, n)


@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize(
    ("head", "masked"), [(h, m) for h in ACTION_SPACES for m in (False, True) if h != "box" or not m]
)
def test_every_product_agrees(head, masked, net):
    policy, rng, n = random_policy(head, net), np.random.default_rng(0), 12
    fast, general = make_actor(policy), AutogradActor(policy)
    assert isinstance(fast, DenseActor) and list(fast.parameters) == list(general.parameters)
    observations, mask_logits = (
        example_observations(policy.observation_space, n),
        random_offsets(head, n) if masked else None,
    )
    actions = fast.sampler(rng)(observations, mask_logits).reshape(n, -1)
    weights, vector, bounds = rng.normal(size=n), rng.normal(size=fast.n_weights), np.array([0, 1, 5, n])
    theta = fast.read() + 0.1 * vector

    def results(actor):
        scores = actor.at(observations, actions, mask_logits)
        yield from (scores.log_probs(), scores.entropy(), scores.sum(weights), scores.episode_sums(weights, bounds))
        yield from (scores.dot(vector), scores.entropy_gradient(weights), *scores.trial(theta))
        yield from (scores.fisher_product(vector, weights), scores.fisher_product(vector, weights**2))
        yield from (sums.copy() for sums in scores.running_sums(bounds, 0.9))
        yield actor.sampler(None, theta)(observations, mask_logits)
        yield actor.read()

    for ours, reference in zip(results(fast), results(general), strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-11)


@heads
@pytest.mark.parametrize("actor_class", [DenseActor, AutogradActor])
def test_actions_are_drawn_from_the_policys_distribution(head, actor_class):
    actor, n = actor_class(random_policy(head)), 4000
    observations = np.repeat(example_observations(VECTOR, 1), n, axis=0)
    actions = actor.sampler(np.random.default_rng(0))(observations, None).reshape(n, -1)
    if head == "box":
        normal = actor.policy.get_distribution(th.as_tensor(observations, device=actor.policy.device)).distribution
        assert (
            kstest(
                (actions - normal.mean.numpy(force=True)).ravel() / normal.stddev.numpy(force=True).ravel(), "norm"
            ).pvalue
            > 1e-3
        )
    else:
        distinct, counts = np.unique(actions, axis=0, return_counts=True)
        chances = np.exp(actor.at(observations[: len(distinct)], distinct, None).log_probs())
        assert chisquare(counts, n * chances).pvalue > 1e-3


@heads
@each(ALL)
def test_whole_updates_agree(cls, head):
    """Two updates on the same batches, so that Adam's state and the normaliser's change count too."""
    model = small(cls, Probe(action_space=ACTION_SPACES[head]))
    model.policy.double()
    general = copy.deepcopy(model.policy)
    general.register_forward_hook(lambda *_: None)
    assert isinstance(make_actor(general), AutogradActor)
    twins = []

    def train_a_twin(_):
        twins.append(copy.copy(model))
        twins[-1].policy = general
        twins[-1].train()

    update(model, 2, callback=Hook(end=train_a_twin))
    assert model.policy.normalizer.count == 2 * model.rollout_buffer.buffer_size
    np.testing.assert_allclose(state(model), state(twins[-1]), rtol=1e-5, atol=1e-7)


def test_the_direct_and_the_matrix_free_critic_agree():
    models = [small(NAC, Drift(), solver=solver, gmres_max_steps=40) for solver in ("direct", "gmres")]
    direct, matrix_free = (flat(model.estimate_gradient()) for model in models)
    assert np.linalg.norm(direct - matrix_free) < 1e-3 * np.linalg.norm(direct)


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
    assert isinstance(make_actor(model.policy), AutogradActor)
    assert not np.array_equal(actor_weights(update(model)), before)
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


def test_weights_set_at_the_start_of_a_rollout_are_the_ones_that_act():
    def push_right(callback):
        callback.model.policy.load_from_vector(np.zeros_like(callback.model.policy.parameters_to_vector()))
        callback.model.policy.action_net.bias.data[2] = 50

    env = Probe()
    update(small(TRPO, env), 2, callback=Hook(start=push_right))
    assert set(np.ravel(env.actions)) == {2}


@pytest.mark.parametrize("space", [VECTOR, MIXED])
def test_quick_copies_give_what_sb3s_do_and_share_nothing_mutable(space):
    class Talkative(Probe):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"speed": np.float64(self.t)} | ({"log": self.actions} if self.t % 2 else {})

    quick, stock = (vec(Talkative(space), 2, seed=0) for _ in range(2))
    quick.reset(), stock.reset()
    with quick_copies(quick):
        steps = [quick.step(np.array([0, 1])) for _ in range(4)]
    np.testing.assert_equal(steps, [stock.step(np.array([0, 1])) for _ in range(4)])
    assert len(steps[0][3][0]["log"]) == 1 and type(quick.buf_infos) is list
