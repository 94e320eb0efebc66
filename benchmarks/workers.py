"""Env steps a second by the wall clock, with more workers.

    python benchmarks/workers.py [local] [dask]

Run it with nothing else on the machine. Sides take turns on the same seeded run, and each figure is a median.
"""

import argparse
import time
from typing import Any
from unittest import mock

import gymnasium as gym
from distributed import LocalCluster
from speed import learner, set_threads, take_turns
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import sb3_pg_extras as ours
from sb3_pg_extras.workers.hosts import DaskHost


class Slow(gym.Wrapper):
    """Stands in for an expensive simulator: it sleeps 10 ms a step, so eight of them fit on two cores."""

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return self.env.step(action)


def workers(env: str, n_envs: int, n_workers: int, scheduler: str | None = None, **kwargs: Any) -> Any:
    options = {"n_workers": n_workers, "scheduler": scheduler}
    return make_vec_env(env, n_envs, vec_env_cls=ours.WorkerVecEnv, vec_env_kwargs=options, **kwargs)


def speeds(cls: Any, policy: str, envs: list[Any], n_turns: int, **arguments: Any) -> list[float]:
    """One update a turn, after a first one that is not timed."""
    sides = [learner(cls(policy, env, seed=0, **arguments).learn(1), 1) for env in envs]
    result = take_turns(sides, n_turns)
    for env in envs:
        env.close()
    return result


def local() -> None:
    print("| 4 envs | `DummyVecEnv` | `SubprocVecEnv` | 1 worker | 2 workers | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for cls, env, n_turns, arguments in [
        (ours.TRPO, "Walker2d-v5", 5, {}),
        (ours.PGPE, "Hopper-v5", 15, {}),
        (ours.PGPE, "Hopper-v5", 5, {"n_delta": 64}),
    ]:
        envs = [make_vec_env(env, 4, vec_env_cls=kind) for kind in (DummyVecEnv, SubprocVecEnv)]
        found = speeds(cls, "MlpPolicy", [*envs, workers(env, 4, 1), workers(env, 4, 2)], n_turns, **arguments)
        name = ", ".join([cls.__name__, env, *(f"`{key}={value}`" for key, value in arguments.items())])
        print(f"| {name} | {' | '.join(f'{speed:,.0f}' for speed in found)} | {found[3] / found[2]:.2f}x |", flush=True)


def dask() -> None:
    print("| 8 envs | 1 worker | 8 workers | Ratio |\n|---|--:|--:|--:|")
    with LocalCluster(n_workers=8, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        address, short = cluster.scheduler_address, {"env_kwargs": {"max_episode_steps": 25}}
        for cls in (ours.ENAC, ours.PGPE):
            envs = [workers("Pendulum-v1", 8, n_workers, address, wrapper_class=Slow, **short) for n_workers in (1, 8)]
            one, eight = speeds(cls, "MlpPolicy", envs, 3)
            print(f"| {cls.__name__} | {one:,.0f} | {eight:,.0f} | {eight / one:.1f}x |", flush=True)
        print("\n| 8 workers | Sent to each, kB | Returned, B a step | Overhead, ms a batch |\n|---|--:|--:|--:|")
        for cls in (ours.ENAC, ours.PGPE):
            print(f"| {cls.__name__} | {overheads(cls, address)} |", flush=True)


def overheads(cls: Any, address: str) -> str:
    """The bytes that pass for a batch of 200-step episodes, and the time of a batch of one-step episodes."""
    model = cls("MlpPolicy", workers("Pendulum-v1", 8, 8, address), seed=0).learn(1)
    sent, returned, before = [], [], model.num_timesteps
    send, receive = DaskHost.send, DaskHost.receive
    with (
        mock.patch.object(DaskHost, "send", lambda host, request: sent.append(len(request)) or send(host, request)),
        mock.patch.object(DaskHost, "receive", lambda *args: returned.append(reply := receive(*args)) or reply),
    ):
        model.learn(1, reset_num_timesteps=False)
    per_step = sum(map(len, returned)) / (model.num_timesteps - before)
    model.env.close()
    empty = workers("Pendulum-v1", 8, 8, address, env_kwargs={"max_episode_steps": 1})
    (speed,) = speeds(cls, "MlpPolicy", [empty], 11)
    return f"{sum(sent) / 8e3:.0f} | {per_step:.0f} | {16 / speed * 1e3:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["local", "dask"])
    set_threads(one_thread=True)
    for table in parser.parse_args().tables:
        {"local": local, "dask": dask}[table]()
        print()
