"""A config's ``normalize`` for our algorithms: the policy normalises observations, and ``VecNormalize`` only rewards.

The observation statistics are then saved with the weights, so a loaded model takes an env's raw observations.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_pg_extras.core.base import PolicyGradient
from sb3_pg_extras.experiments.config.resolved import ResolvedRun
from sb3_pg_extras.experiments.runs.vector_envs import has_reset_steps
from sb3_pg_extras.experiments.sb3_internals import RewardsWithoutResets
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.normalizer import CLIP_OBS
from sb3_pg_extras.policies.spaces import leaves
from sb3_pg_extras.policies.structure import runs_user_code


def add_vec_normalize(run: ResolvedRun, env: VecEnv) -> VecNormalize:
    """Wrap an env as ``normalize`` asks, leaving the observations to the policy where it normalises them itself."""
    settings = dict(run.config.normalize or {})
    if run.policy_normalizes and not run.config.needs_normalized_env:
        if unknown := set(settings.get("norm_obs_keys") or ()) - leaves(env.observation_space).keys():
            raise ValueError(f"norm_obs_keys names {sorted(unknown)}, which the observations lack; correct or drop it")
        settings["norm_obs"] = False
    return (RewardsWithoutResets if has_reset_steps(env) else VecNormalize)(env, **settings)


def configure_normalization(run: ResolvedRun, model: BaseAlgorithm) -> None:
    """Make a new or loaded model and its ``VecNormalize`` agree on the discount, and on who normalises observations."""
    if (wrapper := model.get_vec_normalize_env()) is None:
        return
    if run.config.normalize is not None:
        has_own_discount = "gamma" in run.config.normalize and "gamma" not in run.arguments
    else:
        has_own_discount = any(each.func is type(wrapper) and "gamma" in each.keywords for each in run.vec_env_wrappers)
    if not has_own_discount:
        wrapper.gamma = getattr(model, "gamma", wrapper.gamma)
    if isinstance(model, PolicyGradient) and run.policy_normalizes:
        _configure_policy(run, model, wrapper)


def _configure_policy(run: ResolvedRun, model: PolicyGradient, wrapper: VecNormalize) -> None:
    """Give the policy the config's settings for observations, and any statistics that the wrapper was loaded with."""
    settings = run.config.normalize or {}
    # A frame stack pads a new episode with zeros after the wrapper has normalised. A policy would normalise those
    # zeros too, and so act differently: with a stack, the statistics stay in the wrapper.
    if wrapper.norm_obs and "frame_stack" not in run.config.hyperparams:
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
    # The wrapper turns an image into floats, and the saved policy was built for those, so it still needs the wrapper.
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
