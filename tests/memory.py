"""What the tests of policies with memory share. Their reference is torch's own LSTM, run on one sequence at a time."""

import copy
from itertools import pairwise

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pg_extras.policies.spaces import map_leaves, take
from tests.envs import Probe
from tests.support import small

SMALL = {"net_arch": [4], "lstm_hidden_size": 3}


class Recall(gym.Env):
    """A cue of ±1, and then zeros. The action so many steps after the cue is paid 1 if it names the cue."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        is_over, self.t = self.t == self.delay, self.t + 1
        return np.zeros(1, np.float32), float(is_over and action == self.cue), is_over, False, {}


class Uneven(Probe):
    """Its episodes last from 2 to 9 steps."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = int(self.np_random.integers(2, 10))
        return result


class Integrator(nn.Module):
    """A PI controller of the observation's first entry, whose integral leaks."""

    state_size = 1

    def __init__(self, kp=0.3, ki=0.1, kept=0.9):
        super().__init__()
        self.kp, self.ki, self.kept = (nn.Parameter(th.tensor(value)) for value in (kp, ki, kept))

    def forward(self, observations, integral):
        integral = self.kept * integral + observations[:, :1]
        return -self.kp * observations[:, :1] - self.ki * integral, integral


def recurrent(cls, env, policy="MlpLstmPolicy", lstm=None, **kwargs):
    """A small float64 model with random weights, whose actions and values depend much on its state."""
    kwargs = {"policy_kwargs": SMALL | (lstm or {}), "normalize_observations": False} | kwargs
    model, generator = small(cls, env, policy, **kwargs), th.Generator().manual_seed(1)
    with th.no_grad():
        for name, parameter in model.policy.double().named_parameters():
            if "features_extractor" not in name and name != "log_std":
                parameter.copy_(0.8 * th.randn(parameter.shape, generator=generator))
            if "bias_hh" in name:
                parameter.chunk(4)[1].add_(3)  # The forget gates.
    return model


def through(policy, lstm, observations, state=None):
    """An LSTM's outputs over one sequence, and its last state as a row."""
    features = policy.pi_features_extractor(policy.prepare(map_leaves(th.as_tensor, observations)))
    start = None if state is None else tuple(th.as_tensor(state).reshape(2, lstm.num_layers, -1))
    outputs, last = lstm(features, start)
    return outputs, th.stack(last).flatten()


def distribution_along(policy, observations, bounds, states=None, offsets=None):
    """Torch's distribution at each step of a batch. With no states, each sequence starts from zeros."""
    starts = [None] * (len(bounds) - 1) if states is None else states[:, : policy.state_size]
    spans = zip(pairwise(bounds), starts, strict=True)
    outputs = [through(policy, policy.lstm_actor, take(observations, slice(*span)), start)[0] for span, start in spans]
    inner = policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(th.cat(outputs))).distribution
    if isinstance(inner, th.distributions.Normal):
        return th.distributions.Independent(inner, 1)
    return th.distributions.Categorical(logits=inner.logits + (0 if offsets is None else th.as_tensor(offsets)))


def log_probs_of(distribution, actions):
    return distribution.log_prob(th.as_tensor(actions).reshape(distribution.batch_shape + distribution.event_shape))


def gradient(scalar, actor):
    parts = th.autograd.grad(scalar, list(actor.parameters.values()), retain_graph=True, materialize_grads=True)
    return th.cat([part.flatten() for part in parts]).numpy(force=True)


def twin_of(policy):
    """A copy. SB3 keeps the last distribution, whose graph cannot be copied."""
    policy.action_dist.distribution = None
    return copy.deepcopy(policy)
