"""Gradients from the returns of mirrored pairs of weight vectors. ``returns`` has rows (R(θ + Δ), R(θ − Δ))."""

import numpy as np

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.likelihood_ratio import less_mean_of_others
from sb3_pg_extras.maths.solvers import ridge_regression


def best_pairs(returns: Array, n_top: int) -> Array:
    """The indices of the ``n_top`` pairs whose better member did best."""
    # Among pairs whose better members tie, as at a capped return, the one with the worse partner says more.
    return np.lexsort((returns.min(axis=1), -returns.max(axis=1)))[:n_top]


def half_differences(returns: Array) -> Array:
    """``y = (R(θ + Δ) − R(θ − Δ)) / 2``."""
    return (returns[:, 0] - returns[:, 1]) / 2


def mirrored_gradient(noise: Array, returns: Array, std: Array | float) -> Array:
    """``(1/M) Σ y ε / σ`` for Δ = σ ε, where ε (one row a pair) has mean 0 and identity covariance."""
    return half_differences(returns) @ noise / (len(noise) * std)


def regression_gradient(noise: Array, returns: Array, std: Array | float, ridge: float) -> Array:
    """``Δ⁺y``. With M pairs and p > M weights that is a projection with mean (M/p) g, so it is scaled by p/M."""
    n_pairs, n_weights = noise.shape
    return ridge_regression(noise, half_differences(returns), ridge) / std * max(1, n_weights / n_pairs)


def log_std_gradient(noise: Array, returns: Array) -> Array:
    """PGPE's ``(1/M) Σ (m − b)(ε² − 1)``, where m is a pair's mean return and b that of all the other pairs.

    ``returns`` may go on with earlier pairs, which count only in b. It is zero if there is no other pair.
    """
    if len(returns) == 1:
        return np.zeros(noise.shape[1])
    return less_mean_of_others(returns.mean(axis=1))[: len(noise)] @ (np.square(noise) - 1) / len(noise)
