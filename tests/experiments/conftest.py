import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_pg_extras.cli import main
from sb3_pg_extras.persistence.archive import Archive
from tests.experiments import envs  # noqa: F401

#: The flags of runs whose updates take 16 steps. A test may add words to the hyperparameters.
PPO = "--algo stable_baselines3:PPO --verbose 0 --hyperparams n_steps:16 batch_size:16 n_epochs:1"
TRPO = "--algo trpo --verbose 0 --hyperparams n_steps:16 batch_size:16 n_critic_updates:1"


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sb3_pg(capfd):
    """Run a command line in this process, and check its exit code."""

    def run(line, code=0):
        try:
            exit_code = main(shlex.split(line))
        except SystemExit as exit:
            exit_code = exit.code
        result = Result(exit_code, *capfd.readouterr())
        assert result.code == code, result.err
        return result

    return run


def signal_at(name, steps):
    return shlex.quote(f"callback:{ {'tests.experiments.envs.Signal': {'name': name, 'at': steps}} }")


def weights(path):
    return torch.cat([tensor.double().flatten() for tensor in load_from_zip_file(path)[1]["policy"].values()])


def header_of(path):
    return Archive(path).data


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
