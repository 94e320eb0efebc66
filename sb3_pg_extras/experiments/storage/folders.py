"""Run folders in the zoo's layout: where each file is, and the record of how the run was made."""

import copy
import io
import os
import pickle
import platform
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pg_extras.collection.vec_normalize import read_statistics
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import ENV_KEYS, clean_entry, only
from sb3_pg_extras.experiments.config.names import ZOO_ALGORITHMS, algorithm_class, env_spec, merge_packages, zoo_key
from sb3_pg_extras.experiments.config.run_config import RunConfig
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml, read_yaml
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.sb3_internals import normalizers
from sb3_pg_extras.persistence.files import write_atomically

_PACKAGES = ("sb3-pg-extras", "stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy", "scipy")
SIMULATORS = ("mujoco", "box2d", "pybullet", "ale-py")


def shell_command(words: Sequence[str | Path]) -> str:
    """Join words into a command line. On Windows only spaces and quotes are escaped, not ``&`` or ``%``."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def package_versions(config: RunConfig) -> Iterator[tuple[str, str]]:
    """Yield the name and version of Python, the platform, and each installed package that a run may use."""
    yield from {"python": platform.python_version(), "platform": platform.platform()}.items()
    for package in (*_PACKAGES, *SIMULATORS, *(name.partition(".")[0] for name in config.gym_packages)):
        with suppress(metadata.PackageNotFoundError):
            yield package, metadata.version(package)


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, ``LOG_FOLDER/ALGO/ENV_NUMBER``, whether we or the zoo made it.

    :param path: The folder
    :param env_name: The env's id as it is spelled in file names
    """

    path: Path
    env_name: str

    @classmethod
    def create(cls, log_folder: Path, config: RunConfig) -> "RunFolder":
        """Make the next free folder. Runs that start at the same moment get different ones."""
        parent, name = log_folder / zoo_key(config.algo), config.env.replace("/", "-")
        with blame(f"cannot write to the log folder {log_folder} (choose another with -f)"):
            parent.mkdir(parents=True, exist_ok=True)
            matches = (re.fullmatch(rf"{re.escape(name)}_(\d+)", path.name) for path in parent.iterdir())
            for number in count(1 + max((int(match[1]) for match in matches if match), default=0)):
                with suppress(FileExistsError):
                    (path := parent / f"{name}_{number}").mkdir()
                    break
            (path / name).mkdir()
        return cls(path, name)

    @classmethod
    def find(cls, path: Path) -> "RunFolder | None":
        """Return the run at ``path``, or None if that is not a run folder."""
        records = [file for file in path.glob("*/args.yml") if file.with_name("config.yml").is_file()]
        return cls(path, records[0].parent.name) if len(records) == 1 else None

    @property
    def records(self) -> Path:
        return self.path / self.env_name

    @property
    def final_model(self) -> Path:
        return self.path / f"{self.env_name}.zip"

    @property
    def best_model(self) -> Path:
        return self.path / "best_model.zip"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations.npz"

    @property
    def statistics(self) -> Path:
        return self.records / "vecnormalize.pkl"

    def checkpoint(self, steps: int) -> Path:
        """Return the path of the checkpoint at a number of env steps."""
        return self.path / f"rl_model_{steps}_steps.zip"

    def checkpoints(self) -> list[int]:
        """Return the env steps at which there is a checkpoint, in rising order."""
        matches = (re.fullmatch(r"rl_model_(\d+)_steps\.zip", path.name) for path in self.path.iterdir())
        return sorted(int(match[1]) for match in matches if match)

    def save(self, model: BaseAlgorithm, path: Path) -> None:
        """Save any SB3 model atomically, with its ``VecNormalize`` statistics in the zip and in the zoo's file."""
        wrappers, saved = normalizers(model.get_vec_normalize_env()), copy.copy(model)
        if wrappers:
            write_atomically(self.statistics, pickle.dumps(wrappers[0]))
        # A zip holds the model's attributes, so the statistics that it would lack become attributes of a copy.
        if inner := wrappers[1:]:
            vars(saved)["inner_vec_normalize"] = [read_statistics(wrapper) for wrapper in inner]
        if isinstance(model, PolicyGradient):
            (saved if inner else model).save(path)
            return
        vars(saved)["vec_normalize"] = read_statistics(wrappers[0]) if wrappers else None
        vars(saved)["vec_normalize_steps"] = model.num_timesteps
        saved.save(buffer := io.BytesIO())
        write_atomically(path, buffer.getvalue())

    def write_record(self, config: RunConfig, options: Mapping[str, Any], command: Sequence[str]) -> None:
        """Record how the run is made. ``options`` go into ``args.yml``, beside the config's env and seed."""
        arguments = config.to_dict() | dict(options)
        hyperparams = arguments.pop("hyperparams")
        arguments |= {"algo": zoo_key(config.algo), "algorithm": config.algo}
        arguments["env_kwargs"] = hyperparams.get("env_kwargs")
        write_atomically(self.records / "config.yml", dump_yaml(hyperparams))
        write_atomically(self.records / "versions.yml", dump_yaml(dict(package_versions(config))))
        if command:
            write_atomically(self.records / "command.txt", os.fsencode(shell_command(command) + "\n"))
        write_atomically(self.records / "args.yml", dump_yaml(arguments))

    def read_arguments(self) -> dict[str, Any]:
        """Return the flags of the run."""
        return read_yaml(self.records / "args.yml")

    def read_algo(self) -> str:
        """Return the algorithm of the run. In a folder of the zoo's, ``trpo`` is sb3-contrib's."""
        arguments = self.read_arguments()
        return arguments.get("algorithm") or ZOO_ALGORITHMS.get(arguments["algo"], arguments["algo"])

    def read_config(self, gym_packages: Sequence[str] = (), env_only: bool = False) -> RunConfig:
        """Return the run's config, after importing its modules and these. ``env_only`` reads only the env's keys."""
        arguments, path = self.read_arguments(), self.records / "config.yml"
        entry = read_yaml(path)
        with blame(str(self.records)):
            algo = self.read_algo()
            # The zoo does not merge its flags into config.yml.
            if arguments.get("env_kwargs"):
                entry["env_kwargs"] = arguments["env_kwargs"]
            if arguments.get("n_timesteps", 0) > 0:
                entry["n_timesteps"] = arguments["n_timesteps"]
            packages = merge_packages(arguments.get("gym_packages", []), gym_packages)
            env_spec(arguments["env"], packages)
            entry = clean_entry(only(entry, ENV_KEYS) if env_only else entry, algorithm_class(algo))
            vec_env = arguments.get("vec_env", "dummy")
            return RunConfig(algo, arguments["env"], arguments["seed"], entry, packages, vec_env, origin=str(path))
