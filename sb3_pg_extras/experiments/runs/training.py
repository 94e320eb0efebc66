"""Train a config into a run folder, and leave that folder usable however the run ends."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from numbers import Real
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import ENV_KEYS, only, positive_integer
from sb3_pg_extras.experiments.config.resolved import ResolvedRun, resolve_run
from sb3_pg_extras.experiments.config.run_config import RunConfig
from sb3_pg_extras.experiments.errors import describe, expect
from sb3_pg_extras.experiments.runs.building import default_policy, make_callbacks, make_model, open_env
from sb3_pg_extras.experiments.runs.callbacks import Checkpoints, Evaluations
from sb3_pg_extras.experiments.runs.evaluation import Episodes, run_on_new_env, run_saved
from sb3_pg_extras.experiments.runs.resuming import Start
from sb3_pg_extras.experiments.sb3_internals import update_count
from sb3_pg_extras.experiments.storage.folders import RunFolder, shell_command
from sb3_pg_extras.experiments.storage.saved import ModelFile, record_env
from sb3_pg_extras.optional import require
from sb3_pg_extras.persistence.files import write_atomically

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainOptions:
    """How a run is watched and saved, and where its workers are. None of this changes what it learns.

    :param eval_freq: The env steps between evaluations; none are made if it is not positive
    :param eval_episodes: The episodes of one evaluation
    :param eval_env_kwargs: Keywords for the evaluation env, added to the training env's
    :param save_freq: The env steps between checkpoints; none are made if it is not positive. None keeps a recent one.
    :param keep_checkpoints: How many of the newest checkpoints to keep
    :param tensorboard_log: The folder for TensorBoard's files
    :param log_interval: The updates between log tables, none if not positive. None is the algorithm's default.
    :param progress: Show a progress bar
    :param verbose: As in SB3
    :param workers: For a config with ``vec_env="workers"``, their number, as in ``make_env``
    :param scheduler: For such a config, the address of a Dask scheduler
    """

    eval_freq: int = 25_000
    eval_episodes: int = 5
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    save_freq: int | None = None
    keep_checkpoints: int | None = None
    tensorboard_log: str | Path | None = None
    log_interval: int | None = None
    progress: bool = False
    verbose: int = 0
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        expect("eval_freq", self.eval_freq, Real, "give a number of env steps, or -1 for no evaluations")
        expect("save_freq", self.save_freq, Real | None, "give a number of env steps, or -1 for no checkpoints")
        expect("tensorboard_log", self.tensorboard_log, str | os.PathLike | None, "give a folder's path")
        if self.eval_freq > 0:
            vars(self)["eval_episodes"] = positive_integer("eval_episodes", self.eval_episodes)
        if self.keep_checkpoints is not None:
            vars(self)["keep_checkpoints"] = positive_integer("keep_checkpoints", self.keep_checkpoints)
        # The options are recorded as yaml, which cannot hold a Path.
        if self.tensorboard_log is not None:
            vars(self)["tensorboard_log"] = os.fspath(self.tensorboard_log)


@dataclass(frozen=True)
class TrainedRun:
    """A run that has ended.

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
    start: Start | None = None,
    command: Sequence[str] = (),
) -> TrainedRun:
    """Train into a new folder under ``log_folder``. No existing file is ever changed.

    An exception or Ctrl-C is raised again once the model is saved. A folder that training added nothing to is removed.

    :param config: From ``resolve_config`` or ``resolve_start``
    :param log_folder: The folder that holds a folder for each algorithm
    :param options: Evaluations, checkpoints and logs
    :param start: From ``resolve_start``, to begin with a saved model
    :param command: The words of the command line, for the record
    """
    run, options = resolve_run(config), options or TrainOptions()
    expect("log_folder", log_folder, str | os.PathLike, "give a path")
    expect("options", options, TrainOptions, "give TrainOptions(...)")
    expect("start", start, Start | None, "give the second result of resolve_start(ModelFile.find(path))")
    config.check_recordable()
    if options.tensorboard_log:
        require("tensorboard")
    evaluation_run = run.for_evaluation(options.eval_env_kwargs)
    evaluation_run.config.check_recordable()
    with _NewFolder(Path(log_folder), config) as new, ExitStack() as envs:
        folder = new.folder
        evaluations = _make_evaluations(evaluation_run, options, folder, envs, start)
        opened = open_env(run, monitor_dir=folder.path, workers=options.workers, scheduler=options.scheduler)
        env = envs.enter_context(opened)
        board = str(Path(options.tensorboard_log, folder.env_name)) if options.tensorboard_log else None
        model = (start.make_model if start else make_model)(run, env, verbose=options.verbose, tensorboard_log=board)
        if isinstance(model, PolicyGradient):
            record_env(model, config)
        config = _with_settings_in_use(run, model, policy=None if start else default_policy(env))
        origin = {"trained_agent": str(start.saved.path) if start else ""}
        folder.write_record(config, asdict(options) | origin, command)
        callbacks = make_callbacks(run) + ([evaluations] if evaluations else [])
        logger.info("Training in %s with seed %d: %s", folder.path, config.seed, config.hyperparams)
        new.start_training(model.num_timesteps)
        _learn(model, config.hyperparams["n_timesteps"], callbacks, options, folder)
        envs.close()
        if evaluations is None:
            return TrainedRun(folder, model, None)
        evaluations.keep_if_best(model, episodes := run_on_new_env(model, evaluation_run, evaluations.n_episodes))
        return TrainedRun(folder, model, episodes)


class _NewFolder:
    """Makes a run folder. If the run fails before it has written a result, removes the folder and any new parents."""

    def __init__(self, log_folder: Path, config: RunConfig) -> None:
        self.existing = set(filter(Path.exists, (log_folder.absolute(), *log_folder.absolute().parents)))
        self.folder = RunFolder.create(log_folder, config)
        self.before_training: set[tuple[Path, int, int]] | None = None
        self.copies: set[Path] = set()

    def start_training(self, steps: int) -> None:
        """From now on, anything that is written keeps the folder: an episode, an evaluation, a model."""
        self.before_training = self._files()
        # A resumed run begins by saving the model that it was given. That is a copy, so it is not a result.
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
            shutil.rmtree(self.folder.path, ignore_errors=True)
            with suppress(OSError):
                for parent in takewhile(lambda path: path not in self.existing, self.folder.path.absolute().parents):
                    parent.rmdir()


def _with_settings_in_use(run: ResolvedRun, model: BaseAlgorithm, policy: str | None) -> RunConfig:
    """Return the config to record, with what was settled in building: the default policy and the rewards' discount."""
    settings = ({"policy": policy} if policy else {}) | run.config.hyperparams
    if run.config.normalize and "gamma" in run.config.normalize and (normalizer := model.get_vec_normalize_env()):
        settings["normalize"] = run.config.normalize | {"gamma": normalizer.gamma}
    return replace(run.config, hyperparams=settings)


def _make_evaluations(
    run: ResolvedRun, options: TrainOptions, folder: RunFolder, envs: ExitStack, start: Start | None
) -> Evaluations | None:
    if options.eval_freq <= 0:
        return None
    env = envs.enter_context(open_env(run, training=False))
    evaluations = Evaluations(folder, env, options.eval_freq, options.eval_episodes, run.config.seed)
    if start and not start.is_warm and start.saved.folder:
        _inherit_evaluations(evaluations, run, start.saved.folder, start.saved.header["num_timesteps"])
    return evaluations


def _inherit_evaluations(evaluations: Evaluations, run: ResolvedRun, earlier: RunFolder, steps: int) -> None:
    """Go on from an earlier run's evaluations and best model up to an env step, if its evaluation env is the same."""
    before = earlier.read_config(run.config.gym_packages, env_only=True)
    before = before.override(env_kwargs=earlier.read_arguments().get("eval_env_kwargs"))
    is_other_env = (before.env, before.is_native) != (run.config.env, run.config.is_native)
    if is_other_env or before.hyperparams != only(run.config.hyperparams, ENV_KEYS):
        logger.info("The evaluation env has changed, so the evaluations and the best model start anew")
        return
    evaluations.continue_from(earlier, steps)
    if earlier.best_model.is_file() and (best := ModelFile.find(earlier.best_model)).header["num_timesteps"] <= steps:
        write_atomically(evaluations.folder.best_model, best.path.read_bytes())
        # The best model may be that run's final one, whose score is not in the history, so it is scored again.
        evaluations.best_return = run_saved(best, run, evaluations.n_episodes).mean_return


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
    first_update = update_count(model)
    try:
        model.learn(budget - model.num_timesteps, **kwargs)
        folder.save(model, folder.final_model)
    except BaseException as error:
        # As in the zoo, Ctrl-C gives a final model. A failure gives only a checkpoint.
        if isinstance(error, KeyboardInterrupt) and checkpoints.has_started:
            _save_unfinished(model, folder, folder.final_model)
        elif update_count(model) > first_update:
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
        # Only warn, so that this error does not hide the one that ended the run.
        logger.warning("Could not save %s: %s", path, describe(error))
    else:
        logger.warning("Saved %s; to go on: %s", path, shell_command(["sb3-pg", "train", "-i", folder.path]))
