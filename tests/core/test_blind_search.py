"""Random policies are tried until the first sign of a reward, and never in place of a policy that someone has set."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pg_extras import ENAC, NAC, TRPO, load
from tests.envs import ACTION_SPACES, VECTOR, Probe
from tests.support import (
    FIXED_LENGTH,
    Subclassed,
    actor_weights,
    distribution,
    each,
    logged,
    small,
    state,
    update,
)


class Silent(Probe):
    """Pays nothing while its scale is 0, and has the same observations in every episode."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


@pytest.mark.parametrize("observations", [VECTOR, spaces.Discrete(7)])
@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy", Subclassed])
@each([ENAC, *FIXED_LENGTH])
def test_each_batch_tries_a_new_policy_until_one_pays(cls, policy, observations):
    env, drawn = Silent(observations, spaces.Discrete(2), scale=0), []
    model = small(cls, env, policy)
    for _ in range(3):
        assert logged(update(model), "train/is_random_policy") == 1
        seen = model.rollout_buffer.observations.reshape(-1, *observations.shape)
        gaps = distribution(model.policy, seen).distribution.logits.diff().numpy(force=True)
        # Two logits that each lie 1 from their mean are 2 apart.
        assert np.sqrt(np.mean(gaps**2)) == pytest.approx(2, rel=0.05)
        drawn.append(actor_weights(model))
    assert not np.allclose(drawn[1], drawn[2], atol=0.1)

    env.scale = 1
    assert np.linalg.norm(actor_weights(update(model)) - drawn[2]) < 0.3 * np.linalg.norm(drawn[2])
    env.scale = 0
    assert logged(update(model), "train/is_random_policy") is None


@pytest.mark.parametrize("n_before", [0, 2])
def test_weights_that_the_user_has_set_are_kept(n_before):
    model = update(small(TRPO, Silent(scale=0)), n_before)
    with th.no_grad():
        model.policy.action_net.bias[0] = 3
    head = model.policy.action_net.weight.clone()
    assert logged(update(model, 2), "train/skipped_update") == 1 and th.equal(model.policy.action_net.weight, head)


def test_a_frozen_output_layer_is_kept_and_a_change_of_precision_is_no_edit():
    frozen, precise = (small(TRPO, Silent(spaces.Discrete(7), scale=0)) for _ in range(2))
    frozen.policy.action_net.requires_grad_(False)
    precise.policy.double()
    assert [logged(update(model, 2), "train/skipped_update") for model in (frozen, precise)] == [1, 0]


def test_continuous_actions_are_left_to_their_noise():
    assert logged(update(small(TRPO, Silent(action_space=ACTION_SPACES["box"], scale=0))), "train/skipped_update") == 1


def test_the_search_goes_on_after_a_save(tmp_path):
    env = Silent(length=4, scale=0)
    update(small(TRPO, env), 2).save(tmp_path / "model")
    assert np.array_equal(state(update(load(tmp_path / "model", env), 2)), state(update(small(TRPO, env), 4)))


class Uneven(Silent):
    """Pays 1 at each step, and is cut short by action 0."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, 1.0, False, truncated or action == 0, info


def test_episodes_of_unequal_lengths_are_learned_from():
    model = update(ENAC("MlpPolicy", Uneven(action_space=spaces.Discrete(2)), seed=0))
    assert logged(model, "train/is_random_policy") is None and logged(model, "train/skipped_update") == 0


@each([TRPO, NAC])
def test_it_finds_the_top_of_the_mountain(cls):
    model = cls("MlpPolicy", "MountainCar-v0", seed=0).learn(30_000)
    assert evaluate_policy(model, model.get_env(), n_eval_episodes=5)[0] > -190
