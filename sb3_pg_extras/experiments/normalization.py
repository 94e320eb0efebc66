"""A config's ``normalize`` for our algorithms: the policy normalises observations, and ``VecNormalize`` only rewards.

So a model that a run saves acts rightly on an env's raw observations, with no wrapper to rebuild.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config import RunConfig
from sb3_pg_extras.experiments.names import algorithm_class
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.normalizer import CLIP_OBS
from sb3_pg_extras.policies.structure import runs_user_code


def normalize_settings(config: RunConfig) -> dict[str, Any] | None:
    """Return the keywords that a config gives ``VecNormalize``, or None if it has no ``normalize``."""
    settings = config.hyperparams.get("normalize")
    return {} if settings is True else settings


def policy_normalizes(config: RunConfig) -> bool:
    """Return whether the policy does what the config asks ``VecNormalize`` to do with the observations."""
    settings = normalize_settings(config)
    is_ours = issubclass(algorithm_class(config.algo), PolicyGradient)
    return is_ours and settings is not None and settings.get("norm_obs", True)


def configure_policy(config: RunConfig, model: BaseAlgorithm) -> None:
    """Give the policy the config's settings for observations, and any statistics that the wrapper was loaded with."""
    wrapper, settings = model.get_vec_normalize_env(), normalize_settings(config) or {}
    if not (isinstance(model, PolicyGradient) and wrapper is not None and policy_normalizes(config)):
        return
    # Stacked frames begin as zeros, which mean one thing before normalising and another after it.
    if wrapper.norm_obs and "frame_stack" not in config.hyperparams:
        _take_over(model.policy, wrapper)
    if wrapper.norm_obs or (normalizer := model.policy.normalizer) is None:
        return
    model.normalize_observations = wrapper.training
    if (clip_obs := np.max(settings.get("clip_obs", CLIP_OBS))) != float(normalizer.clip_obs):
        normalizer.set_clip_obs(clip_obs)
    if settings.get("norm_obs_keys") and runs_user_code(model.policy):
        normalizer.keep_only(settings["norm_obs_keys"])


def _take_over(policy: Policy, wrapper: VecNormalize) -> None:
    """Move a wrapper's observation statistics into the policy, if the policy can apply them in just the same way."""
    members: dict[Any, Any] = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
    # The wrapper changes the space of an image, and the policy was built for the changed one.
    if policy.normalizer is not None or any(moments.mean.ndim == 3 for moments in members.values()):
        return
    policy.add_normalizer()
    normalizer = policy.normalizer
    if normalizer is None or not members.keys() <= normalizer.spans.keys():
        policy.normalizer = None
        return
    normalizer.keep_only(members)
    for key, moments in members.items():
        mean, scale = moments.mean, np.sqrt(moments.var + wrapper.epsilon)
        reach = wrapper.clip_obs * scale
        fields = {"mean": mean, "std": scale, "shift": mean, "scale": scale, "low": mean - reach, "high": mean + reach}
        normalizer.write(normalizer.spans[key], clipped=1, **{name: field.ravel() for name, field in fields.items()})
        normalizer.write(count=moments.count, clip_obs=np.max(wrapper.clip_obs))
    wrapper.norm_obs = False
    del wrapper.obs_rms
