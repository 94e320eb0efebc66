"""Between a ``LinearPolicy``'s weights and its gain: ``action = K φ(observation) + b``, all in the env's units."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.features import substitute_in_polynomial
from sb3_pg_extras.policies.scaling import ActionScaler
from sb3_pg_extras.policies.spaces import leaves


def read_gain(policy: Any) -> tuple[Array, Array]:
    """K and b, in float64."""
    layer, (shift, scale) = policy.action_net, _input_map(policy)
    gain, bias = _substitute(policy, _numbers(layer.weight), 1 / scale, -shift / scale)
    if layer.bias is not None:
        bias += _numbers(layer.bias)
    if policy.scaler is None:
        return gain, bias
    center, size = _numbers(policy.scaler.center), _numbers(policy.scaler.scale)
    return size[:, None] * gain, center + size * bias


@th.no_grad()
def write_gain(policy: Any, gain: ArrayLike | None, bias: ArrayLike | None) -> None:
    """Make the policy's output ``K φ + b`` at every observation. None stands for zeros."""
    layer, (shift, scale) = policy.action_net, _input_map(policy)
    if policy.squash_output:
        raise ValueError("With squash_output the action is not linear in the features, so there is no gain: drop it")
    gain, bias = _checked("gain", gain, tuple(layer.weight.shape)), _checked("bias", bias, (len(layer.weight),))
    weights, offset = _substitute(policy, gain, scale, shift)
    offset += bias
    if layer.bias is None and policy.scaler is None and offset.any():
        if not isinstance(policy.action_space, spaces.Box):
            raise ValueError("This policy has no bias to set: build it with with_bias=True, or leave the bias out")
        unscaled = ActionScaler(policy.action_space)
        unscaled.scale.fill_(1)
        unscaled.noise_scale.fill_(1)
        policy.set_scaler(unscaled)
    if policy.scaler is not None:
        if layer.bias is None:
            # With no bias to learn, the centre of the actions holds the constant.
            policy.scaler.center.copy_(th.as_tensor(offset))
        center, size = _numbers(policy.scaler.center), _numbers(policy.scaler.scale)
        weights, offset = weights / size[:, None], (offset - center) / size
    layer.weight.copy_(th.as_tensor(weights))
    if layer.bias is not None:
        layer.bias.copy_(th.as_tensor(offset))
    if policy.normalizer is not None:
        policy.normalizer.write(clipped=0.0)


def _input_map(policy: Any) -> tuple[Array, Array]:
    """The normaliser's shift and scale, for each entry of the flat observation."""
    shifts, scales = [], []
    for key, space in leaves(policy.observation_space).items():
        span = None if policy.normalizer is None else policy.normalizer.spans.get(key)
        shifts.append(np.zeros(spaces.flatdim(space)) if span is None else policy.normalizer.read("shift")[span])
        scales.append(np.ones(spaces.flatdim(space)) if span is None else policy.normalizer.read("scale")[span])
    return np.concatenate(shifts), np.concatenate(scales)


def _substitute(policy: Any, weights: Array, slope: Array, offset: Array) -> tuple[Array, Array]:
    """``W φ(slope · x + offset)`` as weights on φ(x), and a constant."""
    if policy.normalizer is None:
        return weights, np.zeros(len(weights))
    if policy.is_identity:
        return weights * slope, weights @ offset
    degree = policy.basis_kwargs.get("degree", 2)
    return substitute_in_polynomial(weights, degree, slope, offset), np.zeros(len(weights))


def _checked(name: str, values: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    array = np.zeros(shape) if values is None else _numbers(values)
    if name == "bias" and array.ndim == 0:
        array = np.full(shape, array)
    if array.squeeze().shape != np.empty(shape).squeeze().shape or not np.isfinite(array).all():
        layout = "a row for each action and a column for each feature" if name == "gain" else "one for each action"
        raise ValueError(f"The {name} must be finite numbers of shape {shape}, {layout}, not {values!r}")
    return array.reshape(shape)


def _numbers(values: Any) -> Array:
    return np.array(values.numpy(force=True) if isinstance(values, th.Tensor) else values, dtype=float)
