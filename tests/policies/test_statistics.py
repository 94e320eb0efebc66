"""The observation statistics follow the batches, which helps learning and does not move the policy."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pg_extras import ENAC, TRPO
from tests.envs import ACTION_SPACES, IMAGE, VECTOR, Drift, Probe, Sensors, outlier, resting
from tests.support import (
    ALL,
    EPISODIC,
    FIXED_LENGTH,
    PERTURBED,
    Subclassed,
    assign,
    distribution,
    each,
    logged,
    outputs,
    small,
    update,
)

SIGNALS = np.random.default_rng(0).uniform(-1, 1, (200, 2))


def actions_after_training(cls, distort, n_updates, policy="MlpPolicy"):
    sizes = {"n_delta": 32, "delta_std": 0.1} if cls in PERTURBED else {} if cls.bootstraps else {"n_episodes": 64}
    model = update(small(cls, Sensors(distort), policy, **sizes), n_updates)
    return model.predict(distort(SIGNALS.copy(), np.inf), deterministic=True)[0][:, 0]


def error_after_training(cls, distort, policy="MlpPolicy"):
    return np.abs(actions_after_training(cls, distort, 90, policy) - 0.4 * SIGNALS.sum(axis=1)).mean()


OTHER_UNITS = {"large-offset": lambda signals, _: 1.7e9 + 10 * signals, "tiny-units": lambda signals, _: 1e-9 * signals}


@each(EPISODIC + FIXED_LENGTH)
def test_readings_in_other_units_give_the_run_that_plain_readings_give(cls):
    plain = actions_after_training(cls, lambda signals, _: signals, 6)
    assert np.ptp(plain) > 0.1
    for distort in OTHER_UNITS.values():
        np.testing.assert_allclose(actions_after_training(cls, distort, 6), plain, atol=2e-3)


@pytest.mark.parametrize("name", OTHER_UNITS)
@each(PERTURBED)
def test_a_perturbation_method_learns_from_readings_in_other_units(cls, name):
    """Its first batch is played by perturbed weights before there are statistics, so the runs are not the same."""
    assert error_after_training(cls, OTHER_UNITS[name]) < 0.12


DISTORTIONS = {
    "rests-then-moves": resting(until=640),
    "constant-then-moves": resting(until=640, jitter=0),
    "outlier-in-the-first-batch": outlier(at=5),
    "outlier-later": outlier(at=5000),
}


@pytest.mark.parametrize("name", DISTORTIONS)
@each(ALL)
def test_it_learns_from_awkward_readings(cls, name):
    """A policy that ignores either signal is wrong by 0.2 on average."""
    assert error_after_training(cls, DISTORTIONS[name]) < 0.15


@pytest.mark.parametrize("name", ["rests-then-moves", "outlier-later"])
@each(ALL)
def test_a_linear_policy_learns_from_awkward_readings(cls, name):
    assert error_after_training(cls, DISTORTIONS[name], "LinearPolicy") < 0.12


def test_a_linear_policy_stays_linear_far_outside_what_it_has_seen():
    model = update(small(ENAC, Sensors(), "LinearPolicy"), 5)
    near, far = (distribution(model.policy, size * np.ones(2)).mode().item() for size in (1, 40))
    assert far == pytest.approx(40 * near, rel=1e-4) and near != 0


MIXED = spaces.Dict(a=spaces.Discrete(3), b=IMAGE, c=VECTOR, d=spaces.Box(5, 6, (2, 2)))


@pytest.mark.parametrize(
    ("policy", "space", "policy_kwargs", "moves"),
    [
        ("MlpPolicy", VECTOR, {}, True),
        ("MlpPolicy", VECTOR, {"net_arch": []}, True),
        (Subclassed, VECTOR, {"share_features_extractor": False}, True),
        ("MultiInputPolicy", MIXED, {}, True),
        ("LinearPolicy", VECTOR, {}, True),
        ("LinearPolicy", VECTOR, {"with_bias": True}, True),
        ("LinearPolicy", VECTOR, {"basis": "polynomial"}, False),
    ],
)
def test_new_statistics_move_neither_the_policy_nor_the_critic(policy, space, policy_kwargs, moves):
    model = update(small(TRPO, Probe(space, ACTION_SPACES["box"]), policy, policy_kwargs=policy_kwargs))
    seen = model.rollout_buffer.observations
    observations = {key: part[:, 0] for key, part in seen.items()} if isinstance(seen, dict) else seen[:, 0]
    observations = observations | {"a": observations["a"][:, 0]} if isinstance(seen, dict) else observations
    before, scale = outputs(model.policy, observations), model.policy.normalizer.scale.clone()
    # The step and the critic's fit now change nothing, so whatever changes is due to the statistics.
    model.target_kl, model.n_critic_updates = 1e-12, 0
    update(model, 3)
    np.testing.assert_allclose(outputs(model.policy, observations), before, atol=1e-4)
    assert th.equal(model.policy.normalizer.scale, scale) != moves


@each(ALL)
def test_the_first_batch_sets_the_statistics_and_is_learned_from(cls):
    model = update(small(cls, Drift()))
    observations = model.rollout_buffer.observations[:, 0]
    assert (model.num_timesteps, logged(model, "train/skipped_update")) == (len(observations), 0)
    np.testing.assert_allclose(model.policy.normalizer.shift.cpu(), observations.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(model.policy.normalizer.scale.cpu(), observations.std(axis=0), rtol=1e-5)


def test_under_gsde_the_first_batch_sets_the_statistics_and_the_second_is_learned_from():
    model = update(small(TRPO, Drift(), use_sde=True))
    assert (model.num_timesteps, logged(model, "train/n_updates"), model.policy.normalizer.count) == (128, 1, 128)


def test_the_units_of_the_observations_do_not_matter():
    class InOtherUnits(Drift):
        observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

        def observe(self):
            return np.array([1e-3 * self.x, 1e12 + 10 * self.t])

    plain, other = (update(small(TRPO, env), 5).rollout_buffer.rewards for env in (Drift(), InOtherUnits()))
    np.testing.assert_allclose(other, plain, atol=0.02)


def test_weights_that_the_user_set_keep_their_meaning():
    model = small(ENAC, Drift(), "LinearPolicy", target_kl=1e-12)
    assign(model.policy.action_net.weight, [-0.5, 0.1])
    np.testing.assert_allclose(update(model).predict(np.array([100.0, 497]), deterministic=True)[0], -0.3, atol=1e-2)
    assert model.policy.normalizer.count == 64 and model.policy.normalizer.scale[1] > 5


def test_a_goal_that_outlasts_the_first_batch_does_not_saturate_the_policy():
    class Goal(Probe):
        def observe(self):
            if self.t == 0:
                self.goal = self.np_random.uniform(-1, 1, 3)
            return (self.goal + 1e-3 * self.np_random.normal(size=3)).astype(np.float32)

    policy = update(small(TRPO, Goal(length=300)), 30).policy
    assert policy.mlp_extractor.policy_net[0].weight.abs().max() < 10 and policy.normalizer.scale.min() > 0.1
