"""Small envs whose right answers can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(-10, 10, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
MIXED = spaces.Dict(a=spaces.Discrete(3, start=2), b=VECTOR, c=spaces.MultiDiscrete([2, 3]), d=spaces.MultiBinary(2))
ACTION_SPACES = {
    "box": spaces.Box(np.float32([-1, 2]), np.float32([1, 8])),
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(3),
}


class Probe(gym.Env):
    """Random observations, a reward that depends on the action, and a refusal of any action outside its space."""

    def __init__(self, observation_space=VECTOR, action_space=ACTION_SPACES["discrete"], length=5, scale=1.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.scale, self.actions = length, scale, []

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reward(self, action):
        return self.scale * (float(np.sum(action)) + self.np_random.random())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(np.copy(action))
        self.t += 1
        return self.observe(), self.reward(action), False, self.t == self.length, {}


class Drift(gym.Env):
    """A point to keep near 0, the same in every episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, action_dim=1, length=8, scale=1.0):
        self.action_space = spaces.Box(-1, 1, (action_dim,), np.float32)
        self.length, self.scale, self.n_steps = length, scale, 0

    def reset(self, *, seed=None, options=None):
        self.x, self.t = 1.0, 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.x, 3 + self.t], np.float32)

    def step(self, action):
        self.x, self.t, self.n_steps = self.x + 0.3 * float(np.mean(action)), self.t + 1, self.n_steps + 1
        return self.observe(), -self.scale * self.x**2, False, self.t == self.length, {}


class Scripted(gym.Env):
    """Pays the given rewards in turn and then ends with the given flags. The observation is the step's number."""

    action_space = spaces.Discrete(2)

    def __init__(self, rewards, terminated=True, truncated=False):
        self.rewards, self.flags = rewards, (terminated, truncated)
        self.observation_space = spaces.Discrete(len(rewards) + 1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t, self.rewards[self.t - 1], *(self.flags if self.t == len(self.rewards) else (False, False)), {}


class ShortOrLong(Probe):
    """Each episode lasts 1 or 20 steps, at even odds."""

    def observe(self):
        return np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = 1 if self.np_random.random() < 0.5 else 20
        return result


class Faulty(gym.Wrapper):
    """Passes the result of its ``at``-th step through ``fault``, once."""

    def __init__(self, env, at, fault):
        super().__init__(env)
        self.at, self.fault, self.count = at, fault, 0

    def step(self, action):
        result = self.env.step(action)
        self.count += 1
        return self.fault(*result) if self.count == self.at else result


class Masked(Probe):
    """Forbids a different value of each choice at each step, and checks that none is sent."""

    def sizes(self):
        space = self.action_space
        if isinstance(space, spaces.MultiBinary):
            return [2] * space.n
        return list(getattr(space, "nvec", [getattr(space, "n", 0)]))

    def action_masks(self):
        return np.concatenate([np.arange(size) != (self.t + i) % 3 for i, size in enumerate(self.sizes())])

    def step(self, action):
        chosen = np.cumsum([0, *self.sizes()[:-1]]) + np.ravel(action) - getattr(self.action_space, "start", 0)
        assert self.action_masks()[chosen].all(), "a masked action was sent"
        return super().step(action)


class Flat(Probe):
    def reward(self, action):
        return self.scale


class Sensors(gym.Env):
    """One step, which pays for an action near 0.4 times the sum of two signals. ``distort`` makes their readings."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, distort=lambda signals, _: signals, action_space=None):
        self.distort, self.n_steps = distort, 0
        self.action_space = action_space or spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signals = self.np_random.uniform(-1, 1, 2)
        return self.distort(self.signals, self.n_steps), {}

    def step(self, action):
        self.n_steps += 1
        return self.signals, -(float(np.mean(action) - 0.4 * self.signals.sum()) ** 2), True, False, {}


def resting(until, jitter=1e-5):
    """The second signal itself rests at first, so its reading says nothing of use until it moves."""
    return lambda signals, n_steps: np.multiply(signals, [1, jitter if n_steps < until else 1], out=signals)


def outlier(at, size=9999.0):
    return lambda signals, n_steps: np.full(2, size) if n_steps == at else signals
