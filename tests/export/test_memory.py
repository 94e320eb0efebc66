"""An export of a policy with memory takes the state, and returns the next."""

import numpy as np
import onnxruntime
import pytest
import torch as th

from sb3_pg_extras import PGPE
from sb3_pg_extras.export.module import RecurrentActorModule
from tests.envs import MIXED, Drift
from tests.export.support import BOX, CHOICES, PLANT, inputs_for, tensors, trained
from tests.memory import Integrator
from tests.support import small, update


def lstm():
    return trained(PLANT, BOX, "MlpLstmPolicy", lstm_hidden_size=4, n_lstm_layers=2)


def masked():
    return trained(MIXED, CHOICES, "MultiInputLstmPolicy", masks=True, lstm_hidden_size=4)


def controller():
    return update(small(PGPE, Drift(), "ControllerPolicy", policy_kwargs={"controller": Integrator()}))


def runner(model, path):
    if not path.suffix:
        return lambda *inputs, module=model.as_module(): module(*tensors(inputs))  # noqa: B008
    model.export(path)
    if path.suffix == ".pt2":
        return lambda *inputs, module=th.export.load(path).module(): module(*tensors(inputs))  # noqa: B008
    session = onnxruntime.InferenceSession(path)
    return lambda seen, state: session.run(["action", "next_state"], {"observation": seen, "state": state})


@pytest.mark.parametrize(("make", "suffix"), [(lstm, ""), (lstm, ".onnx"), (masked, ".pt2"), (controller, ".onnx")])
def test_it_acts_as_predict_does_over_a_sequence(make, suffix, tmp_path):
    model, theirs = make(), None
    run, state = runner(model, tmp_path / f"policy{suffix}"), np.zeros((3, model.policy.state_size), np.float32)
    seen, *masks = inputs_for(model, 3)
    for _ in range(5):
        actions, state = map(np.asarray, run(seen, state, *masks))
        expected, theirs = model.predict(seen, theirs, None, True, *masks)
        np.testing.assert_allclose(actions, expected, atol=1e-5, strict=True)
        np.testing.assert_allclose(state, np.hstack(np.reshape(theirs, (-1, *theirs[0].shape[-2:]))), atol=1e-5)
    assert np.abs(state).max() > 0.1


def test_what_would_lose_the_state_is_refused(tmp_path, monkeypatch):
    model, forward = lstm(), RecurrentActorModule.forward
    with pytest.raises(ValueError, match=r"state must be a tensor of shape \(batch, 16\)"):
        model.as_module()(th.zeros(1, 2))
    with pytest.raises(ValueError, match=r"has memory: use \.onnx or \.pt2"):
        model.export(tmp_path / "policy.npz")
    monkeypatch.setattr(RecurrentActorModule, "forward", lambda *inputs: (forward(*inputs)[0], inputs[2]))
    with pytest.raises(ValueError, match="another next state"):
        model.as_module()
