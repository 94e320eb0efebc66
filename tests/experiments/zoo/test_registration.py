"""``sb3-pg zoo`` with the real zoo. It patches Gymnasium, so it runs in a process of its own."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_pg_extras.experiments import evaluate, resolve_config
from sb3_pg_extras.experiments.config.yaml_files import read_yaml
from sb3_pg_extras.registry import ALGORITHMS
from tests.experiments.conftest import TRPO

ZOO_CONFIGS = Path(importlib.util.find_spec("rl_zoo3").origin).with_name("hyperparams")
RUN_LINES = """
import json, shlex, sys
from sb3_pg_extras.cli import main

for line in json.loads(sys.argv[1]):
    assert main(shlex.split(line)) == 0, line
"""


WATCH_DISCOUNTS = """
import warnings
from sb3_pg_extras.core.base import PolicyGradient

def watched(model, *args, learn=PolicyGradient.learn, **kwargs):
    learn(model, *args, **kwargs)
    print("discounts:", model.gamma, model.get_vec_normalize_env().gamma)
    assert "VecNormalize" not in str(warnings.filters)

PolicyGradient.learn = watched
"""


def run_apart(*lines, first=""):
    command = [sys.executable, "-c", first + RUN_LINES, json.dumps(lines)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def test_the_zoo_trains_enjoys_and_tunes_each_algorithm():
    lines = []
    for algo in ALGORITHMS:
        common = f"--algo {algo} --env CartPole-v1 -f logs"
        lines += [f"zoo train {common} -n 100 --seed 0 --verbose 0", f"zoo enjoy {common} --no-render -n 500"]
        lines += [f"zoo train {common} -n 100 --seed 0 --optimize --n-trials 2 --no-optim-plots --eval-episodes 1"]
    assert run_apart(*lines).count("Mean reward") == len(ALGORITHMS)
    for algo in ALGORITHMS:
        assert evaluate(f"logs/{algo}/CartPole-v1_1", n_episodes=1)["algo"] == algo
        (report,) = Path("logs", algo).glob("report_*.csv")
        assert report.read_text().count("COMPLETE") == 2


def test_the_reward_normaliser_has_the_discount_of_each_trial_and_of_the_class():
    Path("c.yml").write_text("Pendulum-v1: {policy: MlpPolicy, n_timesteps: 1, normalize: true}")
    common = "--env Pendulum-v1 -conf c.yml --seed 0 --env-kwargs max_episode_steps:3 --eval-episodes 1"
    tune = "--optimize --n-trials 1 --n-evaluations 1 --no-optim-plots --hyperparams gamma:0.123"
    lines = [f"zoo train --algo {algo} {common} {tune}" for algo in ALGORITHMS]
    own = f"zoo train --algo pgpe {common} --hyperparams 'normalize:dict(gamma=0.5)'"
    output = run_apart(*lines, f"zoo train --algo pgpe {common}", own, first=WATCH_DISCOUNTS)
    *shared, apart = re.findall(r"discounts: (\S+) (\S+)", output)
    assert [model == normalizer for model, normalizer in shared] == [True] * 10 and apart == ("1.0", "0.5")


def test_each_tool_reads_the_others_folders(sb3_pg):
    settings = "normalize:True frame_stack:2 'policy_kwargs:dict(activation_fn=nn.ReLU)'"
    flags = "--env Pendulum-v1 --env-kwargs g:3.0 -n 64 --seed 0"
    sb3_pg(f"train {TRPO} {settings} {flags}")
    zoo_train = f"zoo train {flags} --hyperparams n_steps:16 batch_size:16 \"learning_rate:'lin_0.001'\" {settings}"
    enjoy = "zoo enjoy --env Pendulum-v1 -f logs --no-render -n 200 --seed 5"
    runs = [("pg_trpo", 1), ("pg_trpo", 2), ("trpo", 1)]
    lines = [f"{zoo_train} --algo pg_trpo", f"{zoo_train} --algo trpo"]
    output = run_apart(*lines, *(f"{enjoy} --algo {algo} --exp-id {number}" for algo, number in runs))
    ours = [evaluate(f"logs/{algo}/Pendulum-v1_{number}", n_episodes=1, seed=5) for algo, number in runs]
    theirs = [float(text) for text in re.findall(r"Episode Reward: (\S+)", output)]
    assert [result["mean_reward"] for result in ours] == pytest.approx(theirs, abs=0.02)
    assert ours[2]["algo"] == "sb3_contrib:TRPO"
    sb3_pg("train -i logs/pg_trpo/Pendulum-v1_2 -n 16")


def test_the_zoo_trains_an_env_without_an_entry_and_plots_our_runs(sb3_pg, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    sb3_pg(f"train {TRPO} --env CartPole-v1 -n 128 --seed 0 --eval-freq 32")
    sb3_pg(f"train {TRPO} --env CartPole-v1 -n 160 --seed 1 --eval-freq 32")
    output = run_apart(
        "zoo train --algo enac --env CartPoleNoVel-v1 -n 100 --seed 0",
        "zoo plot_train -a pg_trpo -e CartPole-v1 -f logs -w 2",
        "zoo all_plots -a pg_trpo -e CartPole-v1 -f logs --no-display --print-n-trials",
    )
    assert Path("logs/enac/CartPoleNoVel-v1_1/CartPoleNoVel-v1.zip").is_file()
    assert re.search(r"CartPole-v1-PG_TRPO-\S*: 2", output)
    assert re.search(r"CartPole-v1 *\| *\d+ \+/-", output)


def test_the_zoo_evaluates_with_masks_in_training_but_cannot_enjoy_the_model(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    common = "--algo enac --env Masked-v0 -f logs --gym-packages tests.experiments.envs"
    # The env raises if it is sent a forbidden action.
    with pytest.raises(AssertionError, match=r"(?s)trained with action masks.*zoo enjoy"):
        run_apart(f"zoo train {common} -n 200 --eval-freq 50 --seed 0", f"zoo enjoy {common} --no-render")
    assert Path("logs/enac/Masked-v0_1/evaluations.npz").is_file()
    assert evaluate("logs/enac/Masked-v0_1", n_episodes=1)["mean_reward"] == 1


def test_every_entry_of_the_zoos_trpo_config_is_accepted():
    path = ZOO_CONFIGS / "trpo.yml"
    entries = read_yaml(path)
    configs = {entry: resolve_config("trpo", "CartPole-v1", conf_file=path, entry=entry) for entry in entries}
    assert all(config.hyperparams.keys() == entries[entry].keys() for entry, config in configs.items())
    assert configs["Swimmer-v4"].hyperparams["gamma"] == 0.9999


def test_a_missing_extra_gives_the_install_command(sb3_pg, monkeypatch):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)
    (line,) = sb3_pg("zoo train --algo enac", code=1).err.splitlines()
    assert line.endswith('pip install "sb3-pg-extras[zoo]"')
