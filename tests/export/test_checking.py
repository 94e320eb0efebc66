"""The check catches deliberate faults, and lets rounding pass."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_pg_extras import TRPO
from sb3_pg_extras.export.checking import Check
from sb3_pg_extras.export.matrices import write_npz
from sb3_pg_extras.export.numpy_actor import act
from tests.envs import VECTOR, Probe
from tests.export.support import BOX, assert_acts_as, linear, on_arrays, trained
from tests.support import assign, small

FAULTS = {
    "no clipping of inputs": ("squashed", lambda file, x: act(file | {"low": -np.inf, "high": np.inf}, x)),
    "no clipping of actions": ("mlp", lambda file, x: act(file | {"action_high": file["action_high"] + 1}, x)),
    "a scale that is 0.1% off": ("mlp", lambda file, x: act(file | {"scale": file["scale"] * 1.001}, x)),
    "no masks": ("dict", lambda file, x, masks: act(file, x)),
    "no start": ("identity", lambda file, x: act(file, x) + 2),
    "whole numbers off by one": ("polynomial", lambda file, x: np.maximum(act(file, x) - 1, 3)),
    "another dtype": ("mlp", lambda file, x: act(file, x).astype(float)),
    "wrong for one observation alone": ("mlp", lambda file, x: act(file, x if len(x) > 1 else 0 * x)),
    "one batch size": ("mlp", lambda file, x: act(file, x.reshape(7, 2))),
}


def checked(model, runner, tmp_path):
    module = model.as_module()
    (tmp_path / "policy.npz").write_bytes(write_npz(module, []))
    file = dict(np.load(tmp_path / "policy.npz"))
    Check(model, module.members).run(lambda *inputs: runner(file, *inputs), "It", "the remedy")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(model_of, fault, tmp_path):
    kind, runner = FAULTS[fault]
    model = model_of(kind)
    checked(model, act, tmp_path)
    with pytest.raises(ValueError, match=r"(?s)^It (gives|fails).*: the remedy$"):
        checked(model, runner, tmp_path)


def test_wide_bounds_do_not_hide_a_fault(tmp_path):
    model = small(TRPO, Probe(VECTOR, spaces.Box(-1e5, 1e5, (1,))), "LinearPolicy", action_scale=1)
    assign(model.policy.action_net.weight, [0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="where predict gives"):
        checked(model, lambda file, x: act(file, x) + np.float32(0.01), tmp_path)


def test_a_tie_may_go_either_way(tmp_path):
    checked(small(TRPO, Probe(), "LinearPolicy"), lambda file, x: act(file, x) + 1, tmp_path)


class Cautious(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return super()._predict(observation, deterministic) * (observation[:, :1] < 9)


class Halved(TRPO):
    def predict(self, *args, **kwargs):
        return super().predict(*args, **kwargs)[0] / 2, None


def test_what_only_predict_does_is_refused():
    for model in (trained(VECTOR, BOX, Cautious), Halved("MlpPolicy", Probe(VECTOR, BOX))):
        with pytest.raises(ValueError, match=r"where predict gives .* get_distribution"):
            model.as_module()


def test_a_basis_that_means_something_else_in_torch_is_refused():
    with pytest.raises(ValueError, match="the same for tensors as for arrays"):
        linear(VECTOR, BOX, lambda s: s.std(axis=1)[:, None] / 10).as_module()


class Picky(FlattenExtractor):
    def forward(self, observations):
        if (observations.abs() == 10).any():
            raise RuntimeError("a sensor is at its limit")
        return observations


@pytest.mark.on_cpu
def test_probes_that_predict_cannot_read_are_left_out():
    model = small(TRPO, Probe(VECTOR, BOX), policy_kwargs={"features_extractor_class": Picky})
    observations = th.tensor([[1.0, 2, 3]])
    assert np.array_equal(model.as_module()(observations), model.predict(observations.numpy(), deterministic=True)[0])


def test_weights_that_are_not_finite_are_refused():
    model = trained(VECTOR, BOX)
    assign(model.policy.action_net.bias, [np.nan, 0])
    with pytest.raises(ValueError, match="check that the weights are finite"):
        model.as_module()


def test_a_compiled_policy_is_exported_as_the_plain_one():
    model = trained(VECTOR, BOX)
    model.policy = th.compile(model.policy, backend="eager")
    assert_acts_as(model, on_arrays(model.as_module()))
