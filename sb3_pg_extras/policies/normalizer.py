"""The observation statistics that a policy carries."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.moments import Moments, merge_moments, typical_range
from sb3_pg_extras.policies.spaces import Observations, leaf

#: The deviations from the mean at which an input is clipped; the default of SB3's ``VecNormalize``.
CLIP_OBS = 10.0


class InputMap(NamedTuple):
    """``(clip(x, low, high) − shift) / scale`` for each input."""

    shift: Array
    scale: Array
    low: Array
    high: Array

    def toward(self, target: "InputMap", share: Array | float) -> "InputMap":
        """The map that lies a share of the way to another."""
        return InputMap(*((1 - share) * own + share * other for own, other in zip(self, target, strict=True)))


class Normalizer(nn.Module):
    """Standardises each entry of some of the observation's members, in float64. At first it changes nothing.

    ``count``, ``mean`` and ``std`` follow the data. The :class:`InputMap` that the policy uses follows them only as
    far as the policy stays the same: see ``policies/statistics.py``.

    Values outside ``low`` to ``high`` enter the statistics at the edge of that range, so an outlier cannot inflate
    them. The range never narrows once an input has varied.

    :param vectors: the spaces of those members
    :param center: whether to subtract the mean. If not, the scale is the root mean square.
    """

    count: th.Tensor
    clip_obs: th.Tensor
    mean: th.Tensor
    std: th.Tensor
    shift: th.Tensor
    scale: th.Tensor
    low: th.Tensor
    high: th.Tensor
    #: The network's input is clipped to this many times the range from ``low`` to ``high``; 0 if it is not clipped.
    clipped: th.Tensor
    #: 0 for an input that is left as it is, because a ``VecNormalize`` has it.
    active: th.Tensor

    def __init__(self, vectors: dict[str | None, spaces.Space], center: bool) -> None:
        super().__init__()
        self.center = center
        sizes = [spaces.flatdim(space) for space in vectors.values()]
        ends = np.cumsum([0, *sizes]).tolist()
        #: Where each member's statistics lie.
        self.spans = {key: slice(ends[index], ends[index + 1]) for index, key in enumerate(vectors)}
        self._rounding = np.repeat([_rounding(space) for space in vectors.values()], sizes)
        for name, value in {"count": 0, "clip_obs": CLIP_OBS}.items():
            self.register_buffer(name, th.tensor(value, dtype=th.float64))
        for name in ("mean", "std", *InputMap._fields, "clipped", "active"):
            self.register_buffer(name, th.full((ends[-1],), float(name in ("scale", "active")), dtype=th.float64))

    def read(self, name: str) -> Array:
        """A copy of a buffer."""
        return self.get_buffer(name).cpu().numpy().copy()

    def write(self, span: Any = ..., /, **buffers: Array | float) -> None:
        """Set buffers, or a span of each, in place."""
        for name, values in buffers.items():
            self.get_buffer(name)[span].copy_(th.as_tensor(np.asarray(values)))

    def keep_only(self, keys: Collection[str | None]) -> None:
        """Leave all other members of the observation as they are."""
        for key, span in self.spans.items():
            self.active[span] = key in keys

    def set_clip_obs(self, clip_obs: float) -> None:
        """Clip at this many deviations from now on. That may change what a trained policy does."""
        mean, reach = self.read("mean"), clip_obs * self.read("scale")
        self.write(clip_obs=clip_obs, low=mean - reach, high=mean + reach)

    def input_map(self) -> InputMap:
        """The map as it is stored, with a range for every input."""
        return InputMap(*map(self.read, InputMap._fields))

    def as_applied(self, mapping: InputMap) -> InputMap:
        """A map with the range that the network's inputs are clipped to."""
        low, high = self._limits(*(th.as_tensor(edge).to(self.clipped) for edge in (mapping.low, mapping.high)))
        return mapping._replace(low=low.cpu().numpy(), high=high.cpu().numpy())

    def _limits(self, low: th.Tensor, high: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        margin = th.where(self.clipped > 0.5, (self.clipped - 1) * (high - low) / 2, th.inf)
        return low - margin, high + margin

    def forward(self, values: th.Tensor, key: str | None) -> th.Tensor:
        """Normalise the member of the observations that has this key."""
        span = self.spans[key]
        # Tracing would take len(values) for a constant, and so fix the batch size.
        rows = values.reshape(-1, span.stop - span.start).to(self.scale.dtype)
        low, high = self._limits(self.low, self.high)
        return ((rows.clamp(low[span], high[span]) - self.shift[span]) / self.scale[span]).reshape(values.shape)

    def rows(self, observations: Observations) -> Array:
        """The inputs side by side, one row an observation."""
        members = [leaf(observations, key) for key in self.spans]
        # Sums over the observations are many times quicker when each input's values lie together.
        return np.vstack([member.reshape(len(member), -1).T.astype(float, order="C") for member in members]).T

    def observe(self, rows: Array) -> InputMap:
        """Take a batch into the statistics, and return the map that fits them. The present map is not changed."""
        present, clip_obs = self.input_map(), float(self.clip_obs)
        before = Moments(float(self.count), self.read("mean"), self.read("std"))
        low, high = present.low.copy(), present.high.copy()
        if (unknown := ~self._varies(before.std, before.mean)).any():
            low[unknown], high[unknown] = _range_of_readings(rows[:, unknown], clip_obs)
        # A user's own features extractor may take NaN for "no reading", which says nothing about the input.
        usual = before.mean if before.size else (low + high) / 2
        count, mean, std = merge_moments(before, np.clip(np.where(np.isnan(rows), usual, rows), low, high))
        self.write(count=count, mean=mean, std=std)

        shift = mean if self.center else present.shift
        spread = np.hypot(std, mean - shift)
        scale = np.where(self._varies(spread, mean), spread, np.maximum(np.abs(mean), 1))
        fitted = InputMap(shift, scale, np.fmin(low, mean - clip_obs * std), np.fmax(high, mean + clip_obs * std))
        return present.toward(fitted, self.read("active") > 0.5)

    def _varies(self, spread: Array, mean: Array) -> Array:
        """False for an input that varies only by rounding, which scaling would turn into noise."""
        return spread > 1e-12 + self._rounding * np.abs(mean)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Format 1 had no range. Its inputs stay unclipped, so that the policy acts as it did."""
        if f"{prefix}mean" in state_dict and f"{prefix}low" not in state_dict:
            mean, reach = state_dict[f"{prefix}mean"], CLIP_OBS * state_dict[f"{prefix}scale"]
            added = {"low": mean - reach, "high": mean + reach, "clip_obs": th.tensor(CLIP_OBS)}
            added |= {"clipped": th.zeros_like(mean), "active": th.ones_like(mean)}
            state_dict.update({prefix + name: values for name, values in added.items()})
        super()._load_from_state_dict(state_dict, prefix, *args)


def _range_of_readings(rows: Array, n_deviations: float) -> tuple[Array, Array]:
    """The typical range of each column's finite values, or that of 0 if it has none."""
    is_read = np.isfinite(rows)
    low, high = typical_range(np.where(is_read, rows, 0), n_deviations)
    for column in np.flatnonzero(is_read.any(axis=0) & ~is_read.all(axis=0)):
        low[column], high[column] = typical_range(rows[is_read[:, column], column], n_deviations)
    return low, high


def _rounding(space: spaces.Space) -> float:
    """The relative error of a value in this space. Summing a batch adds a little to that of float64."""
    return max(float(np.finfo(np.float32 if space.dtype == np.float32 else float).eps), 1e-13)
