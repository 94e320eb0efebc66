"""What a run does beside learning: checkpoints, and evaluations that keep the best model."""

import io
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.experiments.runs.evaluation import Episodes, run_episodes
from sb3_pg_extras.experiments.storage.folders import RunFolder
from sb3_pg_extras.persistence.files import refuse_protected, write_atomically

logger = logging.getLogger(__name__)

#: The time between the checkpoints of a run that asks for none, which is the most that a kill can cost.
CHECKPOINT_SECONDS = 10.0


@contextmanager
def _unless_in_use() -> Iterator[None]:
    """Windows neither replaces nor deletes a file that a reader holds open, which is no reason to end a run."""
    try:
        yield
    except PermissionError as error:
        logger.warning("A file is left as it was, since it is protected or another program has it open: %s", error)


class Checkpoints(BaseCallback):
    """Save the model in a run's folder, between updates.

    :param save_freq: Save at the first chance after each multiple of this many env steps; never if it is not positive.
        None saves by the clock instead.
    :param keep: How many of the newest checkpoints to keep. None keeps all, or one if they go by the clock.
    """

    def __init__(self, folder: RunFolder, save_freq: int | None, keep: int | None) -> None:
        super().__init__()
        self.folder, self.save_freq = folder, save_freq
        self.keep = keep or (1 if save_freq is None else np.inf)
        self.saved_steps: set[int] = set()
        self.has_started = False
        self.last_steps, self.last_time = 0, time.monotonic()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        # A resumed run saves at once, so that its own folder is always enough to go on from.
        is_resumed = not self.has_started and self.model.num_timesteps > 0
        self.has_started = True
        if self._is_due() or (is_resumed and (self.save_freq is None or self.save_freq > 0)):
            self.save()

    def _on_training_end(self) -> None:
        if self.save_freq is not None and self._is_due():
            self.save()

    def _is_due(self) -> bool:
        steps = self.model.num_timesteps
        if self.save_freq is None:
            return steps > self.last_steps and time.monotonic() - self.last_time >= CHECKPOINT_SECONDS
        return self.save_freq > 0 and steps // self.save_freq > self.last_steps // self.save_freq

    def save(self) -> None:
        """Write a checkpoint, and only then delete those that it makes surplus."""
        steps = self.model.num_timesteps
        self.folder.save(self.model, self.folder.checkpoint(steps))
        self.saved_steps.add(steps)
        self.last_steps, self.last_time = steps, time.monotonic()
        self.prune(self.keep)

    def prune(self, keep: float) -> None:
        """Delete all but the newest of the checkpoints that this callback wrote."""
        while len(self.saved_steps) > keep:
            self.saved_steps.remove(oldest := min(self.saved_steps))
            with _unless_in_use():
                refuse_protected(path := self.folder.checkpoint(oldest))
                path.unlink(missing_ok=True)


class Evaluations(BaseCallback):
    """Evaluate at each multiple of ``eval_freq`` env steps, and write ``evaluations.npz`` and ``best_model.zip``.

    Every evaluation has the same seed, so that models are compared from the same starts. SB3's ``EvalCallback`` cannot
    do this job: it disturbs training's random numbers, its writes are not atomic, and it cannot continue a history.
    """

    def __init__(self, folder: RunFolder, env: VecEnv, eval_freq: int, n_episodes: int, seed: int) -> None:
        super().__init__()
        self.folder, self.env, self.eval_freq, self.n_episodes, self.seed = folder, env, eval_freq, n_episodes, seed
        self.history: dict[str, list] = {"timesteps": [], "results": [], "ep_lengths": [], "successes": []}
        self.best_return = -np.inf
        self.last_steps = 0

    def continue_from(self, earlier: RunFolder, steps: int) -> None:
        """Take over an earlier run's evaluations up to a number of env steps."""
        if not earlier.evaluations.is_file():
            return
        with np.load(earlier.evaluations) as history:
            kept = history["timesteps"] <= steps
            if history["results"].shape[1] != self.n_episodes or not kept.any():
                return
            self.history |= {key: list(history[key][kept]) for key in self.history if key in history}
        self._write_history()

    def _on_training_start(self) -> None:
        self.last_steps = self.num_timesteps

    def _on_step(self) -> bool:
        if self.num_timesteps // self.eval_freq > self.last_steps // self.eval_freq:
            self.last_steps = self.num_timesteps
            episodes = run_episodes(self.model, self.env, self.n_episodes, self.seed)
            row = (self.num_timesteps, episodes.returns, episodes.lengths, episodes.successes)
            for column, value in zip(self.history.values(), row, strict=True):
                column.append(value)
            self.keep_if_best(self.model, episodes)
            self._write_history()
            self._log(episodes.summary())
        return True

    def keep_if_best(self, model: BaseAlgorithm, episodes: Episodes) -> None:
        """Save a model as the best one if its episodes are at least as good as all before."""
        if episodes.mean_return >= self.best_return:
            self.best_return = episodes.mean_return
            self.folder.save(model, self.folder.best_model)

    def _write_history(self) -> None:
        columns: dict[str, Any] = dict(self.history)
        if [len(row) for row in columns["successes"]] != [self.n_episodes] * len(columns["timesteps"]):
            del columns["successes"]
        buffer = io.BytesIO()
        np.savez(buffer, **columns)
        with _unless_in_use():
            write_atomically(self.folder.evaluations, buffer.getvalue())

    def _log(self, summary: dict) -> None:
        logger.info("Evaluation at %d steps: return %.2f", self.num_timesteps, summary["mean_reward"])
        self.logger.record("eval/mean_reward", summary["mean_reward"])
        self.logger.record("eval/mean_ep_length", summary["mean_length"])
        if "success_rate" in summary:
            self.logger.record("eval/success_rate", summary["success_rate"])
        self.logger.dump(self.num_timesteps)
