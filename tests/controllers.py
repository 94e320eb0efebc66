"""Controllers, and a plant that records what they do."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn


class Affine(nn.Module):
    def __init__(self, gain=((0.0, 0.0),), dtype=th.float32):
        super().__init__()
        self.gain = nn.Parameter(th.tensor(np.array(gain), dtype=dtype))

    def forward(self, observations):
        return observations @ self.gain.T


class Named(nn.Module):
    """On ``Target``, the best values are 0.003 and 2,000."""

    def __init__(self, small=0.001, large=0.0):
        super().__init__()
        self.small, self.large = nn.Parameter(th.tensor(small)), nn.Parameter(th.tensor(large))

    def forward(self, observations):
        return self.small * observations[:, 0] + self.large * observations[:, 1]


class BlackBox(Named):
    """The same law, for one observation at a time and out of autograd's sight."""

    def forward(self, observations):
        first, second = observations[0].numpy()
        return np.array([self.small.item() * first + (self.large.item() * second if second != 0 else 0)])


class Target(gym.Env):
    """Pays for actions near ``0.003 x + 2000 y``, where x is about 1,000 and y about 0.001.

    Each episode first shows (1, 0) and then (0, 1), and pays nothing for those. ``played`` keeps the two answers,
    which are the parameters of a controller that acts without noise.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, shows_parameters=False):
        self.first, self.played = 0 if shows_parameters else 2, []
        self.action_space = spaces.Box(-1e4, 1e4, (1,)) if shows_parameters else spaces.Box(-10, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.states = np.float32([[1, 0], [0, 1], *self.np_random.normal(size=(9, 2)) * [1e3, 1e-3]])
        self.time = self.first
        return self.states[self.time], {}

    def step(self, action):
        reward = -((float(action[0]) - self.states[self.time] @ [0.003, 2000]) ** 2)
        if self.time < 2:
            self.played.append(float(action[0]))
            reward = 0.0
        self.time += 1
        return self.states[self.time], reward, False, self.time == 10, {}


gym.register("Target-v0", Target)


def tuner(cls, controller=None, env=None, arguments=None, **policy_kwargs):
    policy_kwargs = {"controller": controller or Named(), "net_arch": [8], **policy_kwargs}
    return cls("ControllerPolicy", env or Target(), policy_kwargs=policy_kwargs, **{"seed": 0, **(arguments or {})})


def values(model):
    return np.concatenate([each.numpy(force=True).ravel() for each in model.policy.controller.parameters()])
