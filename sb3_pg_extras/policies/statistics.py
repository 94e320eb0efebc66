"""Keeping a policy's observation statistics up to date without changing what the policy does.

A new policy's output layers are zero, so it ignores its observations, and the first batch can set the statistics
freely. After that, the first layers undo each change of the statistics. Only widening the range at which an input is
clipped cannot be undone exactly. That is a real move of the policy, so the caller may refuse it.
"""

from collections.abc import Callable

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.moments import matching_factors
from sb3_pg_extras.policies import LinearPolicy, MlpLstmPolicy
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.normalizer import InputMap
from sb3_pg_extras.policies.spaces import Observations, leaves
from sb3_pg_extras.policies.structure import user_methods

# The shares of the way to the new statistics that are tried, until one is accepted.
_SHARES = 0.5 ** np.arange(9)
# A linear gain should stay linear wherever the plant may go, so its inputs are clipped this much farther out, ...
_LINEAR_MARGIN = 10.0
# ... but for one that varies less than this. It may only be resting, and would swamp the policy once it moves.
_RESTING = 0.01
# An input has outgrown its range once this share of a batch lies outside it.
_OUTGROWN = 0.01
# A weight this large on a standardised input saturates its unit, and then nothing more can be learned there.
_LARGEST_WEIGHT = 3.0


@th.no_grad()
def prepare_for_statistics(policy: Policy, first_layer_size: float | None) -> None:
    """Make a new policy ignore its observations, and scale its first hidden layers' weights on them."""
    if policy.has_stock_head:
        nn.init.zeros_(policy.action_net.weight)  # type: ignore[arg-type]
    if (
        first_layer_size is not None
        and policy.ortho_init
        and not isinstance(policy, MlpLstmPolicy)
        and (columns := _normalized_columns(policy)) is not None
    ):
        for layer in set(_first_layers(policy)) - {policy.action_net, policy.value_net}:
            layer.weight[:, columns] *= first_layer_size / layer.weight[:, columns].square().sum(dim=1).mean().sqrt()


def awaits_statistics(policy: Policy) -> bool:
    """Whether the policy has no statistics yet, and no weights whose meaning they would change."""
    if policy.normalizer is None or policy.normalizer.count != 0:
        return False
    if policy.tuning is not None:
        return not getattr(policy.value_net, "weight", th.zeros(1)).any()
    heads = [getattr(head, "weight", th.zeros(1)) for head in (policy.action_net, policy.value_net)]
    return not policy.has_stock_head or not any(weights.any() for weights in heads)


def ignores_observations(policy: Policy) -> bool:
    """Whether a policy that :func:`awaits_statistics` will act just the same once it has them."""
    return policy.tuning is not None or (policy.has_stock_head and not policy.use_sde)


def set_first_statistics(policy: Policy, observations: Observations) -> None:
    """Give a policy that :func:`awaits_statistics` those of a batch."""
    assert policy.normalizer is not None
    fitted = policy.normalizer.observe(policy.normalizer.rows(observations))
    if isinstance(policy, LinearPolicy) and policy.tuning is not None:
        gain = policy.get_gain()
        policy.normalizer.write(**fitted._asdict())
        return policy.set_gain(*gain)
    stays_linear = isinstance(policy, LinearPolicy) and policy.is_identity
    margins = np.where(stays_linear & (fitted.scale >= _RESTING), _LINEAR_MARGIN, 1)
    policy.normalizer.write(**fitted._asdict(), clipped=margins * policy.normalizer.read("active"))


def update_statistics(
    policy: Policy, observations: Observations, accepts: Callable[[bool], bool] = lambda _: True
) -> None:
    """Take a batch into the statistics, and move the normaliser toward them.

    :param accepts: asked after each attempt whether the policy may stay as it now is. It is told whether the
        change was undone exactly, so that only rounding can have moved the policy on this batch.
    """
    normalizer = policy.normalizer
    if normalizer is None:
        return
    rows, present = normalizer.rows(observations), normalizer.input_map()
    fitted, columns = normalizer.observe(rows), _normalized_columns(policy)
    layers = [] if columns is None else _first_layers(policy)
    if not layers:
        # Nothing can undo a change here, so only an input that the policy can no longer read is worth one.
        applied = normalizer.as_applied(present)
        outgrown = np.mean((rows < applied.low) | (rows > applied.high), axis=0) > _OUTGROWN
        if not outgrown.any():
            return
        fitted = present.toward(fitted, outgrown)
    saved = [{name: tensor.clone() for name, tensor in layer.state_dict().items()} for layer in layers]
    for share in _SHARES:
        moved = present.toward(fitted, share)
        normalizer.write(**moved._asdict())
        old, new = normalizer.as_applied(present), normalizer.as_applied(moved)
        if accepts(columns is not None and bool(layers) and _undo(policy, layers, columns, rows, old, new)):
            return
        for layer, state in zip(layers, saved, strict=True):
            layer.load_state_dict(state)
    normalizer.write(**present._asdict())


@th.no_grad()
def _undo(policy: Policy, layers: list[nn.Linear], columns: Array, rows: Array, old: InputMap, new: InputMap) -> bool:
    """``b += kW (μ_new − μ_old) / σ_old``, then ``W *= k σ_new / σ_old``. It returns whether that is exact.

    k is 1, and the layer's outputs stay exactly the same, unless the batch reaches beyond an input's old range. That
    input's values then grow as the range widens, and k shrinks its weights to match. It also keeps a clipped input's
    hidden weights from growing so large that they saturate.
    """
    lowest, highest = rows.min(axis=0), rows.max(axis=0)
    is_exact = all((lowest >= each.low).all() and (highest <= each.high).all() for each in (old, new))
    matching = 1 / old.scale
    if not is_exact:
        matching *= matching_factors(*(np.clip(rows, each.low, each.high) - old.shift for each in (old, new)))
    # A shift of more than a deviation moves so much into the bias that its rounding may matter.
    is_exact &= bool((np.abs(new.shift - old.shift) < old.scale).all())
    heads = policy.action_net, policy.value_net
    for layer in layers:
        weights = layer.weight.cpu().numpy().astype(float)
        largest = np.abs(weights[:, columns]).max(axis=0).clip(min=1e-30)
        room = np.maximum(_LARGEST_WEIGHT / largest, 1) / new.scale
        factors = np.where(np.isfinite(old.low) & (layer not in heads), np.minimum(matching, room), matching)
        is_exact &= np.array_equal(factors, matching)
        if layer.bias is not None:
            layer.bias.add_(th.as_tensor(weights[:, columns] @ (factors * (new.shift - old.shift))).to(layer.bias))
        weights[:, columns] *= factors * new.scale
        layer.weight.copy_(th.as_tensor(weights))
    return is_exact


def _first_layers(policy: Policy) -> list[nn.Linear]:
    """The actor's and the critic's first layers, if nothing else reads the features and both may be changed."""
    if isinstance(policy, MlpLstmPolicy):
        inputs = policy.input_layers()
        can_change = all(each.bias is not None and each.weight.requires_grad for each in inputs)
        return inputs if can_change and not user_methods(policy) else []
    layers = []
    for name, head in (("policy_net", policy.action_net), ("value_net", policy.value_net)):
        body = getattr(policy.mlp_extractor, name, None)
        first = [*body, head][0] if isinstance(body, nn.Sequential) else body
        if type(first) is not nn.Linear or first.in_features != policy.features_dim or not first.weight.requires_grad:
            return []
        if first.bias is None and policy.centers_observations:
            return []
        layers.append(first)
    # With no hidden layer, state-dependent noise is made from the features themselves.
    return [] if user_methods(policy) or (policy.use_sde and layers[0] is policy.action_net) else layers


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
