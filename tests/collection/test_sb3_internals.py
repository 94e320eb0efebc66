"""Each of these fails if SB3 changes a private part that ``collection/sb3_internals.py`` relies on."""

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_pg_extras import TRPO
from sb3_pg_extras.collection.sb3_internals import quick_copies
from tests.envs import MIXED, VECTOR, Drift, Faulty, Probe
from tests.support import (
    small,
    update,
    vec,
)


def test_workers_that_have_ended_are_named_and_can_be_replaced():
    model = small(TRPO, env := vec(Drift(), vec_env_cls=SubprocVecEnv))
    env.close()
    with pytest.raises(ValueError, match="call set_env"):
        update(model)
    model.set_env(Drift())
    assert update(model)._n_updates == 1


@pytest.mark.parametrize("space", [VECTOR, MIXED])
def test_quick_copies_give_what_sb3s_do_and_share_nothing_mutable(space):
    class Talkative(Probe):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"speed": np.float64(self.t)} | ({"log": self.actions} if self.t % 2 else {})

    quick, stock = (vec(Talkative(space), 2, seed=0) for _ in range(2))
    quick.reset(), stock.reset()
    with quick_copies(quick):
        steps = [quick.step(np.array([0, 1])) for _ in range(4)]
    np.testing.assert_equal(steps, [stock.step(np.array([0, 1])) for _ in range(4)])
    assert len(steps[0][3][0]["log"]) == 1 and type(quick.buf_infos) is list


def test_the_envs_of_a_dummy_vec_env_are_left_as_they_were():
    env = DummyVecEnv([lambda: Faulty(Drift(), 70, lambda *_: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        update(small(TRPO, env), 2)
    assert "reset" not in vars(env.envs[0]) and type(env.buf_infos) is list
