"""What a failed run leaves behind."""

from pathlib import Path

import pytest

from sb3_pg_extras.experiments import RunFolder
from sb3_pg_extras.registry import ALGORITHMS
from tests.experiments.conftest import TRPO, header_of


def names_in(folder):
    return {path.name for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("algo", [*ALGORITHMS, "ppo"])
def test_episodes_and_evaluations_outlast_a_failure_before_the_first_update(sb3_pg, algo):
    envs = "--env Steps-v0 --env-kwargs fail_at:7 --eval-env-kwargs fail_at:None"
    err = sb3_pg(f"train --algo {algo} {envs} -n 100 --seed 0 --eval-freq 5 --eval-episodes 1", code=1).err
    assert "the simulator broke" in err
    assert names_in(f"logs/{algo}/Steps-v0_1") == {"0.monitor.csv", "best_model.zip", "evaluations.npz"}


def test_logged_episodes_alone_keep_the_folder_when_no_model_can_be_saved(sb3_pg, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(RunFolder, "save", full)
    err = sb3_pg(f"train {TRPO} --env Steps-v0 --env-kwargs fail_at:70 -n 99 --seed 0", code=1).err
    assert "No space left" in err and "the simulator broke" in err.splitlines()[-1]
    assert names_in("logs/pg_trpo/Steps-v0_1") == {"0.monitor.csv"}


def test_a_resumed_run_that_fails_in_its_first_batch_can_be_resumed(sb3_pg):
    sb3_pg(f"train {TRPO} --env Steps-v0 -n 16 --seed 0 --eval-freq -1")
    sb3_pg("train -i logs/pg_trpo/Steps-v0_1 -n 16 --env-kwargs fail_at:7", code=1)
    sb3_pg("train -i logs/pg_trpo/Steps-v0_2 --env-kwargs fail_at:None")
    assert header_of("logs/pg_trpo/Steps-v0_3/Steps-v0.zip")["num_timesteps"] == 32
