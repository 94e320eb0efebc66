"""How an update's time and peak memory grow at ten times the batch, the weights and the envs; and the limits.

    python benchmarks/scaling.py

It exits with an error if anything grows faster than its job, if memory creeps up, or if a limit is not refused.
Memory is what Python and NumPy allocate, which on the fast path is all but the weights themselves.
"""

import gc
import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv
from threadpoolctl import threadpool_limits

import sb3_pg_extras as ours
from sb3_pg_extras.registry import ALGORITHMS

#: Growth allowed for ten times the work, with room for the noise of timing and for caches.
MOST_GROWTH = 15
BATCH_ARGUMENTS = {"n_steps": 1600, "n_episodes": 20, "n_delta": 10}


class Steer(gym.Env):
    """A cheap env whose episodes all have the same length, so that batches are the same size in every method."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, length: int | None = 80) -> None:
        self.length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.t = self.np_random.standard_normal(8, np.float32), 0
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state, self.t = 0.9 * self.state + 0.1 * action.repeat(4), self.t + 1
        return self.state, -float(self.state @ self.state), False, self.t == self.length, {}


def build(name: str, batch: float = 1, width: int = 64, n_envs: int = 1) -> Any:
    """The batch holds the same number of steps however many envs share it."""
    cls = getattr(ours, name)
    sizes = {key: int(size * batch) for key, size in BATCH_ARGUMENTS.items() if key in cls.argument_names()}
    if "n_steps" in sizes:
        sizes["n_steps"] //= n_envs
    env = DummyVecEnv([Steer] * n_envs)
    return cls("MlpPolicy", env, policy_kwargs={"net_arch": [width, width]}, seed=0, **sizes).learn(1)


def cost(model: Any) -> np.ndarray:
    """The seconds and the peak megabytes of one rollout and update."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        model.learn(1, reset_num_timesteps=False)
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    model.learn(1, reset_num_timesteps=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([statistics.median(seconds), peak / 1e6])


def creep(name: str) -> float:
    """The kilobytes held after 200 updates, beyond those held after 40."""
    model, held = build(name, batch=0.2), []
    tracemalloc.start()
    for n_updates in (40, 160):
        model.learn(n_updates * 320, reset_num_timesteps=False)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return (held[1] - held[0]) / 1e3


def growth() -> bool:
    print("| Time, memory | Base | 10x batch | 10x weights | 10x envs | Creep, kB |\n|---|--:|--:|--:|--:|--:|")
    fine = True
    for name in ALGORITHMS.values():
        base = cost(build(name))
        ratios = [cost(build(name, **larger)) / base for larger in ({"batch": 10}, {"width": 216}, {"n_envs": 10})]
        cells, crept = " | ".join(f"{seconds:.1f}x, {memory:.1f}x" for seconds, memory in ratios), creep(name)
        print(f"| {name} | {base[0] * 1e3:.0f} ms, {base[1]:.1f} MB | {cells} | {crept:.0f} |", flush=True)
        # A steps-by-weights matrix of the base policy, in float32, would take 31 MB.
        fine &= np.max(ratios) < MOST_GROWTH and base[1] < 15 and crept < 200
    return fine


def refusals() -> bool:
    """Runs in a process of its own, which may map only 2 GB more than it has at the start."""
    with open("/proc/self/statm") as pages:
        cap = int(pages.read().split()[0]) * resource.getpagesize() + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    huge = {"policy_kwargs": {"net_arch": [1000, 1000], "ortho_init": False}}
    basis = {"policy_kwargs": {"basis": "fourier", "basis_kwargs": {"order": 9}}}
    attempts = {
        "An endless episode": lambda: ours.ENAC("MlpPolicy", Steer(length=None)).learn(),
        "NAC's direct solve, 1M weights": lambda: ours.NAC("MlpPolicy", Steer(), solver="direct", **huge),
        "Instrumented eNAC, 1M weights": lambda: ours.ENAC("MlpPolicy", Steer(), regression="instrumented", **huge),
        "Coordinate differences, 1M weights": lambda: ours.FDPG("MlpPolicy", Steer(), differences="coordinate", **huge),
        "A basis of 10^8 features": lambda: ours.TRPO("LinearPolicy", Steer(), **basis),
    }
    print("\n| Limit | Seconds to refuse |\n|---|--:|")
    ours.TRPO("MlpPolicy", Steer())  # Torch finishes importing with its first optimiser.
    for name, attempt in attempts.items():
        start = time.perf_counter()
        try:
            attempt()
        except ValueError:
            print(f"| {name} | {time.perf_counter() - start:.2f} |", flush=True)
        else:
            return False
    return True


def main() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    fine = growth()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fine &= pool.submit(refusals).result(timeout=60)
    sys.exit(0 if fine else "Something grows faster than its job, or a limit was not refused")


if __name__ == "__main__":
    main()
