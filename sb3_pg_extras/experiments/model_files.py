"""Save and load the zip of any SB3 algorithm, together with the ``VecNormalize`` statistics of its moment."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

import sb3_pg_extras
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.names import algorithm_class
from sb3_pg_extras.registry import ALGORITHMS

#: The zoo's name for the file of statistics, which we also give to their member in other algorithms' zips.
STATISTICS = "vecnormalize.pkl"


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that it is, at every moment, either whole or as it was before."""
    partial = path.with_name(f".{path.stem}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_model(model: BaseAlgorithm, path: Path) -> None:
    """Save a model atomically. Ours do that themselves; another algorithm's zip gains its statistics here."""
    if hasattr(model, "argument_names"):
        model.save(path)
        return
    buffer = io.BytesIO()
    model.save(buffer)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.writestr(STATISTICS, pickle.dumps(normalizer))
    write_atomically(path, buffer.getvalue())


def read_header(path: Path) -> dict[str, Any]:
    """Return the plain attributes in a model's zip, such as ``num_timesteps``. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged or is not a saved model ({error}); use another checkpoint") from error


def saved_algo(header: dict[str, Any]) -> str | None:
    """Return the zoo key of the algorithm of ours that saved a zip, or None if another one did."""
    return next((key for key, name in ALGORITHMS.items() if name == header.get("algorithm")), None)


def restore_statistics(path: Path, env: VecEnv, zoo_file: Path | None) -> None:
    """Copy the statistics of another algorithm's zip into the env. A zip from the zoo has them in ``zoo_file``."""
    normalizer = unwrap_vec_normalize(env)
    with zipfile.ZipFile(path) as archive:
        content = archive.read(STATISTICS) if STATISTICS in archive.namelist() else None
    if normalizer is None:
        if content is not None:
            raise ValueError("it was trained under VecNormalize; pass the run's config.yml as --conf-file")
        return
    if content is None:
        if zoo_file is None or not zoo_file.is_file():
            raise ValueError(f"its VecNormalize statistics are missing; keep it in its run folder, with {STATISTICS}")
        content = zoo_file.read_bytes()
    saved = pickle.loads(content)
    normalizer.ret_rms = saved.ret_rms
    if saved.norm_obs:
        normalizer.obs_rms = saved.obs_rms


def load_model(path: Path, algo: str, env: VecEnv, zoo_file: Path | None, **kwargs: Any) -> BaseAlgorithm:
    """
    Load a model onto an env, whose ``VecNormalize`` gets the model's statistics.

    :param path: The zip
    :param algo: The algorithm that saved it
    :param env: From ``make_env``
    :param zoo_file: The run folder's file of statistics, for a zip that holds none
    :param kwargs: For the algorithm's ``load``
    """
    if algo in ALGORITHMS:
        return sb3_pg_extras.load(path, env=env, **kwargs)
    cls = algorithm_class(algo)
    with blame(str(path)):
        restore_statistics(path, env, zoo_file)
        return cls.load(path, env=env, **kwargs)
