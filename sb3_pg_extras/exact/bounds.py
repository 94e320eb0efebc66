"""Lower bounds on a new policy's return, and the two iterations that climb them without ever losing return."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from sb3_pg_extras.exact.checks import check_count
from sb3_pg_extras.exact.tabular import TabularMDP


@dataclass(frozen=True)
class ImprovementBound:
    """
    TRPO's guarantee for one change of policy: ``objective ≥ lower_bound``.

    :param objective: The new policy's true return
    :param surrogate: The old return plus the new policy's advantage in the states that the old policy visits
    :param lower_bound: ``surrogate − 4 γ max_advantage max_kl / (1 − γ)²``
    :param max_advantage: The old policy's largest absolute advantage over legal actions
    :param max_kl: The largest ``KL(old ‖ new)`` over states
    """

    objective: float
    surrogate: float
    lower_bound: float
    max_advantage: float
    max_kl: float


@dataclass(frozen=True)
class PolicyIterates:
    """
    A run of n updates, in which ``objectives[i] ≤ lower_bounds[i] ≤ objectives[i + 1]``.

    :param logits: The first policy and the one after each update, of shape (n + 1, S, A)
    :param objectives: Their returns, of shape (n + 1,)
    :param lower_bounds: The return that each update guarantees, of shape (n,)
    """

    logits: np.ndarray
    objectives: np.ndarray
    lower_bounds: np.ndarray


class _Expansion:
    """What the bounds use of the old policy."""

    def __init__(self, mdp: TabularMDP, logits: ArrayLike) -> None:
        if mdp.gamma == 1:
            raise ValueError("The improvement bounds divide by 1 − γ. Use an MDP whose `gamma` is below 1.")
        self.mdp = mdp
        self.log_policy = _log_policy(mdp, logits)
        self.policy = np.exp(self.log_policy)
        self.objective = mdp.objective(logits)
        self.occupancy = mdp.occupancy(logits)
        self.advantage = np.where(mdp.legal, mdp.advantage(logits), 0.0)
        self.max_advantage = float(np.abs(self.advantage).max())

    def surrogate_gain(self, policy: np.ndarray) -> float:
        return float(self.occupancy @ ((policy - self.policy) * self.advantage).sum(axis=1))

    def max_kl(self, log_policy: np.ndarray) -> float:
        log_ratio = np.subtract(self.log_policy, log_policy, out=np.zeros_like(log_policy), where=self.policy > 0)
        return max(0.0, float((self.policy * log_ratio).sum(axis=1).max()))

    def guaranteed_gain(self, log_policy: np.ndarray) -> float:
        """TRPO's lower bound, less the old return."""
        coefficient = 4 * self.max_advantage * self.mdp.gamma / (1 - self.mdp.gamma) ** 2
        penalty = coefficient * self.max_kl(log_policy) if coefficient else 0.0  # The KL may be infinite.
        return self.surrogate_gain(np.exp(log_policy)) - penalty


def improvement_bound(mdp: TabularMDP, old_logits: ArrayLike, new_logits: ArrayLike) -> ImprovementBound:
    """
    Bound a new policy's infinite-horizon return from what is known of the old one (Schulman et al., 2015).

    :param mdp: The problem
    :param old_logits: The old policy, of shape (S, A)
    :param new_logits: The new policy, of shape (S, A)
    """
    old, new = _Expansion(mdp, old_logits), _log_policy(mdp, new_logits)
    return ImprovementBound(
        objective=mdp.objective(new),
        surrogate=old.objective + old.surrogate_gain(np.exp(new)),
        lower_bound=old.objective + old.guaranteed_gain(new),
        max_advantage=old.max_advantage,
        max_kl=old.max_kl(new),
    )


def minorize_maximize(mdp: TabularMDP, logits: ArrayLike, n_iterations: int) -> PolicyIterates:
    """
    Repeatedly move to the maximum of TRPO's bound along the natural gradient, ``π ∝ π_old exp(β A_old)``.

    The bound touches the return at the old policy, so the return cannot fall.

    :param mdp: The problem
    :param logits: The first policy, of shape (S, A)
    :param n_iterations: Number of updates; the run ends sooner if no step raises the bound beyond rounding
    """
    return _iterate(_maximize_bound, mdp, logits, n_iterations)


def conservative_policy_iteration(mdp: TabularMDP, logits: ArrayLike, n_iterations: int) -> PolicyIterates:
    """
    Repeatedly mix in the greedy policy, by the share that guarantees the most (Kakade and Langford, 2002).

    A share α gains at least ``α a − 2 e γ α² / (1 − γ)²``, where ``a = Σ_s d(s) max_a A(s, a)`` and ``e = max A``.

    :param mdp: The problem
    :param logits: The first policy, of shape (S, A)
    :param n_iterations: Number of updates; the run ends sooner if the policy is greedy in every state that it visits
    """
    return _iterate(_mix_in_greedy, mdp, logits, n_iterations)


#: The next policy's logits and the gain that they guarantee, or None if there is none to be had.
_Update = tuple[np.ndarray, float] | None


def _iterate(
    update: Callable[[_Expansion], _Update], mdp: TabularMDP, logits: ArrayLike, n_iterations: int
) -> PolicyIterates:
    visited, lower_bounds = [_Expansion(mdp, logits)], []
    for _ in range(check_count("n_iterations", n_iterations)):
        if (step := update(visited[-1])) is None:
            break
        lower_bounds.append(visited[-1].objective + step[1])
        visited.append(_Expansion(mdp, step[0]))
    return PolicyIterates(
        logits=np.array([point.log_policy for point in visited]),
        objectives=np.array([point.objective for point in visited]),
        lower_bounds=np.array(lower_bounds),
    )


def _maximize_bound(old: _Expansion) -> _Update:
    if old.max_advantage == 0:
        return None
    # The bound peaks near β = (1 − γ) / (4 γ max|A|), so the search measures β on that scale.
    direction = (1 - old.mdp.gamma) * old.advantage / old.max_advantage

    def tilted(log_step: float) -> np.ndarray:
        return log_softmax(old.log_policy + np.exp(log_step) * direction, axis=1)

    def loss(log_step: float) -> float:
        return -old.guaranteed_gain(tilted(log_step))

    # The bound need not have a single peak, so a grid picks the one to refine.
    coarse = min(np.arange(-8.0, 9.0), key=loss)
    best = min(coarse, minimize_scalar(loss, bounds=(coarse - 1, coarse + 1), method="bounded").x, key=loss)
    gain = -loss(best)
    return (tilted(best), gain) if old.objective + gain > old.objective else None


def _mix_in_greedy(old: _Expansion) -> _Update:
    gamma = old.mdp.gamma
    greedy = np.eye(old.mdp.n_actions)[np.where(old.mdp.legal, old.advantage, -np.inf).argmax(axis=1)]
    slope, largest = old.surrogate_gain(greedy), float(old.advantage.max())
    if slope <= 0 or largest <= 0:
        return None
    curvature = 2 * largest * gamma / (1 - gamma) ** 2
    share = 1.0 if slope >= 2 * curvature else slope / (2 * curvature)
    with np.errstate(divide="ignore"):
        return np.log((1 - share) * old.policy + share * greedy), share * slope - curvature * share**2


def _log_policy(mdp: TabularMDP, logits: ArrayLike) -> np.ndarray:
    """Log-probabilities, which stay finite where a probability underflows."""
    mdp.policy(logits)  # Refuses bad logits.
    return log_softmax(np.where(mdp.legal, np.asarray(logits, dtype=np.float64), -np.inf), axis=1)
