"""A collector follows a plan, in this process or in workers, and changes nothing but the env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_pg_extras import TRPO
from tests.envs import Masked, Probe
from tests.support import (
    ALL,
    PERTURBED,
    assign,
    each,
    small,
    state,
    update,
    vec,
)


@each(ALL)
def test_subprocesses_give_the_same_run(cls, workers):
    assert np.array_equal(state(update(small(cls, workers), 2)), state(update(small(cls, vec(Masked(), 2)), 2)))


@each(ALL)
def test_it_goes_on_after_an_interrupt_between_a_step_and_its_reply(cls, workers, monkeypatch):
    model = update(small(cls, workers))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "step_wait", lambda: (_ for _ in ()).throw(KeyboardInterrupt))
        update(model)
    assert update(model)._n_updates == 2


def test_a_worker_is_never_asked_for_what_it_cannot_pickle():
    env = SubprocVecEnv([lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward / 10)])
    assert update(small(TRPO, env))._n_updates == 1
    env.close()


@each(ALL)
def test_the_env_gets_the_clipped_action_and_the_score_is_taken_at_the_draw(cls):
    env = Probe(action_space=spaces.Box(-1, 1, (1,)))
    model = small(cls, env, **({"delta_std": 0.01} if cls in PERTURBED else {}))
    assign(model.policy.action_net.bias, [3])
    assign(model.policy.log_std, [-2])
    model.estimate_gradient()
    assert set(np.ravel(env.actions)) == {1}
    assert np.abs(model.rollout_buffer.actions - 3).max() < 1 and model.rollout_buffer.log_probs.min() > -10
