"""The state of SB3's ``VecNormalize`` wrapper, as plain data."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

_SETTINGS = ("norm_obs", "norm_obs_keys", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")
_DISPLACED = "displaced_statistics"


def _running(wrapper: VecNormalize) -> dict[str, RunningMeanStd]:
    observations = vars(wrapper).get("obs_rms", {})
    if isinstance(observations, RunningMeanStd):
        return {"returns": wrapper.ret_rms, "observations": observations}
    return {"returns": wrapper.ret_rms} | {f"observations.{key}": moments for key, moments in observations.items()}


def read_statistics(wrapper: VecNormalize) -> dict[str, Any]:
    """The wrapper's settings and statistics, ready for JSON."""
    moments = {
        name: {"mean": running.mean.tolist(), "var": running.var.tolist(), "count": float(running.count)}
        for name, running in _running(wrapper).items()
    }
    return {"settings": plain_settings(vars(wrapper)), "moments": moments}


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A wrapper's settings as JSON can hold them. SB3 also takes NumPy's numbers and arrays."""
    return {name: np.asarray(settings[name]).tolist() for name in _SETTINGS}


def _settings(statistics: dict[str, Any]) -> dict[str, Any]:
    """The saved settings, with arrays where the wrapper had them."""
    saved = statistics["settings"].items()
    return {
        name: np.array(value) if type(value) is list and name != "norm_obs_keys" else value for name, value in saved
    }


def write_statistics(wrapper: VecNormalize, statistics: dict[str, Any]) -> None:
    """Put statistics into a wrapper, with the settings that decide what the policy sees."""
    settings, saved = _settings(statistics), statistics["moments"]
    if settings["norm_obs"] and "obs_rms" not in vars(wrapper):
        # A wrapper that only scales rewards has no place for these statistics, so it takes over that of a new one.
        made = vars(VecNormalize(wrapper.venv, **settings))
        vars(wrapper).update({name: made[name] for name in made.keys() - vars(wrapper).keys() | {"norm_obs_keys"}})
    if not any(name.startswith("observations") for name in saved):
        vars(wrapper).pop("obs_rms", None)
    running = _running(wrapper)
    expected = {name: np.shape(moments["mean"]) for name, moments in saved.items()}
    found = {name: moments.mean.shape for name, moments in running.items()}
    if found != expected:
        raise ValueError(
            f"The model was trained under a VecNormalize with statistics of shapes {expected}, and this env's would "
            f"have {found}: wrap the env as in training, calling load_vec_normalize(path, env) in VecNormalize's place"
        )
    for name, moments in running.items():
        moments.mean, moments.var = np.array(saved[name]["mean"]), np.array(saved[name]["var"])
        moments.count = saved[name]["count"]
    for name in ("norm_obs", "clip_obs", "epsilon"):
        setattr(wrapper, name, settings[name])


def with_statistics(env: VecEnv, statistics: dict[str, Any]) -> VecEnv:
    """The env with these statistics in its ``VecNormalize``, which is added if it has none."""
    wrapper = unwrap_vec_normalize(env)
    if wrapper is None:
        env = wrapper = VecNormalize(env, **_settings(statistics))
    before = read_statistics(wrapper)
    write_statistics(wrapper, statistics)
    vars(wrapper).pop(_DISPLACED, {}).update(before)
    return env


def displaced_statistics(env: VecEnv) -> dict[str, Any]:
    """A dict that stays empty until :func:`with_statistics` overwrites this env's, and then holds the earlier ones.

    A user may load a model onto the env that another model is training on. The one that is training keeps this dict,
    and so still has its own statistics to save, and to put back when it next learns.
    """
    wrapper = unwrap_vec_normalize(env)
    return {} if wrapper is None else vars(wrapper).setdefault(_DISPLACED, {})


def restore_statistics(env: VecEnv | None, statistics: dict[str, Any] | None) -> None:
    """Put back what :func:`read_statistics` gave, if there is a wrapper."""
    if env is not None and statistics is not None and (wrapper := unwrap_vec_normalize(env)) is not None:
        write_statistics(wrapper, statistics)


def has_vec_normalize(env: Any) -> bool:
    """Whether this is a ``VecEnv`` with that wrapper."""
    return isinstance(env, VecEnv) and unwrap_vec_normalize(env) is not None


@contextlib.contextmanager
def frozen_statistics(env: VecEnv) -> Iterator[None]:
    """Use the env without teaching its ``VecNormalize``, if it has one."""
    wrapper = unwrap_vec_normalize(env)
    if wrapper is None:
        yield
        return
    training, wrapper.training = wrapper.training, False
    try:
        yield
    finally:
        wrapper.training = training


def normalized_members(env: VecEnv | None) -> list[str | None]:
    """The members of the observation that a ``VecNormalize`` scales, with None for the whole of a plain one."""
    wrapper = None if env is None else unwrap_vec_normalize(env)
    if wrapper is None or not wrapper.norm_obs:
        return []
    return [None] if wrapper.norm_obs_keys is None else list(wrapper.norm_obs_keys)
