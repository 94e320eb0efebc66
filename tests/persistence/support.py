"""Reading and editing saved models."""

import json
import zipfile

import numpy as np

OBSERVATIONS = np.random.default_rng(0).normal(2, 2, (20, 2)).astype(np.float32)


def actions(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0]


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("data"))


def rewrite(path, **changes):
    data = entries(path) | changes
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | {"data": json.dumps(data)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
