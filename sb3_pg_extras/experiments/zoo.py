"""The bridge to the RL Zoo. Importing the zoo patches Gymnasium for the whole process, so only a call here does."""

import runpy
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pg_extras.experiments.config import DEFAULT_TIMESTEPS, find_entry
from sb3_pg_extras.experiments.errors import require
from sb3_pg_extras.experiments.names import algorithm_class
from sb3_pg_extras.experiments.search_spaces import SEARCH_SPACES, convert_params, sample_params
from sb3_pg_extras.experiments.yaml_files import dump_yaml
from sb3_pg_extras.registry import ALGORITHMS


def register_with_zoo() -> None:
    """
    Make the RL Zoo know our algorithms: their classes, their Optuna search spaces and their shipped configs.

    Call it before the zoo parses its arguments. Calling it again changes nothing.
    """
    zoo, tuning = require("rl_zoo3"), require("rl_zoo3.hyperparams_opt")
    for key in ALGORITHMS:
        zoo.ALGOS[key] = algorithm_class(key)
        tuning.HYPERPARAMS_SAMPLER[key] = partial(sample_params, key)
        tuning.HYPERPARAMS_CONVERTER[key] = convert_params
    manager = require("rl_zoo3.exp_manager").ExperimentManager
    if not hasattr(manager.read_hyperparameters, "__wrapped__"):
        read = _with_shipped_configs(manager.read_hyperparameters, Path(zoo.__path__[0]))
        manager.read_hyperparameters = _with_shared_discount(read)


class _ShareDiscount(BaseCallback):
    """Give the reward normaliser the model's discount."""

    def _on_training_start(self) -> None:
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            normalizer.gamma = getattr(self.model, "gamma", normalizer.gamma)

    def _on_step(self) -> bool:
        return True


def _with_shared_discount(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The zoo gives ``VecNormalize`` only a gamma that the entry states, not a trial's or the class's default."""

    @wraps(read)
    def read_hyperparameters(manager: Any) -> Any:
        entry, record = read(manager)
        if manager.algo not in ALGORITHMS or not entry.get("normalize"):
            return entry, record
        is_tuned = manager.optimize_hyperparameters and "gamma" in SEARCH_SPACES[manager.algo]
        # The settings are a mapping, or the text of one.
        if is_tuned or "gamma" in entry or "gamma" not in str(entry["normalize"]):
            given = entry.get("callback") or []
            # By name, so that the zoo makes one for each trial.
            entry["callback"] = [f"{__name__}._ShareDiscount", *(given if isinstance(given, list) else [given])]
        return entry, record

    return read_hyperparameters


def _with_shipped_configs(read: Callable[[Any], Any], zoo_folder: Path) -> Callable[[Any], Any]:
    """Given no ``--conf-file``, the zoo looks among its own files for ours. Hand it the env's shipped entry instead."""

    @wraps(read)
    def read_hyperparameters(manager: Any) -> Any:
        path, env = manager.config, manager.env_name.gym_id
        own_files = [folder / "hyperparams" / f"{manager.algo}.yml" for folder in (zoo_folder, zoo_folder.parent)]
        if manager.algo not in ALGORITHMS or Path(path) not in own_files or Path(path).exists():
            return read(manager)
        entry = {"policy": "MlpPolicy", "n_timesteps": DEFAULT_TIMESTEPS} | find_entry(manager.algo, env)[0]
        with TemporaryDirectory() as folder:
            manager.config = str(Path(folder, f"{manager.algo}.yml"))
            Path(manager.config).write_bytes(dump_yaml({env: entry}))
            try:
                return read(manager)
            finally:
                manager.config = path

    return read_hyperparameters


def zoo_command(args: Namespace) -> None:
    """Run one of the zoo's scripts in this process, with its own arguments."""
    register_with_zoo()
    # Seeds finish their last batch at different steps, and without a minimum all_plots drops all but the longest runs.
    defaults = ["--min-timesteps", "1"] if args.script == "all_plots" else []
    argv, sys.argv = sys.argv, [f"sb3-pg zoo {args.script}", *defaults, *args.arguments]
    try:
        if "plot" in args.script:
            getattr(require("rl_zoo3.plots"), args.script)()
        elif args.script == "record_video":
            runpy.run_module("rl_zoo3.record_video", run_name="__main__")
        elif args.script == "enjoy":
            enjoy = require("rl_zoo3.enjoy").enjoy
            with warnings.catch_warnings():
                # The zoo's enjoy normalises the observations itself, and loads the model without the env.
                warnings.filterwarnings("ignore", "This model was trained under VecNormalize")
                enjoy()
        else:
            require("rl_zoo3.train").train()
    finally:
        sys.argv = argv
