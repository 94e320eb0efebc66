"""Adding up the episodes' returns, for envs that have no ``Monitor`` to do it."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_pg_extras.maths import Array


class RunningReturns:
    """Each env's return so far, in the rewards from before any ``VecNormalize``.

    :param ages: the env steps that each env's episode has already taken
    :param carried: the ``totals`` that the last rollout left, or None if they are not known, as after a ``load``
    """

    def __init__(self, env: VecEnv, ages: Array, carried: Array | None) -> None:
        self._normalizer = unwrap_vec_normalize(env)
        is_known = carried is not None and len(carried) == env.num_envs
        self.totals = np.where(ages > 0, np.asarray(carried) if is_known else np.nan, np.zeros(env.num_envs))

    def add(self, rewards: Array) -> None:
        """Count the step that the envs have just taken."""
        self.totals += rewards if self._normalizer is None else self._normalizer.old_reward

    def with_record(self, info: dict[str, Any], env: int, length: int) -> dict[str, Any]:
        """The last info of an episode, with the record that a ``Monitor`` would have put in it.

        A record that is already there stays. None is made up for a lost life, or an episode whose start was not seen.
        """
        total = float(self.totals[env])
        return info if info.get("lives") or math.isnan(total) else {"episode": {"r": total, "l": length}} | info
