"""``predict`` for a dense policy in NumPy, which takes a small part of the time of a pass through torch."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_pg_extras.actors.dense import DenseActor, is_dense
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import to_mask_logits
from sb3_pg_extras.policies.spaces import Observations, batch_size, env_action_map, leaf, leaves
from sb3_pg_extras.policies.structure import Wiring

_ARRAY_LIKE = (np.ndarray, np.number, int, list)


class TorchNoise:
    """The draws of a NumPy generator, from torch's global one: that is what a user seeds for SB3's ``predict``."""

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return th.randn(*size).numpy()

    def gumbel(self, size: tuple[int, ...]) -> Array:
        return -np.log(th.empty(size, dtype=th.float64).exponential_().numpy())

    def logistic(self, size: tuple[int, ...]) -> Array:
        return self.gumbel(size) - self.gumbel(size)


class Predictor:
    """Reads the policy's weights where they lie, so training never outdates it. Any other change does."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self._wiring = policy, Wiring(policy)
        self._actor = DenseActor(policy) if is_dense(policy) else None
        if self._actor is not None:
            self._layers, self._log_std = self._actor.live_weights()
            self._choose, self._to_env = self._actor.chooser(), env_action_map(policy.action_space, squashed=False)
            self._shapes = {key: space.shape or () for key, space in leaves(policy.observation_space).items()}
            self._takes_dict = None not in self._shapes

    def is_for(self, policy: Any) -> bool:
        """Whether it still does what this policy does."""
        return policy is self.policy and self._wiring.is_unchanged()

    def __reduce__(self) -> tuple:
        """A copy of the model has other tensors, and so makes a predictor of its own."""
        return type(None), ()

    def __call__(self, observation: Observations, deterministic: bool, action_masks: Array | None) -> Array | None:
        """The action, or None to leave it to the policy, which also has the errors for whatever is wrong."""
        actor = self._actor
        if actor is None or (action_masks is None and self.policy.needs_masks):
            return None
        observations, is_single = self._as_batch(observation)
        if observations is None:
            return None
        outputs = actor.net.outputs(self._layers, actor.encode(observations))
        if not math.isfinite(np.vdot(outputs, outputs)):
            return None
        if not deterministic:
            outputs += actor.noise(TorchNoise(), self._log_std, outputs.shape)
        if action_masks is not None:
            outputs += to_mask_logits(action_masks, self.policy.action_space, batch_size(observations))
        actions = self._to_env(self._choose(outputs))
        return actions[0, ...] if is_single else actions

    def _as_batch(self, observation: Observations) -> tuple[Observations | None, bool]:
        """The observations as a batch, and whether there was just one; or None if their shapes are unusual."""
        if isinstance(observation, dict) != self._takes_dict:
            return None, False
        members, leading = {}, set()
        for key, shape in self._shapes.items():
            values = leaf(observation, key)
            if not isinstance(values, _ARRAY_LIKE):
                return None, False
            values = np.asarray(values)
            if values.shape != shape and (values.shape[1:] != shape or not values.size):
                return None, False
            leading.add(values.shape[: values.ndim - len(shape)])
            members[key] = values[None] if values.shape == shape else values
        return (members.get(None, members) if len(leading) == 1 else None), leading == {()}
