"""The methods with an LSTM: exact gradients, the trust region, learning, and resuming."""

import io
import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_pg_extras import ENAC, GPOMDP, NAC, NPG, REINFORCE, TRPO
from sb3_pg_extras.actors import make_actor
from sb3_pg_extras.collection.memory import Memory
from sb3_pg_extras.maths.lstm import LstmPass
from tests.envs import ACTION_SPACES, VECTOR, Drift, Probe
from tests.memory import SMALL, Recall, Uneven, distribution_along, gradient, log_probs_of, recurrent, twin_of
from tests.support import ALL, Hook, actor_weights, assert_same_weights, each, flat, last_batch, small, update, vec

GAMMA = 0.9


def outcome(cue, actions):
    """The observations and the rewards of an episode, or None if it is not over after exactly these actions.

    Only the first observation shows the cue. After actions 1 and 1 it ends early.
    """
    if len(actions) != (2 if actions[:2] == (1, 1) else 3):
        return None
    observations = [2 * cue - 1, *(0.3 * action for action in actions[:-1])]
    return np.float32(observations)[:, None], [0.2 * actions[0], *[0] * (len(actions) - 2), float(actions[-1] == cue)]


class Listed(gym.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.actions = int(self.np_random.integers(2)), ()
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.actions += (int(action),)
        ended = outcome(self.cue, self.actions)
        reward = ended[1][-1] if ended else 0.2 * action * (len(self.actions) == 1)
        return np.float32([0.3 * action]), float(reward), bool(ended), False, {}


EPISODES = [
    (actions, *ended)
    for cue, length in itertools.product((0, 1), (2, 3))
    for actions in itertools.product((0, 1), repeat=length)
    if (ended := outcome(cue, actions))
]


def exact(model):
    """The chance of each episode, and the gradient of the expected return, which is a sum over them all."""
    chances = th.stack(
        [
            log_probs_of(distribution_along(model.policy, seen, [0, len(seen)]), actions).sum().exp() / 2
            for actions, seen, _ in EPISODES
        ]
    )
    returns = th.tensor([rewards @ GAMMA ** np.arange(len(rewards)) for *_, rewards in EPISODES])
    assert chances.sum().item() == pytest.approx(1)
    return chances.numpy(force=True), gradient(chances @ returns, make_actor(model.policy))


def error_of_mean_estimate(cls, baseline):
    """The estimate from every batch that there can be, weighted by its chance, against the exact gradient."""
    n_episodes = 1 if baseline == "none" else 2
    model = recurrent(cls, Listed(), gamma=GAMMA, baseline=baseline, n_episodes=n_episodes)
    template, mean = last_batch(model), 0
    (chances, target), actor = exact(model), make_actor(model.policy)
    for chosen in itertools.combinations_with_replacement(range(len(EPISODES)), n_episodes):
        parts = list(zip(*(EPISODES[index] for index in chosen), strict=True))
        actions, observations, rewards = map(np.concatenate, parts)
        sequences = template.sequences._replace(lengths=np.array(list(map(len, parts[0]))))
        scores, bounds = actor.at(observations, actions, None, sequences), np.cumsum([0, *sequences.lengths])
        batch = replace(template, scores=scores, rewards=rewards, times=sequences.times, bounds=bounds)
        mean += len(set(chosen)) * chances[list(chosen)].prod() * model.estimate(batch)
    return np.linalg.norm(mean - target) / np.linalg.norm(target)


@pytest.mark.on_cpu
@each([REINFORCE, GPOMDP])
@pytest.mark.parametrize("baseline", ["none", "mean", "optimal"])
def test_the_mean_estimate_is_the_exact_gradient(cls, baseline):
    assert error_of_mean_estimate(cls, baseline) < 1e-12


@pytest.mark.on_cpu
@each([REINFORCE, GPOMDP])
def test_it_is_not_without_the_gradient_through_time(cls, monkeypatch):
    pull = LstmPass.pull

    def within_each_step(self, incoming):
        self._slopes[3][:], self._weight = 0, 0 * self._weight
        return pull(self, incoming)

    monkeypatch.setattr(LstmPass, "pull", within_each_step)
    assert error_of_mean_estimate(cls, "none") > 0.01


def worst_deviation_when_collected():
    """The mean of estimates from episodes that were really played, from the exact gradient, in standard errors."""
    model = recurrent(GPOMDP, vec(Listed(), 50), lstm={"net_arch": []}, gamma=GAMMA, n_episodes=400)
    model.policy.action_net.weight.data *= 3
    estimates = np.array([flat(model.estimate_gradient()) for _ in range(30)])
    return np.max(np.abs(estimates.mean(axis=0) - exact(model)[1]) / estimates.std(axis=0, ddof=1)) * np.sqrt(30)


@pytest.mark.on_cpu
def test_collected_estimates_have_that_mean_unless_the_state_leaks_between_episodes(monkeypatch):
    assert worst_deviation_when_collected() < 4
    act = Memory.act
    monkeypatch.setattr(Memory, "act", lambda self, obs, masks, new, active: act(self, obs, masks, new & False, active))
    assert worst_deviation_when_collected() > 8


@pytest.mark.on_cpu
@each([TRPO, NPG, ENAC])
def test_the_joint_kl_over_whole_episodes_is_within_the_target(cls):
    # Each rollout is whole episodes, so nothing is taken from the model but the observations and the weights.
    env, kls = vec(Probe(VECTOR, spaces.Box(-1, 1, (3,)), length=16), 2), []
    model = small(cls, env, "MlpLstmPolicy", target_kl=0.01, policy_kwargs={"lstm_hidden_size": 8, "net_arch": [8]})
    update(model)
    for _ in range(5):
        old = twin_of(model.policy)
        observations = last_batch(model).observations
        bounds = range(0, len(observations) + 1, 16)
        before, after = (distribution_along(policy, observations, bounds) for policy in (old, model.policy))
        kls.append(th.distributions.kl_divergence(before, after).mean().item())
        assert model.logger.name_to_value["train/kl_divergence_loss"] == pytest.approx(kls[-1], rel=0.01)
    assert min(kls) > 0.001 and max(kls) <= 0.01


@each([TRPO, GPOMDP, ENAC])
def test_the_defaults_learn_to_recall_a_cue_after_ten_steps(cls):
    model = cls("MlpLstmPolicy", vec(Recall(), 5), seed=0).learn(10_000)
    assert evaluate_policy(model, vec(Recall(), 20, seed=1), 200, deterministic=False)[0] > 0.9


@each([cls for cls in ALL if cls is not NAC])
def test_each_method_trains_the_lstm_and_resumes_in_the_middle_of_an_episode(cls):
    def start():
        return update(small(cls, vec(Drift(length=7), 2), "MlpLstmPolicy", policy_kwargs=SMALL))

    unbroken, broken, file = start(), start(), io.BytesIO()
    broken.save(file)
    resumed, weights = cls.load(file, broken.env, force_reset=False), actor_weights(broken)
    assert_same_weights(update(unbroken, 2), update(resumed, 2))
    assert (actor_weights(resumed) != weights).any()
    assert (resumed.policy.lstm_actor.weight_hh_l0 != broken.policy.lstm_actor.weight_hh_l0).any()


def test_a_model_goes_on_from_blank_states_on_other_envs():
    file = io.BytesIO()
    update(recurrent(TRPO, vec(Probe(length=100), 2))).save(file)
    batch = last_batch(TRPO.load(file, vec(Probe(length=100), 3)))
    assert batch.n_episodes == 3 and not batch.sequences.states.any()


@pytest.mark.parametrize("squash_output", [False, True])
def test_state_dependent_noise_is_scored_as_it_was_drawn(squash_output):
    env, heard = Uneven(VECTOR, ACTION_SPACES["box"]), []
    model = small(TRPO, env, "MlpLstmPolicy", use_sde=True, policy_kwargs=SMALL | {"squash_output": squash_output})
    update(update(model), callback=Hook(step=lambda hook: heard.append(hook.locals["log_probs"].item())))
    np.testing.assert_allclose(model.rollout_buffer.log_probs.ravel(), heard, atol=2e-3)
    assert model.predict(VECTOR.sample())[0] in env.action_space


def test_nac_refuses_memory():
    with pytest.raises(ValueError, match=r"NAC does not take a policy with memory.*true state: use ENAC"):
        NAC("MlpLstmPolicy", Probe())
