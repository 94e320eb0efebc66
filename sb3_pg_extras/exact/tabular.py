"""A finite MDP, solved exactly for a Gibbs policy."""

import copy
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from stable_baselines3.common.vec_env import VecEnv

from sb3_pg_extras.exact import chains
from sb3_pg_extras.exact.checks import ROUNDING, as_array, check_count, check_gamma
from sb3_pg_extras.exact.toy_text import read_tables


@dataclass(frozen=True)
class TabularOptimum:
    """
    The best policy of a finite MDP.

    :param actions: The best action in each state: shape (S,), or (horizon, S) since it then depends on the step
    :param value: Its value in each state at step 0
    :param objective: Its expected return
    """

    actions: np.ndarray
    value: np.ndarray
    objective: float


class TabularMDP:
    """
    A finite MDP with S states and A actions.

    The methods share these arguments:

    - ``theta``: the logits, of shape (S, A), where ``-inf`` rules an action out. With ``features`` of shape
      (S, A, p), it has shape (p,) and the logits are ``features @ theta``.
    - ``horizon``: the most steps in an episode, or None for no limit.
    - ``bootstrap``: what follows the horizon. False is nothing, True is the policy's own infinite-horizon value,
      and an array of shape (S,) is a critic's.
    - ``discount_scores``: whether step t has the weight γ^t, as it does in the gradient of the objective.

    :param transitions: Probabilities of the next state, of shape (S, A, S).
        What a row lacks to sum to 1 is the probability of termination.
    :param rewards: Rewards, of shape (S, A)
    :param start: Probabilities of the first state, of shape (S,)
    :param gamma: Discount factor
    :param masks: True where an action is legal, of shape (S, A). Every policy gives the others probability 0.
    """

    #: The time limit of the env that :meth:`from_env` read. The methods use it only if it is passed as ``horizon``.
    time_limit: int | None = None

    def __init__(
        self, transitions: ArrayLike, rewards: ArrayLike, start: ArrayLike, gamma: float, masks: ArrayLike | None = None
    ) -> None:
        self.rewards = as_array("rewards", rewards, ("states", "actions"))
        self.n_states, self.n_actions = self.rewards.shape
        self.transitions = as_array("transitions", transitions, (self.n_states, self.n_actions, self.n_states))
        self.start = as_array("start", start, (self.n_states,))
        self.gamma = check_gamma(gamma)
        self.masks = None if masks is None else _as_masks(masks, self.rewards.shape)
        invalid = np.argwhere((self.transitions < 0).any(axis=2) | (self.transitions.sum(axis=2) > 1 + ROUNDING))
        if invalid.size:
            state, action = invalid[0]
            raise ValueError(
                f"`transitions[{state}, {action}]` is {self.transitions[state, action]}. "
                "Pass non-negative probabilities that sum to at most 1."
            )
        if (self.start < 0).any() or abs(self.start.sum() - 1) > ROUNDING:
            raise ValueError(f"`start` is {self.start}. Pass non-negative probabilities that sum to 1.")

    @classmethod
    def from_env(cls, env: gym.Env | gym.vector.VectorEnv | VecEnv | str, gamma: float = 1.0) -> "TabularMDP":
        """
        Read Gymnasium's FrozenLake, CliffWalking or Taxi. What its table ``P`` does not describe is refused.

        With ``horizon=mdp.time_limit``, the methods describe the env's own episodes.

        :param env: The env with its wrappers, or its id
        :param gamma: Discount factor. At 1, the objective is the mean return that a ``Monitor`` reports.
        """
        tables = read_tables(env)
        mdp = cls(tables.transitions, tables.rewards, tables.start, gamma)
        mdp.time_limit = tables.time_limit
        return mdp

    @property
    def legal(self) -> np.ndarray:
        """``masks``, or all True if there are none."""
        return np.ones(self.rewards.shape, dtype=bool) if self.masks is None else self.masks

    def with_gamma(self, gamma: float) -> "TabularMDP":
        """The same problem under another discount factor."""
        other = copy.copy(self)  # The arrays are read-only, so the two can share them.
        other.gamma = check_gamma(gamma)
        return other

    def policy(self, theta: ArrayLike, features: ArrayLike | None = None) -> np.ndarray:
        """The action probabilities, of shape (S, A)."""
        if features is None:
            logits = as_array("theta", theta, self.rewards.shape, minus_infinity=True)
        else:
            table = as_array("features", features, (*self.rewards.shape, "parameters"))
            logits = table @ as_array("theta", theta, table.shape[2:])
        logits = np.where(self.legal, logits, -np.inf)
        if (stuck := np.flatnonzero(np.isneginf(logits).all(axis=1))).size:
            raise ValueError(f"`theta` leaves no action in state {stuck[0]}. Give a legal action a finite logit.")
        return softmax(logits, axis=1)

    def q_values(
        self, theta: ArrayLike, features: ArrayLike | None = None, *, horizon: int | None = None
    ) -> np.ndarray:
        """The expected return after each state and action at step 0, of shape (S, A)."""
        return self._q_by_step(self.policy(theta, features), horizon, bootstrap=False)[0]

    def value(self, theta: ArrayLike, features: ArrayLike | None = None, *, horizon: int | None = None) -> np.ndarray:
        """The expected return from each state at step 0, of shape (S,)."""
        return (self.policy(theta, features) * self.q_values(theta, features, horizon=horizon)).sum(axis=1)

    def advantage(
        self, theta: ArrayLike, features: ArrayLike | None = None, *, horizon: int | None = None
    ) -> np.ndarray:
        """``Q − V`` at step 0, of shape (S, A)."""
        return _centre(self.q_values(theta, features, horizon=horizon), self.policy(theta, features))

    def objective(self, theta: ArrayLike, features: ArrayLike | None = None, *, horizon: int | None = None) -> float:
        """The expected discounted return of an episode."""
        return float(self.start @ self.value(theta, features, horizon=horizon))

    def occupancy(
        self,
        theta: ArrayLike,
        features: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """
        The expected discounted number of visits to each state in an episode, of shape (S,).

        It is not normalised: with ``discount_scores=False`` it sums to the mean episode length.
        """
        return self._occupancy_by_step(self.policy(theta, features), horizon, discount_scores).sum(axis=0)

    def gradient(
        self,
        theta: ArrayLike,
        features: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        bootstrap: bool | ArrayLike = False,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """``E[Σ_t γ^t ∇log π(a_t|s_t) Q_t]``, shaped like ``theta``. By default, the gradient of the objective."""
        pi = self.policy(theta, features)
        visits, advantage = self._mean_advantage(pi, horizon, bootstrap, discount_scores)
        by_logit = visits[:, None] * pi * advantage
        return by_logit if features is None else np.tensordot(by_logit, np.asarray(features), axes=2)

    def fisher(
        self,
        theta: ArrayLike,
        features: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """``E[Σ_t γ^t u_t u_t']`` for the scores u, of shape (p, p). Logits are flattened row by row."""
        pi = self.policy(theta, features)
        visits = self._occupancy_by_step(pi, horizon, discount_scores).sum(axis=0)
        table = np.eye(pi.size).reshape(*pi.shape, -1) if features is None else np.asarray(features)
        scores = _weighted_scores(table, pi, visits)
        return scores.T @ scores

    def natural_gradient(
        self,
        theta: ArrayLike,
        features: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        bootstrap: bool | ArrayLike = False,
        discount_scores: bool = True,
    ) -> np.ndarray:
        """The Fisher matrix's pseudo-inverse times the gradient, shaped like ``theta``."""
        pi = self.policy(theta, features)
        visits, advantage = self._mean_advantage(pi, horizon, bootstrap, discount_scores)
        if features is None:
            # The closed form stays accurate for a nearly deterministic policy, whose Fisher matrix vanishes.
            taken = pi > 0
            return np.where(taken, _centre(advantage, taken / taken.sum(axis=1, keepdims=True)), 0.0)
        scores = _weighted_scores(np.asarray(features), pi, visits)
        return np.linalg.lstsq(scores, (np.sqrt(visits[:, None] * pi) * advantage).ravel(), rcond=1e-12)[0]

    def optimum(self, *, horizon: int | None = None) -> TabularOptimum:
        """The best of all policies."""
        problem = self.transitions, self.rewards, self.legal, self.gamma
        if horizon is None:
            actions, value = chains.policy_iteration(*problem)
        else:
            actions, value = chains.backward_induction(*problem, check_count("horizon", horizon))
        return TabularOptimum(actions, value, float(self.start @ value))

    def _q_by_step(self, pi: np.ndarray, horizon: int | None, bootstrap: bool | ArrayLike) -> np.ndarray:
        """Q at each step; one row stands for all steps if there is no horizon."""
        if horizon is None:
            return chains.stationary_q(self.transitions, self.rewards, pi, self.gamma)[None]
        if not isinstance(bootstrap, bool | np.bool_):
            final = as_array("bootstrap", bootstrap, (self.n_states,))
        elif bootstrap:
            final = (pi * chains.stationary_q(self.transitions, self.rewards, pi, self.gamma)).sum(axis=1)
        else:
            final = np.zeros(self.n_states)
        return chains.q_by_step(self.transitions, self.rewards, pi, self.gamma, check_count("horizon", horizon), final)

    def _occupancy_by_step(self, pi: np.ndarray, horizon: int | None, discount_scores: bool) -> np.ndarray:
        """The weight of each state at each step; one row holds their sum if there is no horizon."""
        discount = self.gamma if discount_scores else 1.0
        if horizon is None:
            return chains.stationary_occupancy(self.transitions, self.start, pi, discount)[None]
        return chains.occupancy_by_step(self.transitions, self.start, pi, discount, check_count("horizon", horizon))

    def _mean_advantage(
        self, pi: np.ndarray, horizon: int | None, bootstrap: bool | ArrayLike, discount_scores: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The occupancy (S,), and the advantage averaged over the visits to each state (S, A), or 0 without any."""
        weights = self._occupancy_by_step(pi, horizon, discount_scores)
        total = np.einsum("ts,tsa->sa", weights, _centre(self._q_by_step(pi, horizon, bootstrap), pi))
        visits = weights.sum(axis=0)
        return visits, total / np.where(visits > 0, visits, 1.0)[:, None]


def _as_masks(masks: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    flags = as_array("masks", masks, shape)
    if not np.isin(flags, (0, 1)).all():
        raise ValueError("`masks` holds values other than True and False. Pass True where an action is legal.")
    if (stuck := np.flatnonzero(~flags.any(axis=1))).size:
        raise ValueError(f"`masks` allows no action in state {stuck[0]}. Allow at least one in every state.")
    legal = flags.astype(bool)
    legal.flags.writeable = False
    return legal


def _centre(values: np.ndarray, pi: np.ndarray) -> np.ndarray:
    """Subtract each state's mean under ``pi`` from values of shape (..., S, A)."""
    return values - (pi * values).sum(axis=-1, keepdims=True)


def _weighted_scores(features: np.ndarray, pi: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """One row ``sqrt(d(s) π(a|s)) ∇log π(a|s)`` for each state and action, so that its Gram matrix is the Fisher."""
    # Differences come first so that a feature shared by all of a state's actions scores exactly 0.
    differences = features - features[:, :1].astype(np.float64)
    scores = differences - np.einsum("sa,sap->sp", pi, differences)[:, None]
    return (np.sqrt(visits[:, None] * pi)[..., None] * scores).reshape(pi.size, -1)
