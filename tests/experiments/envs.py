"""Small envs, wrappers and callbacks that the tests name in configs. Importing this module registers the envs."""

import contextlib
import os
import random
import signal

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

import sb3_pg_extras


class Steps(gym.Env):
    """Episodes of ``length`` steps that pay ``pay`` a step, and 1 more for action 1. Observations are far from 0."""

    metadata = {"render_modes": ["human"], "render_fps": 1}  # noqa: RUF012
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, length=4, pay=0.0, fail_at=None, render_mode=None):
        self.length, self.pay, self.fail_at, self.render_mode = length, pay, fail_at, render_mode
        self.total_steps = 0

    def observe(self):
        return np.array([100.0 + self.time, -50.0 * (self.time % 2)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.total_steps += 1
        if self.total_steps == self.fail_at:
            raise RuntimeError("the simulator\nbroke")
        if self.render_mode == "human":
            print("frame")
            os.write(1, b"as from C\n")
        return self.observe(), self.pay + float(action == 1), self.time == self.length, False, {"is_success": True}


class Masked(Steps):
    """One action is legal at a time, and any other is an error."""

    def action_masks(self):
        return np.arange(3) == self.time % 3

    def step(self, action):
        assert self.action_masks()[action], "a masked action was sent"
        return super().step(action)


class Pixels(Steps):
    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def observe(self):
        return np.full((36, 36, 1), self.time, np.uint8)


class Named(Steps):
    observation_space = gym.spaces.Dict({"state": Steps.observation_space})

    def observe(self):
        return {"state": super().observe()}


class Drawn(Steps):
    """Draws its pay from NumPy's global generator as it is built."""

    def __init__(self):
        super().__init__(pay=np.random.random())


class Wandering(Steps):
    """Draws from every global generator as it is built and at each step, and counts its resets whatever the seed."""

    def __init__(self):
        super().__init__(pay=self.draw())
        self.resets = 0

    def draw(self):
        return random.random() + np.random.random() + torch.rand(()).item()

    def reset(self, **kwargs):
        self.resets += 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation + np.float32(self.draw()), reward + self.draw() + self.resets, *rest


class Lives(Steps):
    """As an Atari game: a point a step, and a life lost every 5 steps. With ``regained``, each is soon given back."""

    def __init__(self, length=15, regained=False, max_num_frames_per_episode=None):
        super().__init__(length)
        self.ale, self.regained = self, regained

    def lives(self):
        return 3 - (self.time % 5 == 4) if self.regained else 3 - self.time // 5

    def step(self, action):
        assert self.total_steps < 50_000, "the episode never ends"
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, 1.0, terminated, truncated, {"lives": self.lives()}


class EndAt(gym.Wrapper):
    def __init__(self, env, time):
        super().__init__(env)
        self.end = time

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.time == self.end, truncated, info


class Mine(sb3_pg_extras.TRPO):
    """A user's subclass."""


class TRPO(sb3_pg_extras.TRPO):
    """A user's subclass with the name of its base, which predicts only the action that pays."""

    def predict(self, observation, *args, **kwargs):
        return np.ones(len(observation), int), None


class Scale(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Signal(BaseCallback):
    """Send this process a signal at a number of steps."""

    def __init__(self, name, at):
        super().__init__()
        self.number, self.at = signal.Signals[name], at

    def _on_step(self):
        if self.num_timesteps == self.at:
            signal.raise_signal(self.number)
        return True


class NativeSteps(gym.vector.VectorEnv):
    """A native vector env in the next-step mode. Env i's episodes last 3 + i % 2 steps, which pay 1 each.

    It has one observation more than ``Steps``, so a model of one cannot run on the other.
    """

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    single_action_space = Steps.action_space

    def __init__(self, num_envs, length=3):
        self.num_envs, self.lengths = num_envs, length + np.arange(num_envs) % 2

    def observe(self):
        return np.repeat(self.time[:, None], 3, axis=1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(self.num_envs, int)
        return self.observe(), {}

    def step(self, actions):
        self.time = np.where(self.time == self.lengths, 0, self.time + 1)
        return self.observe(), 1.0 * (self.time > 0), self.time == self.lengths, np.zeros(self.num_envs, bool), {}


class DiesOnce(gym.Wrapper):
    """Ends its process at its 13th step, if it can delete a file."""

    def __init__(self, env, order):
        super().__init__(env)
        self.order = order

    def step(self, action):
        if self.unwrapped.total_steps == 12:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self.order)
                os._exit(1)
        return self.env.step(action)


gym.register("Native-v0", entry_point=Steps, vector_entry_point=NativeSteps)
for env_class in (Steps, Masked, Pixels, Named, Drawn, Wandering, Lives):
    gym.register(f"{env_class.__name__}-v0", entry_point=env_class)
gym.register("space/Steps-v0", entry_point=Steps)
