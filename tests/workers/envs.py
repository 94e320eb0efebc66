"""An env that does to its worker what a file in its folder tells it to."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Orderly(gym.Env):
    """A noisy walk of random length. The file ``<number>_<order>`` is obeyed once, at the third step of an episode."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32), spaces.Box(-1, 1, (1,))

    def __init__(self, folder, number):
        self.folder, self.number, self.pull, self.is_repeatable = Path(folder), number, 0.0, True

    def configure(self, **attributes):
        vars(self).update(attributes)

    def pid(self):
        return os.getpid()

    def observe(self):
        return np.float32([self.x, self.t if self.is_repeatable else np.random.default_rng().random()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t, self.length = (
            (options or {}).get("x", self.np_random.normal()),
            0,
            self.np_random.integers(4, 9),
        )
        return self.observe(), {"length": self.length}

    def step(self, action):
        self.x, self.t = self.x + action[0] + self.pull + 0.1 * self.np_random.normal(), self.t + 1
        for order in self.folder.glob(f"{self.number}_*") if self.t == 3 else ():
            self.obey(order)
        return self.observe(), -(self.x**2), abs(self.x) > 4, self.t == self.length, {"t": self.t}

    def obey(self, order):
        if not order.name.endswith("always"):
            order.unlink()
        if "die" in order.name:
            os.kill(os.getpid(), signal.SIGKILL)
        if "freeze" in order.name:
            os.kill(os.getpid(), signal.SIGSTOP)
        if "hang" in order.name:
            time.sleep(600)
        if "raise" in order.name:
            raise KeyError("the env's own fault")
