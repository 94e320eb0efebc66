"""Saving over a file respects what its owner did to protect it."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest

import sb3_pg_extras
from sb3_pg_extras.persistence.files import write_atomically
from sb3_pg_extras.registry import ALGORITHMS

posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes")


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)


@pytest.fixture
def ordinary_users_folder():
    """Root may write to any file, so a test that runs as root becomes another user meanwhile."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root:
        os.seteuid(54321)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        if is_root:
            os.seteuid(0)


def test_a_protected_file_is_refused(ordinary_users_folder):
    write_atomically(path := ordinary_users_folder / "kept", b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="kept"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@posix
@pytest.mark.parametrize("name", ALGORITHMS.values())
def test_a_model_keeps_the_mode_of_the_file_that_it_replaces(tmp_path, name):
    model, path = getattr(sb3_pg_extras, name)("MlpPolicy", "CartPole-v1", seed=0), tmp_path / "model.zip"
    (tmp_path / "plain").touch()
    model.save(path)
    assert mode_of(path) == mode_of(tmp_path / "plain")
    for mode in (0o600, 0o664):
        path.chmod(mode)
        model.save(path)
        assert mode_of(path) == mode


@posix
def test_a_private_file_is_private_from_its_first_moment(tmp_path, monkeypatch):
    (path := tmp_path / "private").touch(0o600)
    modes, real_open = [], os.open

    def watched_open(*args):
        modes.append(mode_of(descriptor := real_open(*args)))
        return descriptor

    monkeypatch.setattr(os, "open", watched_open)
    write_atomically(path, b"new")
    assert modes == [0o600, 0o600]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_the_group_are_kept(tmp_path):
    (path := tmp_path / "theirs").touch(0o640)
    os.chown(path, 54321, 54322)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (54321, 54322, 0o640)


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path, b"new")
        assert reader.read() == b"new" and path.is_fifo()
