"""A run on ``WorkerVecEnv``. Each env has global generators of its own, and the parent process logs the episodes."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pg_extras.experiments.sb3_internals import redirect_records
from sb3_pg_extras.experiments.storage.episodes import EpisodeFile
from sb3_pg_extras.workers.group import Job
from sb3_pg_extras.workers.vec_env import WorkerVecEnv

logger = logging.getLogger(__name__)

#: Records of episodes, each with the seconds since it ended.
_Episodes = list[tuple[float, dict[str, Any]]]


class LoggedWorkers(WorkerVecEnv):
    """The workers of a run. They send the records of their episodes along with their results.

    A file that a worker wrote itself might lie on another machine. It would also hold a lost worker's last episodes
    twice, since the next worker plays them again.
    """

    file: EpisodeFile | None = None

    def __init__(
        self, makers: Sequence[Callable[[], gym.Env]], seed: int, n_workers: int | None, scheduler: str | None
    ) -> None:
        super().__init__([partial(_InWorker, make, seed + i) for i, make in enumerate(makers)], n_workers, scheduler)
        if len(makers) < (n_workers or 2):
            remedy = f"for more, raise it with --hyperparams n_envs:{n_workers or 'N'}"
            logger.warning(
                "A worker needs an env of its own, and n_envs is %d, so no more are used; %s", len(makers), remedy
            )

    def call_each(self, function: Job, shared: Any, own: Sequence[Any]) -> list[Any]:
        replies = super().call_each(partial(_run_job, function), shared, own)
        if self.file is not None and (episodes := [episode for _, ended in replies for episode in ended]):
            self.file.write(sorted(episodes, key=lambda episode: -episode[0]))
        return [result for result, _ in replies]

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
        super().close()


class _InWorker(gym.Wrapper):
    """Keeps an env's records and its state of the global generators from one job to the next.

    The envs of one worker would otherwise draw from one stream, and the result would depend on how they are grouped.
    """

    def __init__(self, make: Callable[[], gym.Env], seed: int) -> None:
        set_random_seed(seed)
        super().__init__(make())
        self._generators = _read_generators()
        self._ended: _Episodes = []
        redirect_records(self.env, lambda record: self._ended.append((time.monotonic(), record)))

    def run_own_job(self, job: Callable[[], Any]) -> tuple[Any, _Episodes]:
        """Return a job's result, and the episodes that ended in it."""
        python_state, numpy_state, torch_state = self._generators
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        self._ended.clear()
        result = job()
        self._generators, now = _read_generators(), time.monotonic()
        return result, [(now - end, record) for end, record in self._ended]


def _read_generators() -> tuple[Any, Any, torch.Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _run_job(job: Job, env: DummyVecEnv, shared: Any, own: Any) -> tuple[Any, _Episodes]:
    return env.env_method("run_own_job", partial(job, env, shared, own))[0]
