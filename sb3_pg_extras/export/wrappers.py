"""What the env's ``VecEnv`` wrappers do to an observation on its way to the policy, where an export can do the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_pg_extras.collection.vec_normalize import read_statistics
from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.arrays import Values, cast, constant, library_of
from sb3_pg_extras.policies.spaces import Observations, leaf, leaves

_LEAVE_OBSERVATIONS_ALONE = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_STACK_OUTSIDE = (
    "The frames are stacked after VecNormalize has normalised them. Stacking is left to the caller of an export, so "
    "the export could not normalise them in the same way: train on VecNormalize(VecFrameStack(env)), or without "
    "VecNormalize, since the policy normalises observations itself"
)


@dataclass
class Standardize:
    """What ``VecNormalize`` does."""

    mean: Array
    std: Array
    limit: Array

    def __call__(self, values: Values) -> Values:
        library = library_of(values)
        mean, std, limit = (constant(array, values) for array in (self.mean, self.std, self.limit))
        scores = (cast(values, "float64") - mean) / std
        return cast(library.minimum(library.maximum(scores, -limit), limit), "float32")


class ChannelsFirst:
    """What ``VecTransposeImage`` does."""

    def __call__(self, images: Values) -> Values:
        return images.transpose(0, 3, 1, 2) if isinstance(images, np.ndarray) else images.permute(0, 3, 1, 2)


@dataclass
class Member:
    """A member of the observation as an export takes it, and the stages from there to the policy, in order."""

    space: spaces.Space
    stages: list[Standardize | ChannelsFirst]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()


#: By the keys of a Dict space, or under None.
Members = dict[str | None, Member]


def as_policy_sees(observations: Observations, members: Members) -> Observations:
    """A batch of raw observations, arrays or tensors, after every stage."""
    seen = {key: leaf(observations, key) for key in members}
    for key, member in members.items():
        for stage in member.stages:
            seen[key] = stage(seen[key])
    return seen.get(None, seen)


def read_members(model: Any, statistics: dict[str, Any] | None) -> Members:
    """How a model's observations reach its policy.

    :param statistics: the model's own for its outermost ``VecNormalize``, whose present ones may be another model's
    """
    members = {key: Member(space, []) for key, space in leaves(model.observation_space).items()}
    if model.env is not None:
        _unwrap(members, model.env, statistics)
        return members
    # A zip does not say how its env laid out images. Gymnasium's envs put the channels last.
    for member in members.values():
        space = member.space
        if isinstance(space, spaces.Box) and is_image_space(space) and is_image_space_channels_first(space):
            _undo_transposing(member, space)
    for saved in [statistics, *vars(model).get("inner_vec_normalize", [])] if statistics else []:
        _undo_normalizing(members, saved)
    return members


def _unwrap(members: Members, env: Any, statistics: dict[str, Any] | None) -> None:
    """Go inward as far as the first wrapper that an export cannot hold. That and all within it are the caller's."""
    while isinstance(env, vec_env.VecEnvWrapper):
        if isinstance(env, vec_env.VecNormalize):
            _refuse_own_normalizing(env)
            for key in _undo_normalizing(members, statistics or read_statistics(env)):
                # The wrapper declares a normalised image to be of floats.
                members[key].space = leaves(env.venv.observation_space)[key]
            statistics = None
        elif type(env) is vec_env.VecTransposeImage:
            for key in [] if env.skip else vars(env).get("image_space_keys", [None]):
                _undo_transposing(members[key], leaves(env.observation_space)[key])
        elif type(env) not in _LEAVE_OBSERVATIONS_ALONE:
            _refuse_normalizing_within(env)
            return
        env = env.venv


def _undo_transposing(member: Member, space: Any) -> None:
    member.space = spaces.Box(space.low.transpose(1, 2, 0), space.high.transpose(1, 2, 0), dtype=space.dtype)
    member.stages.insert(0, ChannelsFirst())


def _undo_normalizing(members: Members, statistics: dict[str, Any]) -> list[str | None]:
    """Put a ``VecNormalize`` before the members that it normalises, and return their keys."""
    settings = statistics["settings"]
    keys = (settings["norm_obs_keys"] or [None]) if settings["norm_obs"] else []
    for key in keys:
        moments = statistics["moments"]["observations" if key is None else f"observations.{key}"]
        mean, std = np.array(moments["mean"]), np.sqrt(np.array(moments["var"]) + settings["epsilon"])
        if key not in members or mean.shape != members[key].shape:
            raise ValueError(f"The policy's observations have another shape than VecNormalize's. {_STACK_OUTSIDE}")
        members[key].stages.insert(0, Standardize(mean, std, np.full(mean.shape, settings["clip_obs"], float)))
    return keys


def _refuse_own_normalizing(wrapper: vec_env.VecNormalize) -> None:
    methods = ("normalize_obs", "_normalize_obs")
    if any(getattr(type(wrapper), name, None) is not getattr(vec_env.VecNormalize, name, None) for name in methods):
        raise ValueError(
            f"{type(wrapper).__name__} normalises observations in its own way, which an export cannot hold: "
            "train with SB3's VecNormalize, or trace model.policy and normalise its input yourself"
        )


def _refuse_normalizing_within(wrapper: vec_env.VecEnvWrapper) -> None:
    inner = vec_env.unwrap_vec_normalize(wrapper)
    while inner is not None and not inner.norm_obs:
        inner = vec_env.unwrap_vec_normalize(inner.venv)
    if inner is None:
        return
    if isinstance(wrapper, vec_env.VecFrameStack):
        raise ValueError(_STACK_OUTSIDE)
    raise ValueError(
        f"{type(wrapper).__name__} lies between VecNormalize and the policy, and an export cannot hold what it may do "
        "to the observations: make VecNormalize the outer one. If it leaves them alone, save the model, load it "
        "with no env, and export that"
    )
