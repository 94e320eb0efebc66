"""Gymnasium environments that sample from the problems which the exact solvers solve."""

from bisect import bisect_right
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.linalg import block_diag

from sb3_pg_extras.exact import problems
from sb3_pg_extras.exact.checks import ROUNDING, check_count
from sb3_pg_extras.exact.lqr import LQR
from sb3_pg_extras.exact.tabular import TabularMDP

#: Where each coordinate of a diverging state stops, so that its squared cost still fits SB3's float32 buffers.
STATE_LIMIT = 1e6
#: SB3 needs finite action bounds. Within the state limit, only a gain in the hundreds can reach these.
ACTION_LIMIT = 1e9


class TabularEnv(gym.Env[int, int]):
    """
    Samples a :class:`TabularMDP`. The observation is the state, which the terminating step repeats.

    If the MDP has masks, ``action_masks()`` gives the current state's, and a masked action raises an error.

    :param mdp: The problem, kept as ``problem``
    :param horizon: The step that truncates an episode unless it terminates there, or None for no limit
    """

    def __init__(self, mdp: TabularMDP, horizon: int | None = None) -> None:
        if not isinstance(mdp, TabularMDP):
            raise ValueError(f"`mdp` is a {type(mdp).__name__}. Pass a TabularMDP, such as `three_state_mdp()`.")
        self.problem = mdp
        self.horizon = None if horizon is None else check_count("horizon", horizon)
        self.observation_space = spaces.Discrete(mdp.n_states)  # type: ignore[assignment]
        self.action_space = spaces.Discrete(mdp.n_actions)  # type: ignore[assignment]
        # Python lists, since indexing one is several times faster than indexing an array.
        self._start_thresholds = _thresholds(mdp.start)
        self._thresholds = _thresholds(mdp.transitions)
        self._rewards = mdp.rewards.tolist()
        self._legal_actions = [set(np.flatnonzero(row).tolist()) for row in mdp.legal]
        self._state = self._elapsed = 0
        # Algorithms detect masking by whether the attribute exists.
        if mdp.masks is not None:
            self.action_masks = self._current_masks

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._elapsed = bisect_right(self._start_thresholds, self.np_random.random()), 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state, action = self._state, int(action)
        if action not in self._legal_actions[state]:
            legal = sorted(self._legal_actions[state])
            raise ValueError(f"Action {action} is not legal in state {state}. Choose one of {legal}.")
        outcome = bisect_right(self._thresholds[state][action], self.np_random.random())
        terminated = outcome == self.problem.n_states
        if not terminated:
            self._state = outcome
        self._elapsed += 1
        truncated = not terminated and self._elapsed == self.horizon
        return self._state, self._rewards[state][action], terminated, truncated, {}

    def _current_masks(self) -> np.ndarray:
        """True for each action that is legal in the current state."""
        return self.problem.legal[self._state].copy()


class LQREnv(gym.Env[np.ndarray, np.ndarray]):
    """
    Samples an :class:`LQR`. The observation is the state, rounded to float32.

    It follows the equations exactly until a coordinate of the state passes ±1e6. The coordinate is then held there,
    so an unstable gain earns a very bad return but never an infinite one.

    :param lqr: The problem, kept as ``problem``
    :param horizon: The step that truncates an episode, or None for no limit
    """

    def __init__(self, lqr: LQR, horizon: int | None = 20) -> None:
        if not isinstance(lqr, LQR):
            raise ValueError(f"`lqr` is a {type(lqr).__name__}. Pass an LQR, such as `second_order_lqr()`.")
        self.problem = lqr
        self.horizon = None if horizon is None else check_count("horizon", horizon)
        self.observation_space = spaces.Box(-np.inf, np.inf, (lqr.state_dim,), np.float32)
        self.action_space = spaces.Box(-ACTION_LIMIT, ACTION_LIMIT, (lqr.action_dim,), np.float32)
        self._start_factor = _square_root(lqr.start_covariance)
        # Both matrices act on one vector: the state, the action and a standard normal draw.
        self._dynamics = np.hstack([lqr.A, lqr.B, _square_root(lqr.noise_covariance)])
        self._cost = block_diag(lqr.Q, lqr.R, np.zeros_like(lqr.A))
        self._state = np.zeros(lqr.state_dim)
        self._elapsed = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._elapsed = self._start_factor.dot(self.np_random.standard_normal(len(self._state))), 0
        return self._state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"The action has shape {np.shape(action)}. Pass one of shape {self.action_space.shape}.")
        inputs = np.concatenate((self._state, action, self.np_random.standard_normal(len(self._state))))
        self._state = self._dynamics.dot(inputs)
        if max(map(abs, self._state.tolist())) > STATE_LIMIT:
            self._state = self._state.clip(-STATE_LIMIT, STATE_LIMIT)
        self._elapsed += 1
        reward = -float(inputs.dot(self._cost.dot(inputs)))
        return self._state.astype(np.float32), reward, False, self._elapsed == self.horizon, {}


def ready_made_env(problem: str) -> TabularEnv | LQREnv:
    """The entry point of the registered ids. ``gymnasium.make`` adds the time limit."""
    made = getattr(problems, problem)()
    return TabularEnv(made) if isinstance(made, TabularMDP) else LQREnv(made, horizon=None)


def _thresholds(probabilities: np.ndarray) -> list[Any]:
    """Running sums along the last axis. A row that sums to 1 up to rounding ends on 1, so no draw passes it."""
    sums = probabilities.cumsum(axis=-1)
    totals = sums[..., -1:]
    return (sums / np.where(totals >= 1 - ROUNDING, totals, 1.0)).tolist()


def _square_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric square root, which exists for a singular covariance too, unlike a Cholesky factor."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
