"""Models saved in every format so far open whole, and train on."""

import json
from pathlib import Path

import pytest

from sb3_pg_extras import load
from sb3_pg_extras.core.migrations import FORMAT_VERSION
from tests.envs import Drift
from tests.saved_models.make import summary
from tests.support import ALL, each, logged, update


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@each(ALL)
def test_it_loads(cls, version):
    folder = Path(__file__).parent / f"format_{version}"
    model = load(folder / cls.__name__, Drift())
    assert type(model) is cls
    for name, expected in json.loads((folder / "expected.json").read_text())[cls.__name__].items():
        assert summary(model)[name] == pytest.approx(expected, rel=1e-5, abs=1e-6), name
    assert logged(update(model), "train/skipped_update") == 0
