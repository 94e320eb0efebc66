"""The ``.onnx`` and ``.pt2`` files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from tests.envs import VECTOR
from tests.export.support import BOX, KINDS, assert_acts_as, inputs_for, linear, on_arrays, trained

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")

SIZES = (1, 3, 64)


def test_onnx_runtime_without_torch_gives_the_actions_of_predict(model_of, tmp_path):
    # The cells' basis ends in a table, and the polynomial and the Dict model have all that "identity" has.
    kinds = [kind for kind in KINDS if kind not in ("table", "identity")]
    for kind in kinds:
        model_of(kind).export(tmp_path / f"{kind}.onnx")
        for size in SIZES:
            observations, *masks = inputs_for(model_of(kind), size)
            if isinstance(observations, dict):
                feed = {f"observation.{key}": values for key, values in observations.items()}
            else:
                feed = {"observation": observations}
            np.savez(tmp_path / f"{kind}.{size}.npz", **feed, **({"action_masks": masks[0]} if masks else {}))
    subprocess.run([sys.executable, Path(__file__).with_name("without_torch.py"), tmp_path], check=True)
    for kind in kinds:
        answers = (np.load(tmp_path / f"{kind}.{size}.npy") for size in SIZES)
        assert_acts_as(model_of(kind), lambda *_, answers=answers: next(answers), SIZES)
    assert b"sb3_pg_extras" not in (tmp_path / "mlp.onnx").read_bytes()


@pytest.mark.parametrize("kind", ["dict", "cnn", "table"])
def test_pt2_gives_the_actions_of_predict_and_holds_no_critic(model_of, kind, tmp_path):
    model_of(kind).export(tmp_path / "policy.pt2")
    program = th.export.load(tmp_path / "policy.pt2")
    assert_acts_as(model_of(kind), on_arrays(program.module()))
    assert not [name for name in program.state_dict if "value_net" in name]


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations / 2 if observations.abs().max() > 1e9 else observations


class Counting(FlattenExtractor):
    def forward(self, observations):
        return observations.reshape(len(observations), -1)


class OffWhenTraced(FlattenExtractor):
    def forward(self, observations):
        return observations * (1.01 if th.compiler.is_exporting() else 1)


@pytest.mark.parametrize(
    ("extractor", "words"),
    [
        (Branching, "cannot trace.*data-dependent.*torch.where"),
        (Counting, r"cannot trace.*x.shape\[0\]"),
        (OffWhenTraced, "The .pt2 export gives .* where predict gives"),
    ],
)
def test_code_that_tracing_gets_wrong_is_refused_quietly(extractor, words, tmp_path, capfd):
    model, path = trained(VECTOR, BOX, features_extractor_class=extractor), tmp_path / "policy.pt2"
    path.write_text("the old file")
    with pytest.raises(ValueError, match=words):
        model.export(path)
    assert path.read_text() == "the old file" and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("basis", [np.sin, lambda s: s * np.sin(s), lambda s: s.reshape(len(s), -1)])
def test_a_numpy_basis_runs_in_the_module_and_is_never_traced(basis, tmp_path):
    model = linear(VECTOR, BOX, basis)
    assert_acts_as(model, on_arrays(model.as_module()))
    with pytest.raises(ValueError, match=r"^This LinearPolicy's basis is your own NumPy function"):
        model.export(tmp_path / "policy.onnx")
    with pytest.raises(ValueError, match="your own NumPy function"):
        th.jit.trace(model.as_module(), th.zeros(1, 3))


def test_a_missing_extra_is_named(model_of, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ModuleNotFoundError, match=r'onnxscript.*pip install "sb3-pg-extras\[onnx\]"'):
        model_of("mlp").export(tmp_path / "policy.onnx")
