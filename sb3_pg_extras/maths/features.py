"""Basis functions of a batch of points, shape (n, d) to (n, k)."""

import itertools
import math

import numpy as np
from scipy.special import comb

from sb3_pg_extras.maths import Array
from sb3_pg_extras.maths.returns import centred


def polynomial(points: Array, degree: int) -> Array:
    """Every monomial of total degree 0 to ``degree``, lowest first."""
    columns = [np.ones((len(points), 1))]
    for power in range(1, degree + 1):
        factors = list(itertools.combinations_with_replacement(range(points.shape[1]), power))
        columns.append(points[:, factors].prod(axis=2))
    return np.hstack(columns)


def substitute_in_polynomial(weights: Array, degree: int, slope: Array, offset: Array) -> Array:
    """The weights V for which ``V polynomial(x) = W polynomial(slope · x + offset)``, by the binomial theorem."""
    # At a point that is 2 in one dimension and 1 in the others, each monomial is 2 to its power of that dimension.
    exponents = np.rint(np.log2(polynomial(1 + np.eye(len(slope)), degree))).astype(int)
    expansion = np.ones((exponents.shape[1],) * 2)
    for powers, factor, constant in zip(exponents, slope, offset, strict=True):
        whole, part = powers[:, None], powers[None]
        expansion *= comb(whole, part) * factor**part * constant ** np.maximum(whole - part, 0)
    return weights @ expansion


def standardised(points: Array) -> Array:
    """Each column with a mean of 0 and a standard deviation of 1; a constant one is 0."""
    offsets = centred(points)
    deviations = offsets.std(axis=0)
    return offsets / np.where(deviations > 0, deviations, 1)


def grid(n_dims: int, size: int) -> Array:
    """Every vector of ``n_dims`` integers from 0 to ``size`` − 1."""
    return np.indices((size,) * n_dims).reshape(n_dims, -1).T


def fourier(points: Array, frequencies: Array) -> Array:
    """``cos(π c'x)`` for each row c of ``frequencies``, for x in the unit cube."""
    return np.cos(np.pi * (points @ frequencies.T))


def radial(points: Array, centers: Array, width: float) -> Array:
    """``exp(−‖x − c‖² / 2 width²)`` for each row c of ``centers``."""
    squared = np.square(points).sum(axis=1)[:, None] - 2 * points @ centers.T + np.square(centers).sum(axis=1)
    return np.exp(-squared / (2 * width**2))


def one_hot_cells(points: Array, n_bins: int) -> Array:
    """Which cell holds x, of the unit cube cut into ``n_bins`` along each axis."""
    n_dims = points.shape[1]
    cells = np.ravel_multi_index(tuple((points * n_bins).astype(int).T), (n_bins,) * n_dims, mode="clip")
    return (cells[:, None] == np.arange(n_bins**n_dims)).astype(np.float64)


def value_features(points: Array, budget: int) -> Array:
    """About ``budget`` features, or fewer, in which a smooth function of standardised points is nearly linear.

    They are the linear terms (of a random projection, if the points have too many dimensions), the quadratic ones if
    they are few, and cosines of random projections. The random numbers are the same at every call.
    """
    rng, budget = np.random.default_rng(0), min(max(budget, 4), 512)
    if points.shape[1] >= budget:
        points = points @ rng.standard_normal((points.shape[1], budget // 2)) / np.sqrt(points.shape[1])
    n_dims = points.shape[1]
    terms = polynomial(points, 2 if math.comb(n_dims + 2, 2) <= min(budget, 100) else 1)
    n_cosines = min(64, budget - terms.shape[1])
    frequencies = rng.standard_normal((n_dims, n_cosines)) / np.sqrt(n_dims)
    return np.hstack([terms, np.cos(points @ frequencies + rng.uniform(0, 2 * np.pi, n_cosines))])
