"""What every policy takes and does."""

import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_pg_extras import ENAC, FDPG, PGPE, TRPO
from sb3_pg_extras.policies import LinearPolicy, MlpPolicy
from tests.envs import Drift, Probe
from tests.persistence.support import actions
from tests.support import Subclassed, small, state, update


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("policy", [Subclassed, "LinearPolicy"])
def test_the_largest_float_as_a_bound(policy, dtype):
    env = Drift()
    env.observation_space = spaces.Box(-np.finfo(dtype).max, np.finfo(dtype).max, (2,), dtype)
    np.testing.assert_allclose(*(state(update(small(TRPO, each, policy))) for each in (env, Drift())), atol=1e-4)


def test_a_users_extractor_gets_integers_as_they_are():
    class Embedding(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 4)
            self.table = th.nn.Embedding(10, 4)

        def forward(self, observations):
            return self.table(observations.long()).sum(dim=1)

    env = Probe(spaces.Box(0, 9, (3,), np.int64))
    model = small(ENAC, env, normalize_observations=True, policy_kwargs={"features_extractor_class": Embedding})
    assert update(model).policy.normalizer is None


def test_a_users_policy_can_be_pickled():
    policy = update(small(ENAC, Drift(2), Subclassed)).policy
    actions = [each.predict(np.ones(2), deterministic=True)[0] for each in (policy, pickle.loads(pickle.dumps(policy)))]
    assert np.array_equal(*actions) and actions[0].any()


@pytest.mark.parametrize(
    ("cls", "arguments", "samples"), [(FDPG, {}, False), (PGPE, {}, False), (FDPG, {"deterministic": False}, True)]
)
def test_a_policy_that_was_trained_without_noise_acts_without_it(cls, arguments, samples):
    actions = small(cls, Drift(), **arguments).predict(np.ones((20, 2), np.float32))[0]
    assert (np.ptp(actions) > 1e-4) == samples


@pytest.mark.parametrize("policy", [MlpPolicy, LinearPolicy])
def test_a_policy_saved_alone_keeps_its_statistics(policy, tmp_path):
    model = update(small(TRPO, Drift(), policy))
    model.policy.save(tmp_path / "policy")
    assert np.array_equal(actions(policy.load(tmp_path / "policy")), actions(model.policy))
