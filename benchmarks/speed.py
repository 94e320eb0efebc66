"""Env steps per second of ``learn()``: ours beside sb3-contrib's, and beside the env alone.

    python benchmarks/speed.py [peers] [pixels] [predict] [ceiling] [checks] [--default-threads]

Run it with nothing else on the machine. Sides take turns, and each figure is the median over the turns.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import statistics
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import gymnasium as gym
import numpy as np
import sb3_contrib
import torch
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from threadpoolctl import threadpool_limits

import sb3_pg_extras as ours
from sb3_pg_extras.collection.sb3_internals import local_steps
from sb3_pg_extras.registry import ALGORITHMS

#: sb3-contrib's defaults, where ours differ.
EQUAL = {"n_steps": 2048, "cg_max_steps": 15, "target_kl": 0.01, "sub_sampling_factor": 1}
ZOO_HOPPER = EQUAL | {"n_steps": 1024, "cg_max_steps": 25, "n_critic_updates": 20}
ARS = {"policy": "LinearPolicy", "n_delta": 8, "delta_std": 0.05}


class Catch(gym.Env):
    """Move a paddle under a falling block: a cheap env with image observations."""

    observation_space = gym.spaces.Box(0, 255, (1, 64, 64), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(16)), 8
        return self.picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.row, self.paddle = self.row + 1, min(max(self.paddle + int(action) - 1, 0), 15)
        return self.picture(), float(self.row == 15 and self.paddle == self.column), self.row == 15, False, {}

    def picture(self) -> np.ndarray:
        cells = np.zeros((1, 16, 16), np.uint8)
        cells[0, self.row, self.column] = cells[0, 15, self.paddle] = 255
        return cells.repeat(4, axis=1).repeat(4, axis=2)


class NeverSkips(ours.TRPO):
    """Our TRPO skips its updates once a pole no longer falls, which would flatter its speed."""

    def _can_learn_from(self, batch: ours.Batch) -> bool:
        return True


class Case(NamedTuple):
    name: str
    env: Any
    arguments: dict[str, Any]
    n_steps: int
    n_envs: int = 1
    algorithm: str = "TRPO"
    peer: str = "TRPO"
    normalize: bool = False

    def make_env(self) -> VecEnv:
        env = make_vec_env(self.env, self.n_envs, seed=0)
        return VecNormalize(env) if self.normalize else env

    def model(self, cls: Any) -> Any:
        return cls(env=self.make_env(), seed=0, device="cpu", **{"policy": "MlpPolicy", **self.arguments})


CASES = [
    Case("TRPO, CartPole-v1", "CartPole-v1", EQUAL, 4096),
    Case("TRPO, HalfCheetah-v5", "HalfCheetah-v5", EQUAL, 4096),
    Case("TRPO, HalfCheetah-v5, 16 envs", "HalfCheetah-v5", EQUAL, 1, n_envs=16),
    Case("TRPO, Hopper-v5, the zoo's settings", "Hopper-v5", ZOO_HOPPER, 4096, n_envs=2, normalize=True),
    Case("TRPO, CnnPolicy", Catch, EQUAL | {"policy": "CnnPolicy", "n_steps": 256}, 1),
    Case("FDPG against ARS, linear, CartPole-v1", "CartPole-v1", ARS, 8000, algorithm="FDPG", peer="ARS"),
    Case("PGPE against ARS, linear, CartPole-v1", "CartPole-v1", ARS, 8000, algorithm="PGPE", peer="ARS"),
]


def learner(model: Any, n_steps: int) -> Callable[[], float]:
    """A function that trains on and returns the steps per second."""

    def turn() -> float:
        steps, start = model.num_timesteps, time.perf_counter()
        model.learn(n_steps, reset_num_timesteps=False)
        return (model.num_timesteps - steps) / (time.perf_counter() - start)

    return turn


def stepper(env: VecEnv, n_steps: int = 4096) -> Callable[[], float]:
    """The same for the env alone, under actions drawn beforehand, and stepped as our loop steps it."""
    env.reset()
    actions = np.array(
        [[env.action_space.sample() for _ in range(env.num_envs)] for _ in range(n_steps // env.num_envs)]
    )

    def turn() -> float:
        start = time.perf_counter()
        with local_steps(env, keeps_infos=False):
            for action in actions:
                env.step(action)
        return n_steps / (time.perf_counter() - start)

    return turn


def take_turns(sides: list[Callable[[], float]], n_turns: int) -> list[float]:
    turns = [[side() for side in sides] for _ in range(n_turns)]
    return [statistics.median(speeds) for speeds in zip(*turns, strict=True)]


def peers() -> None:
    print("| Case | Ours | sb3-contrib | Env alone | Ratio |\n|---|--:|--:|--:|--:|")
    for case in CASES:
        models = (
            case.model(NeverSkips if case.algorithm == "TRPO" else getattr(ours, case.algorithm)),
            case.model(getattr(sb3_contrib, case.peer)),
        )
        sides = [learner(model, case.n_steps) for model in models] + [stepper(case.make_env())]
        we, they, env = take_turns(sides, 3 if case.n_steps == 1 else 7)
        print(f"| {case.name} | {we:,.0f} | {they:,.0f} | {env:,.0f} | {we / they:.1f}x |", flush=True)


def pixels() -> None:
    """Both at their defaults. Catch is scored after the timed steps, which are the first of each run."""
    print("| `CnnPolicy` | Our TRPO | SB3's PPO | Ratio | Our return | PPO's |\n|---|--:|--:|--:|--:|--:|")
    for name, make_env, n_turns in [("Catch", lambda: make_vec_env(Catch, seed=0), 6), ("Pong", pong, 1)]:
        models = [cls("CnnPolicy", make_env(), seed=0, device="cpu") for cls in (NeverSkips, PPO)]
        we, they = take_turns([learner(model, 2048) for model in models], n_turns)
        scores = [f"{evaluate_policy(model, make_env(), 200)[0]:.2f}" if name == "Catch" else "" for model in models]
        print(f"| {name} | {we:,.0f} | {they:,.0f} | {we / they:.1f}x | {' | '.join(scores)} |", flush=True)


def pong() -> VecEnv:
    """Ale-py's own env, with its stacks of four 84x84 frames. PPO needs it to reset within the step."""
    return ours.VectorEnvAdapter(AtariVectorEnv("pong", 1, num_threads=1, autoreset_mode="SameStep"))


def predict() -> None:
    print("| `predict`, one observation | Ours, µs | PPO's, µs | Ratio |\n|---|--:|--:|--:|")
    for env, deterministic in itertools.product(("CartPole-v1", "HalfCheetah-v5"), (True, False)):
        models, (observation, _) = [ours.TRPO("MlpPolicy", env).learn(1), PPO("MlpPolicy", env)], gym.make(env).reset()
        calls = [functools.partial(model.predict, observation, deterministic=deterministic) for model in models]
        we, they = take_turns([functools.partial(timeit.timeit, call, number=1000) for call in calls], 7)
        name = f"{env}, {'deterministic' if deterministic else 'sampled'}"
        print(f"| {name} | {we * 1e3:.0f} | {they * 1e3:.0f} | {they / we:.1f}x |", flush=True)


def share_of_ceiling(name: str, one_thread: bool) -> str:
    set_threads(one_thread)
    cells = [name]
    for env in ("CartPole-v1", "HalfCheetah-v5"):
        case = Case(name, env, {}, 8000)
        we, alone = take_turns([learner(case.model(getattr(ours, name)), case.n_steps), stepper(case.make_env())], 3)
        cells.append(f"{we:,.0f} ({we / alone:.0%})")
    # Linux's own figure: getrusage's peak is inherited from the parent process.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return f"| {' | '.join(cells)} | {peak:,.0f} |"


def ceiling(one_thread: bool) -> None:
    """Each class in a process of its own, so that the peak memory is its own."""
    print("| Defaults | CartPole-v1 | HalfCheetah-v5 | Peak memory, MB |\n|---|--:|--:|--:|")
    for name in ALGORITHMS.values():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(share_of_ceiling, name, one_thread).result(), flush=True)


def checks() -> None:
    """Two identical runs take turns, one with the finite-value test and the all-or-nothing copies patched out."""
    print("| Case | Cost of the checks |\n|---|--:|")
    for case in CASES[:2]:
        checked, bare = (learner(case.model(ours.TRPO), 1) for _ in range(2))
        ratios = []
        for _ in range(101):
            with (
                mock.patch(
                    "sb3_pg_extras.collection.collector.quick_finite_test", lambda *_: lambda obs, rewards: True
                ),
                mock.patch("sb3_pg_extras.collection.collector.Collector._refuse_non_finite", lambda *_: None),
                mock.patch("sb3_pg_extras.core.update.all_or_nothing", contextlib.nullcontext),
            ):
                speed = bare()
            ratios.append(speed / checked())
        print(f"| {case.name} | {statistics.median(ratios) - 1:.1%} |", flush=True)


def set_threads(one_thread: bool) -> None:
    if one_thread:
        torch.set_num_threads(1)
        threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["peers", "pixels", "predict", "ceiling", "checks"])
    parser.add_argument("--default-threads", action="store_true", help="leave torch's and NumPy's threads alone")
    arguments = parser.parse_args()
    one_thread = not arguments.default_threads
    set_threads(one_thread)
    tables = {
        "peers": peers,
        "pixels": pixels,
        "predict": predict,
        "ceiling": lambda: ceiling(one_thread),
        "checks": checks,
    }
    for name in arguments.tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
