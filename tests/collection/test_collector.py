"""A collector follows a plan, in this process or in workers, and changes nothing but the env."""

import contextlib
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_pg_extras import TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.collector import Collector, EnvPosition
from sb3_pg_extras.collection.plans import CollectionPlan
from tests.envs import ACTION_SPACES, Masked, Probe, Scripted
from tests.support import (
    ALL,
    PERTURBED,
    Subclassed,
    assert_same_run,
    assert_same_weights,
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
    local = update(small(cls, envs := vec(Masked(), 2)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        step = envs.step_wait
        patch.setattr(envs, "step_wait", lambda: (step(), (_ for _ in ()).throw(KeyboardInterrupt)))
        update(local)
    assert_same_weights(update(model), update(local))


def test_a_worker_is_never_asked_for_what_it_cannot_pickle():
    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward / 10)

    with contextlib.closing(SubprocVecEnv([make], start_method="fork")) as env:
        assert_same_run(TRPO, env, make())


def plan_of(model):
    (plan,) = model.waves(make_actor(model.policy), np.random.default_rng(0))
    return plan


def collect(plan, model):
    env = vec(Probe(action_space=model.action_space), model.n_envs, seed=7)
    return Collector(env).collect(plan, make_actor(model.policy), EnvPosition())


@pytest.mark.parametrize("policy", ["MlpPolicy", Subclassed])
@each(ALL)
def test_a_plan_and_a_seeded_env_decide_the_rollout_and_no_weight_changes(cls, policy):
    model = update(small(cls, vec(Probe(action_space=ACTION_SPACES["box"]), 2), policy))
    plan, before = plan_of(model), state(model)
    rollout = collect(plan, model)
    np.testing.assert_equal(collect(pickle.loads(pickle.dumps(plan)), model), rollout)
    assert np.array_equal(state(model), before)
    # The perturbation methods act without noise, so the seed of that noise is nothing to them.
    reseeded = collect(plan._replace(seed=plan.seed + 1), model)
    assert np.array_equal(reseeded.actions, rollout.actions) == (cls in PERTURBED)


def test_a_rollout_is_laid_out_episode_after_episode_and_the_position_moves_on():
    env, position = vec(Scripted([1, 2, 3]), 2), EnvPosition()
    collector, actor = Collector(env), make_actor(small(TRPO, env).policy)
    first, second = (collector.collect(CollectionPlan(seed=0, n_steps=4), actor, position) for _ in range(2))
    assert (first.rewards.tolist(), first.lengths.tolist()) == ([1, 2, 3, 1] * 2, [3, 1] * 2)
    assert (second.times.tolist(), second.terminated.tolist()) == ([1, 2, 0, 1] * 2, [True, False] * 2)
    assert (position.n_steps, position.ages.tolist()) == (16, [2, 2])


@each(ALL)
def test_the_env_gets_the_clipped_action_and_the_score_is_taken_at_the_draw(cls):
    env = Probe(action_space=spaces.Box(-1, 1, (1,)))
    model = small(cls, env, **({"delta_std": 0.01} if cls in PERTURBED else {}))
    assign(model.policy.action_net.bias, [3])
    assign(model.policy.log_std, [-2])
    model.estimate_gradient()
    assert set(np.ravel(env.actions)) == {1}
    assert np.abs(model.rollout_buffer.actions - 3).max() < 1 and model.rollout_buffer.log_probs.min() > -10
