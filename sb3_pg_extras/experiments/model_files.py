"""Save and load the zip of any SB3 algorithm, together with the ``VecNormalize`` statistics of its moment."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.core.archive import Archive, write_atomically
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.names import algorithm_class
from sb3_pg_extras.registry import ALGORITHMS

#: The zoo's name for the file of statistics, which we also give to their member in other algorithms' zips.
STATISTICS = "vecnormalize.pkl"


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


def saved_algo(header: dict[str, Any]) -> str | None:
    """Return the zoo key of the algorithm of ours that saved a zip, or None if another one did."""
    return next((key for key, name in ALGORITHMS.items() if name == header.get("algorithm")), None)


def restore_statistics(path: Path, env: VecEnv, zoo_file: Path | None) -> None:
    """
    Refuse an env that is not normalised as the model's was, and give it the statistics of another algorithm's zip.

    Our own classes restore theirs as they load. A zip from the zoo has its statistics in ``zoo_file``.
    """
    archive, normalizer = Archive(path), unwrap_vec_normalize(env)
    with zipfile.ZipFile(archive) as members:
        content = members.read(STATISTICS) if STATISTICS in members.namelist() else None
    # SB3's on-policy algorithms keep the raw observation only under VecNormalize.
    kept_raw = "gae_lambda" in archive.data and archive.data.get("_last_original_obs") is not None
    is_ours = saved_algo(archive.data) is not None
    was_normalized = bool(archive.data.get("vec_normalize") if is_ours else content or kept_raw)
    if normalizer is None and was_normalized:
        remedy = "keep it in its run folder, or give it a config with normalize: true"
        raise ValueError(f"{path} was trained under VecNormalize; {remedy}")
    if normalizer is None or (is_ours and was_normalized):
        return
    if content is None and not is_ours and zoo_file is not None and zoo_file.is_file():
        content = zoo_file.read_bytes()
    if content is None:
        remedy = f"leave normalize out of the config, or keep the zip in its run folder with {STATISTICS}"
        raise ValueError(f"{path} has no VecNormalize statistics; {remedy}")
    with blame(f"the statistics of {path}"):
        saved = pickle.loads(content)
    normalizer.ret_rms, normalizer.norm_obs, normalizer.clip_obs = saved.ret_rms, saved.norm_obs, saved.clip_obs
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
    restore_statistics(path, env, zoo_file)
    cls = algorithm_class(algo)
    with blame(f"cannot load {path}"):
        return cls.load(path, env=env, **kwargs)
