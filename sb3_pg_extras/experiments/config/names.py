"""From a name in a config or on the command line to what it stands for: an algorithm, an env, a class, a keyword."""

import importlib.util
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_pg_extras
from sb3_pg_extras.core.arguments import explain_foreign
from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.errors import blame, expect
from sb3_pg_extras.hints import nearest, suggestion
from sb3_pg_extras.optional import require
from sb3_pg_extras.registry import ALGORITHMS

#: The zoo's own keys, which name the folders of its runs.
ZOO_ALGORITHMS = {
    **{name.lower(): f"stable_baselines3:{name}" for name in ("A2C", "DDPG", "DQN", "PPO", "SAC", "TD3")},
    **{name.lower(): f"sb3_contrib:{name}" for name in ("ARS", "CrossQ", "QRDQN", "TQC", "TRPO")},
    "ppo_lstm": "sb3_contrib:RecurrentPPO",
}
#: Packages whose envs zoo users get without ``--gym-packages``.
_ENV_PACKAGES = ("pybullet_envs_gymnasium", "ale_py", "highway_env", "minigrid", "panda_gym")


def import_object(path: str) -> Any:
    """Return what ``package.module.Name`` or ``package.module:Name`` refers to."""
    expect("the value", path, str, "give its import path as text, as in package.module.Class")
    module_name, _, name = path.replace(":", ".").rpartition(".")
    if not (module_name and name):
        raise ValueError(f"{path!r} is not an import path; write it in full, as in package.module.Class")
    module = require(module_name)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ValueError(f"{module_name} has no {name!r}; {suggestion(name, public)}")
    return getattr(module, name)


def canonical_algo(name: str) -> str:
    """Return the zoo key of one of our algorithms, or ``package:Class`` for any other."""
    expect("the algorithm", name, str, "give its name, such as 'enac', or 'package:Class' for any SB3 algorithm")
    ours = {spelling.lower(): key for key, class_name in ALGORITHMS.items() for spelling in (key, class_name)}
    known = ZOO_ALGORITHMS | ours
    short = name.removeprefix("sb3_pg_extras:")
    if ":" in short:
        return name
    if short.lower() not in known:
        raise ValueError(f"unknown algorithm {name!r}; {suggestion(short, known)} (package:Class names any other)")
    return known[short.lower()]


def algorithm_class(algo: str) -> Any:
    """Return the class for a name from ``canonical_algo``."""
    if algo in ALGORITHMS:
        return getattr(sb3_pg_extras, ALGORITHMS[algo])
    with blame(f"algorithm {algo!r}"):
        cls = import_object(algo)
    if not (isinstance(cls, type) and issubclass(cls, BaseAlgorithm)):
        raise ValueError(f"{algo} is not an SB3 algorithm; name a subclass of BaseAlgorithm")
    return cls


def zoo_key(algo: str) -> str:
    """Return the name of the folder that holds an algorithm's runs, which is what the zoo takes as ``--algo``."""
    keys = {path: key for key, path in ZOO_ALGORITHMS.items()}
    return keys.get(algo, algo.rpartition(":")[2].lower())


def find_env(env: str, gym_packages: Iterable[str] = ()) -> tuple[str, list[str]]:
    """Return the id in ``id`` or ``module:id`` and the modules to import for it, after checking that it exists."""
    expect("the env", env, str, "give its id, such as 'CartPole-v1', after gymnasium.register if it is your own")
    module, _, env_id = env.rpartition(":")
    packages = module_names(gym_packages) + ([module] if module else [])
    return env_spec(env_id, packages).id, packages


def module_names(gym_packages: Iterable[str]) -> list[str]:
    """Return the names of the modules that register envs as a list. A single name may be given without one."""
    is_many = isinstance(gym_packages, Iterable) and not isinstance(gym_packages, str)
    names: list[Any] = list(gym_packages) if is_many else [gym_packages]
    for name in names:
        expect("a gym package", name, str, "give the module's name, as in gym_packages=['my_envs']")
    return names


def merge_packages(recorded: Iterable[str], given: Sequence[str]) -> list[str]:
    """Return the modules to import for a saved run. If any are given, recorded ones that are gone are dropped."""
    given = module_names(given)
    kept = [name for name in recorded if not given or importlib.util.find_spec(name.partition(".")[0])]
    return list(dict.fromkeys([*kept, *given]))


def env_spec(env_id: str, gym_packages: Iterable[str] = ()) -> EnvSpec:
    """Return Gymnasium's record of an env, after importing the packages that register it."""
    for package in gym_packages:
        with blame(f"gym package {package!r}"):
            require(package)
    for package in _ENV_PACKAGES:
        if env_id not in gym.registry and importlib.util.find_spec(package):
            require(package)
    if env_id not in gym.registry:
        match = nearest(env_id, gym.registry)
        guess = f"did you mean {match!r}? " if match else ""
        raise ValueError(f"unknown env {env_id!r}; {guess}If a package registers it, name that with --gym-packages")
    return gym.registry[env_id]


def keywords(function: Callable[..., Any]) -> list[str] | None:
    """Return the keywords that a class or function takes, or None if it takes ``**kwargs`` and does not list them."""
    if isinstance(function, type) and issubclass(function, PolicyGradient):
        return list(function.argument_names())
    parameters = inspect.signature(function.__init__ if isinstance(function, type) else function).parameters  # type: ignore[misc]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return [name for name in parameters if name != "self" and not name.startswith("_")]


def check_keywords(given: Iterable[str], function: Callable[..., Any], also: Iterable[str] = ()) -> None:
    """Refuse a keyword that ``function`` does not take and that is not in ``also``, naming the nearest valid one."""
    valid = keywords(function)
    if valid is not None:
        valid += also
        is_ours = isinstance(function, type) and issubclass(function, PolicyGradient)
        for key in given:
            if key not in valid:
                remedy = (is_ours and explain_foreign(key, valid)) or suggestion(key, valid)
                raise ValueError(f"unknown key {key!r} for {function.__name__}; {remedy}")
