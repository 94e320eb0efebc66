"""Each step rule goes as far as its equation says."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_pg_extras import ENAC, FDPG, NAC, NPG, PGPE
from tests.envs import Drift
from tests.support import KL_SCALED, actor_weights, each, logged, small, update


class Bandit(gym.Env):
    """One step from one state, which pays a function of the action."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Box(-1e6, 1e6, (1,))

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay(action.item()), True, False, {}


def on_bandit(cls, pay, **kwargs):
    return cls("LinearPolicy", Bandit(pay), seed=0, delta_std=0.1, **kwargs)


def action(model):
    return model.predict(0)[0].item()


@pytest.mark.parametrize(("cls", "distance"), [(FDPG, 2 * 0.3), (PGPE, 0.3 * 0.1)])
def test_a_perturbation_step_up_a_slope_does_not_depend_on_its_steepness(cls, distance):
    """The returns spread by slope × σ, which leaves twice the rate in FDPG, and the rate times σ in PGPE."""
    for slope in (-5, 0.01):
        model = on_bandit(cls, lambda a, slope=slope: slope * a, learning_rate=0.3, n_delta=200)
        assert action(update(model)) == pytest.approx(np.sign(slope) * distance, rel=0.1)


@pytest.mark.parametrize("curvature", [-1, 1])
def test_pgpe_narrows_its_search_on_a_peak_and_widens_it_in_a_valley(curvature):
    """Returns ±σ²ε² spread by √2 σ² and have a slope of ±2σ² in log σ, whose Fisher information is 2."""
    model = update(on_bandit(PGPE, lambda a: curvature * a**2, std_learning_rate=0.2, n_delta=1000))
    assert np.log(logged(model, "train/delta_std") / 0.1) == pytest.approx(0.2 * curvature / np.sqrt(2), rel=0.2)


@each(KL_SCALED)
def test_a_small_kl_step_uses_all_of_its_trust_region(cls):
    """A first trial that is just over the target is shrunk once, to 0.8² of it."""
    model = update(small(cls, Drift()), 3)
    vars(model).update(target_kl=1e-5, damping=1e-6)
    shares = [logged(update(model), "train/kl_divergence_loss") / 1e-5 for _ in range(6)]
    assert all(0.9 < share <= 1 or 0.62 < share < 0.68 for share in shares)


@pytest.mark.parametrize(("cls", "name"), [(ENAC, "learning_rate"), (NAC, "learning_rate"), (NPG, "step_size")])
def test_a_plain_step_is_the_rate_times_the_estimate(cls, name):
    model, estimates = small(cls, Drift(), normalize_observations=False, **{name: 0.01}), []
    model.estimate = lambda batch: estimates.append(cls.estimate(model, batch)) or estimates[0]
    before = actor_weights(model)
    np.testing.assert_allclose(actor_weights(update(model)), before + 0.01 * estimates[0], atol=1e-6)
    assert np.abs(estimates[0]).max() > 1e-2
