"""Runs whose envs are in worker processes. A worker is slow to start, so each test checks several things."""

from pathlib import Path

import pytest
import torch
from stable_baselines3.common.monitor import load_results

from tests.experiments.conftest import TRPO, header_of, weights


def test_result_does_not_depend_on_the_number_of_workers(sb3_pg):
    # This env draws from every global generator.
    line = f"train {TRPO} n_envs:2 --env Wandering-v0 -n 64 --seed 0 --eval-freq 20"
    printed = [sb3_pg(f"{line} --workers {n}").err for n in (1, 3)]
    folders = [Path(f"logs/pg_trpo/Wandering-v0_{number}") for number in (1, 2)]
    assert torch.equal(*(weights(folder / "Wandering-v0.zip") for folder in folders))
    assert sorted(load_results(folders[0])["r"]) == sorted(load_results(folders[1])["r"])
    assert ["--hyperparams n_envs:3" in text for text in printed] == [False, True]


def test_lost_worker_leaves_each_episode_in_the_log_once(sb3_pg, tmp_path):
    (order := tmp_path / "die").touch()
    wrapper = {"tests.experiments.envs.DiesOnce": {"order": str(order)}}
    flags = f'n_steps:8 n_envs:1 "env_wrapper:{wrapper}" --env Steps-v0 -n 24 --seed 0 --workers 1'
    with pytest.warns(UserWarning, match="Another takes them over"):
        sb3_pg(f"train --algo trpo --verbose 0 --hyperparams {flags}")
    assert header_of("logs/pg_trpo/Steps-v0_1/Steps-v0.zip")["num_timesteps"] == 24
    assert list(load_results("logs/pg_trpo/Steps-v0_1")["l"]) == [4] * 6
