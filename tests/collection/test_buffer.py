"""SB3's buffer holds what SB3 would put there, and edits to it count."""

from unittest import mock

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_pg_extras import REINFORCE, TRPO
from tests.envs import Drift, Probe, Scripted
from tests.support import (
    ALL,
    WITH_CRITIC,
    Hook,
    actor_weights,
    assign,
    each,
    flat,
    small,
    update,
    vec,
)


def test_the_buffer_is_what_sb3s_loop_writes_for_the_same_actions():
    def envs():
        return make_vec_env("CartPole-v1", 3, env_kwargs={"max_episode_steps": 15})

    ours = TRPO("MlpPolicy", envs(), n_steps=40, gamma=0.99, seed=0, normalize_observations=False)
    theirs = PPO("MlpPolicy", envs(), n_steps=40, batch_size=40, seed=0, device="cpu")
    ours.policy.load_state_dict(theirs.policy.state_dict())
    actions = iter(ours.learn(1).rollout_buffer.actions)

    def replay(observations):
        chosen = th.as_tensor(next(actions)[:, 0])
        return chosen, *theirs.policy.evaluate_actions(observations, chosen)[:2]

    theirs.policy.forward, theirs.train = replay, lambda: None
    theirs.learn(1)
    for name in ("observations", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"):
        np.testing.assert_allclose(*(getattr(m.rollout_buffer, name) for m in (ours, theirs)), atol=1e-5, err_msg=name)
    our_episodes, their_episodes = ([(e["r"], e["l"]) for e in model.ep_info_buffer] for model in (ours, theirs))
    assert our_episodes == their_episodes and len(our_episodes) >= 6


@pytest.mark.parametrize("when", ["step", "end", "after-get"])
@each(ALL)
def test_an_edit_of_the_rewards_counts(cls, when):
    def negate_step(callback):
        callback.locals["rewards"] *= -1

    def negate_buffer(callback):
        if when == "after-get":
            assert sum(len(samples.returns) for samples in callback.model.rollout_buffer.get(16)) > 16
        callback.model.rollout_buffer.rewards *= -1

    callback = Hook(step=negate_step) if when == "step" else Hook(end=negate_buffer)
    edited = update(small(cls, vec(Probe(), 2)), callback=callback)
    np.testing.assert_allclose(
        actor_weights(edited), actor_weights(update(small(cls, vec(Probe(scale=-1), 2)))), atol=1e-3
    )


@each(WITH_CRITIC)
def test_an_edit_of_the_advantages_counts(cls):
    model = update(small(cls, Drift()))
    before = actor_weights(model)
    update(model, callback=Hook(end=lambda callback: callback.model.rollout_buffer.advantages.fill(0)))
    assert np.array_equal(actor_weights(model), before)


def test_an_edit_of_a_frozen_parameter_counts():
    model = small(REINFORCE, Probe(), normalize_observations=False)
    bias = model.policy.action_net.bias.requires_grad_(False)
    with mock.patch.object(model, "estimate", wraps=model.estimate) as estimate:
        update(model, callback=Hook(end=lambda _: assign(bias, [20, 0, 0])))
    assert estimate.call_args.args[0].scores.entropy().max() < 1e-3


@each(ALL)
def test_a_custom_buffer_takes_effect(cls):
    class Negating(RolloutBuffer):
        def add(self, obs, action, reward, *rest):
            super().add(obs, action, -reward, *rest)

        def compute_returns_and_advantage(self, last_values, dones):
            self.was_asked = True
            super().compute_returns_and_advantage(last_values, dones)

    custom = small(cls, vec(Probe(), 2), rollout_buffer_class=Negating)
    negated = flat(custom.estimate_gradient())
    np.testing.assert_allclose(negated, flat(small(cls, vec(Probe(scale=-1), 2)).estimate_gradient()), atol=1e-4)
    assert custom.rollout_buffer.was_asked


@pytest.mark.parametrize(("terminated", "truncated"), [(True, False), (False, True), (True, True)])
@each(ALL)
def test_only_a_time_limit_bootstraps_and_only_with_a_critic(cls, terminated, truncated):
    model = small(cls, Scripted([1], terminated, truncated), gamma=0.9, policy_kwargs={"net_arch": []})
    assign(model.policy.value_net.weight, [-7, 10])
    model.estimate_gradient()
    np.testing.assert_allclose(model.rollout_buffer.returns, 10 if cls in WITH_CRITIC and not terminated else 1)
