"""Actions in the env's units: the network works in about ±1, whatever the bounds are."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from torch import nn

from sb3_pg_extras.maths import Array

# SB3 needs finite bounds, so envs with no real limit write a huge number: this much on both sides of 0, ...
_NO_LIMIT = 1e6
# ... or this much on one side. A smaller one-sided range, such as 0 to 1e6 Pa, is taken to be real.
_NO_LIMIT_ON_ONE_SIDE = 1e12
# Float32 keeps about seven digits. A range this many half ranges away from 0 would lose more than one of them.
_FAR_FROM_ZERO = 16


def bounds_of(space: spaces.Box) -> tuple[Array, Array]:
    """The lower and the upper bounds, flat and in float64."""
    return space.low.astype(float).ravel(), space.high.astype(float).ravel()


def center_and_scale(space: spaces.Box) -> tuple[Array, Array]:
    """The middle and the half range of each action. One with no real limit stays near 0, at a scale of 1."""
    low, high = bounds_of(space)
    unlimited = (np.minimum(-low, high) >= _NO_LIMIT) | (np.maximum(-low, high) >= _NO_LIMIT_ON_ONE_SIDE)
    ranged = ~unlimited & (high > low)
    return np.where(ranged, low / 2 + high / 2, np.clip(0, low, high)), np.where(ranged, high / 2 - low / 2, 1)


class ActionScaler(nn.Module):
    """``center + scale · output``: from the network's outputs to the Gaussian's mean, in the env's units.

    ``policy.log_std`` is in the env's units, as in SB3, so it needs no scaling. State-dependent noise is built from
    the network's hidden layer, and is multiplied by ``noise_scale``.
    """

    center: th.Tensor
    scale: th.Tensor
    noise_scale: th.Tensor

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        center, scale = center_and_scale(space)
        #: Whether float32 would blur these actions, or lose their variance to underflow.
        self.needs_float64 = bool(np.any((np.abs(center) > _FAR_FROM_ZERO * scale) | (scale < 1e-12)))
        for name, values in {"center": center, "scale": scale, "noise_scale": scale}.items():
            self.register_buffer(name, th.tensor(values))

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        means = self.center + self.scale * outputs
        return means if self.needs_float64 else means.to(outputs.dtype)


class ScaledNoise(StateDependentNoiseDistribution):
    """SB3's state-dependent exploration, with its noise in the env's units."""

    def __init__(self, plain: StateDependentNoiseDistribution, scaler: ActionScaler | None) -> None:
        vars(self).update(vars(plain))
        self.scaler = scaler

    def _in_env_units(self, noise: th.Tensor) -> th.Tensor:
        return noise if self.scaler is None else noise * self.scaler.noise_scale.abs().to(noise.dtype)

    def proba_distribution(self, mean_actions: th.Tensor, log_std: th.Tensor, latent_sde: th.Tensor) -> Any:
        std = super().proba_distribution(mean_actions, log_std, latent_sde).distribution.scale
        self.distribution = th.distributions.Normal(mean_actions, self._in_env_units(std).to(mean_actions.dtype))
        return self

    def get_noise(self, latent_sde: th.Tensor) -> th.Tensor:
        return self._in_env_units(super().get_noise(latent_sde))
