"""The closed form against autograd, in float64."""

import copy

import numpy as np
import pytest
import torch as th
from scipy.stats import chisquare, kstest
from torch import nn

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.actors.autograd import AutogradActor
from sb3_pg_extras.actors.base import Population
from sb3_pg_extras.actors.dense import DenseActor
from sb3_pg_extras.policies.masks import to_mask_logits
from sb3_pg_extras.policies.spaces import example_observations
from sb3_pg_extras.policies.statistics import set_first_statistics
from tests.envs import ACTION_SPACES, MIXED, VECTOR, Masked, Probe
from tests.support import ALL, Hook, each, logged, small, state, update

pytestmark = pytest.mark.on_cpu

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
    assert fast.back_end == "closed_form" and list(fast.parameters) == list(general.parameters)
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
    twins = []

    def train_a_twin(_):
        twins.append(copy.copy(model))
        twins[-1].policy = general
        twins[-1].train()
        assert logged(twins[-1], "train/back_end") == "autograd"

    update(model, 2, callback=Hook(end=train_a_twin))
    assert logged(model, "train/back_end") == "closed_form"
    assert model.policy.normalizer.count == 2 * model.rollout_buffer.buffer_size
    np.testing.assert_allclose(state(model), state(twins[-1]), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("is_random", [False, True])
@pytest.mark.parametrize("head", ACTION_SPACES)
def test_the_batched_population_acts_as_its_members_do_one_by_one(head, is_random):
    actor, rng = make_actor(small(TRPO, Probe(action_space=ACTION_SPACES[head])).policy), np.random.default_rng(0)
    populations, observations = (actor.population(5), Population(actor, 5)), rng.normal(size=(5, 3))
    for env, theta in enumerate(rng.normal(size=(4, actor.n_weights))):
        for population in populations:
            population.assign(env, theta, np.random.default_rng(env) if is_random else None)
    assert type(populations[0]) is not Population
    for _ in range(3):
        np.testing.assert_allclose(*(population(observations, None) for population in populations), atol=1e-4)
