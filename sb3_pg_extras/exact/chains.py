"""
Dynamic programming on a finite MDP, as functions of arrays.

Symbols: ``P`` (S, A, S) holds the transition probabilities, ``r`` (S, A) the rewards and ``pi`` (S, A) the policy.
``chain`` (S, S) is ``P`` averaged over ``pi``. What a row of ``P`` lacks to sum to 1 is the chance of termination.
"""

import numpy as np

from sb3_pg_extras.exact.checks import ROUNDING


def state_chain(P: np.ndarray, pi: np.ndarray) -> np.ndarray:
    """The state-to-state probabilities under ``pi``."""
    return np.einsum("sa,sat->st", pi, P)


def reachable(chain: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Which states the chain can reach from those flagged in ``sources``, themselves included."""
    reached = sources
    while not np.array_equal(wider := reached | (chain[reached] > 0).any(axis=0), reached):
        reached = wider
    return reached


def _solve_series(P: np.ndarray, pi: np.ndarray, discount: float, right: np.ndarray, *, forward: bool) -> np.ndarray:
    """``Σ_t discount^t chain^t right``, or the same with the chain transposed if ``forward``."""
    chain = state_chain(P, pi)
    if discount == 1:
        can_terminate = ((pi > 0) & (P.sum(axis=2) < 1 - ROUNDING)).any(axis=1)
        endless = np.flatnonzero(~reachable(chain.T, can_terminate))
        if endless.size:
            raise ValueError(
                f"An episode never terminates from state {endless[0]}, so an undiscounted sum has no limit. "
                "Set a `horizon`, or discount the sum (`gamma` below 1 and `discount_scores=True`)."
            )
    return np.linalg.solve(np.eye(len(chain)) - discount * (chain.T if forward else chain), right)


def stationary_q(P: np.ndarray, r: np.ndarray, pi: np.ndarray, gamma: float) -> np.ndarray:
    """``Q = r + γ P V`` with ``V = (I − γ chain)⁻¹ r_π``, of shape (S, A)."""
    return r + gamma * P @ _solve_series(P, pi, gamma, (pi * r).sum(axis=1), forward=False)


def stationary_occupancy(P: np.ndarray, start: np.ndarray, pi: np.ndarray, discount: float) -> np.ndarray:
    """``d = (I − discount chain')⁻¹ start``, exactly 0 in the states that carry no weight."""
    visited = reachable(discount * state_chain(P, pi), start > 0)
    return np.where(visited, _solve_series(P, pi, discount, start, forward=True), 0.0)


def q_by_step(
    P: np.ndarray, r: np.ndarray, pi: np.ndarray, gamma: float, horizon: int, final_value: np.ndarray
) -> np.ndarray:
    """``Q_t = r + γ P V_{t+1}``, backwards from ``V_H = final_value``, of shape (H, S, A)."""
    q = np.empty((horizon, *r.shape))
    value = final_value
    for t in reversed(range(horizon)):
        q[t] = r + gamma * (P @ value)
        value = (pi * q[t]).sum(axis=1)
    return q


def occupancy_by_step(P: np.ndarray, start: np.ndarray, pi: np.ndarray, discount: float, horizon: int) -> np.ndarray:
    """``discount^t`` times the chance of being in each state at step t, of shape (H, S)."""
    chain = discount * state_chain(P, pi)
    rows = [start]
    for _ in range(horizon - 1):
        rows.append(rows[-1] @ chain)
    return np.array(rows)


def policy_iteration(P: np.ndarray, r: np.ndarray, legal: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """The best action (S,) and its value (S,) in every state, with no horizon."""
    pi = legal / legal.sum(axis=1, keepdims=True)
    while True:
        q = stationary_q(P, r, pi, gamma)
        value = (pi * q).sum(axis=1)
        legal_q = np.where(legal, q, -np.inf)
        # Tied actions differ by rounding, and following that difference could cycle for ever.
        improvable = legal_q.max(axis=1) > value + 1e-12 * np.abs(q[legal]).max()
        if not improvable.any():
            return legal_q.argmax(axis=1), value
        pi[improvable] = np.eye(r.shape[1])[legal_q.argmax(axis=1)[improvable]]


def backward_induction(
    P: np.ndarray, r: np.ndarray, legal: np.ndarray, gamma: float, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best action at each step and state (H, S), and the value at step 0 (S,)."""
    actions = np.empty((horizon, len(r)), dtype=np.int64)
    value = np.zeros(len(r))
    for t in reversed(range(horizon)):
        q = np.where(legal, r + gamma * (P @ value), -np.inf)
        actions[t], value = q.argmax(axis=1), q.max(axis=1)
    return actions, value
