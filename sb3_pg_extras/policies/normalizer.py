"""The observation statistics that a policy carries."""

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.moments import Moments, merge_moments
from sb3_pg_extras.policies.spaces import Observations, leaf


class Normalizer(nn.Module):
    """``(x − shift) / scale`` for each entry of some of the observation's members; the identity at first.

    Nothing is clipped, so that a first layer can undo a change exactly.

    :param vectors: the spaces of those members
    :param center: whether to subtract the mean. If not, the scale is the root mean square.
    """

    count: th.Tensor
    mean: th.Tensor
    std: th.Tensor
    shift: th.Tensor
    scale: th.Tensor

    def __init__(self, vectors: dict[str | None, spaces.Space], center: bool) -> None:
        super().__init__()
        self.center = center
        ends = np.cumsum([0] + [spaces.flatdim(space) for space in vectors.values()]).tolist()
        #: Where each member's statistics lie.
        self.spans = {key: slice(ends[index], ends[index + 1]) for index, key in enumerate(vectors)}
        self.register_buffer("count", th.tensor(0))
        for name, value in {"mean": 0.0, "std": 0.0, "shift": 0.0, "scale": 1.0}.items():
            self.register_buffer(name, th.full((ends[-1],), value))

    def forward(self, values: th.Tensor, key: str | None) -> th.Tensor:
        """Normalise the member of the observations that has this key."""
        span = self.spans[key]
        rows = values.reshape(len(values), -1)
        return ((rows - self.shift[span]) / self.scale[span]).to(self.scale.dtype).reshape(values.shape)

    def affine(self) -> tuple[Array, Array]:
        """A copy of the shift and the scale."""
        return self.shift.cpu().numpy().copy(), self.scale.cpu().numpy().copy()

    def update(self, observations: Observations) -> None:
        """Take a batch into the statistics."""
        members = [leaf(observations, key) for key in self.spans]
        rows = np.hstack([member.reshape(len(member), -1) for member in members])
        count, mean, std = merge_moments(
            Moments(int(self.count), self.mean.cpu().numpy(), self.std.cpu().numpy()), rows
        )
        scale = std if self.center else np.hypot(mean, std)
        # An entry that varies only by rounding is left at its own scale.
        scale = np.where(scale > 1e-8 + 1e-7 * np.abs(mean), scale, 1.0)
        values = {"count": count, "mean": mean, "std": std, "shift": mean * self.center, "scale": scale}
        for name, value in values.items():
            self.get_buffer(name).copy_(th.as_tensor(value))
