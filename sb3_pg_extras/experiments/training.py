"""Train a config into a run folder, and leave that folder usable however the run ends."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.building import close_env, make_callbacks, make_env, make_model, policy_name
from sb3_pg_extras.experiments.callbacks import Checkpoints, Evaluations
from sb3_pg_extras.experiments.config import RunConfig, evaluation_seed
from sb3_pg_extras.experiments.errors import blame, describe, expect, require
from sb3_pg_extras.experiments.evaluation import Episodes, run_episodes, run_saved
from sb3_pg_extras.experiments.folders import RunFolder, shell_command
from sb3_pg_extras.experiments.hyperparams import ENV_KEYS, positive_integer
from sb3_pg_extras.experiments.model_files import record_env
from sb3_pg_extras.experiments.saved import ModelFile
from sb3_pg_extras.experiments.starts import Resume, WarmStart
from sb3_pg_extras.persistence.files import write_atomically

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainOptions:
    """
    How a run is watched and saved. None of this changes what it learns.

    :param eval_freq: The steps between evaluations; none are made if it is not positive
    :param eval_episodes: The episodes of one evaluation
    :param eval_env_kwargs: Keywords for the evaluation env, added to the training env's
    :param save_freq: The steps between checkpoints; none are made if it is not positive. None keeps one recent one.
    :param keep_checkpoints: How many of the newest checkpoints to keep
    :param tensorboard_log: The folder for TensorBoard's files
    :param log_interval: The updates between log tables, none if not positive. None is the algorithm's default.
    :param progress: Show a progress bar
    :param verbose: As in SB3
    """

    eval_freq: int = 25_000
    eval_episodes: int = 5
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    save_freq: int | None = None
    keep_checkpoints: int | None = None
    tensorboard_log: str | None = None
    log_interval: int | None = None
    progress: bool = False
    verbose: int = 0


@dataclass(frozen=True)
class TrainedRun:
    """
    A run that has ended.

    :param folder: Its folder
    :param model: Its final model, whose env is closed
    :param evaluation: The final model's episodes, or None if evaluation was off
    """

    folder: RunFolder
    model: BaseAlgorithm
    evaluation: Episodes | None


def train(
    config: RunConfig,
    log_folder: str | Path = "logs",
    options: TrainOptions | None = None,
    start: Resume | WarmStart | None = None,
    command: Sequence[str] = (),
) -> TrainedRun:
    """
    Train into a new folder under ``log_folder``. No existing file is ever changed.

    An exception or Ctrl-C is raised again once the model is saved. A folder that training added nothing to is removed.

    :param config: From ``resolve_config`` or ``resolve_start``
    :param log_folder: The folder that holds a folder for each algorithm
    :param options: Evaluations, checkpoints and logs
    :param start: From ``resolve_start``, to begin with a saved model
    :param command: The words of the command line, for the record
    """
    options = options or TrainOptions()
    expect("config", config, RunConfig, "give what resolve_config(algo, env) returns")
    expect("log_folder", log_folder, str | os.PathLike, "give a path")
    expect("options", options, TrainOptions, "give TrainOptions(...)")
    expect("start", start, Resume | WarmStart | None, "give the second result of resolve_start(ModelFile.find(path))")
    config.check_recordable()
    with _NewFolder(Path(log_folder), config) as new, ExitStack() as envs:
        folder = new.folder
        evaluations = _make_evaluations(config, options, folder, envs, start)
        env = make_env(config, monitor_dir=folder.path)
        envs.callback(close_env, env)
        model = (start.make_model if start else make_model)(config, env, **_logging_arguments(options, folder))
        if isinstance(model, PolicyGradient):
            record_env(model, config)
        if start is None:
            config = config.override({"policy": policy_name(config, env)})
        origin = {"trained_agent": str(start.saved.path) if start else ""}
        folder.write_record(_with_used_discount(config, model), asdict(options) | origin, command)
        callbacks = make_callbacks(config) + ([evaluations] if evaluations else [])
        logger.info("Training in %s with seed %d: %s", folder.path, config.seed, config.hyperparams)
        new.start_training(model.num_timesteps)
        _learn(model, config.hyperparams["n_timesteps"], callbacks, options, folder)
        envs.close()
        if evaluations is None:
            return TrainedRun(folder, model, None)
        # On a new env, as in sb3-pg evaluate: a used one may hold state that its seed does not reset.
        envs.callback(close_env, env := make_env(_evaluation_config(config, options), training=False))
        return TrainedRun(folder, model, _evaluate_final(model, env, evaluations))


class _NewFolder:
    """Makes a run folder, and takes it away, with the parents made for it, if the run fails with nothing to show."""

    def __init__(self, log_folder: Path, config: RunConfig) -> None:
        self.existing = next(filter(Path.exists, (log_folder.absolute(), *log_folder.absolute().parents)), None)
        self.folder = RunFolder.create(log_folder, config)
        self.before_training: set[tuple[Path, int, int]] | None = None
        self.copies: set[Path] = set()

    def start_training(self, steps: int) -> None:
        """From now on, anything that is written keeps the folder: an episode, an evaluation, a model."""
        self.before_training = self._files()
        # A resumed run begins by saving the model that it was given.
        self.copies = {self.folder.checkpoint(steps), self.folder.statistics}

    def _files(self) -> set[tuple[Path, int, int]]:
        found = ((path, path.stat()) for path in self.folder.path.rglob("*") if path.is_file())
        return {(path, status.st_size, status.st_mtime_ns) for path, status in found}

    def __enter__(self) -> "_NewFolder":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            return
        if self.before_training is None or {path for path, *_ in self._files() - self.before_training} <= self.copies:
            self.folder.remove()
            with suppress(OSError):
                for parent in self.folder.path.absolute().parents:
                    if parent == self.existing:
                        break
                    parent.rmdir()


def _with_used_discount(config: RunConfig, model: BaseAlgorithm) -> RunConfig:
    """An entry's ``gamma`` replaces the one under ``normalize``, and the record has to show the one in use."""
    settings, normalizer = config.hyperparams.get("normalize"), model.get_vec_normalize_env()
    if normalizer is None or not (isinstance(settings, dict) and "gamma" in settings):
        return config
    return config.override({"normalize": settings | {"gamma": normalizer.gamma}})


def _logging_arguments(options: TrainOptions, folder: RunFolder) -> dict[str, Any]:
    if not options.tensorboard_log:
        return {"verbose": options.verbose, "tensorboard_log": None}
    require("tensorboard")
    return {"verbose": options.verbose, "tensorboard_log": str(Path(options.tensorboard_log, folder.env_name))}


def _evaluation_config(config: RunConfig, options: TrainOptions) -> RunConfig:
    return replace(config, seed=evaluation_seed(config)).override(env_kwargs=options.eval_env_kwargs)


def _make_evaluations(
    config: RunConfig, options: TrainOptions, folder: RunFolder, envs: ExitStack, start: Resume | WarmStart | None
) -> Evaluations | None:
    if options.eval_freq <= 0:
        return None
    with blame("eval_episodes"):
        n_episodes = positive_integer(options.eval_episodes)
    config = _evaluation_config(config, options)
    env = make_env(config, training=False)
    envs.callback(close_env, env)
    evaluations = Evaluations(folder, env, options.eval_freq, n_episodes, config.seed)
    if isinstance(start, Resume) and start.saved.folder:
        _inherit_evaluations(evaluations, config, start.saved.folder, start.saved.header["num_timesteps"])
    return evaluations


def _inherit_evaluations(evaluations: Evaluations, config: RunConfig, earlier: RunFolder, steps: int) -> None:
    """Go on from an earlier run's evaluations and best model up to some steps, if it had the same evaluation env."""
    before = earlier.read_config(config.gym_packages, env_only=True)
    before = before.override(env_kwargs=earlier.read_arguments().get("eval_env_kwargs"))
    if before.env != config.env or any(before.hyperparams.get(key) != config.hyperparams.get(key) for key in ENV_KEYS):
        logger.info("The evaluation env has changed, so the evaluations and the best model start anew")
        return
    evaluations.continue_from(earlier, steps)
    if earlier.best_model.is_file() and (best := ModelFile.find(earlier.best_model)).header["num_timesteps"] <= steps:
        write_atomically(evaluations.folder.best_model, best.path.read_bytes())
        # The history lacks its score if it was the final model.
        evaluations.best_return = run_saved(best, config, evaluations.n_episodes).mean_return


def _learn(
    model: BaseAlgorithm, budget: int, callbacks: list[BaseCallback], options: TrainOptions, folder: RunFolder
) -> None:
    checkpoints = Checkpoints(folder, options.save_freq, options.keep_checkpoints)
    kwargs: dict[str, Any] = {"callback": [checkpoints, *callbacks], "progress_bar": options.progress}
    if options.log_interval is not None:
        kwargs["log_interval"] = options.log_interval if options.log_interval > 0 else None
    if model.num_timesteps > 0:
        # SB3 would append to TensorBoard's newest run of this algorithm, which may be another seed's.
        kwargs |= {"reset_num_timesteps": False, "tb_log_name": f"{type(model).__name__}_{folder.path.name}"}
    first_update = model._n_updates
    try:
        model.learn(budget - model.num_timesteps, **kwargs)
        folder.save(model, folder.final_model)
    except BaseException as error:
        # As in the zoo, Ctrl-C gives a final model. A failure gives only a checkpoint.
        if isinstance(error, KeyboardInterrupt) and checkpoints.has_started:
            _save_unfinished(model, folder, folder.final_model)
        elif model._n_updates > first_update:
            _save_unfinished(model, folder, folder.checkpoint(model.num_timesteps))
        raise
    finally:
        if options.save_freq is None and folder.final_model.exists():
            checkpoints.prune(options.keep_checkpoints or 0)


def _save_unfinished(model: BaseAlgorithm, folder: RunFolder, path: Path) -> None:
    try:
        if not path.exists():
            folder.save(model, path)
    except Exception as error:
        # The error that ended the run is the one to raise.
        logger.warning("Could not save %s: %s", path, describe(error))
    else:
        logger.warning("Saved %s; to go on: %s", path, shell_command(["sb3-pg", "train", "-i", folder.path]))


def _evaluate_final(model: BaseAlgorithm, env: VecEnv, evaluations: Evaluations) -> Episodes:
    episodes = run_episodes(model, env, evaluations.n_episodes, evaluations.seed)
    if episodes.mean_return >= evaluations.best_return:
        evaluations.folder.save(model, evaluations.folder.best_model)
    return episodes
