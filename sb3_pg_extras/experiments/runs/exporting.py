"""Export a saved model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stable_baselines3.common.preprocessing import is_image_space

from sb3_pg_extras.api import load
from sb3_pg_extras.experiments.config.names import algorithm_class
from sb3_pg_extras.experiments.config.resolved import resolve_run
from sb3_pg_extras.experiments.runs.building import open_env
from sb3_pg_extras.experiments.storage.saved import ModelFile
from sb3_pg_extras.export.module import batch_shape
from sb3_pg_extras.export.writing import format_of
from sb3_pg_extras.optional import require
from sb3_pg_extras.policies.spaces import leaves


def export_saved(
    path: str | Path, output: str | Path, *, which: str | int | None = None, gym_packages: Sequence[str] = ()
) -> list[str]:
    """Export a saved model, and return a line for each of the file's inputs.

    :param path: A run folder or a zip
    :param output: The file to write, whose suffix names the format
    :param which: As for ``evaluate``
    :param gym_packages: Modules to import first
    """
    format_of(output)
    saved = ModelFile.find(path, which)
    if not saved.is_ours:
        remedy = "in Python, call TRPO.warm_start(path, env).export(output)"
        raise ValueError(f"{saved.path} was not saved by one of our algorithms; {remedy}")
    for module in gym_packages:
        require(module)
    if saved.folder and saved.header.get("user_class"):
        algorithm_class(saved.folder.read_algo())  # This imports the class, so that ``load`` finds it.
    model = load(saved.path, device="cpu")
    # Most models need no env, and so no simulator. But only the env shows how its images are laid out, and which
    # wrappers lie around its VecNormalize.
    has_images = any(map(is_image_space, leaves(model.observation_space).values()))
    if not ((has_images or saved.needs_normalized_env) and (saved.folder or saved.header.get("env_config"))):
        return _export(model, output)
    with open_env(resolve_run(saved.config(gym_packages=gym_packages, env_only=True)), training=False) as env:
        saved.restore_statistics(env)
        return _export(load(saved.path, env, device="cpu"), output)


def _export(model: Any, output: str | Path) -> list[str]:
    model.export(output)
    return [f"{name}: {dtype} {batch_shape(shape)}" for name, (dtype, shape) in model.as_module().inputs().items()]
