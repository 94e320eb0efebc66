"""The state of SB3's ``VecNormalize`` wrapper, as plain data."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

_SETTINGS = ("norm_obs", "norm_obs_keys", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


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
    return {"settings": {name: getattr(wrapper, name) for name in _SETTINGS}, "moments": moments}


def write_statistics(wrapper: VecNormalize, statistics: dict[str, Any]) -> None:
    """Put statistics into a wrapper, with the settings that decide what the policy sees."""
    running, saved = _running(wrapper), statistics["moments"]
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
        setattr(wrapper, name, statistics["settings"][name])


def with_statistics(env: VecEnv, statistics: dict[str, Any]) -> VecEnv:
    """The env with these statistics in its ``VecNormalize``, which is added if it has none."""
    wrapper = unwrap_vec_normalize(env)
    if wrapper is None:
        env = wrapper = VecNormalize(env, **statistics["settings"])
    write_statistics(wrapper, statistics)
    return env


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


def normalizes_observations(env: VecEnv | None) -> bool:
    """Whether a ``VecNormalize`` already scales the observations."""
    wrapper = None if env is None else unwrap_vec_normalize(env)
    return wrapper is not None and wrapper.norm_obs
