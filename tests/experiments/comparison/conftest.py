import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sb3_pg_extras.cli import main
from sb3_pg_extras.experiments.comparison import Run, jobs, read_results, running

ROOT = Path(__file__).parents[3]
ENV = "--gym-packages tests.experiments.comparison.envs --env Noisy-v0"
#: Six runs of a few updates each.
SMALL = f"--algo enac stable_baselines3:A2C {ENV} --n-seeds 3 -n 120 --eval-episodes 2 --defaults"


def runs(name, returns, env="Env-v0"):
    return [
        Run(name, env, seed, 100, 128, value, 2.0, 20, "key", "{}", "{}", [[64, 1.0, 0.0], [128, 2.0, value]])
        for seed, value in enumerate(map(float, returns))
    ]


def cells(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


def wait_for(condition):
    """Return the first true value of a function. The limit only keeps a broken test from hanging."""
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.02)
    raise TimeoutError


def waiting_process(seed):
    """The process that makes the run with this seed, once it has obeyed a ``wait`` order."""
    wait_for((path := Path(f"pid_{seed}")).exists)
    process = psutil.Process(int(path.read_text()))
    path.unlink()
    return process


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def outcomes(folder):
    """All that a comparison found, apart from its times."""
    runs = read_results(folder)
    return [(run.algorithm, run.seed, run.steps, run.final_return, [p[::2] for p in run.curve]) for run in runs]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)


@pytest.fixture
def command(capsys):
    """Run ``sb3-pg compare`` in this process, check its exit code, and return what it printed."""

    def run(line, code=0):
        exit_code, printed = main(["compare", *shlex.split(line)]), capsys.readouterr()
        assert exit_code == code, printed.err
        return printed

    return run


@pytest.fixture
def in_process(command, monkeypatch):
    """The same, but with the runs made here too, one after the other, which is quick."""

    def run(line, code=0):
        with monkeypatch.context() as patch:
            patch.setattr(running, "run_locally", lambda waiting, _: ((job, jobs.execute(job)) for job in waiting))
            jobs._read_once.cache_clear()
            return command(line, code)

    return run


@pytest.fixture
def start():
    """Start ``python -m`` with some words. Whatever still runs after the test is ended."""
    processes = []

    def run(line):
        # Two threads, so that the limit of one a run is the command's own doing.
        env = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "2"}
        processes.append(subprocess.Popen([sys.executable, "-m", *shlex.split(line)], env=env))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()
