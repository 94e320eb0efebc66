"""What a zip holds, and where it is written."""

import base64
import dataclasses
import io
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import NAC, PGPE, REINFORCE, TRPO, load
from sb3_pg_extras.core.state import TrainingState
from sb3_pg_extras.policies import LinearPolicy
from tests.envs import Drift, Probe
from tests.persistence.support import OBSERVATIONS, actions, entries
from tests.support import ALL, each, small, state, update, vec


@pytest.mark.on_cpu
def test_a_new_process_needs_nothing_but_the_zip(tmp_path):
    expected = {}
    for cls in ALL:
        model = update(small(cls, Drift()), 2)
        model.save(tmp_path / cls.__name__)
        expected[cls.__name__] = actions(model).tolist()
    program = (
        "import json, sys, sb3_pg_extras\n"
        "names, observations = json.load(sys.stdin)\n"
        "models = [sb3_pg_extras.load(name) for name in names]\n"
        "print(json.dumps({type(m).__name__: m.predict(observations, deterministic=True)[0].tolist() for m in models}))"
    )
    request = json.dumps([list(expected), OBSERVATIONS.tolist()])
    reply = subprocess.check_output([sys.executable, "-c", program], input=request, text=True, cwd=tmp_path)
    assert json.loads(reply) == expected


@pytest.mark.parametrize("policy", ["MlpPolicy", LinearPolicy])
@each(ALL)
def test_the_zip_names_its_algorithm_and_holds_no_code_of_ours(cls, policy, path):
    update(small(cls, VecNormalize(vec(Drift())), policy, learning_rate="lin_0.01")).save(path)
    data = entries(path)
    assert (data["algorithm"], data["format_version"]) == (cls.__name__, 2)
    pickles = [
        base64.b64decode(entry[":serialized:"])
        for entry in data.values()
        if isinstance(entry, dict) and ":serialized:" in entry
    ]
    assert pickles and not any(b"sb3_pg_extras" in blob or b"_make_function" in blob for blob in pickles)


@each(ALL)
def test_a_failed_save_leaves_the_last_one(cls, path, monkeypatch):
    model = small(cls, Drift())
    model.save(path)
    good = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
        update(model).save(path)
    model.lock = threading.Lock()
    with pytest.raises(TypeError):
        model.save(path)
    assert path.read_bytes() == good and list(path.parent.iterdir()) == [path]


def test_streams_new_folders_and_dotted_names(tmp_path):
    model, stream = update(small(TRPO, Drift())), io.BytesIO()
    (tmp_path / "run").mkdir()
    for target in (stream, tmp_path / "new" / "folder" / "model", str(tmp_path / "gamma_0.9"), tmp_path / "run"):
        model.save(target)
        assert np.array_equal(state(load(target)), state(model))


MEMORIES = [
    (REINFORCE, {}, set()),
    (TRPO, {}, {"critic_target_moments", "saw_nothing"}),
    (TRPO, {"env": Probe(scale=0)}, {"critic_target_moments", "saw_nothing", "drawn_head"}),
    (NAC, {"forgetting": 0.5}, {"lstd_system", "lstd_steps", "saw_nothing"}),
    (PGPE, {"n_delta": 1}, {"log_std_growth", "latest_pairs"}),
]


@pytest.mark.parametrize(("cls", "arguments", "memory"), MEMORIES)
def test_the_zips_training_state_has_the_fields_that_the_manual_names(cls, arguments, memory, path):
    update(small(cls, **{"env": Drift(), "seed": 7} | arguments), 2).save(path)
    saved = load_from_zip_file(path)[0]["training_state"]
    assert saved.pop("memory").keys() == memory
    assert saved == {"root_seed": 7, "n_rollouts": 2, "n_failures": 0}


def test_the_manual_names_every_field_of_the_training_state_and_no_other():
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    (row,) = re.findall(r"^\| `training_state` \|(.*)", manual, re.MULTILINE)
    names = {field.name for field in dataclasses.fields(TrainingState)}.union(*(memory for *_, memory in MEMORIES))
    assert set(re.findall(r"`(\w+)`", row)) == names
