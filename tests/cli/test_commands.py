"""How the commands pass on their flags, and what they print."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from sb3_pg_extras.experiments import RunFolder
from tests.experiments.conftest import PPO, TRPO

RUN = "logs/ppo/Steps-v0_1"


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX quoting")
def test_users_text_stays_text_in_the_recorded_command(sb3_pg):
    line = f"train {PPO} --env Steps-v0 -n 16 --seed 0 -f 'my $(runs); [é]'"
    sb3_pg(line)
    command = Path("my $(runs); [é]/ppo/Steps-v0_1/Steps-v0/command.txt").read_text("utf-8")
    assert shlex.split(command) == ["sb3-pg", *shlex.split(line)]
    sb3_pg("evaluate 'my $(runs); [é]/ppo/Steps-v0_1'")


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--algo enca", "did you mean 'enac'"),
        ("--algo stable_baselines3:PP0", "did you mean 'PPO'"),
        ("--algo pathlib:Path", "not an SB3 algorithm"),
        ("--env cartpole-v1", "did you mean 'CartPole-v1'"),
        ("--gym-packages no_such_package", "check the spelling"),
        ("--conf-file missing.yml", "cannot read missing.yml"),
        ("--conf-file config.py", "write it as yaml"),
        ("--entry Hopper-v6", "did you mean 'Hopper-v5'"),
        ("--hyperparams gama:0.9", "did you mean 'gamma'"),
        ("--hyperparams gamma:2", "error: --hyperparams or pg_trpo on Steps-v0: gamma"),
        ("--env-kwargs lenght:3", "did you mean 'length'"),
        ("--eval-env-kwargs lenght:3", "did you mean 'length'"),
        ("--env-kwargs fail_at:1", "RuntimeError: the simulator broke"),
        ("--device gpu", "gpu"),
        ("--seed -5", "seed -5 is out of range"),
        ("-i missing.zip", "does not exist"),
        ("-f taken/logs", "choose another with -f"),
    ],
)
def test_train_refuses_bad_input_in_one_line_and_leaves_no_folder(sb3_pg, flags, remedy):
    Path("taken").touch()
    err = sb3_pg(f"train --algo trpo --env Steps-v0 -n 16 --seed 0 -f deep/logs --verbose 0 {flags}", code=1).err
    assert remedy in err.splitlines()[-1]
    assert err.splitlines()[-1].startswith("sb3-pg: error: ")
    assert list(Path().iterdir()) == [Path("taken")]


def test_the_printed_seed_repeats_the_final_score(sb3_pg):
    printed = sb3_pg(f"train {TRPO} --env Pendulum-v1 -n 16 --seed 0").out
    figures, seed = re.search(r"Final model: (.*), evaluation seed (\d+)", printed).groups()
    assert figures in sb3_pg(f"evaluate logs/pg_trpo/Pendulum-v1_1 --n-episodes 5 --seed {seed}").out


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("logs/ppo", "is not a run folder"),
        ("nowhere", "does not exist"),
        (f"{RUN} --load-best", "has no best model; it has Steps-v0.zip"),
        (f"{RUN} --load-checkpoint 20", "checkpoints at 16, 32 steps"),
        (f"{RUN}/Steps-v0.zip --load-best", "give its run folder"),
        (f"{RUN} --algo enac", "leave out --algo"),
        (f"{RUN} --env CartPole-v1", "spaces do not match"),
        ("half.zip", "half.zip is damaged"),
    ],
)
def test_evaluate_refuses_bad_input_in_one_line(sb3_pg, flags, remedy):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 32 --seed 0 --eval-freq -1 --save-freq 16")
    Path("half.zip").write_bytes(Path(RUN, "Steps-v0.zip").read_bytes()[:5000])
    (line,) = sb3_pg(f"evaluate {flags}", code=1).err.splitlines()
    assert remedy in line


def test_minus_one_asks_for_the_default_as_in_the_zoo(sb3_pg):
    out = sb3_pg(f"train {PPO} --verbose 1 --env Steps-v0 -n 32 --seed -1 --log-interval -1").out
    recorded = RunFolder.find(Path(RUN)).read_arguments()
    assert out.count("total_timesteps") == 2 and recorded["seed"] >= 0
    assert Path(RUN, "Steps-v0/command.txt").read_text().endswith(f"--seed {recorded['seed']}\n")


def test_a_resumed_run_keeps_its_options_unless_they_are_given_again(sb3_pg):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 16 --seed 0 --eval-freq 8 --eval-episodes 2 -f mine")
    sb3_pg("train -i mine/ppo/Steps-v0_1 -n 16 --eval-episodes 3")
    history = np.load("mine/ppo/Steps-v0_2/evaluations.npz")
    assert (list(history["timesteps"]), history["results"].shape) == ([24, 32], (2, 3))
