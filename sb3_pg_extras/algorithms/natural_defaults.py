"""The defaults of NPG and TRPO that depend on the env's spaces. docs/methods/trpo.md gives the evidence for each."""

import math

import numpy as np
from gymnasium import spaces

from sb3_pg_extras.policies.inputs import count_readings
from sb3_pg_extras.policies.linear import LinearPolicy
from sb3_pg_extras.policies.spaces import has_images

# The default KL falls evenly over so many updates, to this share of its first value. Once little is left to learn, a
# large step is mostly noise, and makes a good policy stumble.
_FALLING_UPDATES, _LOWEST_SHARE = 450, 0.1


def default_target_kl(action_space: spaces.Space, n_updates: int) -> float:
    """The joint action's KL is a sum over the actions, so more of them get a larger one.

    It falls with the updates made and not with the share of ``learn``'s steps that is left. A run in many pieces, or
    one that is resumed, therefore takes the same steps as a run in one piece.
    """
    first = min(0.025 * math.sqrt(count_readings(action_space)), 0.1)
    return first * float(np.interp(n_updates, [0, _FALLING_UPDATES], [1, _LOWEST_SHARE]))


def default_estimate_settings(observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, float]:
    """``cg_damping``, ``gae_lambda`` and ``std_step_scale``.

    A batch says less about each weight the more inputs and actions there are. The estimate is then damped more, and
    leans more on the critic.
    """
    size = math.sqrt(count_readings(observation_space) * count_readings(action_space))
    is_continuous = isinstance(action_space, spaces.Box)
    # What a critic learns of one numbered state says nothing of the next, so it is trusted less there.
    is_table = isinstance(observation_space, spaces.Discrete)
    settings = {
        "cg_damping": 0.1 if has_images(observation_space) else min(0.03 * size, 3.0),
        "gae_lambda": 0.98 if is_table else 1 - np.clip(0.008 * size * is_continuous, 0.05, 0.3),
        "std_step_scale": np.clip(0.03 * size, 0.3, 1.0),
    }
    return {name: round(float(value), 2) for name, value in settings.items()}


def default_barrier(observation_space: spaces.Space, policy_class: type) -> float:
    """A numbered state may give up its best action too early, and what other states learn does not bring it back.

    A linear policy on numbered states is the textbooks' table, so it keeps their step, which ``exact`` can check.
    """
    return 0.03 if isinstance(observation_space, spaces.Discrete) and not issubclass(policy_class, LinearPolicy) else 0


def default_noise(action_space: spaces.Space) -> float:
    """The first σ, as a share of the other methods'. The noise of many actions adds up, and hides a good gait."""
    return 1.0 if count_readings(action_space) <= 4 else 0.75
