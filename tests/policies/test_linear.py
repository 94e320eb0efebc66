"""The linear policy and its bases."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_pg_extras import ENAC, TRPO, load
from tests.envs import Drift, Probe
from tests.support import (
    actor_weights,
    assign,
    small,
    state,
    update,
)

PLANE = spaces.Box(np.float32([0, -2]), np.float32([4, 2]))


BASES = {
    "identity": (PLANE, {}, [3, -1], [3, -1]),
    "polynomial": (PLANE, {"degree": 2}, [3, -1], [1, 3, -1, 9, -3, 1]),
    "radial": (PLANE, {"n_centers": 2}, [3, -1], np.exp([-0.5, -1, 0, -0.5])),
    "radial widths": (PLANE, {"n_centers": np.int64(2), "width": [0.5, 0.25]}, [3, -1], np.exp([-0.5, -2.5, 0, -2])),
    "fourier": (PLANE, {"order": 1}, [3, -1], np.cos(np.pi * np.array([0, 0.25, 0.75, 1]))),
    "fourier unbounded": (spaces.Box(-np.inf, np.inf, (1,)), {"order": 2}, [0], [1, 0, -1]),
    "fourier given bounds": (spaces.Box(-np.inf, np.inf, (1,)), {"order": 1, "low": 0, "high": 3}, [1], [1, 0.5]),
    "one_hot": (PLANE, {"n_bins": 2}, [4, -1], [0, 0, 1, 0]),
    "one_hot discrete": (spaces.Discrete(3, start=5), {}, 6, [0, 1, 0]),
    "one_hot multi-discrete": (spaces.MultiDiscrete([2, 3]), {}, [1, 1], [0, 0, 0, 0, 1, 0]),
}


@pytest.mark.parametrize("name", BASES)
def test_each_basis_has_its_features_and_trains(name, tmp_path):
    space, basis_kwargs, observation, expected = BASES[name]
    policy_kwargs = {"basis": name.split()[0], "basis_kwargs": basis_kwargs}
    model = small(TRPO, Probe(space), "LinearPolicy", policy_kwargs=policy_kwargs)
    found = model.policy.extract_features(model.policy.obs_to_tensor(np.array(observation))[0])
    np.testing.assert_allclose(found.cpu(), [expected], atol=1e-6)
    update(model).save(tmp_path / "model")
    assert actor_weights(model).any() and np.array_equal(actor_weights(load(tmp_path / "model")), actor_weights(model))


def test_a_users_bases_get_the_envs_own_observations_and_actions():
    env, observation = Probe(spaces.Discrete(3, start=5), spaces.Discrete(2, start=1)), th.tensor([7])

    def chance_of_the_better_action(model):
        return model.policy.get_distribution(observation).distribution.probs[0, 1].item()

    state = small(ENAC, env, "LinearPolicy", policy_kwargs={"basis": lambda s: np.column_stack([s, s**2])})
    assert state.policy.extract_features(observation).tolist() == [[7, 49]]
    both = small(ENAC, env, "LinearPolicy", policy_kwargs={"state_action_basis": lambda s, a: (s * a)[:, None]})
    assign(both.policy.action_net.weight, [0.1])
    logits = both.policy.get_distribution(observation).distribution.logits[0]
    assert (logits[1] - logits[0]).item() == pytest.approx(0.7)
    for model in (state, both):
        before = chance_of_the_better_action(model)
        assert chance_of_the_better_action(update(model, 5)) > before + 0.1


@pytest.mark.parametrize(
    ("policy_kwargs", "words"),
    [
        ({"basis": "furier"}, "fourier"),
        ({"basis": "fourier", "basis_kwargs": {"order": 1000}}, "over the limit of 10,000"),
        ({"basis": "polynomial", "basis_kwargs": {"degree": 0}}, "degree"),
        ({"basis": "radial", "basis_kwargs": {"low": [0, 0]}}, "1 or 3 numbers"),
        ({"basis": lambda s: np.array([s[0], s[1]])}, "batch"),
        ({"net_arch": {"pi": [4]}}, "no hidden layers"),
    ],
)
def test_a_bad_basis_is_refused(policy_kwargs, words):
    with pytest.raises(ValueError, match=words):
        small(ENAC, Probe(), "LinearPolicy", policy_kwargs=policy_kwargs)


def test_a_basis_that_edits_its_argument():
    def in_place(observations):
        observations *= 0.1
        return observations

    edited, tidy = (
        update(small(ENAC, Drift(), "LinearPolicy", policy_kwargs={"basis": basis}), 2)
        for basis in (in_place, lambda observations: 0.1 * observations)
    )
    assert np.array_equal(state(edited), state(tidy))
