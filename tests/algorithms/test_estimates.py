"""Small cases in which a plausible estimator goes wrong."""

import numpy as np
import pytest

from sb3_pg_extras import ENAC, FDPG, GPOMDP, NAC, REINFORCE
from tests.envs import Drift, Flat, Probe, Scripted
from tests.support import (
    ALL,
    PERTURBED,
    actor_weights,
    each,
    flat,
    small,
    update,
    vec,
)


@pytest.mark.parametrize(("cls", "weights"), [(REINFORCE, [1, 1]), (GPOMDP, [1, 0])])
def test_credit_goes_to_the_right_step(cls, weights):
    model = cls("LinearPolicy", Scripted([1, 0]), n_episodes=1, baseline="none", seed=0)
    gradient = model.estimate_gradient()["action_net.weight"]
    np.testing.assert_allclose(gradient[model.rollout_buffer.actions.ravel(), [0, 1]], 0.5 * np.array(weights))


def test_a_start_state_baseline_cannot_explain_every_return():
    with pytest.raises(ValueError, match="baseline_degree=2 has too many features"):
        small(ENAC, Probe(), baseline_degree=2).learn(1)


@pytest.mark.parametrize("scale", [1e12, 1e-12])
@each(ALL)
def test_the_scale_of_the_rewards_does_not_matter(cls, scale):
    plain, scaled = (small(cls, Drift(scale=factor)) for factor in (1, scale))
    gradient = flat(plain.estimate_gradient())
    assert np.linalg.norm(flat(scaled.estimate_gradient()) / scale - gradient) < 1e-2 * np.linalg.norm(gradient)
    start = actor_weights(plain)
    moved = actor_weights(update(plain, 4)) - start
    assert np.linalg.norm(actor_weights(update(scaled, 4)) - start - moved) < 0.02 * np.linalg.norm(moved)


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


def test_the_direct_and_the_matrix_free_critic_agree():
    models = [small(NAC, Drift(), solver=solver, gmres_max_steps=40) for solver in ("direct", "gmres")]
    direct, matrix_free = (flat(model.estimate_gradient()) for model in models)
    assert np.linalg.norm(direct - matrix_free) < 1e-3 * np.linalg.norm(direct)
