"""A new model from the policy of a saved one."""

import numpy as np
import pytest
import sb3_contrib
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import ENAC, TRPO
from tests.envs import Drift
from tests.persistence.support import actions
from tests.support import ALL, Hook, each, small, update, vec


@pytest.fixture(scope="module", params=[PPO, A2C, sb3_contrib.TRPO])
def donor(request, tmp_path_factory):
    model = request.param("MlpPolicy", Drift(), n_steps=128, seed=0, policy_kwargs={"net_arch": [6, 5]}).learn(128)
    path = tmp_path_factory.mktemp("donor") / "donor.zip"
    model.save(path)
    return path, actions(model)


@each(ALL)
def test_a_warm_start_acts_the_same_until_its_first_update(cls, donor):
    path, expected = donor
    model, seen = cls.warm_start(path, Drift(), seed=0, **({"n_steps": 64} if cls.bootstraps else {})), []
    update(model, callback=Hook(end=lambda _: seen.append(actions(model))))
    np.testing.assert_allclose(seen, [expected], atol=1e-7)
    assert not np.allclose(actions(model), expected, atol=1e-5)


def test_a_warm_start_names_a_mismatch(donor):
    with pytest.raises(ValueError, match=r"action_net.weight is \(1, 5\) in .*donor.zip and \(1, 4\)"):
        TRPO.warm_start(donor[0], Drift(), policy_kwargs={"net_arch": [6, 4]})
    with pytest.raises(ValueError, match=r"Action spaces do not match.*\(1,\).*\(2,\)"):
        TRPO.warm_start(donor[0], Drift(action_dim=2))


def test_a_warm_start_asks_for_the_statistics_that_sb3_did_not_save(path):
    PPO("MlpPolicy", VecNormalize(vec(Drift())), n_steps=64).learn(64).save(path)
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        TRPO.warm_start(path, Drift())


def test_a_warm_start_from_one_of_ours_keeps_its_normaliser(path):
    model = update(small(ENAC, Drift()))
    model.save(path)
    assert np.array_equal(actions(TRPO.warm_start(path, Drift())), actions(model))


@pytest.mark.parametrize("name", ["action_center", "action_scale"])
def test_a_warm_start_refuses_to_scale_the_actions_anew(donor, name):
    with pytest.raises(ValueError, match=f"^{name} is part of the saved policy"):
        TRPO.warm_start(donor[0], Drift(), **{name: 2})
