"""Natural gradients as the weights w of a critic that is linear in the scores: episodic NAC and LSTD-Q(λ)."""

import math

import numpy as np
from scipy.linalg import orth

from sb3_pg_extras.maths import Array, Product
from sb3_pg_extras.maths.features import polynomial, standardised
from sb3_pg_extras.maths.returns import centred
from sb3_pg_extras.maths.solvers import ridge_regression

# The ridge on LSTD's value weights, there only to keep collinear features solvable.
_VALUE_RIDGE = 1e-6
# Below this share of the rewards, what the value features leave unexplained is an artefact of that ridge.
_UNEXPLAINED = 1e-3
# A baseline that nobody asked for has at most this many features, since fitting it takes their number squared.
_MOST_FEATURES = 512


def start_basis(starts: Array, degree: int) -> Array | None:
    """Orthonormal columns spanning the polynomials of the start states, or None if the episodes are too few.

    Two episodes must be left over once the baseline is fitted, or nothing remains to learn from.
    """
    varying = starts[:, np.ptp(starts, axis=0) > 0].astype(np.float64)
    # The bound spares building a great many monomials; one-hot states have far fewer independent ones.
    if math.comb(varying.shape[1] + degree, degree) > 10 * len(starts):
        return None
    basis = orth(polynomial(standardised(varying), degree if varying.size else 0), rcond=1e-6)
    return basis if basis.shape[1] + 2 <= len(starts) else None


def best_start_basis(starts: Array, returns: Array) -> Array:
    """Of degrees 0, 1 and 2, the basis that best predicts each return from the other episodes."""

    def error(basis: Array) -> float:
        leverage = np.square(basis).sum(axis=1)
        return float(np.square(unexplained(basis, returns) / np.maximum(1 - leverage, 1e-12)).sum())

    n_dims = int((np.ptp(starts, axis=0) > 0).sum())
    bases = [start_basis(starts, degree) for degree in range(3) if math.comb(n_dims + degree, degree) <= _MOST_FEATURES]
    return min((basis for basis in bases if basis is not None), key=error)


def unexplained(basis: Array, values: Array) -> Array:
    """``(I − ΦΦ⁺) values``, for orthonormal Φ that spans the constants."""
    values = centred(values)
    return values - basis @ (basis.T @ values)


def episodic_natural_gradient(
    scores: Array, returns: Array, basis: Array, ridge: float, instruments: Array | None = None
) -> Array:
    """Fit ``R_i = ψ_i'w + φ(s_0i)'v`` with a ridge on w alone, and return w.

    :param scores: ψ, the discounted sum of each episode's scores, shape (N, p)
    :param basis: orthonormal start-state features, shape (N, k)
    :param ridge: as a share of the mean squared row of ψ, once the features are projected out
    :param instruments: the undiscounted sums Z. With them it solves ``Z'Ψ w = Z'R``, whose limit is the natural
        gradient for any γ; least squares weights step t by γ^(2t).
    """
    targets = unexplained(basis, returns)
    if np.linalg.norm(targets) <= 1e-9 * np.linalg.norm(centred(returns)):
        return np.zeros(scores.shape[1])
    rows = unexplained(basis, scores.astype(np.float64))
    if instruments is None:
        return ridge_regression(rows, targets, ridge)
    matrix = instruments.T @ rows
    matrix += ridge * np.square(rows).sum() / len(rows) * np.eye(len(matrix))
    return np.linalg.lstsq(matrix, targets @ instruments, rcond=1e-12)[0]


def lstd_projection(features: Array, differences: Array, trace: Product) -> Product:
    """``Π = T − TΔ (Φ'TΔ + nρI)⁻¹ Φ'T``, which removes the value weights from the LSTD-Q(λ) equations.

    :param features: Φ, with rows φ(s_t), shape (n, k)
    :param differences: Δ, with rows ``φ(s_t) − γ φ(s_(t+1))``
    :param trace: T, the backward γλ-discounted sum within episodes
    """
    traced = trace(differences)
    inverse = np.linalg.inv(features.T @ traced + len(features) * _VALUE_RIDGE * np.eye(features.shape[1]))

    def project(values: Array) -> Array:
        summed = trace(values)
        return summed - traced @ (inverse @ (features.T @ summed))

    return project


def explains_everything(projected: Array, traced: Array) -> bool:
    """Whether the value features account for all the rewards, given Πr and Tr."""
    return bool(np.linalg.norm(projected) <= _UNEXPLAINED * np.linalg.norm(traced))


def lstd_system(scores: Array, features: Array, differences: Array, rewards: Array, trace: Product) -> Array:
    """LSTD-Q(λ)'s sums ``[A | b]`` for the unknowns ``[w ; v]``. Systems of several batches add."""
    return np.hstack([scores, features]).T @ trace(np.column_stack([scores, differences, rewards]))


def solve_lstd_system(system: Array, n_weights: int, damping: float) -> Array:
    """w of ``(A + ridge) [w ; v] = b``, for ``[A | b]`` averaged over the steps."""
    ridge = np.where(np.arange(len(system)) < n_weights, damping, _VALUE_RIDGE)
    # Least squares, since with no damping the redundant logits of a softmax make A singular.
    return np.linalg.lstsq(system[:, :-1] + np.diag(ridge), system[:, -1], rcond=1e-12)[0][:n_weights]
