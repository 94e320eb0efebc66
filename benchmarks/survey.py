"""What each feature costs, on an env that costs next to nothing: microseconds of ours for each env step.

    python benchmarks/survey.py [WORD ...]   only the rows whose names hold one of the words

Run it with nothing else on the machine.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from speed import learner, set_threads
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_pg_extras as ours
from sb3_pg_extras.registry import ALGORITHMS


def box(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,))


class Replay(gym.vector.VectorEnv):
    """Plays back 100 steps of random observations and rewards, whatever the actions are."""

    def __init__(self, n_envs: int, observations: spaces.Space, actions: spaces.Space, has_masks: bool) -> None:
        self.num_envs, self.single_observation_space, self.single_action_space = n_envs, observations, actions
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}
        (space := batch_space(observations, n_envs)).seed(0)
        self.observations = [space.sample() for _ in range(101)]
        self.rewards = np.random.default_rng(0).normal(size=(101, n_envs))
        if has_masks:
            self.action_masks = np.tile(np.arange(spaces.flatdim(actions)) > 0, (n_envs, 1))

    def reset(self, **_: Any) -> tuple[Any, dict]:
        self.t = 0
        return self.observations[0], {}

    def step(self, actions: np.ndarray) -> tuple:
        self.t += 1
        ended = np.full(self.num_envs, self.t == 100)
        return self.observations[self.t], self.rewards[self.t], ended, ended, {}


def model(
    n_envs: int,
    cls: Any = ours.TRPO,
    policy: str = "MlpPolicy",
    observations: spaces.Space | None = None,
    actions: spaces.Space | None = None,
    has_masks: bool = False,
    **arguments: Any,
) -> Any:
    return cls(policy, Replay(n_envs, observations or box(4), actions or box(2), has_masks), seed=0, **arguments)


def basis(name: str) -> dict[str, Any]:
    return {"policy": "LinearPolicy", "policy_kwargs": {"basis": name}}


LEARNING: dict[str, dict[str, Any]] = {
    **{name: {"cls": getattr(ours, name)} for name in ALGORITHMS.values()},
    "TRPO, Dict observations": {
        "policy": "MultiInputPolicy",
        "observations": spaces.Dict(position=box(4), speed=box(4), mode=spaces.Discrete(5)),
    },
    "TRPO, masks over 10 actions": {"actions": spaces.Discrete(10), "has_masks": True},
    "TRPO, gSDE": {"use_sde": True, "sde_sample_freq": 4},
    **{f"TRPO, {name} basis": basis(name) for name in ("identity", "polynomial", "radial", "fourier")},
    "TRPO, 256x256": {"policy_kwargs": {"net_arch": [256, 256]}},
    "TRPO, 348 inputs and 17 actions": {"observations": box(348), "actions": box(17)},
}


def microseconds_a_step(n_envs: int, settings: dict[str, Any]) -> str:
    turn = learner(model(n_envs, **settings).learn(1), 1)
    return f"{1e6 / statistics.median(turn() for _ in range(3)):.1f}"


def milliseconds(function: Callable[[], Any]) -> str:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e3:.1f}"


def files_and_evaluation() -> None:
    print("\n| Milliseconds | `save` | `load` | `evaluate_policy`, 1,000 steps |\n|---|--:|--:|--:|")
    large = {"observations": box(348), "actions": box(17), "policy_kwargs": {"net_arch": [512, 256, 128]}}
    for name, settings in {"64x64, 4 inputs": {}, "512x256x128, 348 inputs": large}.items():
        with tempfile.TemporaryDirectory() as folder:
            trained, path = model(1, n_steps=128, **settings).learn(1), Path(folder, "model")
            calls = [lambda: trained.save(path), lambda: ours.load(path)]  # noqa: B023
            calls.append(lambda: evaluate_policy(trained, trained.env, 10))  # noqa: B023
            print(f"| {name} | {' | '.join(map(milliseconds, calls))} |", flush=True)


if __name__ == "__main__":
    set_threads(one_thread=True)
    words = sys.argv[1:] or [""]
    print("| Microseconds a step | 1 env | 256 envs |\n|---|--:|--:|")
    for name, settings in LEARNING.items():
        if any(word in name for word in words):
            print(f"| {name} | {' | '.join(microseconds_a_step(n, settings) for n in (1, 256))} |", flush=True)
    if any(word in "save load evaluate" for word in words):
        files_and_evaluation()
