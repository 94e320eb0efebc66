"""Action masks. They act by adding to the policy's logits, so every score and KL is that of the masked policy."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.arrays import Values, cast, library_of
from sb3_pg_extras.policies.spaces import Observations, choice_sizes

# Added to a logit, this makes the probability exactly 0 and keeps the products 0 · log 0 finite.
_FORBIDDEN = -1e30


def mask_sizes(space: spaces.Space) -> list[int]:
    """The number of a mask's entries for each choice of an action."""
    sizes = [2] * int(np.prod(space.n)) if isinstance(space, spaces.MultiBinary) else choice_sizes(space)
    if not sizes:
        raise ValueError(f"Action masks need discrete actions, not {space}: leave them out")
    return sizes


def to_mask_logits(masks: Any, space: spaces.Space, n_states: int) -> Array:
    """What to add to the logits so that no forbidden action is drawn.

    :param masks: as in sb3-contrib: for each state, true for each allowed value of each choice in turn.
        A binary action is a choice of two.
    """
    sizes = mask_sizes(space)
    allowed = np.asarray(masks, dtype=bool)
    if allowed.size != n_states * sum(sizes):
        raise ValueError(
            f"An action mask for {space} has {sum(sizes)} entries, but the masks for {n_states} observation(s) "
            f"have shape {allowed.shape}: give one entry for each value of each choice"
        )
    allowed = allowed.reshape(n_states, -1)
    possible = np.logical_or.reduceat(allowed, np.cumsum([0, *sizes[:-1]]), axis=1)
    if not possible.all():
        raise ValueError(
            f"The action mask of env {np.argmin(possible.all(axis=1))} leaves no legal action: "
            "allow at least one, or end the episode first"
        )
    return logits_of_allowed(allowed, space)


def logits_of_allowed(allowed: Values, space: spaces.Space) -> Values:
    """:func:`to_mask_logits` without its checks, for a boolean array or tensor with one row a state."""
    mask_logits = cast(library_of(allowed).where(allowed, 0.0, _FORBIDDEN), "float32")
    return mask_logits[:, 1::2] - mask_logits[:, ::2] if isinstance(space, spaces.MultiBinary) else mask_logits


def masked_distribution(policy: Any, obs: Observations, mask_logits: Array | None) -> Distribution:
    """The policy's action distribution, with the result of :func:`to_mask_logits` added to its logits."""
    return with_masks(policy.get_distribution(obs), mask_logits)


def with_masks(distribution: Distribution, mask_logits: Array | None) -> Distribution:
    """The same for a distribution that is already made."""
    if mask_logits is None:
        return distribution
    logits = th.cat([factor.logits for factor in factors(distribution)], dim=1)
    return distribution.proba_distribution(logits + th.as_tensor(mask_logits).to(logits))


def factors(distribution: Distribution) -> list[Any]:
    """The independent torch distributions inside one of SB3's."""
    inner = distribution.distribution
    return list(inner) if isinstance(inner, list) else [inner]
