import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from stable_baselines3.common.monitor import load_results

from sb3_pg_extras.cli import main
from sb3_pg_extras.experiments import ModelFile, resolve_config
from sb3_pg_extras.experiments.comparison import cluster as dask_runs
from sb3_pg_extras.experiments.comparison import compare
from sb3_pg_extras.experiments.comparison.jobs import Job
from tests.experiments.comparison.conftest import ENV, ROOT, has_ended, outcomes, wait_for, waiting_process


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A scheduler and two workers of two threads each, whose working folder is not the client's."""
    folder = tmp_path_factory.mktemp("cluster")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder)}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(ROOT)
        # With no address for it, the scheduler's HTTP server would listen on every interface.
        settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=2, threads_per_worker=2, **settings) as cluster:
            yield cluster.scheduler_address


def test_cluster_with_a_worker_killed_gives_the_local_returns(address, in_process, tmp_path):
    in_process(f"--algo enac {ENV} --n-seeds 3 -n 100 --env-kwargs 'orders:{tmp_path}' -f local")
    settings = {"n_seeds": 3, "n_timesteps": 100, "env_kwargs": {"orders": str(tmp_path)}, "scheduler": address}
    orders = [Path(f"wait_{seed}") for seed in range(3)]
    for order in orders:
        order.touch()
    with ThreadPoolExecutor() as threads:
        result = threads.submit(compare, "enac", "tests.experiments.comparison.envs:Noisy-v0", "dask", **settings)
        try:
            # All three are under way, so two share a worker. The third one's worker dies.
            processes = [waiting_process(seed) for seed in range(3)]
            alone = min(processes, key=lambda process: [other.ppid() for other in processes].count(process.ppid()))
            alone.parent().kill()
            wait_for(lambda: has_ended(alone))
        finally:
            for order in orders:
                order.unlink()
    assert result.result().failures == []
    assert outcomes("dask") == outcomes("local")


def test_cluster_forgets_a_run_once_it_is_delivered(address):
    # With versions that no worker has, the job ends at once.
    job = Job("name", resolve_config("enac", "CartPole-v1"), 1, {})
    with dask_runs.connect(address) as client:
        delivered = dask_runs.run_on_cluster([job], client)
        assert "the worker has" in next(delivered)[1].cause
        wait_for(lambda: not client.who_has())


def test_one_run_on_the_cluster_logs_its_episodes_here(address):
    line = f"train --algo enac {ENV} -n 60 --seed 0 --eval-freq -1 --verbose 0 --hyperparams n_envs:2 n_episodes:4"
    assert main([*line.split(), "--scheduler", address]) == 0
    steps = ModelFile.find(folder := "logs/enac/Noisy-v0_1").header["num_timesteps"]
    assert load_results(folder)["l"].sum() == steps


def test_killed_client_stops_its_runs(address, start, tmp_path):
    Path("wait_0").touch()
    line = f"--algo enac {ENV} --n-seeds 1 --env-kwargs 'orders:{tmp_path}' --scheduler {address}"
    client = start(f"sb3_pg_extras compare {line}")
    process = waiting_process(0)
    client.kill()
    wait_for(lambda: has_ended(process))


def test_no_scheduler_is_one_line_and_leaves_nothing(command, monkeypatch):
    monkeypatch.setattr("distributed.Client", lambda address, **kwargs: Client(address, **kwargs | {"timeout": 0.2}))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        printed = command(f"--algo enac {ENV} --scheduler 127.0.0.1:{unheard.getsockname()[1]}", code=1)
    assert "No Dask scheduler answers at" in printed.err.splitlines()[-1]
    assert not list(Path().iterdir())
