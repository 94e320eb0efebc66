"""SB3's own recipe for an export: tracing a module that calls the policy."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from tests.export.support import CHOICES, PARTLY_BOUNDED, PLANT, inputs_for, linear, trained

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")

# Tracing the policy leaves clipping to the caller, so these actions have no limit.
FREE = spaces.Box(-1e9, 1e9, (2,))
MODELS = {
    "mlp": lambda: trained(PLANT, FREE),
    "identity": lambda: linear(PLANT, FREE, "identity"),
    "polynomial": lambda: linear(PLANT, FREE, "polynomial"),
    "radial": lambda: linear(PARTLY_BOUNDED, FREE, "radial"),
    "fourier": lambda: linear(PARTLY_BOUNDED, FREE, "fourier"),
    "cells": lambda: linear(PARTLY_BOUNDED, FREE, "one_hot"),
    "table": lambda: linear(CHOICES, FREE, "one_hot"),
}


class Act(th.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)[0]


@pytest.mark.on_cpu
@pytest.mark.parametrize("name", MODELS)
def test_a_traced_policy_acts_as_predict_does_and_sees_the_features_that_it_trained_on(name):
    model = MODELS[name]()
    traced = th.jit.trace(Act(model.policy), th.tensor(inputs_for(model, 1)[0]), check_trace=False)
    for size in (2, 9):
        (observations,) = inputs_for(model, size)
        expected = model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(traced(th.tensor(observations)).detach(), expected, rtol=1e-5, atol=1e-6)
    assert expected.std(axis=0).min() > 0.01
    features = model.policy.extract_features(th.tensor(observations))
    np.testing.assert_allclose(features, model.policy.encoder()(observations), rtol=1e-5, atol=1e-6)


@pytest.mark.on_cpu
@pytest.mark.parametrize("actions", [FREE, spaces.MultiDiscrete([2, 3])])
def test_torch_export_follows_the_policy_through_its_distribution(actions):
    model, shapes = linear(PLANT, actions, "fourier"), [{0: th.export.Dim("batch")}]
    exported = th.export.export(Act(model.policy), (th.zeros(2, 2),), dynamic_shapes=shapes).module()
    (observations,) = inputs_for(model, 9)
    expected = model.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(exported(th.tensor(observations)).detach(), expected, rtol=1e-5, atol=1e-6)
    assert len(np.unique(expected, axis=0)) > 1


@pytest.mark.parametrize("trace", [th.jit.trace, th.export.export])
@pytest.mark.parametrize("own", [{"basis": np.sin}, {"basis": "identity", "state_action_basis": lambda s, a: s}])
def test_a_numpy_basis_refuses_to_be_traced(trace, own):
    model = linear(PLANT, spaces.Discrete(2), **own)
    with pytest.raises(ValueError, match="your own NumPy function, which torch cannot trace"):
        trace(Act(model.policy), (th.zeros(1, 2),))
