"""Small ready-made problems."""

import numpy as np

from sb3_pg_extras.exact.lqr import LQR
from sb3_pg_extras.exact.tabular import TabularMDP


def three_state_mdp() -> TabularMDP:
    """
    Three states and two actions, with γ = 0.9.

    Episodes have unequal lengths, and the best-paid action is the likeliest to end one. It wins over a short horizon
    and loses over a long one, so an estimator that mishandles the time limit can get the gradient's sign wrong.
    """
    transitions = [
        [[0.7, 0.2, 0.1], [0.1, 0.6, 0.2]],
        [[0.4, 0.4, 0.1], [0.0, 0.2, 0.7]],
        [[0.3, 0.0, 0.3], [0.2, 0.3, 0.5]],
    ]
    return TabularMDP(transitions, rewards=[[1.0, 0.0], [0.5, 2.0], [3.0, 1.0]], start=[0.5, 0.3, 0.2], gamma=0.9)


def two_state_mdp() -> TabularMDP:
    """
    Two states with a plateau for the vanilla gradient, after Kakade (2001), with γ = 0.95.

    Action 0 stays, which pays 1 in state 0 and 2 in state 1. Action 1 switches and pays nothing. Episodes start in
    state 0 and never terminate.
    """
    transitions = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    return TabularMDP(transitions, rewards=[[1, 0], [2, 0]], start=[1, 0], gamma=0.95)


def second_order_lqr() -> LQR:
    """A position and a damped velocity under one force, with a little noise and γ = 0.9."""
    return LQR(
        A=[[1, 0.2], [0, 0.9]],
        B=[[0.0], [0.5]],
        Q=np.diag([1, 0.5]),
        R=[[0.1]],
        noise_covariance=0.01 * np.eye(2),
        start_covariance=np.eye(2),
        gamma=0.9,
    )


def scalar_lqr() -> LQR:
    """``x' = x + a`` with unit costs and no noise, after Peters and Schaal (2008), with γ = 0.95."""
    return LQR(A=[[1]], B=[[1]], Q=[[1]], R=[[1]], noise_covariance=[[0]], start_covariance=[[1]], gamma=0.95)
