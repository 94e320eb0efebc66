"""One run of a comparison: what decides it, and how it is trained and scored."""

import hashlib
import json
import math
import time
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from sb3_pg_extras.experiments.comparison.results import CURVE_POINTS, Run
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config.hyperparams import without
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig, evaluation_seed
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml
from sb3_pg_extras.experiments.runs.building import make_callbacks, make_model, open_env
from sb3_pg_extras.experiments.runs.evaluation import run_on_new_env
from sb3_pg_extras.experiments.sb3_internals import resize_episode_window

# A worker keeps running the code that it imported even if the files are edited, so it reads each file only once.
_read_once = cache(Path.read_bytes)


@dataclass(frozen=True)
class Job:
    """A run that is still to be made. The fields become those of its ``Run``; ``versions`` is from ``software``."""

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
        return json.dumps(without(self.config.to_dict(), ["seed"]), sort_keys=True)


class LearningCurve(BaseCallback):
    """Record the mean return of the episodes that entered ``ep_info_buffer`` since the point before.

    Up to ``CURVE_POINTS`` points are spread over the budget. Each falls at the end of a rollout, because the episodes
    that end first within a batch are the short ones, and a point in between would be biased.
    """

    def __init__(self, budget: int) -> None:
        super().__init__()
        self.budget, self.start = budget, time.perf_counter()
        self.points: list[list[float]] = []
        self.returns: list[float] = []
        self.newest: object = None
        self.next_steps = budget / CURVE_POINTS

    def _on_training_start(self) -> None:
        # Every env may end an episode at the same step, and the buffer has to hold them all.
        if self.model.n_envs > (getattr(self.model.ep_info_buffer, "maxlen", None) or math.inf):
            resize_episode_window(self.model, self.model.n_envs)

    def _on_step(self) -> bool:
        # The buffer keeps only the latest episodes, and one rollout may end more, so it is read at every env step.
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
    _check_software(job, run := resolve_run(job.config))
    config, budget = job.config, job.config.hyperparams["n_timesteps"]
    with open_env(run) as env:
        model, callbacks = make_model(run, env), make_callbacks(run)
        # SB3's own logger would leave a folder in the temporary directory for each run.
        model.set_logger(Logger(None, []))
        curve = LearningCurve(budget)
        model.learn(budget, callback=[curve, *callbacks])
        seconds = round(time.perf_counter() - curve.start, 4)
        score = run_on_new_env(model, run.for_evaluation(), job.eval_episodes).mean_return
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


def _check_software(job: Job, run: ResolvedRun) -> None:
    """Refuse to make a result that would be filed under versions other than its own."""
    found = software(run, _read_once)
    # The env may write to a file that the config names, so the digest of the inputs is allowed to have changed.
    for name in sorted((found.keys() | job.versions.keys()) - {"inputs"}):
        if found.get(name) != job.versions.get(name):
            raise ValueError(
                f"the worker has {name} {found.get(name, 'missing')}, but the comparison began with "
                f"{job.versions.get(name, 'none')}; give every machine the same packages and code, and start again"
            )
