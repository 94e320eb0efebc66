"""Writing a file whole, and finding a zip."""

import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path


def write_atomically(target: str | os.PathLike, content: bytes) -> None:
    """Write so that a reader, or a kill at any moment, finds either the old file or the whole new one.

    As with ``open``, a write-protected file is refused, and any other keeps its permissions.
    """
    if Path(target).exists() and not Path(target).is_file():
        # A device or a pipe must not be replaced by a file.
        Path(target).write_bytes(content)
        return
    path = Path(target).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    refuse_protected(path)
    partial, replaces = path.with_name(f".{uuid.uuid4().hex}.partial"), path.exists()
    try:
        # Whoever opens a file can go on reading it after its mode changes, so a replacement starts out private.
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if replaces else 0o666)) as file:
            if replaces:
                _copy_permissions(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_protected(path: Path) -> None:
    """Raise ``PermissionError`` for a file that may not be written. A rename would check only its folder."""
    with suppress(FileNotFoundError):
        os.close(os.open(path, os.O_WRONLY))


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    if hasattr(os, "chown"):
        # A member of a group may give a file to that group, but only root may give it to another user.
        with suppress(OSError):
            os.chown(target, -1, old.st_gid)
            os.chown(target, old.st_uid, -1)
    if target.stat().st_gid == old.st_gid:
        shutil.copystat(source, target)
    else:
        # What the old group was allowed is not meant for this one.
        target.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


def zip_path(name: str | os.PathLike) -> Path | None:
    """The file with this name, or with ``.zip`` added, if there is one."""
    return next((path for path in (Path(name), Path(f"{os.fspath(name)}.zip")) if path.is_file()), None)
