"""Refusing what an env gives, where learning from it would go wrong without a sign."""

import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_pg_extras.collection.rollouts import Rollout
from sb3_pg_extras.maths import Array
from sb3_pg_extras.policies.spaces import Observations, batch_size, members, take

# The time limits to see before an env is blamed for losing its final observations.
_ENOUGH_TIME_LIMITS = 8


def quick_finite_test(space: spaces.Space, n_envs: int) -> Callable[[Observations, Array], bool]:
    """A test of observations and rewards that passes only finite values. It may also fail huge ones."""
    if isinstance(space, spaces.Dict):
        tests = {key: quick_finite_test(member, n_envs) for key, member in space.spaces.items()}
        return lambda obs, rewards: all(test(obs[key], rewards) for key, test in tests.items())
    if not np.issubdtype(space.dtype, np.floating):
        return lambda obs, rewards: math.isfinite(sum(rewards.tolist()))
    if n_envs * spaces.flatdim(space) <= 32:  # Python adds this few numbers sooner than NumPy starts.
        return lambda obs, rewards: math.isfinite(sum(obs.ravel().tolist() + rewards.tolist()))
    return lambda obs, rewards: math.isfinite(sum(rewards.tolist(), float(np.vdot(obs, obs))))


def refuse_non_finite(kind: str, values: Observations, step: int, first_env: int = 0) -> None:
    """Raise a ValueError that names the first NaN or infinity, if there is one. ``values`` has a row for each env."""
    for env in range(batch_size(values)):
        for part in members(take(values, env)):
            if not np.isfinite(part).all():
                raise ValueError(
                    f"A non-finite {kind} ({np.ravel(part)[~np.isfinite(part).ravel()][0]}) came from env "
                    f"{first_env + env} at step {step}: fix the env. The model still holds its last complete update"
                )


class FinalObservationCheck:
    """Notices a ``VecEnv`` that gives the next episode's first observation as each episode's last.

    That happens when an env reuses its observation array. A plant that just runs on through its resets looks the same,
    but for one thing: there the last observation follows from the one before it, and here it jumps.
    """

    def __init__(self) -> None:
        self.is_cleared = False
        self.last_moves: list[float] = []
        self.other_moves: list[float] = []

    def check(self, rollout: Rollout, n_envs: int) -> None:
        """Take in a rollout of a fixed number of env steps, and raise a ValueError once the fault is certain."""
        stops = np.cumsum(rollout.lengths)
        # An env's last step in the rollout is followed by another env's first.
        segments = np.flatnonzero(rollout.truncated & (stops % (stops[-1] // n_envs) > 0))
        for segment in segments[: 0 if self.is_cleared else _ENOUGH_TIME_LIMITS]:
            start, stop = stops[segment] - rollout.lengths[segment], stops[segment]
            path = _rows(take(rollout.observations, slice(start, stop + 1)))
            if not np.array_equal(path[-1], _rows(take(rollout.final_observations, [segment]))[0]):
                self.is_cleared = True
                return
            *others, last = np.linalg.norm(np.diff(path, axis=0), axis=1)
            self.last_moves.append(last)
            self.other_moves.append(float(np.mean(others or [last])))
        if self.is_cleared or len(self.last_moves) < _ENOUGH_TIME_LIMITS:
            return
        if sum(self.last_moves) > 2 * sum(self.other_moves):
            raise ValueError(
                "At each time limit, this VecEnv gave the next episode's first observation as the final one, so the "
                "critic would learn wrong values. The env probably reuses its observation array: return a copy from "
                "step and reset"
            )
        self.is_cleared = True


def _rows(observations: Observations) -> Array:
    return np.hstack([member.reshape(len(member), -1) for member in members(observations)], dtype=float)
