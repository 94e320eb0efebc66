"""What a command does to its process, and puts back."""

import io
import signal
import sys
from pathlib import Path

from sb3_pg_extras.experiments import RunFolder
from tests.experiments.conftest import PPO, signal_at


def test_envs_from_the_working_folder_and_with_a_namespace(sb3_pg):
    module = "import gymnasium\ngymnasium.register('mine/Own-v0', 'tests.experiments.envs:Steps')"
    Path("own_envs.py").write_text(module)
    sb3_pg(f"train {PPO} --env mine/Own-v0 --gym-packages own_envs -n 16 --seed 0")
    assert "mine/Own-v0" in sb3_pg("evaluate logs/ppo/mine-Own-v0_1").out


def test_a_path_that_stdout_cannot_spell_is_escaped(sb3_pg, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
        sb3_pg(f"train {PPO} --env Steps-v0 -n 16 --seed 0 -f Łódź")
    assert rb"Saved \u0141" in stdout.buffer.getvalue()


def test_a_command_leaves_the_import_path_as_it_was(sb3_pg, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    before = list(sys.path)
    sb3_pg("evaluate nothing.zip", code=1)
    assert sys.path == before


def test_a_second_signal_does_not_break_off_the_save(sb3_pg, monkeypatch):
    save = RunFolder.save
    monkeypatch.setattr(RunFolder, "save", lambda *args: (signal.raise_signal(signal.SIGINT), save(*args)))
    sb3_pg(f"train {PPO} {signal_at('SIGINT', 20)} --env Steps-v0 -n 64 --seed 0", code=130)
    assert Path("logs/ppo/Steps-v0_1/Steps-v0.zip").is_file()
