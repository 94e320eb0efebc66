"""From the path that a user gives, a run folder or a zip, to one saved model and what is known about it."""

import logging
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.collection.vec_normalize import read_statistics, write_statistics
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.hyperparams import ENV_KEYS, only
from sb3_pg_extras.experiments.config.names import algorithm_class, canonical_algo, find_env, merge_packages
from sb3_pg_extras.experiments.config.run_config import RunConfig
from sb3_pg_extras.experiments.config.yaml_files import dump_yaml, parse_yaml
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.experiments.sb3_internals import normalizers, ran_under_vec_normalize
from sb3_pg_extras.experiments.storage.folders import RunFolder
from sb3_pg_extras.persistence.archive import Archive
from sb3_pg_extras.persistence.files import zip_path
from sb3_pg_extras.registry import ALGORITHMS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelFile:
    """A model on disk.

    :param path: Its zip
    :param folder: The run folder that it lies in, if any
    :param header: The plain attributes in the zip
    """

    path: Path
    folder: RunFolder | None
    header: dict[str, Any]

    @classmethod
    def find(cls, path: str | Path, which: str | int | None = None) -> "ModelFile":
        """Find a model.

        :param path: A run folder, or a zip with or without its suffix
        :param which: In a folder: ``"final"``, ``"best"``, ``"last"`` (checkpoint) or a checkpoint's env steps.
            None takes the final model, or the last checkpoint of a run that has none.
        """
        expect("path", path, str | os.PathLike, "give a run folder's or a zip's path; run_episodes takes a live model")
        path = Path(path)
        if folder := RunFolder.find(path):
            path = _pick(folder, int(which) if isinstance(which, Integral) else which)
        else:
            zipped = zip_path(path)
            if zipped is None:
                cause = "is not a run folder" if path.exists() else "does not exist"
                raise ValueError(f"{path} {cause}; give a model's zip, or a folder such as logs/enac/CartPole-v1_1")
            if which is not None:
                raise ValueError(f"{zipped} is one model already; give its run folder to choose among its models")
            path, folder = zipped, RunFolder.find(zipped.parent)
        return cls(path, folder, Archive(path).data)

    @property
    def is_ours(self) -> bool:
        """Whether one of our algorithms, or a subclass of one, saved the model."""
        return "format_version" in self.header

    @property
    def needs_normalized_env(self) -> bool:
        """Whether the model, if its config has ``normalize``, relies on ``VecNormalize`` for its observations."""
        statistics = self.header.get("vec_normalize")
        return statistics["settings"]["norm_obs"] if statistics else not self.is_ours

    def was_saved_by(self, algo: str) -> bool:
        """Return whether this is known to be the model's algorithm. Outside a run folder, only our zips name theirs."""
        if self.folder:
            return algo == self.folder.read_algo()
        cls = algorithm_class(algo)
        return self.is_ours and issubclass(cls, PolicyGradient) and cls.__name__ == self.header["algorithm"]

    def config(
        self, algo: str | None = None, env: str | None = None, gym_packages: Sequence[str] = (), env_only: bool = False
    ) -> RunConfig:
        """Return the config of the model's run, or what the zip records if it lies in no run folder.

        The first three arguments are those of ``evaluate``. ``env_only`` reads only the keys that describe the env.
        """
        if self.folder:
            config = self.folder.read_config(gym_packages, env_only)
        else:
            # A user's subclass may have the same name as its base, so the algorithm that was given is tried first.
            candidates = [canonical_algo(algo), *ALGORITHMS] if algo else ALGORITHMS
            algo, env = next(filter(self.was_saved_by, candidates), algo), env or self.header.get("env_id")
            if not (algo and env):
                missing = "env; pass --env" if algo else "algorithm; pass --algo, as in --algo stable_baselines3:PPO"
                raise ValueError(f"{self.path} does not name its {missing}")
            if not self.header.get("env_config"):
                remedy = "if it had any, give them with --env-kwargs and --conf-file"
                logger.warning("%s does not record its env's keywords and wrappers; %s", self.path, remedy)
            packages, settings, vec_env = _recorded_env(self.header)
            packages = merge_packages(packages, gym_packages)
            settings["n_envs"], seed = self.header.get("n_envs", 1), self.header.get("seed") or 0
            config = RunConfig(canonical_algo(algo), env, seed, settings, packages, vec_env, origin=str(self.path))
        env, packages = find_env(env or config.env, config.gym_packages)
        return replace(config, env=env, gym_packages=packages, needs_normalized_env=self.needs_normalized_env)

    def restore_statistics(self, env: VecEnv) -> None:
        """Give an env the model's ``VecNormalize`` statistics, and refuse one that is not normalised as its own was."""
        statistics, wrappers = self.header.get("vec_normalize"), normalizers(env)
        if not wrappers:
            if statistics or (not self.is_ours and ran_under_vec_normalize(self.header)):
                remedy = "keep it in its run folder, or give it a config with normalize: true"
                raise ValueError(f"{self.path} was trained under VecNormalize; {remedy}")
            return
        statistics = statistics or self._zoo_statistics()
        self.refuse_other_inputs(statistics["settings"], vars(wrappers[0]))
        for wrapper, saved in zip(wrappers, [statistics, *self.header.get("inner_vec_normalize", [])], strict=False):
            write_statistics(wrapper, saved)

    def _zoo_statistics(self) -> dict[str, Any]:
        """Return the statistics of another library's model that the zoo trained, which it keeps beside the zip."""
        if self.is_ours or not (self.folder and self.folder.statistics.is_file()):
            remedy = "leave normalize out of the config, or keep the zip in its run folder with vecnormalize.pkl"
            raise ValueError(f"{self.path} has no VecNormalize statistics; {remedy}")
        with blame(f"the statistics of {self.path}"):
            return read_statistics(pickle.loads(self.folder.statistics.read_bytes()))

    def refuse_other_inputs(self, trained: dict[str, Any], wanted: dict[str, Any]) -> None:
        """Refuse ``VecNormalize`` settings that would normalise other observations than the weights were fitted to."""
        before, now = (
            sorted(each.get("norm_obs_keys") or []) if each.get("norm_obs", True) else None
            for each in (trained, wanted)
        )
        if before != now:
            used = f"norm_obs_keys={before}" if before else f"norm_obs={before is not None}"
            raise ValueError(f"{self.path} was trained with {used}, which cannot change; give that under normalize")


def record_env(model: PolicyGradient, config: RunConfig) -> None:
    """Tell a model how its env was made, so that its zip needs no run folder."""
    # Yaml keeps the tuples and the integer keys that the zip's JSON would change.
    settings = only(config.hyperparams, ENV_KEYS)
    record = dump_yaml({"gym_packages": config.gym_packages, "settings": settings, "vec_env": config.vec_env})
    model.env_id, model.env_config = config.env, record.decode()


def _recorded_env(header: dict[str, Any]) -> tuple[list[str], dict[str, Any], str]:
    """Return the modules, the config keys and the ``vec_env`` of a zip's env, as far as the zip knows them."""
    if text := header.get("env_config"):
        record = parse_yaml(text.encode())
        return record["gym_packages"], record["settings"], record.get("vec_env", "dummy")
    statistics = header.get("vec_normalize")
    return [], {"normalize": statistics["settings"]} if statistics else {}, "dummy"


def _pick(folder: RunFolder, which: str | int | None) -> Path:
    steps = folder.checkpoints()
    if which is None and steps and not folder.final_model.is_file():
        logger.warning("%s has no final model, so its last checkpoint is used: %d steps", folder.path, steps[-1])
        which = "last"
    if which in (None, "final", "best"):
        path = folder.best_model if which == "best" else folder.final_model
    elif which == "last" or isinstance(which, int):
        path = folder.checkpoint(which if isinstance(which, int) else max(steps, default=0))
    else:
        raise ValueError(f"unknown model {which!r}; choose from final, best, last or a checkpoint's steps")
    if path.is_file():
        return path
    wanted = f"checkpoint at {which} steps" if isinstance(which, int) else f"{which or 'final'} model"
    present = [model.name for model in (folder.final_model, folder.best_model) if model.is_file()]
    if steps:
        nearby = sorted(steps, key=lambda step: abs(step - which))[:5] if isinstance(which, int) else steps[-5:]
        present.append(f"checkpoints at {', '.join(map(str, sorted(nearby)))} steps")
    remedy = f"it has {', '.join(present)}" if present else "it was stopped before it saved any, so start it again"
    raise ValueError(f"{folder.path} has no {wanted.replace('last model', 'checkpoint')}; {remedy}")
