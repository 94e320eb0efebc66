"""Small cases in which a plausible estimator or step goes wrong."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_pg_extras import ENAC, FDPG, GPOMDP, NAC, NPG, REINFORCE, TRPO
from sb3_pg_extras.actors.base import Trial
from sb3_pg_extras.actors.dense import DenseScores
from tests.envs import ACTION_SPACES, Drift, Probe, Scripted, ShortOrLong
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
    assign,
    each,
    flat,
    logged,
    small,
    state,
    update,
    vec,
)


@pytest.mark.parametrize(("cls", "weights"), [(REINFORCE, [1, 1]), (GPOMDP, [1, 0])])
def test_credit_goes_to_the_right_step(cls, weights):
    model = cls("LinearPolicy", Scripted([1, 0]), n_episodes=1, baseline="none", seed=0)
    gradient = model.estimate_gradient()["action_net.weight"]
    np.testing.assert_allclose(gradient[model.rollout_buffer.actions.ravel(), [0, 1]], 0.5 * np.array(weights))


@pytest.mark.parametrize(("terminated", "truncated"), [(True, False), (False, True), (True, True)])
@each(ALL)
def test_only_a_time_limit_bootstraps_and_only_with_a_critic(cls, terminated, truncated):
    model = small(cls, Scripted([1], terminated, truncated), gamma=0.9, policy_kwargs={"net_arch": []})
    assign(model.policy.value_net.weight, [-7, 10])
    model.estimate_gradient()
    np.testing.assert_allclose(model.rollout_buffer.returns, 10 if cls in WITH_CRITIC and not terminated else 1)


@each(EPISODIC + PERTURBED)
def test_short_episodes_are_not_over_sampled(cls):
    model, lengths = small(cls, vec(ShortOrLong(), 8)), []
    for _ in range(60):
        model.estimate_gradient()
        lengths.append(model.rollout_buffer.buffer_size / 8)
    assert abs(np.mean(lengths) - 10.5) < 4 * np.std(lengths) / np.sqrt(60)


@each(EPISODIC)
def test_every_env_takes_its_turn_when_the_episodes_are_fewer(cls):
    env = vec(Probe(), 5)
    for index, member in enumerate(env.envs):
        member.unwrapped.length = index + 1
    model = update(small(cls, env, n_episodes=3), 10)
    assert {episode["l"] for episode in model.ep_info_buffer} == {1, 2, 3, 4, 5}


@each(EPISODIC)
def test_one_episode_cannot_be_its_own_baseline(cls):
    with pytest.raises(ValueError, match="n_episodes must be at least"):
        small(cls, Drift(), n_episodes=1)


def test_a_start_state_baseline_cannot_explain_every_return():
    with pytest.raises(ValueError, match="baseline_degree=2 has too many features"):
        small(ENAC, Probe(), baseline_degree=2).learn(1)


@each(ALL)
def test_the_env_gets_the_clipped_action_and_the_score_is_taken_at_the_draw(cls):
    env = Probe(action_space=spaces.Box(-1, 1, (1,)))
    model = small(cls, env, **({"delta_std": 0.01} if cls in PERTURBED else {}))
    assign(model.policy.action_net.bias, [3])
    assign(model.policy.log_std, [-2])
    model.estimate_gradient()
    assert set(np.ravel(env.actions)) == {1}
    assert np.abs(model.rollout_buffer.actions - 3).max() < 1 and model.rollout_buffer.log_probs.min() > -10


class Flat(Probe):
    def reward(self, action):
        return self.scale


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

    assert_skips(small(cls, Bandit(scale=reward) if cls in WITH_CRITIC else Flat(scale=reward)))


@each(PERTURBED)
def test_tied_ranks_give_no_step(cls):
    assert_skips(small(cls, Flat(), n_top=2))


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


@each(KL_SCALED)
def test_a_line_search_that_fails_keeps_the_old_weights(cls, monkeypatch):
    monkeypatch.setattr(DenseScores, "trial", lambda self, theta: Trial(*np.ones((3, 64))))
    assert_skips(small(cls, Drift()))


def test_trpo_refuses_a_step_downhill_which_npg_takes(monkeypatch):
    uphill = NPG.estimate
    monkeypatch.setattr(NPG, "estimate", lambda self, batch: -uphill(self, batch))
    assert_skips(small(TRPO, Drift()))
    assert logged(update(small(NPG, Drift())), "train/skipped_update") == 0


@pytest.mark.parametrize("scale", [1e12, 1e-12])
@each(ALL)
def test_the_scale_of_the_rewards_does_not_matter(cls, scale):
    plain, scaled = (small(cls, Drift(scale=factor)) for factor in (1, scale))
    gradient = flat(plain.estimate_gradient())
    assert np.linalg.norm(flat(scaled.estimate_gradient()) / scale - gradient) < 1e-2 * np.linalg.norm(gradient)
    start = actor_weights(plain)
    moved = actor_weights(update(plain, 4)) - start
    assert np.linalg.norm(actor_weights(update(scaled, 4)) - start - moved) < 0.02 * np.linalg.norm(moved)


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


def test_common_random_numbers_leave_only_the_weights_to_differ():
    def estimate(common):
        class Noise(Probe):
            def reward(self, action):
                return self.np_random.random()

        return flat(small(FDPG, vec(Noise(), 3), common_random_numbers=common).estimate_gradient())

    assert not estimate(True).any() and estimate(False).any()


@each(PERTURBED)
def test_the_alive_bonus_is_removed(cls):
    class Survival(Flat):
        def step(self, action):
            return *super().step(action)[:2], action == 0, self.t == self.length, {}

    assert flat(small(cls, Survival()).estimate_gradient()).any()
    assert not flat(small(cls, Survival(), alive_bonus_offset=-1).estimate_gradient()).any()


@each(FIXED_LENGTH)
def test_an_episodes_clock_runs_on_from_one_rollout_to_the_next(cls):
    model = small(cls, Scripted([1] * 100), gamma=0.9, discount_scores=True)
    batch = update(model, 2)._batch()
    # The observation is the step's number.
    assert batch.times[0] == 64
    np.testing.assert_allclose(model.step_weights(batch), 0.9 ** batch.observations.ravel() / 64)
