"""Actions in the env's own units."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_pg_extras import ENAC, TRPO, load
from sb3_pg_extras.policies import MlpPolicy
from tests.envs import Probe
from tests.support import ALL, FIXED_LENGTH, PERTURBED, Hook, Subclassed, assign, each, logged, small, update

BOUNDS = {
    "offset": ([16, 16], [30, 30]),
    "wide": ([0, 0], [1000, 1000]),
    "tiny": ([-1e-3, -1e-3], [1e-3, 1e-3]),
    "mixed": ([0, -1e-3], [1000, 1e-3]),
    "extreme": ([1e9, 0], [1e9 + 1, 1e-20]),
}
SIDES = np.float32([[-1], [1]])


class Aim(gym.Env):
    """The observation says whether to act at a quarter or at three quarters of each range."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, low=(-1, -1), high=(1, 1)):
        dtype = np.float64 if max(high) > 1e6 else np.float32
        self.action_space = spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)

    def shares(self, actions):
        return (actions - self.action_space.low) / (self.action_space.high - self.action_space.low)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = SIDES[self.np_random.integers(2)]
        return self.side, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.side, -float(np.square(self.shares(action) - 0.5 - self.side / 4).sum()), True, False, {}


def learned_shares(cls, env, n_updates, *args, **kwargs):
    return env.shares(update(small(cls, env, *args, **kwargs), n_updates).predict(SIDES, deterministic=True)[0])


@pytest.mark.parametrize(
    "bounds", [([-1, -1], [1, 1]), BOUNDS["mixed"], BOUNDS["extreme"]], ids=["unit", "mixed", "extreme"]
)
@each(ALL)
def test_it_learns_under_any_bounds(cls, bounds):
    """These include wide, tiny and offset ranges. The next test covers all of ``BOUNDS``, in shorter runs."""
    sizes = {"n_delta": 16, "delta_std": 0.1} if cls in PERTURBED else {} if cls.bootstraps else {"n_episodes": 32}
    shares = learned_shares(cls, Aim(*bounds), 50, **sizes)
    assert np.abs(shares - [[0.25], [0.75]]).mean() < 0.06


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy", Subclassed])
@each(ALL)
def test_the_bounds_make_no_difference_to_an_update(cls, policy, name):
    plain, scaled = (learned_shares(cls, env, 2, policy) for env in (Aim(), Aim(*BOUNDS[name])))
    assert np.abs(plain - 0.5).max() > 0.01
    np.testing.assert_allclose(scaled, plain, atol=2e-3)


@pytest.mark.parametrize("policy_kwargs", [{}, {"full_std": False}, {"use_expln": True}, {"squash_output": True}])
@each(FIXED_LENGTH)
def test_state_dependent_noise_is_scaled_too(cls, policy_kwargs):
    arguments = {"use_sde": True, "sde_sample_freq": 1, "policy_kwargs": {"net_arch": [8], **policy_kwargs}}
    plain, scaled = (learned_shares(cls, env, 1, **arguments) for env in (Aim(), Aim(*BOUNDS["mixed"])))
    np.testing.assert_allclose(scaled, plain, atol=5e-3)


@pytest.mark.on_cpu
@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
def test_sb3s_own_interfaces_are_in_the_envs_units(policy):
    seen = []
    model = small(TRPO, Aim(*BOUNDS["offset"]), policy)

    def compare(callback):
        buffer = callback.model.rollout_buffer
        observations, actions = th.as_tensor(buffer.observations[:, 0]), th.as_tensor(buffer.actions[:, 0])
        _, log_probs, entropy = model.policy.evaluate_actions(observations, actions)
        np.testing.assert_allclose(log_probs.detach(), buffer.log_probs[:, 0], atol=1e-4)
        seen.append(entropy.mean().item())
        assert 20 < actions.mean() < 26

    update(model, 2, callback=Hook(end=compare))
    assert logged(model, "train/entropy_loss") == pytest.approx(-seen[-1], rel=1e-5)
    forward = model.policy(th.as_tensor(SIDES), deterministic=True)[0].detach()
    np.testing.assert_allclose(forward, model.predict(SIDES, deterministic=True)[0])


def spread_of(model):
    return model.predict(np.zeros((4000, 3), np.float32))[0].astype(float).std(axis=0)


@pytest.mark.parametrize(
    ("low", "high", "center", "std"),
    [
        (-1, 1, 0, 0.5),
        (0, 400, 200, 100),
        (-1e6, 1e6, 0, 1),
        (-3e38, 3e38, 0, 1),
        (5, 3e38, 5, 1),
        (0, 1e6, 5e5, 2.5e5),
    ],
)
def test_a_new_policy_starts_in_the_middle_unless_the_bounds_stand_for_no_limit(low, high, center, std):
    model = small(TRPO, Probe(action_space=spaces.Box(low, high, (1,))))
    assert model.predict(np.ones(3), deterministic=True)[0] == center
    assert model.policy.log_std.exp().item() == pytest.approx(std, rel=1e-5)


@pytest.mark.parametrize("kind", [list, tuple, np.array, th.tensor])
@each(ALL)
def test_a_log_std_init_for_each_action_is_in_the_envs_units(cls, kind, tmp_path):
    env = Probe(action_space=spaces.Box(np.float32([0, 0.2]), np.float32([400, 0.9])))
    model = small(cls, env, policy_kwargs={"log_std_init": kind(np.log([40, 0.05]).tolist())})
    model.save(tmp_path / "model")
    for each_model in (model, load(tmp_path / "model")):
        np.testing.assert_allclose(spread_of(each_model.policy), [40, 0.05], rtol=0.05)
    assert logged(update(model), "train/skipped_update") == 0


def test_the_user_can_set_the_centre_and_the_scale(tmp_path):
    env = Probe(action_space=spaces.Box(-100, 100, (2,)))
    model = small(TRPO, env, "LinearPolicy", action_center=np.array([3, -3]), action_scale=[1, 0.1])
    np.testing.assert_allclose(spread_of(model), [1, 0.1], rtol=0.05)
    assign(model.policy.action_net.weight, [[2, 0, 0], [2, 0, 0]])
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    for loaded in (model, load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        np.testing.assert_allclose(loaded.predict(np.ones(3), deterministic=True)[0], [5, -2.8])
    with pytest.raises(ValueError, match="part of the saved policy"):
        load(tmp_path / "model", action_scale=2)


@pytest.mark.parametrize(
    ("env", "arguments", "words"),
    [
        (Aim(), {"action_scale": 0}, "action_scale must be a number above 0"),
        (Aim(), {"action_center": [1, 2, 3]}, "action_center must be 1 or 2"),
        (Aim(), {"policy_kwargs": {"log_std_init": [1, 2, 3]}}, "log_std_init must be 1 or 2"),
        (Probe(), {"action_scale": 2}, "need Box actions"),
    ],
)
def test_a_scale_that_does_not_fit_is_refused(env, arguments, words):
    with pytest.raises(ValueError, match=words):
        small(ENAC, env, **arguments)


@pytest.mark.parametrize("use_sde", [False, True])
def test_weights_from_sb3_keep_their_actions_and_their_noise(use_sde, tmp_path):
    env = Aim(*BOUNDS["wide"])
    donor = PPO("MlpPolicy", env, use_sde=use_sde, seed=0, device="cpu")
    assign(donor.policy.action_net.bias, [300, 700])
    donor.save(tmp_path / "donor")
    by_hand = TRPO("MlpPolicy", env, use_sde=use_sde, device="cpu")
    by_hand.policy.load_state_dict(donor.policy.state_dict())
    expected = donor.policy.get_distribution(th.as_tensor(SIDES)).distribution
    for model in (by_hand, TRPO.warm_start(tmp_path / "donor", env, device="cpu")):
        found = model.policy.get_distribution(th.as_tensor(SIDES)).distribution
        assert th.equal(found.mean, expected.mean) and th.equal(found.stddev, expected.stddev)


class HoldsGains(MlpPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs | {"net_arch": []})
        assign(self.action_net.weight, [[100], [200]])
        assign(self.action_net.bias, [500, 400])


class ComputesItsMean(Subclassed):
    def get_distribution(self, obs):
        means = 0 * super().get_distribution(obs).mode() + obs * th.tensor([100, 200]) + th.tensor([500, 400])
        return self.action_dist.proba_distribution(means, self.log_std)


@pytest.mark.parametrize("policy", [HoldsGains, ComputesItsMean])
@each(ALL)
def test_a_subclass_with_outputs_of_its_own_acts_as_it_was_written(cls, policy):
    model, seen = small(cls, Aim(*BOUNDS["wide"]), policy, device="cpu"), []
    update(model, callback=Hook(end=lambda _: seen.append(model.predict(SIDES, deterministic=True)[0])))
    np.testing.assert_allclose(seen, [[[400, 200], [600, 600]]])
