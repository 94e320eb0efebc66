"""Save the zip of any SB3 algorithm with its ``VecNormalize`` statistics, and give those back to an env."""

import copy
import io
import pickle
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_pg_extras.collection.vec_normalize import read_statistics, write_statistics
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.files import write_atomically


def normalizers(env: VecEnv | None) -> list[VecNormalize]:
    """Return every ``VecNormalize`` around an env, the outermost first. A config may name one as a wrapper too."""
    outermost = None if env is None else unwrap_vec_normalize(env)
    return [] if outermost is None else [outermost, *normalizers(outermost.venv)]


def save_model(model: BaseAlgorithm, path: Path) -> None:
    """Save a model atomically. Ours do that themselves; another algorithm's zip gains its statistics here."""
    saved, normalizer = copy.copy(model), model.get_vec_normalize_env()
    # A model saves the statistics of only the outermost VecNormalize, so those of any others are added here.
    if inner := normalizers(normalizer)[1:]:
        vars(saved)["inner_vec_normalize"] = [read_statistics(wrapper) for wrapper in inner]
    if isinstance(model, PolicyGradient):
        (saved if inner else model).save(path)
        return
    vars(saved)["vec_normalize"] = None if normalizer is None else read_statistics(normalizer)
    vars(saved)["vec_normalize_steps"] = model.num_timesteps
    saved.save(buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


def is_ours(header: dict[str, Any]) -> bool:
    """Return whether a zip was saved by one of our algorithms or by a subclass."""
    return "format_version" in header


def restore_statistics(path: Path, header: dict[str, Any], env: VecEnv, zoo_file: Path | None) -> None:
    """
    Give an env a model's statistics, and refuse one that is not normalised as the model's was.

    A zip from the zoo has its statistics in ``zoo_file``.
    """
    statistics, normalizer = header.get("vec_normalize"), unwrap_vec_normalize(env)
    # SB3's on-policy algorithms save a raw observation only if they ran under VecNormalize, which gives that away.
    kept_raw = not is_ours(header) and "gae_lambda" in header and header.get("_last_original_obs") is not None
    for wrapper, inner in zip(normalizers(env)[1:], header.get("inner_vec_normalize", []), strict=False):
        write_statistics(wrapper, inner)
    if normalizer is None:
        if statistics or kept_raw:
            remedy = "keep it in its run folder, or give it a config with normalize: true"
            raise ValueError(f"{path} was trained under VecNormalize; {remedy}")
    elif statistics:
        refuse_other_inputs(path, statistics["settings"], vars(normalizer))
        write_statistics(normalizer, statistics)
    elif not is_ours(header) and zoo_file is not None and zoo_file.is_file():
        with blame(f"the statistics of {path}"):
            saved = pickle.loads(zoo_file.read_bytes())
        refuse_other_inputs(path, vars(saved), vars(normalizer))
        normalizer.ret_rms, normalizer.clip_obs, normalizer.epsilon = saved.ret_rms, saved.clip_obs, saved.epsilon
        if saved.norm_obs:
            normalizer.obs_rms = saved.obs_rms
    else:
        remedy = "leave normalize out of the config, or keep the zip in its run folder with vecnormalize.pkl"
        raise ValueError(f"{path} has no VecNormalize statistics; {remedy}")


def refuse_other_inputs(path: Path, trained: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuse ``VecNormalize`` settings that change which observations are normalised: the weights fit the old ones."""
    before, now = (
        sorted(each.get("norm_obs_keys") or []) if each.get("norm_obs", True) else None for each in (trained, wanted)
    )
    if before != now:
        used = f"norm_obs_keys={before}" if before else f"norm_obs={before is not None}"
        raise ValueError(f"{path} was trained with {used}, which cannot change; give that under normalize")
