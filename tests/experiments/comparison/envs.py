"""An env that the tests can make fail or wait, in whichever process it runs. Importing this module registers it."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_info


class Noisy(gym.Env):
    """
    Pays for action 1, plus noise from every global generator, so any disturbance of those changes the return.

    A file in the folder ``orders``, such as ``raise_2``, acts on the run with that seed. ``wait`` lasts until the file
    is gone, and leaves the process's id in ``pid_2``.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, orders=None, length=4):
        self.orders, self.length = orders, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.orders and seed is not None:
            self.obey(Path(self.orders), seed)
        self.time = 0
        return self.observe(), {}

    def obey(self, orders, seed):
        assert {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())} == {1}
        if (orders / f"raise_{seed}").exists():
            raise RuntimeError("the simulator\nbroke")
        if (orders / f"die_{seed}").exists():
            os._exit(7)
        if (orders / f"wait_{seed}").exists():
            (note := orders / f"note_{seed}").write_text(str(os.getpid()))
            note.replace(orders / f"pid_{seed}")
        while (orders / f"wait_{seed}").exists():
            time.sleep(0.02)

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def step(self, action):
        self.time += 1
        noise = random.random() + np.random.random() + torch.rand(()).item()
        return self.observe(), float(action) + noise, self.time == self.length, False, {}


class Counting(Noisy):
    """Episode number i lasts one step and pays i."""

    episodes = 0

    def step(self, action):
        self.episodes += 1
        return self.observe(), float(self.episodes), True, False, {}


class Paying(Noisy):
    """One state and one step, which pays the action plus the last seed that the env was given."""

    def observe(self):
        return np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.pay = self.pay if seed is None else seed
        return super().reset(seed=seed)

    def step(self, action):
        return self.observe(), self.pay + float(action), True, False, {}


gym.register("Noisy-v0", entry_point=Noisy)
gym.register("Counting-v0", entry_point=Counting)
gym.register("Paying-v0", entry_point=Paying)
