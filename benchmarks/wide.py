"""256 native CartPoles: TRPO beside PPO, and PGPE beside EvoTorch's.

    python benchmarks/wide.py [steps] [solve] [pgpe] [--default-threads]

Run it with nothing else on the machine. Sides take turns, and each figure is a median.
SBX compiles anew for each model. The table of steps leaves that out, and the one of solving has it both ways.
"""

import argparse
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

if "--default-threads" not in sys.argv:
    # XLA has no setting that holds it to one thread, so the whole process gets one core.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import gymnasium as gym
import sbx
import stable_baselines3 as sb3
import torch
from evotorch.algorithms import PGPE
from evotorch.neuroevolution import VecGymNE
from speed import NeverSkips, learner, set_threads, take_turns
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

import sb3_pg_extras as ours

N_ENVS = 256
PPO_SETTINGS = {
    "4 epochs of 2,048": {"n_steps": 32, "n_epochs": 4, "batch_size": 2048},
    "4 epochs of 2,048, rate 0.003": {"n_steps": 32, "n_epochs": 4, "batch_size": 2048, "learning_rate": 3e-3},
    "4 epochs of 512, rate 0.003": {"n_steps": 32, "n_epochs": 4, "batch_size": 512, "learning_rate": 3e-3},
    "16 steps, 2 epochs of 512, rate 0.003": {"n_steps": 16, "n_epochs": 2, "batch_size": 512, "learning_rate": 3e-3},
}


class ThinAdapter(ours.VectorEnvAdapter):
    """The cheapest ``VecEnv`` around the native env. It skips the infos, all of which PPO would read."""

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self.env.step(self._actions)
        return observations, rewards, terminated | truncated, [{}] * self.num_envs


def cartpoles(n_envs: int = N_ENVS) -> Any:
    return gym.make_vec("CartPole-v1", n_envs)


def ppo(library: Any, settings: str, seed: int) -> Any:
    return library.PPO("MlpPolicy", ThinAdapter(cartpoles()), seed=seed, device="cpu", **PPO_SETTINGS[settings])


def steps() -> None:
    models = [NeverSkips("MlpPolicy", cartpoles(), seed=0)]
    models += [ppo(library, "4 epochs of 2,048", 0) for library in (sbx, sb3)]
    we, *they = take_turns([learner(model.learn(1), 100_000) for model in models], 5)
    print("| Steps a second | Our TRPO | SBX's PPO | SB3's PPO | Ratio |\n|---|--:|--:|--:|--:|")
    print(f"| 256 CartPoles | {we:,.0f} | {they[0]:,.0f} | {they[1]:,.0f} | {we / max(they):.1f}x |")


class Stopwatch(BaseCallback):
    """Scores the deterministic policy after each update, with the clock stopped, and ends training at 475."""

    def __init__(self) -> None:
        super().__init__()
        self.env: VecEnv = ours.VectorEnvAdapter(cartpoles(20))
        self.laps: list[float] = []
        self.is_solved = False

    @property
    def seconds(self) -> float:
        return sum(self.laps)

    def without_compiling(self, usual_lap: float) -> float:
        return self.seconds - self.laps[1] + usual_lap if self.is_solved else float("inf")

    def _on_training_start(self) -> None:
        self.since = time.perf_counter()

    def _on_rollout_start(self) -> None:
        self.laps.append(time.perf_counter() - self.since)
        self.env.seed(1000)
        self.is_solved = evaluate_policy(self.model, self.env, 20)[0] >= 475  # type: ignore[operator]
        self.since = time.perf_counter()

    def _on_step(self) -> bool:
        return not self.is_solved


def seconds_to_solve(make: Callable[[int], Any]) -> str:
    make(100).learn(1, Stopwatch())
    watches = [Stopwatch() for _ in range(5)]
    for seed, watch in enumerate(watches):
        make(seed).learn(500_000, watch)
    seconds = statistics.median(watch.seconds if watch.is_solved else float("inf") for watch in watches)
    # The first update is the one that compiles, so it is counted as if it had taken as long as a later one.
    lap = statistics.median(lap for watch in watches for lap in watch.laps[2:])
    warm = statistics.median(watch.without_compiling(lap) for watch in watches)
    return f"{seconds:.2f} | {warm:.2f} | {statistics.median(watch.num_timesteps for watch in watches):,}"


def solve() -> None:
    print("| To a return of 475 | Seconds | Without compiling | Steps |\n|---|--:|--:|--:|")
    print(f"| Our TRPO, defaults | {seconds_to_solve(lambda seed: ours.TRPO('MlpPolicy', cartpoles(), seed=seed))} |")
    for name, library in (("SBX", sbx), ("SB3", sb3)):
        for settings in list(PPO_SETTINGS)[1:]:
            found = seconds_to_solve(lambda seed: ppo(library, settings, seed))  # noqa: B023
            print(f"| {name}'s PPO, {settings} | {found} |", flush=True)


def evotorch_learner(hidden: list[int]) -> Callable[[], float]:
    sizes = zip([4, *hidden], [*hidden, 2], strict=True)
    network = " >> Tanh() >> ".join(f"Linear({n_in}, {n_out})" for n_in, n_out in sizes)
    problem = VecGymNE(lambda num_envs, **_: cartpoles(num_envs), network, max_num_envs=N_ENVS, device="cpu")
    searcher = PGPE(problem, popsize=2 * N_ENVS, center_learning_rate=0.02, stdev_learning_rate=0.1, stdev_init=0.05)

    def turn() -> float:
        before, start = problem.interaction_count, time.perf_counter()
        searcher.step()
        return (problem.interaction_count - before) / (time.perf_counter() - start)

    turn()
    return turn


def kept_steps_learner(model: Any) -> Callable[[], float]:
    """EvoTorch counts only the steps of the episodes that it learns from, so the same is done here."""

    def turn() -> float:
        start = time.perf_counter()
        model.learn(1, reset_num_timesteps=False)
        return model.rollout_buffer.buffer_size / (time.perf_counter() - start)

    turn()
    return turn


def pgpe() -> None:
    print("| PGPE, steps learned from a second | Ours | EvoTorch | Ratio |\n|---|--:|--:|--:|")
    for name, policy, hidden in [("Linear", "LinearPolicy", []), ("64x64", "MlpPolicy", [64, 64])]:
        sides = [kept_steps_learner(ours.PGPE(policy, cartpoles(), seed=0)), evotorch_learner(hidden)]
        we, they = take_turns(sides, 9)
        print(f"| {name} | {we:,.0f} | {they:,.0f} | {we / they:.1f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["steps", "solve", "pgpe"])
    parser.add_argument("--default-threads", action="store_true", help="leave every library's threads alone")
    arguments = parser.parse_args()
    set_threads(not arguments.default_threads)
    torch.manual_seed(0)
    logging.getLogger("evotorch").setLevel(logging.WARNING)
    for table in arguments.tables:
        {"steps": steps, "solve": solve, "pgpe": pgpe}[table]()
        print()
