"""Make the RL Zoo know our algorithms, and run its scripts."""

import runpy
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pg_extras.experiments.config.names import algorithm_class
from sb3_pg_extras.experiments.config.run_config import DEFAULT_TIMESTEPS, find_entry
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml
from sb3_pg_extras.experiments.zoo.search_spaces import SEARCH_SPACES, convert_params, sample_params
from sb3_pg_extras.optional import require
from sb3_pg_extras.registry import ALGORITHMS


def register_with_zoo() -> None:
    """Make the RL Zoo know our algorithms: their classes, their Optuna search spaces and their shipped configs.

    Call it before the zoo parses its arguments. Calling it again changes nothing.
    """
    zoo, tuning = require("rl_zoo3"), require("rl_zoo3.hyperparams_opt")
    for key in ALGORITHMS:
        zoo.ALGOS[key] = algorithm_class(key)
        tuning.HYPERPARAMS_SAMPLER[key] = partial(sample_params, key)
        tuning.HYPERPARAMS_CONVERTER[key] = convert_params
    manager = require("rl_zoo3.exp_manager").ExperimentManager
    if not hasattr(manager.read_hyperparameters, "__wrapped__"):
        manager.read_hyperparameters = _extend(manager.read_hyperparameters, Path(zoo.__path__[0]))


def _extend(read: Callable[[Any], Any], zoo_folder: Path) -> Callable[[Any], Any]:
    """Wrap the zoo's method that reads a config, so that it finds ours and scales rewards with the right discount."""

    @wraps(read)
    def read_hyperparameters(manager: Any) -> Any:
        if manager.algo not in ALGORITHMS:
            return read(manager)
        # Given no --conf-file, the zoo looks in its own folder, which has no file for our algorithms.
        own_files = [folder / "hyperparams" / f"{manager.algo}.yml" for folder in (zoo_folder, zoo_folder.parent)]
        lacks_file = Path(manager.config) in own_files and not Path(manager.config).exists()
        entry, record = _read_shipped_entry(read, manager) if lacks_file else read(manager)
        is_tuned = manager.optimize_hyperparameters and "gamma" in SEARCH_SPACES[manager.algo]
        # The settings under normalize may be a mapping or the text of one, so gamma is looked for in their text.
        if entry.get("normalize") and (is_tuned or "gamma" in entry or "gamma" not in str(entry["normalize"])):
            given = entry.get("callback") or []
            # The callback is given by name, so that the zoo makes a new one for each trial.
            entry["callback"] = [f"{__name__}._ShareDiscount", *(given if isinstance(given, list) else [given])]
        return entry, record

    return read_hyperparameters


def _read_shipped_entry(read: Callable[[Any], Any], manager: Any) -> Any:
    """Have the zoo read the env's shipped entry. It reads only files, so the entry goes through a temporary one."""
    path, env = manager.config, manager.env_name.gym_id
    entry = {"policy": "MlpPolicy", "n_timesteps": DEFAULT_TIMESTEPS} | find_entry(manager.algo, env)[0]
    with TemporaryDirectory() as folder:
        manager.config = str(Path(folder, f"{manager.algo}.yml"))
        Path(manager.config).write_bytes(dump_yaml({env: entry}))
        try:
            return read(manager)
        finally:
            manager.config = path


class _ShareDiscount(BaseCallback):
    """Give ``VecNormalize`` the model's discount. The zoo does that only for a gamma that is written in the entry."""

    def _on_training_start(self) -> None:
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            normalizer.gamma = getattr(self.model, "gamma", normalizer.gamma)

    def _on_step(self) -> bool:
        return True


def run_script(script: str, arguments: Sequence[str]) -> None:
    """Run one of the zoo's scripts in this process, with its own arguments."""
    register_with_zoo()
    # Seeds finish their last batch at different env steps, and without a minimum all_plots keeps only the longest.
    defaults = ["--min-timesteps", "1"] if script == "all_plots" else []
    argv, sys.argv = sys.argv, [f"sb3-pg zoo {script}", *defaults, *arguments]
    try:
        with warnings.catch_warnings():
            # The zoo's enjoy loads the model without an env, which warns. It does normalise, so the warning is false.
            if script == "enjoy":
                warnings.filterwarnings("ignore", "This model was trained under VecNormalize")
            if script == "record_video":
                runpy.run_module("rl_zoo3.record_video", run_name="__main__")
            else:
                getattr(require("rl_zoo3.plots" if "plot" in script else f"rl_zoo3.{script}"), script)()
    finally:
        sys.argv = argv
