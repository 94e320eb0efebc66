"""The saved file: SB3's zip, checked before anything in it is unpickled."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sb3_pg_extras.persistence.files import zip_path
from sb3_pg_extras.persistence.migrations import FORMAT_VERSION, migrate
from sb3_pg_extras.persistence.pickled_code import PYTHON, holds_bytecode

Source = str | os.PathLike | io.BufferedIOBase


class Archive(io.BytesIO):
    """A whole, undamaged SB3 zip in memory, in the present format.

    ``data`` is its JSON, with the pickled entries still encoded.
    """

    def __init__(self, source: Source) -> None:
        if isinstance(source, str | os.PathLike):
            if (path := zip_path(source)) is None:
                if inside := sorted(found.name for found in Path(source).glob("*.zip")):
                    raise FileNotFoundError(f"{source} is a folder: give a zip in it, such as {inside[0]}")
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
        # The command attaches statistics to the models of SB3's classes. They are stale if the model has trained since.
        if self.data.get("vec_normalize_steps") not in (None, self.data.get("num_timesteps")):
            self.data["vec_normalize"] = None
        if self.data.get("format_version") in range(1, FORMAT_VERSION):
            self._replace_data(migrate(self.data))

    def _replace_data(self, data: dict[str, Any]) -> None:
        """Change the zip itself, since SB3's ``load`` reads that."""
        with zipfile.ZipFile(self) as old:
            members = {name: old.read(name) for name in old.namelist()} | {"data": json.dumps(data).encode()}
        self.seek(0)
        self.truncate()
        with zipfile.ZipFile(self, "w") as new:
            for name, content in members.items():
                new.writestr(name, content)
        self.data = data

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
