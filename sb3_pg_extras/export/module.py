"""The deterministic actor as a torch module."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from torch import nn

from sb3_pg_extras.export.wrappers import Members, as_policy_sees
from sb3_pg_extras.maths.arrays import cast, constant
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.masks import logits_of_allowed, mask_sizes, masked_distribution
from sb3_pg_extras.policies.spaces import Observations, first_value
from sb3_pg_extras.policies.tracing import no_validation


class ActorModule(nn.Module):
    """From a batch of the env's raw observations to members of its action space.

    :param policy: a copy, which this module keeps
    """

    #: The names of a file's outputs.
    outputs: tuple[str, ...] = ("action",)

    def __init__(self, policy: Policy, members: Members) -> None:
        super().__init__()
        self.policy, self.members = policy, members
        self.eval()

    def forward(self, observation: Observations, action_masks: th.Tensor | None = None) -> th.Tensor:
        """The most likely action for each observation, of those that its row of ``action_masks`` allows."""
        seen, mask_logits = self._policy_inputs(observation, action_masks)
        with no_validation() if th.compiler.is_exporting() else nullcontext():
            return self._actions(masked_distribution(self.policy, seen, mask_logits))

    def _policy_inputs(self, observation: Observations, action_masks: th.Tensor | None) -> tuple[Observations, Any]:
        # A trace has the shapes of its example, and comparing them there would only raise warnings.
        if not th.jit.is_tracing():
            self._check_inputs(observation, action_masks)
        mask_logits = None if action_masks is None else logits_of_allowed(action_masks.bool(), self.policy.action_space)
        return as_policy_sees(observation, self.members), mask_logits

    def _actions(self, distribution: Distribution) -> th.Tensor:
        space = self.policy.action_space
        actions = distribution.get_actions(deterministic=True).reshape(-1, *space.shape or ())
        if isinstance(space, spaces.Box):
            actions = self._within_bounds(actions, space)
        elif np.any(first_value(space)):
            actions = actions + constant(np.array(first_value(space), np.int64), actions)
        return cast(actions, str(space.dtype))

    def _within_bounds(self, actions: th.Tensor, space: spaces.Box) -> th.Tensor:
        actions = actions.double()
        low, high = (constant(bound.astype(float), actions) for bound in (space.low, space.high))
        if self.policy.squash_output:
            actions = low + (actions + 1) / 2 * (high - low)
        if not np.issubdtype(space.dtype, np.floating):
            actions = actions.round()
        return th.minimum(th.maximum(actions, low), high)

    def _check_inputs(self, observation: Observations, action_masks: th.Tensor | None) -> None:
        given = observation if isinstance(observation, dict) else {None: observation}
        for key, member in self.members.items():
            values = given.get(key)
            if not isinstance(values, th.Tensor) or values.ndim == 0 or values.shape[1:] != member.shape:
                name = "observation" if key is None else f"observation[{key!r}]"
                found = "missing" if values is None else f"{type(values).__name__} of shape {tuple(np.shape(values))}"
                raise ValueError(f"{name} is {found}: give a tensor of shape {batch_shape(member.shape)}")
        if action_masks is not None:
            shape = (sum(mask_sizes(self.policy.action_space)),)
            if not isinstance(action_masks, th.Tensor) or action_masks.shape[1:] != shape:
                raise ValueError(f"action_masks must be a tensor of shape {batch_shape(shape)}")
        elif self.policy.needs_masks:
            raise ValueError("This policy was trained with action masks, and needs them to act: pass action_masks")

    def inputs(self) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
        """The name of each of a file's inputs, with its dtype and its shape after the batch axis."""
        inputs = {
            "observation" if key is None else f"observation.{key}": (np.dtype(member.space.dtype), member.shape)
            for key, member in self.members.items()
        }
        if self.policy.state_size:
            inputs["state"] = (self.policy.numpy_dtype, (self.policy.state_size,))
        if self.policy.needs_masks:
            inputs["action_masks"] = (np.dtype(bool), (sum(mask_sizes(self.policy.action_space)),))
        return inputs


class RecurrentActorModule(ActorModule):
    """For a policy with memory. The caller keeps the state, and sets an env's row of it to 0 when an episode starts."""

    outputs = ("action", "next_state")

    @property
    def state_size(self) -> int:
        """The numbers in one row of the state."""
        return self.policy.state_size

    def forward(  # type: ignore[override]
        self, observation: Observations, state: th.Tensor | None = None, action_masks: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        """The most likely actions, and the state to give to the next call."""
        seen, mask_logits = self._policy_inputs(observation, action_masks)
        if not isinstance(state, th.Tensor) or (not th.jit.is_tracing() and state.shape[1:] != (self.state_size,)):
            raise ValueError(
                f"This policy has memory, so state must be a tensor of shape {batch_shape((self.state_size,))}: give "
                "zeros when an episode starts, and after that what the last call returned"
            )
        with no_validation() if th.compiler.is_exporting() else nullcontext():
            distribution, after = self.policy.distribution_step(seen, state, mask_logits)
        return self._actions(distribution), after


def batch_shape(shape: tuple[int, ...]) -> str:
    """The shape of a batch, for a message."""
    return f"({', '.join(['batch', *map(str, shape)])})"
