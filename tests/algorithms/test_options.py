"""Each option computes what the manual says, on either back end."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_pg_extras import ENAC, GPOMDP, PGPE, TRPO, ActorCriticAlgorithm, TDActorCritic
from tests.core.test_step_sizes import on_bandit
from tests.envs import Drift, Probe
from tests.support import ALL, KL_SCALED, WITH_CRITIC, actor_weights, each, flat, logged, small, update


class KeepsBatch(ActorCriticAlgorithm):
    def estimate(self, batch):
        self.batch = batch
        return np.zeros(batch.actor.n_weights)


class Attention(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.embed, self.layer = nn.Linear(1, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, observations):
        return self.layer(self.embed(observations[:, :, None])).mean(dim=1)


class Distances(BaseFeaturesExtractor):
    """Torch has no second derivative of ``cdist``."""

    def __init__(self, space):
        super().__init__(space, 4)
        self.centers = nn.Parameter(th.randn(4, 2))

    def forward(self, observations):
        return th.cdist(observations / 10, self.centers, compute_mode="donot_use_mm_for_euclid_dist")


ODD_POLICIES = {
    "gsde": {"use_sde": True},
    "attention": {"policy_kwargs": {"features_extractor_class": Attention, "net_arch": [4]}},
    "no-second-derivative": {"policy_kwargs": {"features_extractor_class": Distances, "net_arch": [4]}},
}


@pytest.mark.parametrize("name", ODD_POLICIES)
def test_the_scores_and_the_fisher_matrix_are_those_of_the_policy_that_acts(name):
    model = update(KeepsBatch("MlpPolicy", Drift(), n_steps=32, seed=0, **ODD_POLICIES[name]))
    nn.init.normal_(model.policy.double().action_net.weight, std=0.3)
    model.policy.optimizer.state.clear()  # Its moments are still in float32.
    batch = update(model).batch
    theta, change = batch.actor.read(), 1e-5 * np.random.default_rng(0).normal(size=batch.actor.n_weights)
    ahead, behind = batch.scores.trial(theta + change), batch.scores.trial(theta - change)
    np.testing.assert_allclose(
        batch.scores.dot(change), (ahead.log_ratio - behind.log_ratio) / 2, rtol=1e-4, atol=1e-10
    )
    curvature = change @ batch.scores.fisher_product(change, np.ones(len(batch)))
    assert curvature == pytest.approx((ahead.kl + behind.kl).sum(), rel=1e-3)


@pytest.mark.parametrize("name", ["attention", "no-second-derivative"])
@each(ALL)
def test_it_trains_through_layers_that_torch_cannot_differentiate_twice(cls, name):
    model = update(small(cls, Drift(), **ODD_POLICIES[name]), 2)
    assert logged(model, "train/skipped_update") == 0
    assert cls not in KL_SCALED or logged(model, "train/kl_divergence_loss") > 1e-3


@pytest.mark.on_cpu
def test_gpomdps_optimal_baseline_is_the_same_on_both_back_ends_and_auto_says_what_it_is():
    model, estimates = small(GPOMDP, Probe(), normalize_observations=False), []
    model.estimate = lambda batch: estimates.append(GPOMDP.estimate(model, batch)) or estimates[0]
    model.set_logger(Logger(None, []))
    model.estimate_gradient()
    # A hook sends the same batch down the general path.
    model.policy.register_forward_hook(lambda *_: None)
    model.train()
    np.testing.assert_allclose(*estimates, atol=1e-5)
    assert small(GPOMDP, Probe()).baseline == "optimal"
    assert small(GPOMDP, Probe(), policy_kwargs={"activation_fn": nn.ELU}).baseline == "mean"


@pytest.mark.parametrize("curvature", [-1, 1])
def test_pgpe_learns_its_spread_from_one_pair(curvature):
    model = update(on_bandit(PGPE, lambda a: curvature * a**2, n_delta=1, learning_rate=0), 100)
    assert curvature * np.log(logged(model, "train/delta_std") / 0.1) > 1


def test_a_sample_of_the_states_does_not_fall_in_step_with_the_episodes():
    """Drift's episodes last 8 steps, and all start in one state."""
    whole, sampled = (
        flat(small(TRPO, Drift(), "LinearPolicy", n_steps=8000, sub_sampling_factor=factor).estimate_gradient())
        for factor in (1, 8)
    )
    np.testing.assert_allclose(sampled, whole, rtol=0.15)


def test_enacs_large_regression_is_the_small_ones(monkeypatch):
    def estimate():
        return flat(small(ENAC, Probe(length=2), n_episodes=200, policy_kwargs={"net_arch": [64]}).estimate_gradient())

    iterative = estimate()
    monkeypatch.setattr("sb3_pg_extras.maths.solvers._FEW_UNKNOWNS", 1000)
    np.testing.assert_allclose(iterative, estimate(), atol=1e-6)


@each(WITH_CRITIC)
def test_once_the_pole_stays_up_the_critics_errors_no_longer_move_the_policy(cls):
    env = make_vec_env("CartPole-v1", 4, seed=0, env_kwargs={"max_episode_steps": 100})
    model = cls("MlpPolicy", env, n_steps=128, gamma=0.95, seed=0).learn(20_000)
    moved = []
    for _ in range(30):
        before = actor_weights(model)
        moved.append(not np.array_equal(actor_weights(update(model)), before))
    assert np.mean(moved) < 0.5 and np.mean([episode["r"] for episode in model.ep_info_buffer]) > 97


def test_a_critic_that_knows_the_way_is_followed_though_every_step_pays_the_same():
    class Unpaid(Drift):
        def step(self, action):
            return super().step(action)[0], -1.0, False, False, {}

    model = small(TDActorCritic, Unpaid(), policy_kwargs={"net_arch": []})
    nn.init.constant_(model.policy.value_net.weight, 5)
    assert logged(update(model), "train/skipped_update") == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("vf_coef", "share no loss"),
        ("n_epochs", "one step a batch"),
        ("clip_range", "no ratio is clipped"),
        ("clip_range_vf", "not clipped"),
        ("max_grad_norm", "size of a step"),
        ("use_rms_prop", "optimizer_class"),
    ],
)
@each(ALL)
def test_an_argument_of_ppo_or_a2c_is_answered_with_what_it_means_here(cls, name, words):
    with pytest.raises(TypeError, match=words) as error:
        small(cls, Drift(), **{name: 1})
    suggested = str(error.value).partition("did you mean '")[2].rstrip("'?")
    assert suggested in {"", *cls.argument_names()} - {"ent_coef", "n_steps"}
