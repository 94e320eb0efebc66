"""The ``.npz`` file, run by the code that the manual shows."""

import ast
import inspect
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_pg_extras.export import numpy_actor
from tests import doc_blocks
from tests.export.support import BOX, DENSE_KINDS, PLANT, assert_acts_as, trained


@pytest.fixture(scope="module")
def shown():
    """The manual's code, without the lines that open a file."""
    page = Path(__file__).parents[2] / "docs" / "deploying.md"
    (code,) = [text for _, text in doc_blocks.blocks(page) if "def act(" in text]
    return code.partition("\nfile = ")[0]


@pytest.mark.parametrize("kind", DENSE_KINDS)
def test_the_manuals_function_gives_the_actions_of_predict(model_of, kind, shown, tmp_path):
    exec(shown, names := {})
    model_of(kind).export(tmp_path / "policy.npz")
    assert_acts_as(model_of(kind), partial(names["act"], dict(np.load(tmp_path / "policy.npz"))))


def test_the_manual_shows_the_function_that_checks_each_file(shown):
    bodies = [ast.parse(code).body[-1].body for code in (shown, inspect.getsource(numpy_actor))]
    assert ast.unparse(bodies[0]) == ast.unparse(bodies[1])


def test_other_policies_are_refused_with_the_cause(model_of, tmp_path):
    causes = {"reads images": model_of("cnn"), "a basis of your own": model_of("own")}
    causes |= {"is a Subclassed": model_of("subclass"), "ELU": trained(PLANT, BOX, activation_fn=th.nn.ELU)}
    for cause, model in causes.items():
        with pytest.raises(ValueError, match=f"{cause}.*use .onnx or .pt2"):
            model.export(tmp_path / "policy.npz")
    assert not list(tmp_path.iterdir())
