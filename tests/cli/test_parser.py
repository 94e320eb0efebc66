"""The flags of ``sb3-pg``."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("line", ["", "train -n 0", "train -n 1.5", "evaluate x --load-best --load-checkpoint 3"])
def test_bad_flags_get_one_line(sb3_pg, line):
    assert len(sb3_pg(line, code=2).err.splitlines()) == 1


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_pg_extras", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--conf-file" in result.stdout
    assert "argparse" in result.stderr
    assert "torch" not in result.stderr
