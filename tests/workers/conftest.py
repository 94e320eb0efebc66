import functools

import pytest
from stable_baselines3.common.monitor import Monitor

from sb3_pg_extras import WorkerVecEnv
from tests.workers.envs import Orderly


def monitored(folder, number):
    return Monitor(Orderly(folder, number))


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("orders")


@pytest.fixture(scope="package")
def env_fns(folder):
    return [functools.partial(monitored, folder, number) for number in range(3)]


@pytest.fixture(scope="package")
def one_worker(env_fns):
    yield (env := WorkerVecEnv(env_fns, n_workers=1))
    env.close()


@pytest.fixture(scope="package")
def two_workers(env_fns):
    yield (env := WorkerVecEnv(env_fns, n_workers=2, timeout=4))
    env.close()
