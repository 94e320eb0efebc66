"""Plants with random starts and noise, each with a hand-written controller that works, but not well.

A plant's equations take one number or an array for each state variable, so they run one episode or many at once.
"""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch as th
from torch import nn


class Plant:
    """``start`` takes uniform numbers in ±1, and ``advance`` takes standard normal ones."""

    n_steps, n_uniform, n_normal, n_actions = 60, 2, 2, 1
    low: float
    high: float
    #: The controller's parameters, where they start.
    parameters: ClassVar[dict]

    def start(self, uniform):
        """The first state."""

    def observe(self, state):
        """What the controller sees."""
        return state

    def advance(self, state, action, normal):
        """The next state, and the step's cost."""

    def law(self, p, x):
        """The actions, from the module ``p`` that holds the parameters, and a row for each observed variable."""


class Oven(Plant):
    """A heater with a lag, under a PID. Only its set point is random."""

    low, high, n_uniform, n_normal = 0, 400, 1, 0
    parameters: ClassVar = {"kp": 5.0, "ki": 0.2, "kd": 0.0}

    def start(self, uniform):
        zero, rise = 0 * uniform[0], 30 + 10 * uniform[0]
        return rise, zero, zero, zero, rise

    def observe(self, state):
        return state[:3]

    def advance(self, state, action, normal):
        error, integral, _, heat, rise = state
        heat = heat + 0.3 * (action[0] - heat)
        change = 0.06 * (rise - error) - 0.012 * heat
        return (error + change, integral + error + change, change, heat, rise), abs(error + change) / 10

    def law(self, p, x):
        return p.kp * x[0] + p.ki * x[1] + p.kd * x[2]


class Motor(Plant):
    """A motor's speed in rpm under a random load, with friction and a noisy sensor. PI with feedforward."""

    low, high = -24, 24
    parameters: ClassVar = {"kp": 0.002, "ki": 0.0001, "feedforward": 0.0}

    def start(self, uniform):
        zero, target = 0 * uniform[0], 1500 + 600 * uniform[0]
        return target, zero, target, zero, zero, 10 + 8 * uniform[1]

    def observe(self, state):
        return state[:3]

    def advance(self, state, action, normal):
        _, integral, target, speed, current, load = state
        current = current + 0.5 * (action[0] - 0.005 * speed - current)
        speed = speed + 14 * current - load - 6 * np.tanh(speed / 50) + 4 * normal[0]
        error = target - speed + 10 * normal[1]
        return (error, integral + error, target, speed, current, load), abs(target - speed) / 1000

    def law(self, p, x):
        return p.kp * x[0] + p.ki * x[1] + p.feedforward * x[2]


class Tanks(Plant):
    """A pump fills a tank that drains into a second, whose level is to be held. PID with an offset."""

    low, high, n_steps = 0, 1, 80
    parameters: ClassVar = {"kp": 0.01, "ki": 0.001, "kd": 0.0, "offset": 0.1}

    def start(self, uniform):
        zero, level, target = 0 * uniform[0], 8 + 4 * uniform[0], 20 + 4 * uniform[1]
        return target - level, zero, zero, level, level, target

    def observe(self, state):
        return state[:3]

    def advance(self, state, action, normal):
        before, integral, _, upper, lower, target = state
        through, out = 0.5 * np.sqrt(np.maximum(upper, 0)), 0.5 * np.sqrt(np.maximum(lower, 0))
        upper, lower = upper + 5 * action[0] - through + 0.1 * normal[0], lower + through - out
        error = target - lower + 0.03 * normal[1]
        return (error, integral + error, error - before, upper, lower, target), abs(target - lower) / 10

    def law(self, p, x):
        return p.kp * x[0] + p.ki * x[1] + p.kd * x[2] + p.offset


class Crane(Plant):
    """A trolley must bring a swinging load to rest, in wind. State feedback that starts blind to the swing."""

    low, high, n_steps, n_normal = -2000, 2000, 80, 1
    parameters: ClassVar = {"position": 40.0, "speed": 100.0, "angle": 0.0, "swing": 0.0}

    def start(self, uniform):
        return 4 + 2 * uniform[0], 0 * uniform[0], 0.15 * uniform[1], 0 * uniform[0]

    def advance(self, state, action, normal):
        position, speed, angle, swing = state
        push = action[0] / 600
        speed = speed + 0.15 * (push - 0.1 * speed)
        swing = swing - 0.15 * (9.81 * np.sin(angle) + push * np.cos(angle)) / 4 + 0.005 * normal[0]
        position, angle = position + 0.15 * speed, angle + 0.15 * swing
        return (position, speed, angle, swing), 0.1 * position**2 + 10 * angle**2 + 0.02 * push**2

    def law(self, p, x):
        return -(p.position * x[0] + p.speed * x[1] + p.angle * x[2] + p.swing * x[3])


class Lane(Plant):
    """A car with slow steering keeps its lane at a random speed. Each gain is scheduled on the speed."""

    low, high, n_uniform, n_normal = -0.1, 0.1, 3, 1
    parameters: ClassVar = {"offset": 0.002, "heading": 0.05, "offset_when_slow": 0.0, "heading_when_slow": 0.0}

    def start(self, uniform):
        return 1.5 * uniform[0], 0.05 * uniform[1], 20 + 10 * uniform[2], 0 * uniform[0]

    def observe(self, state):
        return state[:3]

    def advance(self, state, action, normal):
        offset, heading, speed, wheel = state
        wheel = wheel + 0.4 * (action[0] - wheel)
        heading = heading + 0.1 * speed * np.tan(wheel) / 2.8 + 0.002 * normal[0]
        offset = offset + 0.1 * speed * np.sin(heading)
        return (offset, heading, speed, wheel), offset**2 + 0.02 * (speed**2 * wheel / 2.8) ** 2

    def law(self, p, x):
        return -(p.offset + p.offset_when_slow / x[2]) * x[0] - (p.heading + p.heading_when_slow / x[2]) * x[1]


class Balance(Plant):
    """A pole on a cart, which is unstable: too long a step in the gains lets it fall. State feedback."""

    low, high, n_steps, n_normal = -15, 15, 80, 1
    parameters: ClassVar = {"position": 0.1, "speed": 0.3, "angle": 15.0, "swing": 2.0}

    def start(self, uniform):
        return uniform[0], 0 * uniform[0], 0.08 * uniform[1], 0 * uniform[0]

    def advance(self, state, action, normal):
        position, speed, angle, swing = state
        speed = speed + 0.04 * action[0]
        swing = swing + 0.04 * (9.81 * np.sin(angle) - action[0] * np.cos(angle)) + 0.01 * normal[0]
        position, angle = position + 0.04 * speed, angle + 0.04 * swing
        cost = np.minimum(position**2 + 10 * angle**2 + 0.01 * action[0] ** 2, 20)
        return (position, speed, angle, swing), cost

    def law(self, p, x):
        return p.position * x[0] + p.speed * x[1] + p.angle * x[2] + p.swing * x[3]


class ViaPoint(Plant):
    """A joint must pass 1.5 rad after 0.4 s and rest at 1 rad after 1 s, with little acceleration.

    The controller is a movement primitive: a spring to the goal, plus ten bumps in time whose weights start at 0.
    """

    low, high, n_steps, n_normal = -150, 150, 50, 1
    parameters: ClassVar = {"weights": [0.0] * 10}
    centers = th.linspace(0, 1, 10)

    def start(self, uniform):
        return 0.1 * uniform[0], 0.2 * uniform[1], 0 * uniform[0]

    def advance(self, state, action, normal):
        angle, speed, time = state
        speed = speed + 0.02 * action[0] + 0.02 * normal[0]
        angle, time = angle + 0.02 * speed, time + 0.02
        misses = (abs(time - 0.4) < 0.01) * (angle - 1.5) ** 2 + (time > 0.99) * ((angle - 1) ** 2 + 0.1 * speed**2)
        return (angle, speed, time), 100 * misses + 1e-4 * action[0] ** 2

    def law(self, p, x):
        bumps = th.softmax(-50 * (x[2][:, None] - self.centers) ** 2, dim=1)
        return 36 * (1 - x[0]) - 12 * x[1] + bumps @ p.weights


class Controller(nn.Module):
    def __init__(self, plant):
        super().__init__()
        self.plant = plant
        for name, value in plant.parameters.items():
            self.register_parameter(name, nn.Parameter(th.tensor(value)))

    def forward(self, observations):
        return self.plant.law(self, observations.unbind(1))


class PlantEnv(gym.Env):
    def __init__(self, plant):
        self.plant, self.n_episodes = plant, 0
        n_observed = len(plant.observe(plant.start(np.zeros(plant.n_uniform))))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n_observed,))
        self.action_space = gym.spaces.Box(plant.low, plant.high, (plant.n_actions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        uniform, self.normal = random_numbers(self.plant, self.np_random)
        self.state, self.age = self.plant.start(uniform), 0
        return np.float32(self.plant.observe(self.state)), {}

    def step(self, action):
        self.state, cost = self.plant.advance(self.state, action.astype(float), self.normal[self.age])
        self.age += 1
        is_over = self.age == self.plant.n_steps
        self.n_episodes += is_over
        return np.float32(self.plant.observe(self.state)), -float(cost), False, is_over, {}


def random_numbers(plant, rng):
    """All that one episode draws."""
    return rng.uniform(-1, 1, plant.n_uniform), rng.standard_normal((plant.n_steps, plant.n_normal))


@th.no_grad()
def play(plant, act, seeds):
    """The return of each of the episodes that ``PlantEnv`` plays from these seeds, and all their observations."""
    draws = [random_numbers(plant, np.random.default_rng(seed)) for seed in seeds]
    uniform, normal = (np.stack(part, axis=-1) for part in zip(*draws, strict=True))
    state, total, seen = plant.start(uniform), 0, []
    for noise in normal:
        seen.append(np.float32(plant.observe(state)).T)
        actions = np.asarray(act(th.from_numpy(seen[-1])), dtype=float).reshape(len(seeds), -1)
        state, cost = plant.advance(state, actions.T.clip(plant.low, plant.high), noise)
        total = total - cost
    return total, np.vstack(seen)
