import pytest
from stable_baselines3.common.vec_env import SubprocVecEnv

from tests.envs import Masked
from tests.support import vec


@pytest.fixture(scope="package")
def workers():
    env = vec(Masked(), 2, vec_env_cls=SubprocVecEnv)
    yield env
    env.close()
