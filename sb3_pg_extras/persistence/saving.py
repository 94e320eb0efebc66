"""Writing a model's zip: atomically, and with no pickled code of this package."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pg_extras.persistence.archive import Source
from sb3_pg_extras.persistence.files import write_atomically
from sb3_pg_extras.persistence.migrations import FORMAT_VERSION
from sb3_pg_extras.persistence.pickled_code import PYTHON, SavedSchedule
from sb3_pg_extras.policies import POLICIES


def package_classes(cls: type) -> list[type]:
    """Those of a class and its bases that are this package's, and not a user's or SB3's; the nearest comes first."""
    return [base for base in cls.__mro__ if base.__module__.startswith("sb3_pg_extras.")]


def user_class_name(cls: type) -> str | None:
    """The full name of a user's subclass. This package's classes have none, so that their modules can move."""
    return None if cls in package_classes(cls) else f"{cls.__module__}.{cls.__qualname__}"


def class_entries(model: BaseAlgorithm, schedules: Iterable[str]) -> dict[str, Any]:
    """The entries that say what code a model needs.

    :param schedules: the arguments that may be functions
    """
    entries: dict[str, Any] = {"format_version": FORMAT_VERSION, "python": PYTHON}
    entries |= {"algorithm": type(model).__name__, "user_class": user_class_name(type(model))}
    if model.policy_class in POLICIES.values():
        entries["policy_class"] = model.policy_class.__name__
    functions = {name: vars(model)[name] for name in schedules if callable(vars(model).get(name))}
    return entries | {name: SavedSchedule.of(name, function) for name, function in functions.items()}


def write_zip(model: BaseAlgorithm, path: Source, exclude: Iterable[str] | None, include: Iterable[str] | None) -> None:
    """SB3's ``save``, which touches the file only once the whole zip is ready."""
    content = io.BytesIO()
    BaseAlgorithm.save(model, content, exclude, include)
    if isinstance(path, str | os.PathLike):
        write_atomically(path if Path(path).suffix else Path(path).with_suffix(".zip"), content.getvalue())
    else:
        path.write(content.getvalue())
