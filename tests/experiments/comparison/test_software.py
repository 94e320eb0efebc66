"""What makes a finished run stale."""

import importlib
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import sb3_pg_extras
from sb3_pg_extras.experiments import resolve_config
from sb3_pg_extras.experiments.comparison.jobs import Job, execute
from sb3_pg_extras.experiments.comparison.software import software
from sb3_pg_extras.experiments.config.resolved import resolve_run

FILES = {
    "own/__init__.py": "",
    "own/parts.py": """
from . import near
from .deep.below import VALUE
def Part(*args, **kwargs):
    import far, importlib, yaml
    importlib.import_module("own.by_name")
""",
    "own/near.py": "from own import parts",
    "own/deep/below.py": "VALUE = 1",
    "own/by_name.py": "",
    "own/unused.py": "",
    "far.py": "import farther",
    "farther.py": "",
}


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("own", "far", "farther")]:
        del sys.modules[name]


def versions(config):
    return software(resolve_run(config))


def is_stale_after_editing(path, config):
    before = versions(config)
    with open(path, "a") as file:
        file.write("\n# edited")
    return versions(config) != before


@pytest.mark.parametrize(
    "settings",
    [
        {"policy_kwargs": {"features_extractor_class": "own.parts.Part"}},
        {"policy_kwargs": {"activation_fn": "own.parts:Part"}},
        {"policy_kwargs": {"optimizer_class": "own.parts.Part"}},
        {"rollout_buffer_class": "own.parts.Part"},
        {"env_wrapper": "own.parts.Part"},
        {"env_wrapper": {"gymnasium.wrappers.TransformReward": {"func": "own.parts.Part"}}},
        {"env_kwargs": {"models": ["own.parts.Part"]}},
    ],
)
def test_what_a_config_names_counts_with_all_that_it_imports(settings):
    config = resolve_config("enac", "CartPole-v1", hyperparams=settings)
    assert [name for name in FILES if not is_stale_after_editing(name, config)] == ["own/unused.py"]
    before = versions(config)
    importlib.import_module("own.parts").Part()
    assert versions(config) == before and {"pyyaml", "scipy"} <= before.keys()


def test_a_file_that_a_config_names_counts():
    Path("prices.csv").touch()
    assert is_stale_after_editing("prices.csv", resolve_config("ppo", "CartPole-v1", env_kwargs={"data": "prices.csv"}))


def test_the_registration_counts(monkeypatch):
    config, spec = resolve_config("enac", "CartPole-v1"), gym.spec("CartPole-v1")
    found = [versions(config)]
    for name, value in [("max_episode_steps", 9), ("kwargs", {"model": importlib.import_module("own.parts").Part})]:
        monkeypatch.setattr(spec, name, value)
        assert versions(config) not in found
        found.append(versions(config))
    assert is_stale_after_editing("far.py", config)


def test_this_package_counts_wherever_its_code_lies(monkeypatch):
    config = resolve_config("enac", "CartPole-v1")
    copy = shutil.copytree(sb3_pg_extras.__path__[0], "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sb3_pg_extras, "__path__", [copy])
    Path("copy/new_folder").mkdir()
    for name in ("new_folder/moved.py", "experiments/runs/building.py", "experiments/comparison/jobs.py"):
        assert is_stale_after_editing(Path("copy", name), config)
    assert is_stale_after_editing("copy/exact/problems.py", resolve_config("enac", "ScalarLQR-v0"))
    for name in ("experiments/comparison/reports.py", "plotting.py"):
        assert not is_stale_after_editing(Path("copy", name), config)


@pytest.mark.parametrize("algo", ["trpo", "pgpe"])
def test_every_file_of_this_package_that_a_run_calls_counts(algo):
    settings = {"normalize": True, **({"n_steps": 16, "batch_size": 16} if algo == "trpo" else {"n_delta": 2})}
    config, called, counted = resolve_config(algo, "CartPole-v1", n_timesteps=32, hyperparams=settings), set(), set()
    job = Job("name", config, 1, software(resolve_run(config), lambda file: counted.add(file) or file.read_bytes()))
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    try:
        execute(job)
    finally:
        sys.setprofile(None)
    ours = {file for file in map(Path, called) if file.is_relative_to(sb3_pg_extras.__path__[0])}
    assert len(ours) > 20 and ours <= counted
