"""How many inputs a network has, and which of them are one-hot codes."""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.base import Policy
from sb3_pg_extras.policies.spaces import choice_sizes, leaves
from sb3_pg_extras.policies.structure import has_flat_features


def count_readings(space: spaces.Space) -> int:
    """The numbers in an observation or an action. A choice is one number, and images are left out."""
    return sum(math.prod(member.shape or ()) for member in leaves(space).values() if not is_image_space(member))


def one_hot_sizes(policy: Policy) -> tuple[th.Tensor, Array] | None:
    """The actor's first hidden weights, and for each of their inputs the size of its one-hot code, or else 1.

    It is None unless such a layer reads the observation as SB3 flattens it, and one of its members is a choice.
    """
    members = leaves(policy.observation_space).values()
    if not any(map(choice_sizes, members)) or policy.state_size or not has_flat_features(policy):
        return None
    body = getattr(policy.mlp_extractor, "policy_net", None)
    first = body[0] if isinstance(body, nn.Sequential) and len(body) else None
    sizes = np.concatenate([choice_sizes(member) or np.ones(spaces.flatdim(member), int) for member in members])
    if not isinstance(first, nn.Linear) or first.in_features != sizes.sum():
        return None
    return first.weight, np.repeat(sizes, sizes)
