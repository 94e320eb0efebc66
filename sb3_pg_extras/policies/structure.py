"""What can be known of a policy's insides, and moving its statistics without moving its outputs."""

import functools
from collections.abc import Iterable

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies import POLICIES, LinearPolicy
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations, example_observations, leaves, take

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Far too much, both for an input's spread to grow by in one batch, and for a weight on a standardised input.
_HUGE = 10.0


def count_weights(policy: Policy) -> int:
    """The actor's and the critic's together."""
    return sum(parameter.numel() for parameter in policy.parameters())


def is_stock(policy: Policy) -> bool:
    """Whether the policy is exactly one of this package's classes, with no hook and no method replaced."""
    return (
        type(policy) in POLICIES.values()
        and not any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS)
        and not any(_is_altered(module) for module in policy.modules())
    )


def _is_altered(module: nn.Module) -> bool:
    kind_of: type = type(module)
    return any(getattr(module, kind) for kind in _HOOKS) or not _methods(kind_of).isdisjoint(vars(module))


@functools.cache
def _methods(module_class: type) -> frozenset[str]:
    return frozenset(name for name in dir(module_class) if callable(getattr(module_class, name)))


@th.no_grad()
def refuse_inconsistent(policy: Policy) -> None:
    """Raise if a subclass acts in ``forward`` by another distribution than ``get_distribution``, which is trained."""
    if type(policy).forward is Policy.forward:
        return
    probe = obs_as_tensor(example_observations(policy.observation_space, 4), policy.device)
    actions, _, log_probs = policy(probe, deterministic=True)
    distribution = policy.get_distribution(probe)
    if not th.allclose(log_probs, distribution.log_prob(actions.reshape(distribution.mode().shape)), atol=1e-6):
        raise ValueError(
            f"{type(policy).__name__}.forward and its get_distribution disagree, and these algorithms act and learn "
            "through get_distribution: override that too"
        )


@th.no_grad()
def shrink_first_layers(policy: Policy, factor: float) -> None:
    """Scale the first hidden layers' weights on the observations whose statistics will move."""
    if policy.normalizer is not None and (columns := _normalized_columns(policy)) is not None:
        for layer in set(_first_layers(policy)) - {policy.action_net, policy.value_net}:
            layer.weight[:, columns] *= factor


def update_statistics(policy: Policy, observations: Observations) -> None:
    """Take a batch into the normaliser and undo the change in the first layers, so that no output moves.

    Where the first layers cannot undo it, the statistics stay as they are. One change is not undone: an input that
    hardly varied, and now does, would get weights that saturate the policy for good. It keeps its weights' size.
    """
    if policy.normalizer is None:
        return
    columns, layers = _normalized_columns(policy), _first_layers(policy)
    if columns is None or not layers:
        return
    if is_stock(policy) and not policy.use_sde:
        return _move_statistics(policy, observations, layers, columns)
    # Something else may read the features, so try it and see.
    states = [
        (module, {k: v.clone() for k, v in module.state_dict().items()}) for module in (policy.normalizer, *layers)
    ]
    probe = obs_as_tensor(take(observations, slice(64)), policy.device)
    before, actions = _outputs(policy, probe)
    _move_statistics(policy, observations, layers, columns)
    if not all(map(functools.partial(th.allclose, rtol=1e-4, atol=1e-5), before, _outputs(policy, probe, actions)[0])):
        for module, state in states:
            module.load_state_dict(state)


@th.no_grad()
def _outputs(
    policy: Policy, probe: Observations, actions: th.Tensor | None = None
) -> tuple[list[th.Tensor], th.Tensor]:
    distribution = policy.get_distribution(probe)
    actions = distribution.mode() if actions is None else actions
    values = policy.predict_values(probe)
    return [distribution.mode(), distribution.log_prob(actions), values / values.abs().max().clamp(min=1e-30)], actions


@th.no_grad()
def _move_statistics(policy: Policy, observations: Observations, layers: Iterable[nn.Linear], columns: Array) -> None:
    """``b += W (μ_new − μ_old) / σ_old``, then ``W *= σ_new / σ_old``."""
    assert policy.normalizer is not None
    old_shift, old_scale = np.array(policy.normalizer.affine(), dtype=float)
    had_statistics = bool(policy.normalizer.count)
    policy.normalizer.update(observations)
    new_shift, new_scale = np.array(policy.normalizer.affine(), dtype=float)
    growth = new_scale / old_scale
    for layer in layers:
        weights = layer.weight.cpu().numpy().astype(float)
        woke = had_statistics & (growth > _HUGE) & (growth * np.abs(weights[:, columns]).max(axis=0) > _HUGE)
        unit = np.where(woke, new_scale, old_scale)
        if layer.bias is not None:
            layer.bias.add_(th.as_tensor(weights[:, columns] @ ((new_shift - old_shift) / unit)).to(layer.bias))
        weights[:, columns] *= new_scale / unit
        layer.weight.copy_(th.as_tensor(weights))


def _first_layers(policy: Policy) -> list[nn.Linear]:
    """The actor's and the critic's first layers, if both are affine in the features and may be changed."""
    layers = []
    for name, head in (("policy_net", policy.action_net), ("value_net", policy.value_net)):
        body = getattr(policy.mlp_extractor, name, None)
        first = [*body, head][0] if isinstance(body, nn.Sequential) else body
        if type(first) is not nn.Linear or first.in_features != policy.features_dim or not first.weight.requires_grad:
            return []
        if first.bias is None and policy.centers_observations:
            return []
        layers.append(first)
    return layers


def _normalized_columns(policy: Policy) -> Array | None:
    """Where the normalised entries lie among the features, or None if the features are not affine in them."""
    assert policy.normalizer is not None
    if isinstance(policy, LinearPolicy) and not policy.is_identity:
        return None
    extractors = {type(policy.pi_features_extractor), type(policy.vf_features_extractor)}
    if extractors not in ({FlattenExtractor}, {CombinedExtractor}):
        return None
    members = dict(getattr(policy.pi_features_extractor, "extractors", {}))
    normalized = []
    for key, space in leaves(policy.observation_space).items():
        # A member with a width of its own goes through a CNN.
        width = getattr(members.get(key), "features_dim", None)
        if width and key in policy.normalizer.spans:
            return None
        normalized += [key in policy.normalizer.spans] * (width or spaces.flatdim(space))
    return np.flatnonzero(normalized)
