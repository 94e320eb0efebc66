"""The saved file: SB3's zip, written atomically and checked before anything in it is unpickled."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.core.schedules import PYTHON, holds_bytecode
from sb3_pg_extras.core.vec_normalize import with_statistics

#: Raise this, with a migration in :meth:`Archive.algorithm`, when a release changes what a saved entry means.
FORMAT_VERSION = 1

Source = str | os.PathLike | io.BufferedIOBase


def write_atomically(target: Source, content: bytes) -> None:
    """Write a zip so that a reader, or a kill at any moment, finds either the old file or the whole new one."""
    if not isinstance(target, str | os.PathLike):
        target.write(content)
        return
    path = Path(target)
    path = (path if path.suffix else path.with_suffix(".zip")).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Archive(io.BytesIO):
    """A whole, undamaged SB3 zip in memory. ``data`` is its JSON, with the pickled entries still encoded."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, str | os.PathLike):
            path = next((path for path in (Path(source), Path(f"{os.fspath(source)}.zip")) if path.is_file()), None)
            if path is None:
                raise FileNotFoundError(f"There is no saved model at {source}, with or without .zip: check the path")
            self.name, content = str(path), path.read_bytes()
        else:
            source.seek(0)
            self.name, content = getattr(source, "name", "The file"), source.read()
        super().__init__(content)
        try:
            with zipfile.ZipFile(self) as members:
                if (damaged := members.testzip()) is not None:
                    raise zipfile.BadZipFile(f"{damaged} fails its checksum")
                members.getinfo("policy.pth")
                self.data: dict[str, Any] = dict(json.loads(members.read("data")))
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, RuntimeError) as error:
            cause = f"{self.name} is damaged or is not a saved model ({error})"
            raise ValueError(f"{cause}: copy it again, or use another checkpoint") from error

    def algorithm(self) -> str:
        """The name of the class that saved it, once it is known to be in a format that this release reads."""
        if "format_version" not in self.data:
            raise ValueError(
                f"{self.name} was not saved by sb3-pg-extras: load it with the class that saved it, or start from "
                "its policy with warm_start(path, env)"
            )
        if self.data["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{self.name} has format version {self.data['format_version']}, newer than the {FORMAT_VERSION} that "
                "this release reads: upgrade sb3-pg-extras"
            )
        return self.data["algorithm"]

    def refuse_foreign_code(self, replaced: Collection[str]) -> None:
        """Raise if an entry that is not replaced holds another Python version's bytecode, which would crash."""
        python = self.data.get("python", PYTHON)
        for name, entry in self.data.items():
            pickled = entry.get(":serialized:") if isinstance(entry, dict) else None
            if python != PYTHON and name not in replaced and pickled and holds_bytecode(pickled):
                raise ValueError(
                    f"{self.name} holds its {name} as code for Python {python}, and this is {PYTHON}: give it again, "
                    f"as in load(path, custom_objects={{{name!r}: ...}})"
                )


def load_vec_normalize(path: Source, venv: VecEnv, training: bool = False) -> VecEnv:
    """An env that normalises as the saved model's did when it was saved; ``venv`` itself if that did not.

    :param venv: gets a ``VecNormalize`` wrapper, unless it has one for the statistics to go into
    :param training: if false, the statistics stay fixed and rewards are raw, as evaluation needs
    """
    archive = Archive(path)
    archive.algorithm()
    statistics = archive.data["vec_normalize"]
    if statistics is None:
        return venv
    venv = with_statistics(venv, statistics)
    wrapper = unwrap_vec_normalize(venv)
    assert wrapper is not None
    wrapper.training, wrapper.norm_reward = training, training and statistics["settings"]["norm_reward"]
    return venv
