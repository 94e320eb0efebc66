"""The states of a policy with memory, while it collects."""

from typing import Any

import numpy as np

from sb3_pg_extras.actors.base import Sampler
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import Observations


def carried_states(policy: Policy, states: Any, n_envs: int) -> Array | None:
    """The states that a rollout starts from, or None for a policy with no memory.

    :param states: those that the last rollout ended with. After a load there may be none, or ones for other envs.
    """
    if not policy.state_size:
        return None
    blank = policy.blank_states(n_envs)
    return np.array(states, blank.dtype) if np.shape(states) == blank.shape else blank


class Memory:
    """Moves each env's state on at each step that it takes. An array that it has handed out is never changed."""

    def __init__(self, sample: Sampler, states: Array) -> None:
        self._sample = sample
        #: The states before and after the latest step.
        self.before = self.after = states

    def act(self, observations: Observations, mask_logits: Array | None, is_new: Array, active: Array) -> Array:
        """The actions for one step.

        :param is_new: true for each env whose episode has not taken a step yet
        :param active: false for an env that is waiting or resetting, and so will not take its action
        """
        self.before = np.where(is_new[:, None], 0, self.after)
        self.after = self.before.copy()
        actions = self._sample(observations, mask_logits, self.after)
        np.copyto(self.after, self.before, where=~active[:, None])
        return actions
