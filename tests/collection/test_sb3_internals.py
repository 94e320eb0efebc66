"""Each of these fails if SB3 changes a private part that ``collection/sb3_internals.py`` relies on."""

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_pg_extras import TRPO
from sb3_pg_extras.collection.sb3_internals import (
    drop_unread_replies,
    guarded_resets,
    quick_copies,
    steps_in_this_process,
)
from tests.envs import MIXED, VECTOR, Drift, Faulty, Probe
from tests.support import (
    assert_same_weights,
    small,
    update,
    vec,
)


def test_workers_that_have_ended_are_named_and_can_be_replaced():
    model = small(TRPO, env := vec(Drift(), vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}))
    env.close()
    with pytest.raises(ValueError, match="call set_env"):
        update(model)
    model.set_env(Drift())
    assert_same_weights(update(model), update(small(TRPO, Drift())))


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


def test_a_dummy_vec_env_still_deep_copies_the_containers_that_it_is_lent(monkeypatch):
    """If it stopped, ``quick_copies`` would give the right values and save no time."""
    env, copied = vec(Probe()), []
    env.reset()
    with quick_copies(env):
        for container in (env.buf_obs, env.buf_infos):
            monkeypatch.setattr(type(container), "__deepcopy__", lambda self, _: copied.append(id(self)) or self)
        env.step(np.array([0]))
        assert copied == [id(env.buf_obs), id(env.buf_infos)]


def test_only_dummy_vec_envs_own_loop_counts_as_stepping_in_this_process(workers):
    class Renamed(DummyVecEnv):
        pass

    class OwnLoop(DummyVecEnv):
        def step_wait(self):
            return super().step_wait()

    envs = [vec(Probe()), VecNormalize(vec(Probe())), Renamed([Probe]), OwnLoop([Probe]), workers]
    assert [steps_in_this_process(env) for env in envs] == [True, True, True, False, False]


def test_a_guarded_reset_takes_the_seed_of_its_own_env():
    env = vec(Probe(length=1), 2, seed=0)
    env.reset()
    with guarded_resets(env) as seed_next_resets:
        seed_next_resets(1, 42)
        observations = env.step(np.array([0, 0]))[0]
    seeded_start = Probe().reset(seed=42)[0]
    assert [np.array_equal(row, seeded_start) for row in observations] == [False, True]


def test_a_guarded_reset_keeps_the_final_observation_that_sb3_alone_loses():
    class Counter(Drift):
        array = np.zeros(2, np.float32)

        def observe(self):
            self.array[:] = self.t
            return self.array

    def final_observation():
        return env.step(np.zeros((1, 1)))[3][0]["terminal_observation"].tolist()

    env = vec(Counter(length=1))
    env.reset()
    with guarded_resets(env):
        assert final_observation() == [1, 1]
    assert final_observation() == [0, 0]


@pytest.mark.parametrize("n_unread", [0, 1, 2])
def test_once_unread_replies_are_dropped_the_workers_answer_the_next_question(workers, n_unread):
    wrapped = VecNormalize(workers)
    wrapped.reset()
    for _ in range(n_unread):
        # ``Masked`` allows this action in its first two steps.
        workers.step_async(np.array([2, 2]))
    assert workers.waiting == (n_unread > 0)
    drop_unread_replies(wrapped)
    assert not workers.waiting and workers.get_attr("t") == [n_unread] * 2
