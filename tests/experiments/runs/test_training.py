"""``sb3-pg train``: what a run leaves behind, and what a refused one does not."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.envs.registration import EnvSpec

from sb3_pg_extras.experiments import RunFolder, evaluate, resolve_config, train
from sb3_pg_extras.experiments.runs import callbacks
from sb3_pg_extras.registry import ALGORITHMS
from tests.experiments.conftest import PPO, TRPO, header_of, weights
from tests.experiments.envs import Steps


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_algorithm_trains_and_evaluates_with_masks(sb3_pg, algo):
    sb3_pg(f"train --algo {algo} --env Masked-v0 -n 100 --seed 0 --eval-freq 50 --eval-episodes 1")
    assert "return 1.00 +/- 0.00" in sb3_pg(f"evaluate logs/{algo}/Masked-v0_1 --n-episodes 2").out


def test_the_record_repeats_the_run(sb3_pg):
    sb3_pg(f"train {TRPO} normalize:true 'policy_kwargs:dict(activation_fn=nn.ELU)' --env CartPole-v1 -n 64")
    records = Path("logs/pg_trpo/CartPole-v1_1/CartPole-v1")
    arguments, versions = (yaml.safe_load((records / name).read_text()) for name in ("args.yml", "versions.yml"))
    assert versions["torch"].split("+")[0] == torch.__version__.split("+")[0]
    sb3_pg((records / "command.txt").read_text().removeprefix("sb3-pg"))
    again = f"train --algo trpo --env CartPole-v1 --conf-file {records.as_posix()}/config.yml --seed"
    sb3_pg(f"{again} {arguments['seed']}")
    sb3_pg(f"{again} {arguments['seed'] + 1}")
    first, *others = (weights(f"logs/pg_trpo/CartPole-v1_{number}/CartPole-v1.zip") for number in (1, 2, 3, 4))
    assert [torch.equal(first, other) for other in others] == [True, True, False]


@pytest.mark.parametrize("algo", [PPO, TRPO], ids=["ppo", "trpo"])
def test_watching_a_run_does_not_change_it(sb3_pg, algo):
    line = f"train {algo} normalize:true n_envs:2 --env CartPole-v1 -n 96 --seed 0"
    sb3_pg(f"{line} -f quiet --eval-freq -1 --save-freq -1")
    sb3_pg(f"{line} -f watched --eval-freq 20 --eval-episodes 2 --save-freq 1 -tb board --progress")
    (quiet,), (watched,) = Path("quiet").glob("*/*"), Path("watched").glob("*/*")
    assert torch.equal(weights(quiet / "CartPole-v1.zip"), weights(watched / "CartPole-v1.zip"))
    assert [path.name for path in quiet.glob("*.zip")] == ["CartPole-v1.zip"]
    history = np.load(watched / "evaluations.npz")
    assert (list(history["timesteps"]), history["results"].shape) == ([20, 40, 60, 80], (4, 2))
    assert list(Path("board/CartPole-v1").glob("*/events.*"))


def test_worker_processes_give_the_same_run(sb3_pg):
    for kind in ("dummy", "subproc"):
        sb3_pg(f"train {TRPO} n_envs:1 --env CartPole-v1 -n 48 --seed 0 --vec-env {kind}")
    assert torch.equal(*(weights(f"logs/pg_trpo/CartPole-v1_{number}/CartPole-v1.zip") for number in (1, 2)))


def test_the_best_model_is_the_one_with_the_best_evaluation(sb3_pg):
    sb3_pg(f"train {PPO} learning_rate:0.05 --env CartPole-v1 -n 160 --seed 1 --eval-freq 16")
    history = np.load("logs/ppo/CartPole-v1_1/evaluations.npz")
    means = history["results"].mean(axis=1)
    best_steps = history["timesteps"][means == means.max()][-1]
    assert best_steps < 160
    assert header_of("logs/ppo/CartPole-v1_1/best_model.zip")["num_timesteps"] == best_steps


@pytest.mark.parametrize(("env", "policy"), [("Pixels-v0", "CnnPolicy"), ("Named-v0", "MultiInputPolicy")])
def test_the_default_policy_suits_the_observations(sb3_pg, env, policy):
    sb3_pg(f"train {TRPO} frame_stack:2 --env {env} -n 16 --seed 0 --eval-episodes 1")
    assert f"policy: {policy}" in Path(f"logs/pg_trpo/{env}_1/{env}/config.yml").read_text()
    sb3_pg(f"evaluate logs/pg_trpo/{env}_1 --n-episodes 1")


@pytest.mark.parametrize(("flags", "kept"), [("", [48, 80, 128, 160]), ("--keep-checkpoints 2", [128, 160])])
def test_checkpoints_fall_between_updates(sb3_pg, flags, kept):
    sb3_pg(f"train {PPO} --env Steps-v0 -n 160 --seed 0 --save-freq 40 {flags}")
    assert RunFolder.find(Path("logs/ppo/Steps-v0_1")).checkpoints() == kept


def test_by_default_one_recent_checkpoint_is_kept_until_the_end(sb3_pg, monkeypatch):
    seen = []
    monkeypatch.setattr(callbacks, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(callbacks.Checkpoints, "_on_rollout_end", lambda self: seen.append(self.folder.checkpoints()))
    sb3_pg(f"train {PPO} --env Steps-v0 -n 64 --seed 0")
    assert seen == [[], [16], [32], [48]]
    assert not list(Path("logs").rglob("rl_model*"))


def test_files_that_a_reader_holds_open_do_not_end_a_run(sb3_pg, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(path)

    unlink = Path.unlink
    monkeypatch.setattr(callbacks, "write_atomically", refuse)
    monkeypatch.setattr(
        Path, "unlink", lambda path, **kw: refuse(path) if path.suffix == ".zip" else unlink(path, **kw)
    )
    err = sb3_pg(f"train {PPO} --env Steps-v0 -n 32 --seed 0 --eval-freq 16 --save-freq 16 --keep-checkpoints 1").err
    assert "evaluations.npz" in err and "rl_model_16_steps.zip" in err


def test_the_records_keep_the_order_of_a_dictionary_that_the_env_is_given(monkeypatch):
    spec = EnvSpec("Ordered-v0", lambda pays: Steps(length=1, pay=next(iter(pays.values()))))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    run = train(resolve_config("enac", spec.id, seed=0, n_timesteps=4, env_kwargs={"pays": {"b": 10, "a": 20}}))
    Path("alone.zip").write_bytes(run.folder.final_model.read_bytes())
    for path in (run.folder.path, "alone.zip"):
        assert evaluate(path)["mean_reward"] == run.evaluation.mean_return < 20
