"""The seconds that TRPO's defaults need to reach the final return of SB3's PPO with the zoo's config.

    python benchmarks/time_to_result.py

PPO's whole runs come from ``python benchmarks/returns.py run PPO``. They take about two hours, so other programs may
share the machine with them. This script times a few of PPO's updates again, in turn with TRPO, and needs the machine
to itself. Each row goes to a CSV file as it finishes. To measure afresh, delete that file.
"""

import csv
import statistics
import time
from collections.abc import Callable

import gymnasium as gym
import torch
from returns import PPO, PPO_CONFIG, PPO_TASKS, ROOT, Experiment
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from threadpoolctl import threadpool_limits

from sb3_pg_extras import TRPO
from sb3_pg_extras.experiments import make_env, make_model, resolve_config

RESULTS = ROOT / "benchmarks" / "results" / "time_to_result.csv"
COLUMNS = ("env", "seed", "ppo_seconds_idle", "trpo_steps", "trpo_seconds", "is_reached")
#: TRPO is scored after each piece of this many steps, and gets no more steps than PPO.
PIECE, BUDGET = 20_480, 1_000_000
N_EPISODES = 20
#: On Hopper-v5, PPO learns only to stand still, which is too easy to match. This is the zoo's own result on Hopper-v3.
LEAST_TARGETS = {"Hopper-v5": 2410}


def seconds_to_learn(model: BaseAlgorithm, n_steps: int) -> float:
    start = time.perf_counter()
    model.learn(n_steps, reset_num_timesteps=False)
    return time.perf_counter() - start


def ppo_seconds(env: str, seed: int) -> float:
    """A whole run's time at the speed of the updates after the first. Each of PPO's updates does the same work."""
    config = resolve_config(PPO, env, conf_file=ROOT / PPO_CONFIG, seed=seed)
    model = make_model(config, make_env(config)).learn(1)
    first = model.num_timesteps
    return seconds_to_learn(model, 4096) / (model.num_timesteps - first) * BUDGET


def scorer(env: str, seed: int) -> Callable[[BaseAlgorithm], float]:
    """Each score meets new start states, as the score of a final policy does."""
    envs = make_vec_env(lambda: gym.make(env), N_EPISODES, seed=1000 * (seed + 1))
    return lambda model: evaluate_policy(model, envs, N_EPISODES)[0]


def trpo_until(target: float, env: str, seed: int) -> tuple[int, float, bool]:
    """The steps and seconds of training until the deterministic policy scores the target, and whether it did."""
    model, score, seconds = TRPO("MlpPolicy", gym.make(env), seed=seed, device="cpu"), scorer(env, seed), 0.0
    while model.num_timesteps < BUDGET:
        seconds += seconds_to_learn(model, PIECE)
        # Scoring takes longer than training, so it waits until the training episodes are half way to the target.
        if max(model.learning_curve().returns[-10:]) >= target / 2 and score(model) >= target:
            return model.num_timesteps, seconds, True
    return model.num_timesteps, seconds, False


def measured(env: str) -> list[dict[str, str]]:
    with RESULTS.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["env"] == env]


def main() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    if not RESULTS.exists():
        RESULTS.write_text(",".join(COLUMNS) + "\n")
    print("| Task | Target return | PPO, whole runs | PPO, idle | TRPO, each seed | TRPO's steps | Share |")
    print("|---|--:|--:|--:|---|--:|--:|")
    for env in PPO_TASKS:
        runs = Experiment(PPO, env).runs()
        target = max(statistics.mean(run.final_return for run in runs), LEAST_TARGETS.get(env, 0))
        for seed in range(len(measured(env)), len(runs)):
            theirs, (steps, ours, is_reached) = ppo_seconds(env, seed), trpo_until(target, env, seed)
            with RESULTS.open("a") as file:
                print(env, seed, f"{theirs:.1f}", steps, f"{ours:.1f}", int(is_reached), sep=",", file=file)
        rows, whole = measured(env), statistics.mean(run.train_seconds for run in runs)
        idle, steps, seconds, reached = (statistics.mean(float(row[name]) for row in rows) for name in COLUMNS[2:])
        each = ", ".join("over " * (row["is_reached"] == "0") + row["trpo_seconds"] for row in rows)
        share = "over " * (reached < 1) + f"{seconds / min(whole, idle):.3f}"
        print(f"| {env} | {target:,.0f} | {whole:,.0f} | {idle:,.0f} | {each} | {steps:,.0f} | {share} |", flush=True)


if __name__ == "__main__":
    main()
