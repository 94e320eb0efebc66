"""From a model's arguments to its new policy."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy, extended
from sb3_pg_extras.policies.controller import ControllerPolicy
from sb3_pg_extras.policies.layer_norm import add_layer_norm
from sb3_pg_extras.policies.linear import LinearPolicy
from sb3_pg_extras.policies.scaling import ActionScaler, bounds_of, center_and_scale
from sb3_pg_extras.policies.statistics import prepare_for_statistics
from sb3_pg_extras.policies.structure import (
    has_flat_features,
    has_stock_head,
    is_stock,
    output_layer,
    refuse_inconsistent,
    runs_user_code,
)

# A working controller needs less noise than a blank policy: this share of each action's half range.
_CONTROLLER_NOISE = 0.2


def check_policy(policy: Any, aliases: Collection[str]) -> None:
    """Raise a ValueError unless this is the name of a policy, or a class that the algorithms can train."""
    if isinstance(policy, str):
        if policy not in aliases:
            raise ValueError(f"Unknown policy {policy!r}: use one of {', '.join(aliases)}, or a class")
    elif not (isinstance(policy, type) and issubclass(policy, ActorCriticPolicy)):
        raise ValueError(f"The policy {policy!r} is not supported: give a name or a subclass of ActorCriticPolicy")
    elif "lstm_states" in inspect.signature(policy.get_distribution).parameters:
        raise ValueError(
            f"{policy.__name__} is another library's recurrent policy: give the name 'MlpLstmPolicy', "
            "'CnnLstmPolicy' or 'MultiInputLstmPolicy', with the same policy_kwargs"
        )


def starts_as_controller(policy_class: type, policy_kwargs: Any) -> bool:
    """Whether the policy will have a ``tuning``, which some defaults must know before it is built."""
    has_gain = isinstance(policy_kwargs, dict) and any(policy_kwargs.get(name) is not None for name in ("gain", "bias"))
    return issubclass(policy_class, ControllerPolicy) or (issubclass(policy_class, LinearPolicy) and has_gain)


def build_policy(
    policy_class: type[ActorCriticPolicy],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    use_sde: bool,
    policy_kwargs: dict[str, Any],
) -> Policy:
    """The policy as SB3 would build it, with this package's extensions and a critic that starts at 0."""
    kwargs = dict(policy_kwargs)
    if np.ndim(kwargs.get("log_std_init", 0)) and isinstance(action_space, spaces.Box):
        kwargs["log_std_init"] = th.tensor(_per_action("log_std_init", kwargs["log_std_init"], action_space)).float()
    # The optimiser's rate is set at each update, so a saved schedule need not run here.
    policy = extended(policy_class)(observation_space, action_space, lambda _: 0.0, use_sde=use_sde, **kwargs)
    policy.set_training_mode(False)
    refuse_inconsistent(policy)
    policy.has_stock_head = policy.tuning is not None or has_stock_head(policy)
    if isinstance(policy.action_dist, StateDependentNoiseDistribution):
        # The noise is built from the hidden layer. SB3 detaches that layer there, which gives the wrong scores.
        policy.action_dist.learn_features = True
    if (layer := output_layer(policy)) is not None:
        # A critic that starts at 0 has no scale of its own to drown small rewards in.
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return policy


@th.no_grad()
def scale_actions(policy: Policy, center: Any, scale: Any, has_own_std: bool, noise_share: float) -> None:
    """Centre and scale a new policy's actions, and start its exploration at a size that suits them.

    :param center: a number or one for each action; None takes it from the bounds
    :param scale: likewise
    :param has_own_std: whether the user gave ``log_std_init``
    :param noise_share: what a blank policy's usual σ is multiplied by
    """
    space, is_given = policy.action_space, center is not None or scale is not None
    if not isinstance(space, spaces.Box) or policy.squash_output:
        if is_given:
            raise ValueError("action_center and action_scale need Box actions without squash_output: leave them out")
        return
    if policy.tuning is not None:
        if center is not None:
            raise ValueError("A controller or a gain already gives actions in the env's units: leave action_center out")
        scale = center_and_scale(space)[1] if scale is None else _per_action("action_scale", scale, space)
        policy.tuning.action_scale = scale
        if not has_own_std and not policy.use_sde:
            policy.log_std.copy_(th.tensor(np.log(_CONTROLLER_NOISE * scale)))
        return
    scaler = ActionScaler(space)
    # A user's own output layer or distribution already gives the env's units, as it does in SB3.
    for name, given, neutral in (("center", center, 0.0), ("scale", scale, 1.0)):
        if given is not None or not policy.has_stock_head:
            values = _per_action(f"action_{name}", neutral if given is None else given, space)
            scaler.get_buffer(name).copy_(th.tensor(values))
    log_std = getattr(policy, "log_std", None)
    has_own_std = has_own_std or log_std is None or bool(log_std.any())
    scaler.noise_scale.copy_(th.ones(1) if has_own_std else scaler.scale)
    if scaler.center.any() or (scaler.scale != 1).any():
        policy.set_scaler(scaler)
    if log_std is not None and not has_own_std and not policy.use_sde and log_std.numel() == space.low.size:
        # Noise wider than half the way to the farther bound would mostly be clipped away.
        room = np.abs(np.array(bounds_of(space)) - scaler.center.numpy()).max(axis=0)
        std = noise_share * np.minimum(np.where(room > 0, room / 2, np.inf), scaler.scale.numpy())
        log_std.copy_(th.tensor(np.log(std)).reshape(log_std.shape))


def normalize_critic(policy: Policy) -> None:
    """Give a new policy's critic layer norm, if it is a stock dense network that reads the observations directly."""
    if is_stock(policy) and has_flat_features(policy) and not policy.state_size and policy.tuning is None:
        add_layer_norm(policy)


def normalize_observations(
    policy: Policy, setting: bool | str, done_elsewhere: Collection[str | None], first_layer_size: float | None
) -> None:
    """Give a new policy a normaliser, if it should have one.

    :param setting: ``"auto"`` leaves the observations alone if code of the user's reads them
    :param done_elsewhere: the members of the observation that a ``VecNormalize`` has
    :param first_layer_size: the spread that they give the first hidden layers' sums; None keeps SB3's weights
    """
    is_wanted = not runs_user_code(policy) if setting == "auto" else setting
    if is_wanted:
        policy.add_normalizer()
    if policy.normalizer is None:
        return
    if keys := policy.normalizer.spans.keys() - set(done_elsewhere):
        policy.normalizer.keep_only(keys)
        if policy.tuning is None:
            prepare_for_statistics(policy, first_layer_size)
    else:
        policy.normalizer = None


def _per_action(name: str, values: Any, space: spaces.Box) -> Array:
    """One number for each action, flat."""
    array = np.asarray(values, dtype=float).ravel()
    if array.size not in (1, space.low.size) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be 1 or {space.low.size} finite numbers, one for each action, not {values!r}")
    return np.broadcast_to(array, space.low.size)
