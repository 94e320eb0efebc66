"""Writing a file whole, and finding a zip."""

import os
import uuid
from pathlib import Path


def write_atomically(target: str | os.PathLike, content: bytes) -> None:
    """Write so that a reader, or a kill at any moment, finds either the old file or the whole new one."""
    path = Path(target).resolve()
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


def zip_path(name: str | os.PathLike) -> Path | None:
    """The file with this name, or with ``.zip`` added, if there is one."""
    return next((path for path in (Path(name), Path(f"{os.fspath(name)}.zip")) if path.is_file()), None)
