"""The callbacks that record a run's curves while it trains."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pg_extras.experiments.comparison.results import CURVE_POINTS
from sb3_pg_extras.experiments.sb3_internals import resize_episode_window


class TrainingCurve(BaseCallback):
    """Record the mean return of the episodes that entered ``ep_info_buffer`` since the point before.

    Up to ``CURVE_POINTS`` points are spread over the budget. Each falls at the end of a rollout, because the episodes
    that end first within a batch are the short ones, and a point in between would be biased.
    """

    def __init__(self, budget: int) -> None:
        super().__init__()
        self.budget, self.start = budget, time.perf_counter()
        self.points: list[list[float]] = []
        #: For each point, the episodes so far.
        self.episodes: list[int] = []
        self.returns: list[float] = []
        self.newest: object = None
        self.next_steps = budget / CURVE_POINTS

    @property
    def n_episodes(self) -> int:
        """The training episodes so far."""
        return (self.episodes[-1] if self.episodes else 0) + len(self.returns)

    def seconds(self) -> float:
        """Return the training time so far."""
        return round(time.perf_counter() - self.start, 4)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave what is done inside out of the training time."""
        before = time.perf_counter()
        yield
        self.start += time.perf_counter() - before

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
            self.points.append([steps, self.seconds(), round(fmean(self.returns), 6)])
            self.episodes.append(self.n_episodes)
            self.returns = []
            self.next_steps = (steps * CURVE_POINTS // self.budget + 1) * self.budget / CURVE_POINTS


class EvaluationCurve(BaseCallback):
    """Score the policy before training, and after each update that passes a multiple of ``eval_freq`` env steps.

    :param score: Returns the policy's score, and leaves training's random numbers as they were
    :param training: The run's learning curve, whose clock stands still meanwhile
    """

    def __init__(self, eval_freq: int, score: Callable[[], float], training: TrainingCurve) -> None:
        super().__init__()
        self.eval_freq, self.score, self.training = eval_freq, score, training
        self.points: list[list[float]] = []
        self.next_steps = 0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        # Here the policy has learned from every step so far. Within a rollout it has not, and may be perturbed.
        if (steps := int(self.model.num_timesteps)) >= self.next_steps:
            seconds = self.training.seconds()
            with self.training.paused():
                self.points.append([steps, seconds, self.score(), self.training.n_episodes])
            self.next_steps = (steps // self.eval_freq + 1) * self.eval_freq
