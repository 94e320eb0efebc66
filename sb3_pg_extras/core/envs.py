"""How a model gets its env, what it notes of it, and whose ``VecNormalize`` statistics that env should have."""

import warnings
from typing import Any

from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.collection import vec_normalize as normalizing
from sb3_pg_extras.collection.envs import mask_reader, registered_id
from sb3_pg_extras.collection.sb3_internals import drop_unread_replies
from sb3_pg_extras.core.method import Method
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.structure import uncompiled


def from_id(env: GymEnv | str, verbose: int = 0) -> GymEnv:
    """The env itself, or the one that SB3 makes of an id."""
    with warnings.catch_warnings():
        # SB3 asks every env for images, and Gymnasium warns if it has none. The user asked for no such thing.
        warnings.filterwarnings("ignore", ".*render_mode='rgb_array' that is not in the possible render_modes")
        return maybe_make_env(env, verbose)


def vec_normalize_statistics(model: Method) -> dict[str, Any] | None:
    """The model's own, even if it has no env, or another model's have been written over them."""
    if (wrapper := model.get_vec_normalize_env()) is None:
        return model.vec_normalize
    return model._live.displaced_statistics or normalizing.read_statistics(wrapper)


def with_own_statistics(model: Method, env: VecEnv) -> VecEnv:
    """The env for ``set_env``, with the model's statistics in its wrapper, which is added if it has none.

    A model that only changes from one wrapper to another takes the new one as it is, as in SB3.
    """
    own, has_wrapper = vec_normalize_statistics(model), normalizing.has_vec_normalize(env)
    model._live.may_get_raw_observations &= not has_wrapper
    if own is not None and (model.env is None or model._live.displaced_statistics or not has_wrapper):
        return normalizing.with_statistics(env, own)
    return env


def refuse_other_units(model: Method, env: VecEnv | None) -> None:
    """Raise a ValueError if the env would hand a controller normalised observations."""
    if model.policy.tuning is not None and normalizing.normalized_members(env):
        raise ValueError(
            "A controller or a gain works in the env's own units, and VecNormalize would change them: give it "
            "norm_obs=False, or remove it"
        )


def note_env(model: Method) -> None:
    """Take note of the env that a model has just been given, if it has one."""
    if model.env is not None:
        model.env_id, model.env_config = registered_id(model.env, model.env_id), None
        model.policy.needs_masks = model.policy.needs_masks and mask_reader(model.env) is not None
        model._live.displaced_statistics = normalizing.displaced_statistics(model.env)


def get_ready(model: Method) -> VecEnv:
    """The env, once it and the policy are fit to collect, whatever has been done to them since the last rollout."""
    if model.env is None:
        raise ValueError("This model has no env: load it with env=..., or call set_env")
    model.policy = uncompiled(model.policy)
    if not isinstance(model.policy, Policy):
        raise ValueError("model.policy was replaced by another library's: use warm_start, or load_state_dict")
    if model._live.displaced_statistics:
        normalizing.with_statistics(model.env, model._live.displaced_statistics)
        model._live.displaced_statistics, model._last_obs = normalizing.displaced_statistics(model.env), None
    if model._last_obs is None:
        drop_unread_replies(model.env)
    return model.env
