"""Save and load the zip of any SB3 algorithm, together with the ``VecNormalize`` statistics of its moment."""

import copy
import io
import pickle
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_pg_extras.collection.vec_normalize import read_statistics, write_statistics
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.building import normalizers
from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.experiments.hyperparams import ENV_KEYS
from sb3_pg_extras.experiments.names import algorithm_class
from sb3_pg_extras.experiments.yaml_files import dump_yaml, parse_yaml
from sb3_pg_extras.persistence.archive import Archive
from sb3_pg_extras.persistence.files import write_atomically

#: The zoo's name for the file of statistics.
STATISTICS = "vecnormalize.pkl"


def save_model(model: BaseAlgorithm, path: Path) -> None:
    """Save a model atomically. Ours do that themselves; another algorithm's zip gains its statistics here."""
    saved, normalizer = copy.copy(model), model.get_vec_normalize_env()
    # A model knows only the outermost VecNormalize.
    if inner := normalizers(normalizer)[1:]:
        vars(saved)["inner_vec_normalize"] = [read_statistics(wrapper) for wrapper in inner]
    if isinstance(model, PolicyGradient):
        (saved if inner else model).save(path)
        return
    vars(saved)["vec_normalize"] = None if normalizer is None else read_statistics(normalizer)
    vars(saved)["vec_normalize_steps"] = model.num_timesteps
    saved.save(buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


def record_env(model: PolicyGradient, config: RunConfig) -> None:
    """Tell a model how its env was made, so that its zip needs no run folder."""
    settings = {key: value for key, value in config.hyperparams.items() if key in ENV_KEYS}
    # Yaml keeps the tuples and the integer keys that the zip's JSON would change.
    record = dump_yaml({"gym_packages": config.gym_packages, "settings": settings})
    model.env_id, model.env_config = config.env, record.decode()


def recorded_env(header: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the modules and the config keys of a zip's env, as far as the zip knows them."""
    if text := header.get("env_config"):
        record = parse_yaml(text.encode())
        return record["gym_packages"], record["settings"]
    statistics = header.get("vec_normalize")
    return [], {"normalize": statistics["settings"]} if statistics else {}


def is_ours(header: dict[str, Any]) -> bool:
    """Return whether a zip was saved by one of our algorithms or by a subclass."""
    return "format_version" in header


def restore_statistics(path: Path, env: VecEnv, zoo_file: Path | None) -> None:
    """
    Give an env a model's statistics, and refuse one that is not normalised as the model's was.

    A zip from the zoo has its statistics in ``zoo_file``.
    """
    header, normalizer = Archive(path).data, unwrap_vec_normalize(env)
    statistics = header.get("vec_normalize")
    # SB3's on-policy algorithms keep the raw observation only under VecNormalize.
    kept_raw = not is_ours(header) and "gae_lambda" in header and header.get("_last_original_obs") is not None
    for wrapper, inner in zip(normalizers(env)[1:], header.get("inner_vec_normalize", []), strict=False):
        write_statistics(wrapper, inner)
    if normalizer is None:
        if statistics or kept_raw:
            remedy = "keep it in its run folder, or give it a config with normalize: true"
            raise ValueError(f"{path} was trained under VecNormalize; {remedy}")
    elif statistics:
        _refuse_other_inputs(path, normalizer, statistics["settings"])
        write_statistics(normalizer, statistics)
    elif not is_ours(header) and zoo_file is not None and zoo_file.is_file():
        with blame(f"the statistics of {path}"):
            saved = pickle.loads(zoo_file.read_bytes())
        _refuse_other_inputs(path, normalizer, vars(saved))
        normalizer.ret_rms, normalizer.clip_obs, normalizer.epsilon = saved.ret_rms, saved.clip_obs, saved.epsilon
        if saved.norm_obs:
            normalizer.obs_rms = saved.obs_rms
    else:
        remedy = f"leave normalize out of the config, or keep the zip in its run folder with {STATISTICS}"
        raise ValueError(f"{path} has no VecNormalize statistics; {remedy}")


def _refuse_other_inputs(path: Path, normalizer: VecNormalize, settings: dict[str, Any]) -> None:
    """Refuse to change which observations are normalised, since the weights and the statistics fit the old choice."""
    before, now = (
        sorted(each.get("norm_obs_keys") or []) if each["norm_obs"] else None for each in (settings, vars(normalizer))
    )
    if before != now:
        used = f"norm_obs_keys={before}" if before else f"norm_obs={settings['norm_obs']}"
        raise ValueError(f"{path} was trained with {used}, which cannot change; give that under normalize")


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
