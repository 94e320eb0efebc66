from pathlib import Path

import pytest

from sb3_pg_extras.experiments.comparison import Contender, compare, read_results, running
from tests.experiments.comparison.conftest import ENV, SMALL, has_ended, outcomes, wait_for, waiting_process


def test_killed_command_leaves_no_worker_and_resumes_to_the_same_returns(start, in_process):
    line = f"{SMALL} --env-kwargs orders:."
    in_process(f"{line} -f unbroken")
    Path("wait_1").touch()
    parent = start(f"sb3_pg_extras compare {line} -f killed -j 1")
    worker = waiting_process(1)
    parent.kill()
    wait_for(lambda: has_ended(worker))
    Path("wait_1").unlink()
    assert "2 of 6 runs are already finished" in in_process(f"{line} -f killed").err
    assert outcomes("killed") == outcomes("unbroken")


def test_failures_cost_only_their_own_runs_and_are_tried_again(command, in_process):
    line = f"--algo enac {ENV} --n-seeds 4 -n 100 --env-kwargs orders:. -j 1"
    orders = [Path("raise_0"), Path("die_2")]
    for order in orders:
        order.touch()
    printed = command(line, code=1)
    assert "2 of 4 runs failed" in printed.err
    assert "ENAC on Noisy-v0, seed 0: RuntimeError: the simulator broke (traceback in" in printed.err
    assert "ENAC on Noisy-v0, seed 2: its process died with exit code 7" in printed.err
    assert [run.seed for run in read_results("comparison")] == [1, 3]
    (log,) = Path("comparison/runs").glob("*.log")
    assert "in obey" in log.read_text()
    for order in orders:
        order.unlink()
    assert "2 of 4 runs are already finished" in in_process(line).err
    assert len(read_results("comparison")) == 4 and not log.exists()


@pytest.mark.parametrize(
    ("platform", "cores", "asked", "expected"),
    [("linux", 3, None, 3), ("linux", 3, 99, 99), ("win32", 99, None, 61), ("win32", 3, 99, 61)],
)
def test_workers_fit_the_usable_cores_and_the_system(monkeypatch, platform, cores, asked, expected):
    with monkeypatch.context() as patch:
        patch.setattr(running, "cpu_count", lambda: cores)
        patch.setattr("sys.platform", platform)
        assert running._local_workers(asked) == expected


def test_python_compares_two_configs_of_one_algorithm_on_two_envs():
    contenders = ["enac", Contender("enac", name="small batches", hyperparams={"n_episodes": 3})]
    envs = ["tests.experiments.comparison.envs:Noisy-v0", "CartPole-v1"]
    result = compare(contenders, envs, "out", n_seeds=1, seed=7, n_timesteps=100, eval_episodes=1, n_workers=2)
    assert [(run.env, run.algorithm, run.seed) for run in result.runs] == [
        (env, name, 7) for env in ("Noisy-v0", "CartPole-v1") for name in ("ENAC", "small batches")
    ]
    assert result.runs[0].steps != result.runs[1].steps
    assert (result.runs, result.failures) == (read_results("out"), [])
