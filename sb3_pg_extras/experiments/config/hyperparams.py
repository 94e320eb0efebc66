"""One entry of a zoo config: its checked, plain form, and the constructor arguments that it stands for."""

import re
from collections.abc import Callable, Collection, Mapping
from numbers import Integral
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.core.schedules import SCHEDULED, linear_start
from sb3_pg_extras.experiments.config.literals import NUMBER, known_classes, parse_python, parse_scalar, whole
from sb3_pg_extras.experiments.config.names import check_keywords, import_object
from sb3_pg_extras.experiments.errors import blame
from sb3_pg_extras.hints import suggestion

#: Keys that decide what the policy sees.
ENV_KEYS = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "normalize", "frame_stack", "monitor_kwargs")
#: Keys that decide the network, which a saved model brings with it.
POLICY_KEYS = ("policy", "policy_kwargs")
#: Keys that are not passed to the algorithm as keywords.
RUN_KEYS = ("n_timesteps", "n_envs", "policy", "callback", *ENV_KEYS)
SCHEDULE_KEYS = (*SCHEDULED, "clip_range", "clip_range_vf")
_FLAG_KEYS = ("env", "seed", "device", "verbose", "tensorboard_log")


def only(settings: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return the settings that have one of these keys."""
    return {key: value for key, value in settings.items() if key in keys}


def without(settings: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Return the settings that have none of these keys."""
    return {key: value for key, value in settings.items() if key not in keys}


def clean_entry(entry: Mapping[str, Any], cls: Any) -> dict[str, Any]:
    """Check an entry against an algorithm, and return it in one spelling.

    Python strings become data, classes become import paths, and run keys that ask for nothing are dropped.
    """
    for key in _FLAG_KEYS:
        if key in entry:
            raise ValueError(f"{key!r} is not a config key; pass --{key.replace('_', '-')} instead")
    check_keywords(entry, cls, also=RUN_KEYS)
    cleaned = {}
    for key, value in entry.items():
        value = parse_scalar(value.strip()) if isinstance(value, str) else value
        if value is not None and key in ("n_timesteps", "n_envs", "frame_stack"):
            value = positive_integer(key, value)
        with blame(key):
            cleaned[key] = _clean(key, value)
    if cleaned.get("policy") is not None:
        policy = policy_class(cleaned["policy"], cls)
        with blame("policy_kwargs"):
            check_keywords(cleaned.get("policy_kwargs") or (), policy)
    return {key: value for key, value in sorted(cleaned.items()) if value or key not in RUN_KEYS}


def _clean(key: str, value: Any) -> Any:
    if value is None:
        return None
    if key in ("env_wrapper", "vec_env_wrapper", "callback"):
        return [_clean_component(key, item) for item in (value if isinstance(value, list) else [value])]
    if key in SCHEDULE_KEYS and isinstance(value, str):
        return _clean_schedule(value)
    if key == "normalize" and value in (True, False):
        return bool(value)
    if key == "normalize" or key.endswith("_kwargs"):
        value = _mapping(value)
    if key in ("normalize", "monitor_kwargs"):
        check_keywords(value, VecNormalize if key == "normalize" else Monitor)
    # An env may care whether it gets 10 or 10.0, "1" or 1, so its values stay as they are.
    if key != "env_kwargs":
        value = _map_leaves(_clean_leaf, value, key)
    return (value or True) if key == "normalize" else value


def positive_integer(name: str, value: Any) -> int:
    """Return a count as an integer, refusing anything else."""
    value = whole(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}: {value!r} is not a positive whole number; write one such as 4, 1e5 or 100_000")
    return int(value)


def _mapping(value: Any) -> dict[str, Any]:
    value = parse_python(value) if isinstance(value, str) else value
    if not isinstance(value, dict):
        raise ValueError(f'{value!r} is not a mapping; write "dict(key=value)" or indented "key: value" lines')
    return value


def _clean_schedule(text: str) -> str:
    """Return a schedule in one spelling, so that ``lin_2e-2`` and ``lin_0.02`` are the same config."""
    number = re.sub(r"^[A-Za-z]*_?", "", text)
    if not NUMBER.match(number):
        raise ValueError(f"{text!r} is neither a number such as 0.001 nor a schedule such as lin_0.001")
    if linear_start(text) is None:
        raise ValueError(f"unknown schedule {text!r}; did you mean 'lin_{number}'?")
    return f"lin_{parse_scalar(number)}"


def _clean_component(key: str, item: Any) -> dict[str, dict[str, Any]]:
    """Return a wrapper or callback as ``{import path: keywords}``."""
    item = {item: None} if isinstance(item, str) else item
    if not (isinstance(item, dict) and len(item) == 1):
        raise ValueError(f"{item!r} is not one import path with its keywords; check the dashes and the indentation")
    ((path, kwargs),) = item.items()
    component, kwargs = import_object(path), _mapping(kwargs or {})
    if key == "callback" and not (isinstance(component, type) and issubclass(component, BaseCallback)):
        raise ValueError(f"{path} is not a callback; name a subclass of SB3's BaseCallback")
    check_keywords(kwargs, component)
    return {path: kwargs}


def _map_leaves(function: Callable[[str, Any], Any], value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _map_leaves(function, item, str(name)) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_map_leaves(function, item, key) for item in value)
    return function(key, value)


def _names_class(key: str, value: Any) -> bool:
    is_class_key = key.endswith(("_class", "_fn")) or key == "controller"
    return isinstance(value, str) and (is_class_key or value in known_classes().values())


def _clean_leaf(key: str, value: Any) -> Any:
    value = parse_scalar(value) if isinstance(value, str) else value
    if _names_class(key, value):
        value = parse_python(value) if value.startswith(("nn.", "th.")) else known_classes().get(value, value)
        import_object(value)
    elif isinstance(value, str) and re.fullmatch(r"[-+.]?\d[\d.,\s]*", value):
        raise ValueError(f"{value!r} is not a number; write a decimal point, and no commas or spaces")
    return value


def policy_class(name: Any, cls: Any) -> Any:
    """Return the policy that an alias such as ``MlpPolicy`` or an import path stands for."""
    with blame("policy"):
        if "." in str(name):
            return import_object(name)
        if name not in cls.policy_aliases:
            raise ValueError(f"unknown policy {name!r}; {suggestion(name, cls.policy_aliases)}")
        return cls.policy_aliases[name]


def constructor_arguments(hyperparams: Mapping[str, Any], cls: Any) -> dict[str, Any]:
    """Return the keywords for an algorithm's constructor from a clean entry, with classes and schedules as objects."""
    arguments = without(hyperparams, RUN_KEYS)
    arguments = _map_leaves(lambda key, leaf: import_object(leaf) if _names_class(key, leaf) else leaf, arguments, "")
    for key, value in arguments.items():
        start = linear_start(value) if key in SCHEDULE_KEYS and isinstance(value, str) else None
        # Our classes read "lin_" themselves, which keeps pickled schedules out of their zips.
        if start is not None and not issubclass(cls, PolicyGradient):
            arguments[key] = LinearSchedule(start, 0.0, 1.0)
        elif key == "train_freq" and isinstance(value, list):
            arguments[key] = tuple(value)
    return arguments
