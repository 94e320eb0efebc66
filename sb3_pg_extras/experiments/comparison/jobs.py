"""One run of a comparison: what decides it, and how it is trained and scored."""

import hashlib
import json
import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from sb3_pg_extras.experiments.building import close_env, make_callbacks, make_env, make_model
from sb3_pg_extras.experiments.comparison.results import CURVE_POINTS, Run
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config import RunConfig, evaluation_seed
from sb3_pg_extras.experiments.evaluation import run_episodes
from sb3_pg_extras.experiments.yaml_files import dump_yaml

# A worker goes on with the code that it has imported, whatever happens to the files afterwards.
_read_once = cache(Path.read_bytes)


@dataclass(frozen=True)
class Job:
    """
    A run that is still to be made.

    :param name: The algorithm's name in the results
    :param config: What to train
    :param eval_episodes: The episodes that score the final policy
    :param versions: The software that has to make it, from ``software``
    """

    name: str
    config: RunConfig
    eval_episodes: int
    versions: dict[str, str]

    def __str__(self) -> str:
        return f"{self.name} on {self.config.env}, seed {self.config.seed}"

    @property
    def key(self) -> str:
        """A digest of everything that decides the result, which the name does not."""
        decisive = [self.config.to_dict(), self.eval_episodes, evaluation_seed(self.config), self.versions]
        return hashlib.sha256(dump_yaml(decisive)).hexdigest()[:16]

    @property
    def settings(self) -> str:
        """The config as JSON, without the seed."""
        return json.dumps({key: value for key, value in self.config.to_dict().items() if key != "seed"}, sort_keys=True)


class LearningCurve(BaseCallback):
    """
    Record the mean return of the episodes that entered ``ep_info_buffer`` since the point before.

    Points fall at the ends of rollouts: within a batch, the episodes that end first are the short ones.

    :param budget: The steps over which to spread ``CURVE_POINTS`` points
    """

    def __init__(self, budget: int) -> None:
        super().__init__()
        self.budget, self.start = budget, time.perf_counter()
        self.points: list[list[float]] = []
        self.returns: list[float] = []
        self.newest: object = None
        self.next_steps = budget / CURVE_POINTS

    def _on_step(self) -> bool:
        # The buffer is a window, which a single rollout can overrun.
        episodes = self.model.ep_info_buffer
        if episodes and episodes[-1] is not self.newest:
            self.returns += [info["r"] for info in takewhile(lambda info: info is not self.newest, reversed(episodes))]
            self.newest = episodes[-1]
        return True

    def _on_rollout_end(self) -> None:
        self._on_step()
        if self.model.num_timesteps >= self.next_steps:
            self._add_point()

    def _on_training_end(self) -> None:
        self._on_step()
        self._add_point()

    def _add_point(self) -> None:
        if self.returns:
            steps = int(self.model.num_timesteps)
            self.points.append([steps, round(time.perf_counter() - self.start, 4), round(fmean(self.returns), 6)])
            self.returns = []
            self.next_steps = (steps * CURVE_POINTS // self.budget + 1) * self.budget / CURVE_POINTS


def execute(job: Job) -> Run:
    """Train a job in this process and score its final policy."""
    _check_software(job)
    config, budget = job.config, job.config.hyperparams["n_timesteps"]
    with ExitStack() as envs:
        envs.callback(close_env, env := make_env(config))
        model, callbacks = make_model(config, env), make_callbacks(config)
        # SB3's own logger would leave a folder in the temporary directory for each run.
        model.set_logger(Logger(None, []))
        curve = LearningCurve(budget)
        model.learn(budget, callback=[curve, *callbacks])
        seconds = round(time.perf_counter() - curve.start, 4)
        seed = evaluation_seed(config)
        envs.callback(close_env, env := make_env(replace(config, seed=seed), training=False))
        score = run_episodes(model, env, job.eval_episodes, seed).mean_return
    if not math.isfinite(score):
        raise ValueError(f"the final policy's return is {score}; check the env's rewards")
    return Run(
        algorithm=job.name,
        env=config.env,
        seed=config.seed,
        budget=budget,
        steps=int(model.num_timesteps),
        final_return=score,
        train_seconds=seconds,
        eval_episodes=job.eval_episodes,
        key=job.key,
        config=job.settings,
        versions=json.dumps(job.versions),
        curve=curve.points,
    )


def _check_software(job: Job) -> None:
    """Refuse to make a result that would be filed under versions other than its own."""
    found = software(job.config, _read_once)
    # A file that the config names may be one that the env writes to, which then differs by now.
    for name in sorted((found.keys() | job.versions.keys()) - {"inputs"}):
        if found.get(name) != job.versions.get(name):
            raise ValueError(
                f"the worker has {name} {found.get(name, 'missing')}, but the comparison began with "
                f"{job.versions.get(name, 'none')}; give every machine the same packages and code, and start again"
            )
