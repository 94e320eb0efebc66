"""Step rules stay within their trust region, and leave the actor as it was when there is no good step."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_pg_extras import ENAC, GPOMDP, NAC, NPG, REINFORCE, TRPO
from sb3_pg_extras.actors.base import Trial
from sb3_pg_extras.actors.dense_scores import DenseScores
from sb3_pg_extras.algorithms.natural_gradient import NaturalGradientAlgorithm
from tests.envs import ACTION_SPACES, Drift, Flat, Probe
from tests.support import (
    ALL,
    EPISODIC,
    FIXED_LENGTH,
    KL_SCALED,
    PERTURBED,
    WITH_CRITIC,
    Hook,
    Subclassed,
    actor_weights,
    each,
    logged,
    small,
    state,
    update,
)


@each([REINFORCE, GPOMDP])
@pytest.mark.parametrize(("actions", "length"), [(spaces.Discrete(3), 0.3), (spaces.Box(-3, 3, (2,)), 0.15)])
def test_adams_default_step_is_half_as_long_for_a_gaussian(cls, actions, length):
    model = cls("MlpPolicy", Probe(action_space=actions))
    assert model.learning_rate * np.sqrt(len(actor_weights(model))) == pytest.approx(length)


@each([ENAC, NAC])
def test_a_learning_rate_gives_the_plain_natural_step(cls):
    def change(rate):
        model = small(cls, Drift(), learning_rate=rate, normalize_observations=False)
        before = actor_weights(model)
        return actor_weights(update(model)) - before

    assert change(0.1).any()
    np.testing.assert_allclose(change(0.3), 3 * change(0.1), atol=1e-6)


def assert_skips(model, **kwargs):
    before = actor_weights(model)
    update(model, 2, **kwargs)
    assert np.array_equal(actor_weights(model), before) and np.isfinite(state(model)).all()
    assert logged(model, "train/skipped_update") == 1


@pytest.mark.parametrize("reward", [0.0, 0.1])
@each(ALL)
def test_equal_returns_give_no_step(cls, reward):
    class Bandit(Flat):
        def step(self, action):
            return *super().step(action)[:2], True, False, {}

    assert_skips(small(cls, Bandit(scale=reward)))
    if cls not in WITH_CRITIC:
        # Among discrete actions, episodes that never terminate would start a search by random policies.
        actions = ACTION_SPACES["box" if cls._tries_random_policies else "discrete"]
        assert_skips(small(cls, Flat(action_space=actions, scale=reward)))


@each(PERTURBED)
def test_tied_ranks_give_no_step(cls):
    assert_skips(small(cls, Flat(), n_top=2))


@pytest.mark.on_cpu
@pytest.mark.parametrize("curvature", [0.0, -1.0, np.nan])
@each([NPG, TRPO, ENAC, NAC])
def test_curvature_that_is_not_positive_gives_no_step(cls, curvature, monkeypatch):
    monkeypatch.setattr(DenseScores, "fisher_product", lambda self, vector, weights: curvature * vector)
    assert_skips(small(cls, Drift(), **{"cg_damping" if cls in WITH_CRITIC else "damping": 0}))


@each(EPISODIC + FIXED_LENGTH)
def test_exploration_lost_in_rounding_gives_no_step(cls):
    assert_skips(small(cls, Drift(), policy_kwargs={"log_std_init": -20}))


@each(ALL)
def test_a_non_finite_direction_gives_no_step(cls, monkeypatch):
    monkeypatch.setattr(cls, "estimate", lambda self, batch: np.full(batch.actor.n_weights, np.nan))
    assert_skips(small(cls, Drift()))


@pytest.mark.on_cpu
@each(KL_SCALED)
def test_a_line_search_that_fails_keeps_the_old_weights(cls, monkeypatch):
    monkeypatch.setattr(DenseScores, "trial", lambda self, theta: Trial(*np.ones((3, 64))))
    assert_skips(small(cls, Drift()))


def test_trpo_refuses_a_step_downhill_which_npg_takes(monkeypatch):
    uphill = NaturalGradientAlgorithm.estimate
    monkeypatch.setattr(NaturalGradientAlgorithm, "estimate", lambda self, batch: -uphill(self, batch))
    assert_skips(small(TRPO, Drift()))
    assert logged(update(small(NPG, Drift())), "train/skipped_update") == 0


class SharedLayer(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.5))

    def forward(self, observations):
        return self.layers(observations)


SIX = spaces.Box(-1, 1, (6,))


TRUST_CASES = {
    "six-dimensions": (SIX, {}),
    "general-path": (SIX, {"policy": Subclassed}),
    "multi-discrete": (ACTION_SPACES["multi_discrete"], {}),
    "multi-binary": (ACTION_SPACES["multi_binary"], {}),
    "shared-layer-with-dropout": (SIX, {"policy_kwargs": {"features_extractor_class": SharedLayer}}),
    "sub-sampling": (SIX, {"sub_sampling_factor": 8}),
    "discounted-scores": (SIX, {"discount_scores": True, "gamma": 0.5}),
    "gsde": (SIX, {"use_sde": True}),
}


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (cls, name)
        for cls in KL_SCALED
        for name, (_, arguments) in TRUST_CASES.items()
        if arguments.keys() <= cls.argument_names() and (name != "gsde" or cls.bootstraps)
    ],
)
def test_the_joint_kl_is_within_the_target_and_is_what_the_log_shows(cls, name):
    action_space, arguments = TRUST_CASES[name]
    model, old = small(cls, Probe(action_space=action_space), target_kl=0.01, **arguments), []

    def distribution():
        observations = th.as_tensor(model.rollout_buffer.observations[:, 0], device=model.device)
        with th.no_grad():
            return copy.copy(model.policy.get_distribution(observations))

    for _ in range(3):
        update(model, callback=Hook(end=lambda _: old.append(distribution())))
        joint = kl_divergence(old[-1], distribution()).sum().item() / model.rollout_buffer.buffer_size
        assert 0.001 < joint <= 0.01
        assert logged(model, "train/kl_divergence_loss") == pytest.approx(joint, abs=1e-6)
