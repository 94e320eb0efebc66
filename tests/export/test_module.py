"""``model.as_module()``, and what exporting leaves as it was."""

import logging
import pickle
import random

import numpy as np
import pytest
import torch as th

from tests.export.support import KINDS, assert_acts_as, inputs_for, on_arrays, tensors
from tests.support import assert_same_weights, update

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")


@pytest.mark.parametrize("kind", KINDS)
def test_the_module_and_its_trace_give_the_actions_of_predict(model_of, kind):
    model = model_of(kind)
    module = model.as_module()
    assert_acts_as(model, on_arrays(module))
    assert_acts_as(model, on_arrays(th.jit.trace(module, tuple(tensors(inputs_for(model, 1))), check_trace=False)))


def test_bad_inputs_are_named(model_of):
    masked, plain = model_of("subclass").as_module(), model_of("mlp").as_module()
    for module, inputs, words in [
        (plain, [th.zeros(2)], r"shape \(2,\): give a tensor of shape \(batch, 2\)"),
        (plain, [np.zeros((1, 2))], "ndarray"),
        (plain, [th.zeros(1, 2), th.ones(1, 2)], "masks need discrete actions"),
        (masked, [th.zeros(1, 3)], "pass action_masks"),
        (masked, [th.zeros(1, 3), th.ones(3)], r"\(batch, 3\)"),
        (model_of("dict").as_module(), [{"a": th.tensor([2])}], r"observation\['b'\] is missing"),
    ]:
        with pytest.raises(ValueError, match=words):
            module(*inputs)


def test_an_unknown_suffix_is_refused(model_of, tmp_path):
    with pytest.raises(ValueError, match=r"ends in one of \.onnx, \.pt2, \.npz"):
        model_of("mlp").export(tmp_path / "policy.pt")


def test_exporting_leaves_the_process_as_it_was(tmp_path):
    def process_state():
        generators = random.getstate(), np.random.get_state(), th.get_rng_state().numpy()
        return pickle.dumps([generators, th.distributions.Distribution._validate_args, logging.root.manager.disable])

    model = KINDS["squashed"]()
    model.policy(th.zeros(1, 2, device=model.device))  # This leaves tensors of a graph, which torch will not copy.
    before = process_state()
    model.export(tmp_path / "policy.pt2")
    assert process_state() == before


def test_training_goes_on_as_if_there_had_been_no_export(tmp_path):
    untouched, model = update(KINDS["squashed"]()), KINDS["squashed"]()
    inputs, module = tensors(inputs_for(model, 3)), model.as_module()
    actions = module(*inputs)
    model.export(tmp_path / "policy.npz")
    assert_same_weights(update(model), untouched)
    assert th.equal(module(*inputs), actions) and not th.equal(model.as_module()(*inputs), actions)
