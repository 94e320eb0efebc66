"""An env that raises, or a worker that dies or hangs, never hangs the run or spoils the model."""

import subprocess
import sys

import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras import PGPE, TRPO, WorkerVecEnv
from tests.experiments.comparison.conftest import ROOT, has_ended, wait_for
from tests.support import logged, small, state, update


@pytest.fixture(autouse=True)
def as_they_were(one_worker, two_workers):
    yield
    for env in (one_worker, two_workers):
        env.env_method("configure", pull=0.0, is_repeatable=True)


def trained(cls, env, between=lambda: None):
    """The first update leaves TRPO's envs in the middle of their episodes."""
    env.env_method("configure", pull=0.2, is_repeatable=True)
    model = update(small(cls, env))
    between()
    return state(update(model, 2))


def test_an_exception_comes_with_its_traceback_and_training_can_go_on(two_workers, folder):
    before = state(model := update(small(TRPO, two_workers)))
    (folder / "1_raise").touch()
    with pytest.raises(KeyError, match="own fault") as raised:
        update(model)
    assert 'envs.py", line' in str(raised.value.__cause__) and "in obey" in str(raised.value.__cause__)
    assert np.array_equal(state(model), before) and logged(update(model), "train/n_updates") == 2


@pytest.mark.parametrize(
    ("cls", "wrap", "order", "words"),
    [(PGPE, None, "die", "died"), (TRPO, None, "freeze", "made no progress"), (TRPO, VecNormalize, "die", "died")],
)
def test_a_lost_worker_changes_no_weight(cls, wrap, order, words, one_worker, two_workers, folder):
    undisturbed, disturbed = ((wrap or (lambda env: env))(env) for env in (one_worker, two_workers))
    process = psutil.Process(two_workers.env_method("pid")[1])
    with pytest.warns(UserWarning, match=rf"envs \[1\] {words}"):
        weights = trained(cls, disturbed, (folder / f"1_{order}").touch)
    assert np.array_equal(weights, trained(cls, undisturbed)) and has_ended(process)


def test_an_env_that_cannot_be_retraced_starts_a_new_episode_and_one_that_always_dies_is_an_error(two_workers, folder):
    two_workers.env_method("configure", is_repeatable=False)
    before = state(model := update(small(TRPO, two_workers)))
    (order := folder / "1_die_always").touch()
    with pytest.warns(UserWarning, match="died"), pytest.raises(RuntimeError, match=r"second worker in a row.*Dummy"):
        update(model)
    order.unlink()
    assert np.array_equal(state(model), before) and logged(update(model), "train/n_updates") == 2


def test_a_script_needs_no_main_guard_and_no_worker_outlives_it(tmp_path):
    program = f"""
import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from sb3_pg_extras import TRPO, WorkerVecEnv
from tests.workers.envs import Orderly

class Mine(Orderly):
    pass

gym.register("Mine-v0", Mine, kwargs={{"folder": {str(tmp_path)!r}, "number": 0}})
TRPO("MlpPolicy", make_vec_env("Mine-v0", vec_env_cls=WorkerVecEnv)).learn()
"""
    (order := tmp_path / "0_hang").touch()
    parent = subprocess.Popen([sys.executable, "-c", program], cwd=ROOT)
    wait_for(lambda: not order.exists() or parent.poll() is not None)
    children = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    parent.wait()
    assert children and not order.exists()
    wait_for(lambda: all(map(has_ended, children)))


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster.scheduler_address


def test_on_dask_the_share_of_a_lost_worker_goes_to_another(scheduler, env_fns, one_worker, folder):
    env = WorkerVecEnv(env_fns, n_workers=2, scheduler=scheduler, timeout=3)
    for cls, order, words in [(TRPO, "die", "left the cluster"), (PGPE, "hang", "made no progress")]:
        with pytest.warns(UserWarning, match=words):
            weights = trained(cls, env, (folder / f"1_{order}").touch)
        assert np.array_equal(weights, trained(cls, one_worker))
    (folder / "0_raise").touch()
    with pytest.raises(KeyError, match="own fault"):
        trained(TRPO, env)
    env.close()


def test_a_scheduler_that_is_no_address_is_named(env_fns):
    with pytest.raises(ConnectionError, match="No Dask scheduler answers at nonsense://"):
        WorkerVecEnv(env_fns, scheduler="nonsense://127.0.0.1:1")
