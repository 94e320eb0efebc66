"""A zip that holds the user's functions, opened on another version of Python."""

import numpy as np
import pytest

from sb3_pg_extras import ENAC, TRPO, load
from tests.envs import Drift
from tests.persistence.support import actions, entries, rewrite
from tests.support import assert_same_weights, small, update


def test_another_pythons_schedule_is_not_needed_to_evaluate_and_is_asked_for_to_train(path):
    model = update(small(TRPO, Drift(), target_kl=lambda progress: 0.01))
    model.save(path)
    rewrite(path, python="3.0", target_kl=entries(path)["target_kl"] | {"python": "3.0"})
    load(path).save(path)
    assert np.array_equal(actions(load(path)), actions(model))
    with pytest.raises(ValueError, match=r"Python 3\.0.*load\(path, target_kl="):
        update(load(path, Drift()))
    assert_same_weights(update(load(path, Drift(), target_kl=0.01)), update(model))


def test_another_pythons_policy_code_is_asked_for(path):
    policy_kwargs = {"basis": lambda observations: observations**2}
    model = update(small(ENAC, Drift(), "LinearPolicy", policy_kwargs=policy_kwargs))
    model.save(path)
    rewrite(path, python="3.0")
    with pytest.raises(ValueError, match=r"policy_kwargs as code for Python 3\.0.*custom_objects"):
        load(path)
    assert np.array_equal(actions(load(path, custom_objects={"policy_kwargs": policy_kwargs})), actions(model))
